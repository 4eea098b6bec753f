"""A repeated query is planned once, and still answers as if it were new."""

import gc
import weakref
from unittest import mock

import duckdb
import numpy as np
import pyarrow as pa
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


@pytest.mark.parametrize("kind", ["dataset", "view", "arrow"])
def test_the_tables_of_a_query(ds, optimize, kind):
    ids = pa.table({"id": [1, 2, 999]})
    other = {"dataset": ds, "view": ds[1:3], "arrow": ids}[kind]
    text = "SELECT COUNT(*) FROM a JOIN b USING (id) WHERE id BETWEEN 1 AND (SELECT 2)"
    assert [values(tql.query(text, tables={"a": ds, "b": other})) for _ in range(3)] == [[2]] * 3
    assert optimize.call_count == 1
    assert values(tql.query(text, tables={"a": ds, "b": pa.table({"id": [1]})})) == [1]
    assert values(tql.query(text, tables={"a": ds, "b": ids.to_reader()})) == [2]
    with pytest.raises(tql.BindError, match='no table named "b"'):
        tql.query(text, tables={"a": ds})


def test_a_data_frame_is_read_again():
    frame = pa.table({"x": [1, 2]}).to_pandas()
    for first in (10, 20):
        frame.loc[0, "x"] = first
        assert values(tql.query("SELECT SUM(x) FROM t", tables={"t": frame})) == [first + 2]


@pytest.mark.parametrize("rows", [1000, 3_000_000])
def test_an_arrow_table_is_not_kept_alive(ds, rows):
    numbers = np.arange(rows)
    alive, table = weakref.ref(numbers), pa.table({"id": numbers})
    assert values(tql.query("SELECT COUNT(*) FROM a JOIN b USING (id)", tables={"a": ds, "b": table})) == [300]
    del numbers, table
    gc.collect()
    assert alive() is None


@pytest.fixture(params=["memory", "folder"])
def connection(request, tmp_path):
    with tql.connect(tmp_path / "db" if request.param == "folder" else None) as opened:
        yield opened


def test_a_connection_follows_every_change(connection, optimize):
    oracle, text = duckdb.connect(), "SELECT a / 2, * FROM v JOIN u USING (a) ORDER BY a"
    steps = [
        "CREATE TABLE t AS SELECT range AS a FROM range(5); CREATE TABLE u AS SELECT range AS a FROM range(9);"
        "CREATE VIEW v AS SELECT * FROM t WHERE a > 1",
        "INSERT INTO t VALUES (7)",
        "UPDATE t SET a = a + 1",
        "DELETE FROM u WHERE a = 3",
        "BEGIN; INSERT INTO u VALUES (3)",
        "ROLLBACK",
        "ALTER TABLE u ADD COLUMN b INT",
        "CREATE OR REPLACE VIEW v AS SELECT * FROM t WHERE a < 5",
        "BEGIN; CREATE OR REPLACE VIEW v (a, c) AS SELECT a, -a FROM t",
        "ROLLBACK",
        "SET integer_division = true",
        "RESET integer_division",
        "CREATE TEMP TABLE u AS SELECT 2 AS a",
        "DROP TABLE u",
        "DROP TABLE t; CREATE TABLE t AS SELECT 4 AS a",
        "DROP VIEW v; ALTER TABLE u RENAME TO v; ALTER TABLE t RENAME TO u",
    ]
    for step in steps:
        oracle.execute(step)
        connection.execute(step)
        expected = oracle.execute(text).fetchall()
        assert connection.execute(text).fetchall() == expected, step
        optimize.reset_mock()
        assert connection.execute(text).fetchall() == expected, step
        assert optimize.call_count == 0, step


def test_a_table_that_is_dropped_under_a_view(connection):
    connection.execute("CREATE TABLE t AS SELECT 1 AS a; CREATE VIEW v AS SELECT * FROM t; SELECT * FROM v")
    view = connection.query("SELECT * FROM v")
    assert connection.query("SELECT * FROM v").explain() == view.explain()
    connection.execute("BEGIN; DROP TABLE t")
    with pytest.raises(tql.BindError, match=r'view "v".*no table named "t"'):
        connection.execute("SELECT * FROM v")


def test_another_connection_commits(tmp_path):
    with tql.connect(tmp_path) as reader, tql.connect(tmp_path) as writer:
        for step, total in [
            ("CREATE TABLE t AS SELECT 1 AS a; CREATE VIEW v AS SELECT * FROM t", 1),
            ("INSERT INTO t VALUES (2)", 3),
            ("CREATE OR REPLACE VIEW v AS SELECT a * 10 AS a FROM t", 30),
            ("DROP TABLE t; CREATE TABLE t AS SELECT 5 AS a; INSERT INTO t VALUES (1)", 60),
        ]:
            writer.execute(step)
            assert [reader.execute("SELECT SUM(a) FROM v").fetchone() for _ in range(2)] == [(total,)] * 2


def test_what_a_connection_must_ask_again(connection, tmp_path):
    connection.execute("CREATE TABLE t AS SELECT 1 AS id")
    connection.execute("CREATE VIEW chancy AS SELECT RANDOM(), id FROM t; CREATE VIEW timely AS SELECT NOW() FROM t")
    for text in ("SELECT * FROM chancy", "SELECT * FROM timely"):
        assert connection.execute(text).fetchall() != connection.execute(text).fetchall()
    for n in (1, 2):
        (tmp_path / "ids.csv").write_text("id\n" + "1\n" * n)
        tql.function(lambda x, n=n: n, name="kept_answer", dtype="int64")
        connection.register("r", pa.table({"n": [n]}))
        assert connection.execute(f"SELECT COUNT(*) FROM t JOIN '{tmp_path}/ids.csv' USING (id)").fetchone() == (n,)
        assert connection.execute("SELECT kept_answer(id) FROM t").fetchone() == (n,)
        assert connection.execute("SELECT n FROM t, r").fetchone() == (n,)


def test_a_dropped_table_is_not_kept_alive(connection):
    connection.execute("CREATE TABLE t AS SELECT range AS a FROM range(9); CREATE TABLE u AS SELECT 1 AS a")
    rows = weakref.ref(connection._session.names.main.find("t").relation().rows)
    cursor = connection.execute("SELECT COUNT(*) FROM t JOIN u USING (a)")
    connection.execute("DROP TABLE t")
    gc.collect()
    assert rows() is None
    assert cursor.fetchall() == [(1,)]


def test_only_the_plans_last_used_are_kept(ds, optimize, monkeypatch):
    monkeypatch.setattr("tql.language.kept_plans._MOST_PLANS", 3)
    for bound in (0, 1, 2, 0, 3, 0, 2, 1):
        ds.query("SELECT COUNT(*) WHERE id > ?", [bound])
    assert optimize.call_count == 5
