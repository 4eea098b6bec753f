"""`with ds:`, also within another, as when a function that uses one is called from one."""

from contextlib import suppress

import pyarrow as pa
import pytest

import tql


@pytest.fixture
def ds(memory_url):
    return tql.ingest(pa.table({"x": [0]}), memory_url)


def stored(ds):
    return tql.open(ds.url)["x"].numpy().tolist()


@pytest.mark.parametrize("rows", [1, 10_000])
def test_an_inner_block_that_raises_drops_only_its_own_changes(ds, rows):
    with ds:
        ds.append({"x": 1})
        with suppress(ZeroDivisionError), ds:
            ds.create_tensor("y")
            ds.extend({"x": [2] * rows, "y": [2] * rows})
            ds["x"][1] = 9
            ds.delete(0)
            assert len(ds.query("SELECT * WHERE x = 2")) == rows
            raise ZeroDivisionError
        assert ds["x"].numpy().tolist() == [0, 1]
        ds.append({"x": 3})
    assert stored(ds) == [0, 1, 3] and ds.columns == ["x"] and ds.verify()


def test_an_inner_block_that_commits_and_then_raises_drops_the_rest(ds):
    with ds:
        ds.append({"x": 1})
        with suppress(ZeroDivisionError), ds:
            ds.append({"x": 2})
            ds.commit()
            ds.append({"x": 3})
            raise ZeroDivisionError
        ds.append({"x": 4})
    assert stored(ds) == [0, 1, 2, 4]


def test_an_inner_block_commits_all_so_far(ds):
    with suppress(ZeroDivisionError), ds:
        ds.append({"x": 1})
        with ds:
            ds.append({"x": 2})
        ds.append({"x": 3})
        raise ZeroDivisionError
    assert stored(ds) == [0, 1, 2] and not ds.has_changes


def test_an_error_through_both_blocks_drops_everything(ds):
    ds.append({"x": 1})
    with suppress(ZeroDivisionError), ds:
        ds.append({"x": 2})
        with ds:
            ds.append({"x": 3})
            raise ZeroDivisionError
    assert stored(ds) == [0] and len(ds) == 1 and not ds.has_changes
