"""Batches are sized by an estimate of a sample's bytes. One that is far too large makes work go row by row."""

import numpy as np
import pytest

import tql
from tql.storage.writing import tensor_edits

ROWS = 20_000
SAMPLES = {
    "number": (7.0, 8),
    "vector": (np.ones(32, np.float32), 128),
    "text": ("x" * 100, 100),
    "bytes": (b"x" * 100, 100),
}


def row_size(ds, name="x"):
    return ds._transaction.draft.version().tensors[name].row_size


def filled(url, samples):
    with tql.create(url) as ds:
        ds.create_tensor("x")
        ds.extend({"x": samples})
    return ds


@pytest.mark.parametrize("sample, size", SAMPLES.values(), ids=SAMPLES)
def test_null_rows_do_not_count(memory_url, sample, size):
    samples = [None if row % 1000 else sample for row in range(ROWS)]
    with filled(memory_url, samples) as ds:
        assert size <= row_size(ds) < size + 16
        ds["x"][:] = samples[::-1]
        assert size <= row_size(ds) < size + 16


def test_null_rows_do_not_count_among_ragged_ones(memory_url):
    samples = [None if row % 1000 else np.ones(10 + row // 1000 % 2) for row in range(ROWS)]
    assert 80 <= row_size(filled(memory_url, samples)) < 90


@pytest.mark.parametrize("sample, size", SAMPLES.values(), ids=SAMPLES)
def test_rows_that_are_rechunked_away_do_not_count(memory_url, sample, size):
    with filled(memory_url, [sample] * ROWS) as ds:
        ds.delete(slice(20, None))
        ds.rechunk()
    assert size <= row_size(ds) < 1.3 * size  # the index rounds sizes up


def test_the_large_samples_that_are_left_count_in_full(memory_url):
    with filled(memory_url, ["x" * 10_000] * 5 + ["x"] * ROWS) as ds:
        ds.delete(slice(5, None))
        ds.rechunk()
    assert 10_000 <= row_size(ds) < 13_000


def test_scattered_writes_to_a_tensor_of_nulls_are_joined(memory_url, monkeypatch):
    ds, edits, spliced = filled(memory_url, np.arange(ROWS)), [], tensor_edits._spliced
    monkeypatch.setattr(tensor_edits, "_spliced", lambda *given: edits.extend(given[2]) or spliced(*given))
    with ds:
        ds.query("DELETE WHERE x % 2 = 0")
        ds.query("ALTER TABLE dataset ADD y INTEGER DEFAULT 1")
    assert 0 < len(edits) < 10
    assert ds.to_arrow().to_pydict() == {"x": list(range(1, ROWS, 2)), "y": [1] * (ROWS // 2)}
