"""A repeated query is planned once, and still answers as if it were new."""

import gc
import weakref
from unittest import mock

import numpy as np
import pytest

import tql
from tql.language import running

VECTORS = np.random.default_rng(0).normal(size=(300, 8)).astype(np.float32)


@pytest.fixture
def ds(memory_url):
    with tql.create(memory_url) as dataset:
        dataset.create_tensor("id", dtype="int64")
        dataset.create_tensor("e", dtype="float32")
        dataset.extend({"id": np.arange(len(VECTORS)), "e": VECTORS})
    return dataset


@pytest.fixture
def optimize():
    with mock.patch.object(running, "optimize", wraps=running.optimize) as counted:
        yield counted


def values(view):
    return view.to_arrow().column(0).to_pylist()


def test_until_the_rows_change(ds, optimize):
    text = "SELECT COUNT(*) WHERE id > ?"
    assert [values(ds.query(text, [bound])) for bound in (9, 9, 99, 9)] == [[290], [290], [200], [290]]
    assert optimize.call_count == 2
    ds.append({"id": 1000})
    assert values(ds.query(text, [9])) == [291]
    ds.reset()
    assert values(ds.query(text, [9])) == [290]


def test_equal_parameters_of_another_kind(ds):
    types = [ds.query("SELECT e[0] * ? AS x", [each])["x"].dtype for each in (2, np.int64(2), 2.0, np.float64(2))]
    fresh = [ds[:].query("SELECT e[0] * ? AS x", [each])["x"].dtype for each in (2, np.int64(2), 2.0, np.float64(2))]
    assert types == fresh


@pytest.mark.parametrize("ending", ["", "APPROXIMATE"])
def test_a_search_is_planned_once_for_all_vectors(ds, optimize, ending):
    ds.create_index("e", "vector")
    optimize.reset_mock()
    text = f"SELECT L2_NORM(e - $q), id WHERE id % 2 = 0 ORDER BY L2_NORM(e - $q) LIMIT 3 {ending}"
    queries = VECTORS[:5].copy()
    views = [ds.query(text, {"q": query}) for query in queries]
    queries[:] = 0
    assert optimize.call_count == 1
    for view, query in zip(views, VECTORS, strict=False):
        assert np.allclose(values(view), np.sort(np.linalg.norm(VECTORS[::2] - query, axis=1))[:3], atol=1e-6)
    assert views[1].explain() == ds[:].query(text, {"q": VECTORS[1].tolist()}).explain()
    views[4].save("found")
    assert values(ds.load_view("found")) == values(views[4])
    with pytest.raises(tql.BindError, match="shape"):
        ds.query(text, {"q": VECTORS[0, :5]})


@pytest.mark.parametrize(
    "text",
    [
        "SELECT id WHERE e[0] > $q[0] ORDER BY id",
        "SELECT id ORDER BY id LIMIT (ABS($q[0]) * 10)::INT",
        "SELECT id, (SELECT MAX(DOT(e, $q)) FROM dataset) ORDER BY 2, DOT(e, $q) LIMIT 4",
        "WITH t AS (SELECT id, DOT(e, $q) AS d FROM dataset) SELECT a.id FROM t a, t b WHERE a.id = b.id ORDER BY b.d",
        "SELECT COUNT(*) GROUP BY DOT(e, $q) > 0 ORDER BY 1",
        "SELECT RANK() OVER (ORDER BY DOT(e, $q)) ORDER BY id",
        "SELECT $q[1] ORDER BY CONTAINS($q, e[0]) DESC, id LIMIT 1",
    ],
)
def test_a_vector_anywhere_else(ds, text):
    for query in VECTORS[:3]:
        with mock.patch("tql.language.kept_plans._is_vector", return_value=False):
            expected = values(ds.query(text, {"q": query}))
        assert values(ds.query(text, {"q": query})) == expected


@pytest.mark.parametrize("text", ["SELECT RANDOM()", "SELECT id SAMPLE BY 1", "SELECT NOW() LIMIT 1"])
def test_draws_and_the_clock_are_new_each_time(ds, text):
    assert values(ds.query(text)) != values(ds.query(text))


def test_a_function_that_is_defined_again(ds):
    for answer in (1, 2):
        tql.function(lambda x, answer=answer: answer, name="kept_answer", dtype="int64")
        assert values(ds.query("SELECT kept_answer(0) LIMIT 1")) == [answer]


def test_other_sources_are_opened_again(ds, tmp_path):
    text = f"SELECT COUNT(*) FROM dataset JOIN '{tmp_path}/ids.csv' USING (id)"
    for count in (1, 2):
        (tmp_path / "ids.csv").write_text("id\n" + "5\n" * count)
        assert values(ds.query(text)) == [count]


def test_a_kept_plan_does_not_keep_its_rows_alive(ds):
    view = ds.query("SELECT id + 1 AS x ORDER BY x")
    view.query("SELECT SUM(x)")
    rows = weakref.ref(view._relation().rows)
    del view
    gc.collect()
    assert rows() is None
