import pickle

import numba
import numpy as np
import pytest
import torch

import tql
from tests.tql.query_tables import PHOTO_ROWS, PHOTOS, dataset
from tql.engine.functions import registry


@pytest.fixture(autouse=True)
def no_functions_left_behind(monkeypatch):
    monkeypatch.setattr(registry, "_user_functions", {})


@pytest.fixture(scope="module")
def photos():
    return dataset(PHOTOS, PHOTO_ROWS)


def values(view):
    return view.to_arrow().column(0).to_pylist()


def test_by_row_with_the_type_from_its_annotation(photos, mode):
    @tql.function
    def describe(caption, image, suffix="!") -> str | None:
        return f"{caption} {image.dtype}{image.shape}{suffix}" if image.size > 3 else None

    assert values(photos.query("SELECT DESCRIBE(caption, images)")) == [
        "a cat uint8(2, 3, 3)!",
        "nothing uint8(4, 2, 3)!",
        None,
        None,
    ]
    assert describe("x", np.zeros(4), "?") == "x float64(4,)?"
    with pytest.raises(tql.BindError, match=r"DESCRIBE\(caption, image, \[suffix\]\)"):
        photos.query("SELECT describe(caption)")


def test_the_declared_rank_decides_what_sum_means(photos, mode):
    tql.function(name="widths", dtype="float32", shape=(None,))(lambda boxes: boxes[:, 2].tolist())
    tql.function(name="widest")(lambda boxes: boxes[:, 2].max(initial=0))
    assert values(photos.query("SELECT SUM(widths(boxes))")) == [12, 0, None, 100]
    assert values(photos.query("SELECT SUM(widest(boxes))")) == [110]


def test_by_batch_gets_arrays_of_fixed_shapes_and_lists_of_the_rest(photos):
    seen = []

    @tql.function(batch=2, dtype="int64")
    def total(vectors, boxes, captions):
        seen.append((vectors.shape, type(boxes), captions))
        return [len(b) + int(v.sum()) for v, b in zip(vectors, boxes, strict=True)]

    assert values(photos.query("SELECT total(embedding, boxes, caption)")) == [3, 0, None, 8]
    assert sorted(seen, key=str) == [((1, 3), list, ["A big dog"]), ((2, 3), list, ["a cat", "nothing"])]


def test_numba_and_torch(photos):
    model = torch.nn.Linear(3, 2)
    tql.function(name="project", batch=True, dtype="float32", shape=(2,))(lambda x: model(torch.from_numpy(x)))
    tql.function(name="final", dtype="int64")(numba.njit(lambda t: t[-1]))
    row = photos.query("SELECT project(embedding) AS p, final(t) AS f")[3]
    assert np.allclose(row["p"], model(torch.tensor([3.0, 4, 0])).detach()) and row["f"] == 12


@pytest.mark.parametrize("batch", [False, True])
def test_an_error_names_the_function_and_the_row_of_the_source(photos, batch, mode):
    @tql.function(batch=batch)
    def picky(score):
        if np.any(score == 0.75):
            raise KeyError("too sure")
        return score

    with pytest.raises(tql.ExecutionError, match=r"picky raised KeyError at row 3: 'too sure'\n.*\n +\^{12}") as caught:
        photos[1:].query("SELECT id WHERE picky(score) > 0")
    assert isinstance(caught.value.__cause__, KeyError)


@pytest.mark.parametrize(
    ("options", "body", "message"),
    [
        ({}, lambda t: t, r"returned no float64 at row 0: its result has the shape \(4,\)"),
        ({"dtype": "uint8"}, lambda t: t[0] * 30, "returned no uint8 at row 3: .*270"),
        ({"dtype": "int64"}, lambda t: t[0] / 5, "at row 0: .*0.2"),
        ({"shape": (2,)}, lambda t: t[t > 2], r"at row 1: its result has the shape \(4,\)"),
        ({}, lambda t: "text", "returned no float64 at row 0"),
        ({}, lambda t: object(), "returned no float64 at row 0"),
        ({"batch": True}, lambda t: t[1:, 0], "returned . results for a batch of . rows that starts at row 0"),
        ({"batch": True}, lambda t: 1.0, "returned a float for a batch"),
    ],
)
def test_a_result_that_does_not_fit_is_refused(photos, options, body, message):
    tql.function(name="f", **options)(body)
    with pytest.raises(tql.ExecutionError, match=message):
        photos.query("SELECT f(t)").to_arrow()


def test_it_is_called_only_for_the_rows_that_need_it(photos, mode):
    calls = []
    tql.function(name="noted", dtype=bool)(lambda x: calls.append(x) is None)
    view = photos.query("SELECT noted(id)")
    assert not calls and view[2] and calls == [2]
    if mode != "unoptimized":
        assert len(photos.query("SELECT id WHERE noted(id) AND AVG(images) > 250")) == 1
        assert len(photos.query("SELECT id WHERE noted(id) OR id > 0")) == 4
        assert values(photos.query("SELECT CASE WHEN id = 1 THEN noted(id) END")) == [None, True, None, None]
        assert calls == [2, 3, 0, 1]


def test_constant_arguments_mean_one_call_unless_it_is_volatile(photos, mode):
    calls = []
    tql.function(name="steady", dtype=int)(lambda x: calls.append(x) or len(calls))
    tql.function(name="ticket", dtype=int, volatile=True)(lambda: calls.append(0) or len(calls))
    assert values(photos.query("SELECT steady(7) + id")) == [1, 2, 3, 4] and calls == [7]
    view = photos.query("SELECT ticket() AS a, ticket() AS b WHERE a > 0")
    assert len(calls) == 9 and list(view) == list(view)
    assert sorted(value for row in view for value in row.values()) == list(range(2, 10))
    with pytest.raises(tql.UnsupportedError, match="volatile"):
        view.save("tickets")


def test_a_view_pickles_with_its_function(photos):
    tql.function(name="root")(np.sqrt)
    assert values(pickle.loads(pickle.dumps(photos.query("SELECT root(id * id)")))) == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": "sum"}, "built in"),
        ({}, "cannot call"),
        ({"shape": 3}, "shape is"),
        ({"name": "f", "dtype": "x"}, "dtype"),
    ],
)
def test_bad_declarations(options, message):
    with pytest.raises(tql.ArgumentError, match=message):
        tql.function(**options)(lambda x: x)


def test_a_result_may_reuse_its_buffer_and_a_literal_is_a_float(photos):
    buffer, items = torch.zeros(3), [0]
    tql.function(name="scaled", shape=(3,))(lambda e, k: torch.mul(torch.from_numpy(e), k, out=buffer))
    tql.function(name="listed", shape=(1,))(lambda x: items.__setitem__(0, x) or items)
    assert values(photos.query("SELECT scaled(embedding, 0.5)")) == [[0.5, 0, 0], [0, 0, 0], None, [1.5, 2, 0]]
    assert values(photos.query("SELECT listed(id)")) == [[0], [1], [2], [3]]


def test_a_limit_stops_the_calls_and_large_rows_still_fill_a_batch(memory_url):
    sizes = []
    tql.function(name="each", dtype=bool)(lambda x: sizes.append(1) is None)
    tql.function(name="many", batch=40)(lambda x: sizes.append(len(x)) or x[:, 0])
    assert len(tql.query("SELECT * FROM range(1_000_000) WHERE each(range) LIMIT 3")) == 3 and len(sizes) < 50_000
    with tql.create(memory_url) as ds:
        ds.create_tensor("x")
        ds.extend({"x": np.zeros((80, 200_000), np.uint8)})
    assert len(ds.query("SELECT * WHERE many(x) = 0")) == 80 and sizes[-2:] == [40, 40]
