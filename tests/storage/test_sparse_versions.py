"""Diffs, merges and re-chunking cost what the runs and chunks do, however many rows those stand for."""

import tracemalloc
from contextlib import contextmanager

import numpy as np
import pytest

from tests.storage.checking import plain, stored
from tql.storage.index.runs import Runs

FAR = 10**9


@contextmanager
def within_bytes(limit):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < limit
    finally:
        tracemalloc.stop()


def test_a_billion_sparse_rows(memory_url):
    ds = stored(memory_url, [[1], [2, 3], [4, 5, 6]])
    ds.tag("small")
    ds.strict = False
    with within_bytes(100 << 20):
        with ds:
            ds["x"][FAR] = [7]
        assert repr(ds.diff("small")) == f"added {FAR - 2:,} rows (3 to {FAR})"
        assert repr(ds.diff("main", "small")) == f"deleted {FAR - 2:,} rows (3 to {FAR})"
        ds.tag("large")
        with ds:
            ds.delete([2, 5000, FAR // 2])
        ds.rechunk()
        assert repr(ds.diff("large")) == f"deleted 3 rows (2, 5000, {FAR // 2})"
        ds.checkout("large")
        ds.checkout("side", create=True)
        with ds:
            ds["x"][FAR - 1] = [8]
            ds["x"][2 * FAR] = [9]
        ds.checkout("main")
        ds.merge("side")
    assert plain(ds["x"][[1, 2, FAR - 4, FAR - 3, -1]]) == [[2, 3], None, [8], [7], [9]] and len(ds) == 2 * FAR - 2


def test_rows_that_rechunking_has_moved_are_matched_by_the_run(memory_url):
    with stored(memory_url, np.arange(4_000_000)) as ds:
        ds.delete(7)
        ds["x"][3_000_000] = -1
    ds.rechunk()
    with within_bytes(200 << 20):
        assert repr(ds.diff("main~2")) == 'deleted row 7\nupdated "x" in row 3000000'


@pytest.mark.parametrize("seed", range(20))
def test_runs_agree_with_sets(seed):
    rng = np.random.default_rng(seed)
    a, b = (np.flatnonzero(rng.random(30) < rng.choice([0, 0.3, 0.8, 1])) for _ in range(2))
    assert list((Runs.of(a) & Runs.of(b)).rows()) == sorted(set(a) & set(b))
    assert list((Runs.of(a) - Runs.of(b)).rows()) == sorted(set(a) - set(b))
    assert Runs(a, a + 1).joined().stops.tolist() == Runs.of(a).stops.tolist()
