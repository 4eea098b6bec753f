"""Chunks and indexes that match their checksums, and were made to lead a reader astray."""

import json
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

import tql
from tests.fuzz.targets import _datasets
from tests.storage.checking import snapshot_of, stored
from tql.storage.columns.types import FLOAT32
from tql.storage.index import pages
from tql.storage.reading.tensor_reader import TensorReader


def parts_of(samples, **options):
    parts = json.loads(_datasets.taken_apart(stored(_datasets.SCRATCH, samples, **options), is_remote=False))
    return parts, parts["tensors"][2], next(iter(parts["chunks"].values()), None)


def assert_refused(parts, message, error=tql.CorruptionError, use=lambda ds: ds.to_arrow()):
    with pytest.raises(error, match=message), _datasets.opened(json.dumps(parts)) as (ds, _):
        use(ds)


def with_rows(parts, rows):
    for tensor in parts["tensors"]:
        tensor["index"], tensor["summary"]["nulls"] = [{"rows": rows}], rows
    parts["tensors"][0]["index"] = [{"rows": rows, "first": [0, 0], "step": [0, 1]}]
    parts["positions"] = rows


def page(name, height, rows):
    return {"page": name, "height": height, "rows": rows, "checksum": ""}


def test_pages_in_a_circle_or_named_over_and_over_or_too_deep():
    parts, tensor, _ = parts_of([1])
    folder = f"tensors/{tensor['spec']['id']}/index"
    tensor["index"], parts["pages"] = [page("a", 2, 1)], {f"{folder}/a": [page("a", 1, 1)]}
    assert_refused(parts, "does not fit its place")
    tensor["index"] = [page("a", 5000, 1)]
    assert_refused(parts, "5000 is not an integer from 1 to 32")
    with_rows(parts, 2**30)
    parts["pages"] = {f"{folder}/p{at}": [page(f"p{at - 1}", at - 1, 2 ** (at - 1))] * 2 for at in range(2, 31)}
    tensor["index"], parts["pages"][f"{folder}/p1"] = [page("p30", 30, 2**30)], [{"rows": 1}] * 2
    assert_refused(parts, "names the page p29 twice", use=lambda ds: ds.query("SELECT * WHERE x > 0"))


def test_a_page_that_expands_without_end(monkeypatch):
    parts, tensor, _ = parts_of([1])
    parts["pages"] = {f"tensors/{tensor['spec']['id']}/index/a": [tensor["index"][0] | {"filling": " " * 2000}]}
    tensor["index"] = [page("a", 1, 1)]
    monkeypatch.setattr(pages, "MOST_PAGE_BYTES", 1000)
    assert_refused(parts, "expands to over 1,000 bytes", tql.LimitError)


def test_more_rows_than_memory_holds():
    parts, _, _ = parts_of([1])
    with_rows(parts, 2**40)
    assert_refused(parts, "the limit is", tql.LimitError, lambda ds: ds["x"].numpy())
    with pytest.raises(tql.LimitError, match="the limit is this machine's"):
        snapshot_of(_datasets.URL).readers["x"].read(range(2**40))


def test_a_chunk_that_is_open_is_checked_again_for_another_entry_or_version():
    parts, tensor, _ = parts_of([0.5, 1.5])
    with_rows(parts, 100)
    entry = parts_of([0.5, 1.5])[1]["index"][0]
    tensor["index"] = [entry, entry | {"rows": [98], "blocks": [0]}]
    assert_refused(parts, "not the chunk that the index describes", use=lambda ds: ds["x"][:])
    stored(_datasets.SCRATCH, [0.5, 1.5])
    reader = snapshot_of(_datasets.SCRATCH).readers["x"]
    assert reader.read(range(2)).values.tolist() == [0.5, 1.5]
    with pytest.raises(tql.CorruptionError, match="its values are not float32"):
        TensorReader(reader.store, replace(reader.tensor, spec=replace(reader.spec, dtype=FLOAT32))).read(range(2))


def test_an_lz4_block_that_ends_early_shows_no_memory():
    parts, _, chunk = parts_of([np.zeros(500)], chunk_compression="lz4")
    chunk["blocks"] = [pa.compress(bytes(3000), "lz4_raw", asbytes=True).hex()]
    assert_refused(parts, "ends early")


def test_true_is_stored_as_one_and_read_as_nothing_else():
    parts, _, chunk = parts_of(np.array([0, 255, 1], np.uint8).view(bool))
    assert chunk["blocks"] == ["000101"]
    chunk["blocks"] = ["00ff01"]
    assert_refused(parts, "neither 0 nor 1")


def test_a_null_where_the_summary_promises_none():
    parts, tensor, _ = parts_of([np.ones(5000), None])
    tensor["summary"]["nulls"] = 0
    assert_refused(parts, "has a NULL")


@pytest.mark.parametrize(
    "change",
    [
        lambda spec, chunk: chunk.update(encoding="new"),
        lambda spec, chunk: chunk.update(compression="new", arrays={"block_ends": ["uint8", [1], [8]]}),
        lambda spec, chunk: chunk["buffers"].update(values=[0, "new", 1]),
        *(lambda spec, _, name=name: spec.update({name: "new"}) for name in ("new", "dtype", "chunk_compression")),
        lambda spec, chunk: spec.update(options={"new": 1}),
    ],
)
def test_what_a_later_release_may_add_asks_for_an_upgrade(change):
    parts, tensor, chunk = parts_of([0.5])
    change(tensor["spec"], chunk)
    assert_refused(parts, "'new', which this release does not know\nUpgrade", tql.UnsupportedError)


@pytest.mark.parametrize("samples", [[[1], [2, 3, 4], [5, 6]], [[1, 2], None, [3, 4], [5]]])
def test_items_are_not_given_to_other_rows_by_untrue_shapes(samples):
    parts, _, _ = parts_of(samples)
    (shapes,) = (tensor for tensor in parts["tensors"] if tensor["spec"]["id"].endswith("-shapes"))
    shapes["index"] = [{"rows": len(samples), "first": [2], "step": [0]}]
    assert_refused(parts, "shapes that are stored", use=lambda ds: ds.query("SELECT UNNEST(x)").to_arrow())
