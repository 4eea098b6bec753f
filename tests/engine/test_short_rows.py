"""The compiled loops for many short rows give what NumPy gives for each row."""

import tracemalloc
import uuid

import numpy as np
import pyarrow as pa
import pytest

import tql
from tql.engine.execution.settings import configured

ROWS = 400


def stored(**columns):
    dataset = tql.create(f"mem://{uuid.uuid4().hex}")
    for name, rows in columns.items():
        dataset.create_tensor(name, dtype=next(row for row in rows if row is not None).dtype)
    dataset.extend(columns)
    dataset.commit()
    return dataset


def random_rows(dtype, rows=ROWS, item=(), seed=0):
    """Empty, NULL, and as long as none, one and several windows of a fold."""
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)

    def row(length):
        if dtype.kind == "b":
            return rng.random((length, *item)) < rng.choice([0, 0.05, 1])
        if dtype.kind in "iu":
            return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, (length, *item), dtype, endpoint=True)
        values = rng.normal(size=(length, *item)).round(1)
        return np.where(rng.random(values.shape) < 0.02, rng.choice([np.nan, np.inf, -np.inf]), values).astype(dtype)

    return [None if length == 5 else row(length) for length in rng.choice([0, 1, 2, 5, 7, 8, 9, 32, 33, 70], rows)]


def check(dataset, text, expected):
    with configured(fusion="always"):
        ours = dataset.query(f"SELECT {text} AS x").to_arrow()["x"].to_pylist()
    assert [each is None for each in ours] == [each is None for each in expected], text
    ours, expected = ([float(each) for each in values if each is not None] for values in (ours, expected))
    np.testing.assert_allclose(ours, expected, rtol=1e-6, atol=1e-6, err_msg=text)


def each(function, *columns):
    with np.errstate(all="ignore"):
        return [None if any(row is None for row in rows) else function(*rows) for rows in zip(*columns, strict=True)]


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int32", "float32", "float64"])
def test_folds(dtype):
    rows = random_rows(dtype)
    dataset = stored(t=rows)
    check(dataset, "SUM(t)", each(lambda row: row.sum(dtype=np.float64), rows))
    check(dataset, "MAX(t)", each(lambda row: np.sort(row)[-1] if len(row) else None, rows))
    check(dataset, "MIN(t)", each(lambda row: np.sort(row)[0] if len(row) else None, rows))


def test_masks():
    rows = random_rows(bool)
    for text, function in {"ANY(t)": np.any, "ALL(t)": np.all, "COUNT_NONZERO(t)": np.count_nonzero}.items():
        check(stored(t=rows), text, each(function, rows))


def test_items_of_two_tensors():
    boxes = random_rows("int8", item=(4,))
    labels = [None if row is None else np.arange(len(row), dtype=np.uint8) % 3 for row in boxes]
    text = "SUM(IF(labels = 1, boxes[:, 2] * boxes[:, -1], 0))"

    def area(boxes, labels):
        return np.where(labels == 1, boxes[:, 2].astype(int) * boxes[:, 3], 0).sum()

    check(stored(boxes=boxes, labels=labels), text, each(area, boxes, labels))
    labels[-1], labels[-2], boxes[-1], boxes[-2] = (
        np.ones(1, np.uint8),
        np.ones(3, np.uint8),
        np.ones((3, 4), np.int8),
        np.ones((1, 4), np.int8),
    )  # as many items in all, but they must be broadcast
    check(stored(boxes=boxes, labels=labels), text, each(area, boxes, labels))
    labels[-1] = np.ones(2, np.uint8)
    with configured(fusion="always"), pytest.raises(tql.ExecutionError, match="shape"):
        stored(boxes=boxes, labels=labels).query(f"SELECT {text}").to_arrow()


@pytest.mark.parametrize("dtype", ["float64", "float16", "int64"])
@pytest.mark.parametrize("is_dense", [False, True])
def test_positions_of_extremes_in_many_rows(dtype, is_dense):
    rows = random_rows(dtype, 5000)
    rows = [np.resize(row, 12) for row in rows if row is not None] if is_dense else rows
    dataset = stored(t=rows)
    check(dataset, "ARGMAX(t)", each(lambda row: row.argmax() if len(row) else None, rows))
    check(dataset, "ARGMIN(t)", each(lambda row: row.argsort(kind="stable")[0] if len(row) else None, rows))


@pytest.mark.parametrize("condition", ["ANY(boxes[:, 2] * boxes[:, 3] > 9000)", "L2_NORM(e - ?) < 0"])
def test_a_fused_condition_makes_no_temporary_tensor(condition):
    rows, values = 20_000, pa.array(np.ones(20_000 * 256, np.float32))
    counts = np.concatenate([[0], np.cumsum(np.resize([32, 96], rows))])
    boxes = pa.ListArray.from_arrays(counts, pa.FixedSizeListArray.from_arrays(values, 4))
    table = pa.table({"boxes": boxes, "e": pa.FixedSizeListArray.from_arrays(values, 256)})
    dataset = tql.ingest(table, f"mem://{uuid.uuid4().hex}", progress=False)

    def peak(fusion):
        with configured(fusion=fusion, vectorized_morsel_bytes=32 << 20):
            for _ in range(2):  # the first run compiles
                tracemalloc.start()
                view = dataset.query(f"SELECT 1 WHERE {condition}", [np.ones(256, np.float32)] * ("?" in condition))
                used = tracemalloc.get_traced_memory()[1]
                tracemalloc.stop()
        assert not len(view)
        return used

    assert peak("always") < 600_000 < 2_000_000 < peak("never")
