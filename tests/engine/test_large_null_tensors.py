"""A NULL row of a large tensor takes no room, so a column of one fixed shape may be held as a ragged one."""

import tracemalloc

import numpy as np
import pytest

import tql

SHAPE = (80, 60)
SAMPLES = [None if row % 3 == 0 else np.arange(80 * 60, dtype=np.float32).reshape(SHAPE) + row for row in range(9)]


@pytest.fixture
def sparse(memory_url):
    with tql.create(memory_url) as ds:
        ds.create_tensor("id")
        ds.create_tensor("x")
        ds.extend({"id": list(range(len(SAMPLES))), "x": SAMPLES})
    return ds


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("x / 2", lambda x: x / 2),
        ("(x + 1)[::-1]", lambda x: (x + 1)[::-1]),
        ("(x + 1)[2, 3]", lambda x: x[2, 3] + 1),
        ("SUM(x[::-1] - x[0], 1)", lambda x: (x[::-1] - x[0]).sum(1)),
        ("MAX(COALESCE(x, x + 1))", np.max),
        ("CASE WHEN x IS NOT NULL THEN x END", lambda x: x),
        ("COUNT_NONZERO(x > 100 AND x < 200)", lambda x: 99),
        ("SHAPE(x * 2)", np.shape),
    ],
)
def test_values(sparse, mode, value, expected):
    view = sparse.query(f"SELECT {value} AS y")
    loaded = [y for batch in view.batches(4) for y in batch["y"]]
    for results in (loaded, view.to_arrow()["y"].to_pylist()):
        for y, x in zip(results, SAMPLES, strict=True):
            assert y is None if x is None else np.array_equal(y, expected(x))


@pytest.mark.parametrize("value", ["x", "x + 0"])
def test_elementwise_mean(sparse, mode, value):
    mean = sparse.query(f"SELECT ELEMENTWISE_AVG({value}) AS y")["y"][0]
    assert np.array_equal(mean, SAMPLES[1] + 3.5)
    means = sparse.query(f"SELECT ELEMENTWISE_AVG({value}) AS y GROUP BY id % 3 ORDER BY id % 3")["y"].numpy()
    assert means[0] is None
    assert np.array_equal(means[1:], SAMPLES[4:6])
    for condition in ("id % 3 = 0", "id < 0"):
        assert sparse.query(f"SELECT ELEMENTWISE_AVG({value}) AS y WHERE {condition}")["y"][0] is None


@pytest.mark.parametrize("value", ["x / 255", "x[::-1]", "CASE WHEN id = 199 THEN x END"])
def test_null_rows_of_a_batch_take_no_room(memory_url, value):
    image = np.ones((512, 512), np.uint8)
    with tql.create(memory_url) as ds:
        ds.create_tensor("id")
        ds.create_tensor("x")
        ds.extend({"id": list(range(200)), "x": [None] * 199 + [image]})
    loader = ds.query(f"SELECT {value} AS y").batches(100, num_workers=0)
    tracemalloc.start()
    try:
        present = [y is not None for batch in loader for y in batch["y"]]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert present == [False] * 199 + [True]
    assert peak < 30 * image.nbytes


def test_null_rows_take_no_room_in_arrow(tmp_path):
    sample = np.arange(128 * 128 * 3).reshape(128, 128, 3).astype(np.uint8)
    with tql.create(tmp_path / "sparse") as ds:
        ds.create_tensor("id")
        ds.extend({"id": np.arange(2000)})
        ds.create_tensor("x")
        ds.append({"x": sample})
    column = ds.to_arrow()["x"]
    assert column.nbytes < 2 * sample.nbytes
    assert column.to_pylist() == [None] * 2000 + [sample.tolist()]
