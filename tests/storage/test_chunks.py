"""What goes into chunks comes out again, through any index and any choice of rows."""

import itertools
import math
import tracemalloc

import numpy as np
import pyarrow as pa
import pytest

import tql
from tests.storage.checking import DTYPES, INTEGERS, assert_same, plain, random_sample, snapshot_of, stored
from tql.storage.index import tree
from tql.storage.index.entries import PageEntry
from tql.storage.schema import ROW_ID
from tql.storage.store import chunk_key
from tql.storage.writing import draft

SHAPES = {
    "scalar": lambda rng: (),
    "fixed": lambda rng: (2, 3),
    "ragged": lambda rng: (rng.integers(5),),
    "ragged_3d": lambda rng: tuple(rng.integers(3, size=3)),
    "empty": lambda rng: (0, 4),
}


def chunk_entries(url, name="x"):
    snapshot = snapshot_of(url)
    tensor = snapshot.version.tensors[name]
    return list(tree.leaves(snapshot.store.pages_of(tensor.spec.id), tensor.index))


def stored_chunks(url):
    snapshot = snapshot_of(url)
    return [snapshot.store.provider.get(chunk_key(snapshot.readers["x"].spec.id, e.chunk)) for e in chunk_entries(url)]


@pytest.mark.parametrize("null_share", [0, 0.4])
@pytest.mark.parametrize("layout", SHAPES)
@pytest.mark.parametrize("dtype", DTYPES)
def test_round_trip(memory_url, dtype, layout, null_share):
    rng = np.random.default_rng(0)
    samples = [None if rng.random() < null_share else random_sample(rng, dtype, SHAPES[layout](rng)) for _ in range(60)]
    for chunk_size in (100, 1 << 20):
        ds = stored(memory_url, samples, dtype=dtype, max_chunk_size=chunk_size)
        assert_same(ds["x"].numpy(aslist=True), samples)
        assert_same(ds["x"][17:41], samples[17:41])
        rows = rng.integers(60, size=40)
        assert_same(ds["x"][rows], [samples[row] for row in rows])
        rank = len(SHAPES[layout](rng))
        assert ds["x"].shapes().tolist() == [[-1] * rank if s is None else list(np.shape(s)) for s in samples]


@pytest.mark.parametrize("dtype", INTEGERS)
def test_chunks_narrowed_to_any_two_widths_read_as_one(memory_url, dtype):
    limits = np.iinfo(dtype)
    edges = [sign * 2**bits - less for bits in (0, 7, 8, 15, 16, 31, 32, 63, 64) for sign in (1, -1) for less in (0, 1)]
    for pair in itertools.combinations([edge for edge in edges if limits.min <= edge <= limits.max], 2):
        ds = stored(memory_url, [pair[0]], dtype=dtype)
        ds.append({"x": pair[1]})
        ds.commit()
        assert_same(ds["x"][:], np.array(pair, dtype))


def test_small_integers_and_repeated_strings_take_a_byte_each(memory_url):
    for values in (np.arange(50_000) % 200, ["a long enough word", "another one"] * 25_000):
        stored(memory_url, values)
        assert sum(map(len, stored_chunks(memory_url))) < 51_000


@pytest.mark.parametrize("one_by_one", [True, False])
def test_chunks_lie_between_half_the_bound_and_the_bound(memory_url, one_by_one):
    rng = np.random.default_rng(1)
    samples = [rng.random(rng.integers(1, 60)) for _ in range(5000)]
    with tql.create(memory_url) as ds:
        ds.create_tensor("x", max_chunk_size=20_000)
        for rows in [[sample] for sample in samples] if one_by_one else [samples[:7], samples[7:]]:
            ds.append({"x": rows[0]}) if one_by_one else ds.extend({"x": rows})
    chunks = stored_chunks(memory_url)
    headers = [int.from_bytes(chunk[4:8], "little") for chunk in chunks]
    *full, last = [len(chunk) - header for chunk, header in zip(chunks, headers, strict=True)]
    assert min(full) >= 10_000 and max(*full, last) <= 20_000
    assert all(header % 64 == 0 for header in headers)


@pytest.mark.parametrize("compression", [None, "lz4"])
@pytest.mark.parametrize("dtype", ["uint8", "float32", "int32"])
def test_large_samples_appended_one_by_one_share_chunks(memory_url, monkeypatch, dtype, compression):
    monkeypatch.setattr(draft, "_MOST_LOOSE_BYTES", 1)
    samples = np.random.default_rng(5).integers(200, size=(9, 70_001)).astype(dtype)
    with stored(memory_url, [], max_chunk_size=samples[:4].nbytes, chunk_compression=compression) as ds:
        for sample in samples:
            ds.append({"x": sample})
    assert [entry.rows for entry in chunk_entries(memory_url)] == [4, 4, 1]
    assert_same(tql.open(memory_url)["x"][[6, 1, 8]], samples[[6, 1, 8]])


def test_a_sample_above_the_bound_has_an_entry_to_itself(memory_url):
    samples = [np.ones(2), np.ones(50_000), np.ones(3)]
    assert_same(stored(memory_url, samples, max_chunk_size=1000)["x"][:], samples)
    assert [entry.rows for entry in chunk_entries(memory_url)] == [1, 1, 1]


def test_the_index_is_paged_and_a_commit_record_stays_small(memory_url, monkeypatch):
    monkeypatch.setattr(tree, "_PAGE_WEIGHT", 64)
    rng, expected, versions = np.random.default_rng(2), [], {}
    ds = tql.create(memory_url)
    ds.create_tensor("x", max_chunk_size=64)
    for _ in range(300):
        samples = [None if rng.random() < 0.2 else rng.random(rng.integers(4)) for _ in range(rng.integers(1, 6))]
        ds.extend({"x": samples})
        expected += samples
        versions[ds.commit()] = len(expected)
    for tensor in snapshot_of(memory_url).version.tensors.values():
        assert len(tensor.index.entries) < 3 * 16
    root = snapshot_of(memory_url).version.tensors["x"].index
    assert max(entry.height for entry in root.entries if isinstance(entry, PageEntry)) == 2
    tensor = tql.open(memory_url)["x"]
    for _ in range(20):
        start, stop = sorted(rng.integers(len(expected), size=2))
        assert_same(tensor[start:stop], expected[start:stop])
    order = rng.permutation(len(expected))
    assert_same(tensor[order], [expected[row] for row in order])
    for version, rows in list(versions.items())[::37]:
        assert_same(tql.open(memory_url, version=version)["x"][:], expected[:rows])
    assert tql.open(memory_url).io_stats().requests == stored(f"{memory_url}-2", [1]).io_stats().requests


def test_shapes_come_from_the_hidden_tensor(tmp_path):
    stored(tmp_path, [np.ones((2, 3)), None, np.ones((0, 5))])
    (chunk,) = (tmp_path / "tensors" / snapshot_of(tmp_path).version.tensors["x"].spec.id / "chunks").iterdir()
    chunk.unlink()
    ds = tql.open(tmp_path)
    assert ds["x"].shapes().tolist() == [[2, 3], [-1, -1], [0, 5]]
    assert ds.columns == ["x"]


def test_row_ids_are_distinct_stay_put_and_need_no_chunks(memory_url):
    ds = stored(memory_url, np.zeros((10_000, 2)))
    before = snapshot_of(memory_url).readers[ROW_ID].read(range(10_000)).values
    ds.extend({"x": np.zeros((5, 2))})
    ds.append({"x": [0, 0]})
    ds.commit()
    after = snapshot_of(memory_url).readers[ROW_ID].read(range(10_006)).values
    assert (after[:10_000] == before).all() and len(np.unique(after, axis=0)) == 10_006
    assert len(chunk_entries(memory_url, ROW_ID)) == 2
    assert len(chunk_entries(memory_url, snapshot_of(memory_url).version.tensors["x"].spec.shapes_name)) == 1


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("rows", "chunk_size"), [(300, 64), (10_000, 1 << 20)])
def test_statistics_are_true_bounds(memory_url, dtype, rows, chunk_size):
    rng = np.random.default_rng(3)
    values = np.concatenate([random_sample(rng, dtype, (rows // 20,)) for _ in range(20)])
    nulls = (rng.random(rows) < 0.2) | (np.arange(rows) < rows * 0.45)
    stored(memory_url, pa.array(values, mask=nulls), max_chunk_size=chunk_size)
    reader, start = snapshot_of(memory_url).readers["x"], 0
    for block in reader.blocks():
        present = values[start : start + block.rows][~nulls[start : start + block.rows]].tolist()
        ordered = [value for value in present if value == value]
        assert (block.nulls, block.nans) == (block.rows - len(present), len(present) - len(ordered))
        if ordered and dtype == "text":
            assert block.low <= min(ordered) and block.high in (None, max(ordered))
        elif ordered:
            assert [block.low, block.high] == [b if math.isfinite(b) else None for b in (min(ordered), max(ordered))]
        start += block.rows
    assert start == rows and reader.summary.nulls == nulls.sum()


def test_one_row_costs_its_own_bytes(memory_url):
    ds = stored(memory_url, np.random.default_rng(4).random((4000, 100)))
    before = ds.io_stats()
    ds["x"][1234]
    assert ds.io_stats().requests == before.requests + 1
    assert ds.io_stats().bytes_read - before.bytes_read < 4000


@pytest.mark.parametrize("sample", [np.ones((500, 500), np.uint8), "x" * 250_000], ids=["array", "text"])
def test_nulls_do_not_take_the_room_of_large_samples(memory_url, sample):
    samples = [sample, *[None] * 1000]
    tracemalloc.start()
    try:
        ds = stored(memory_url, samples)
        ds.extend({"x": [None] * 1000})
        found = ds["x"][:]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    ds.commit()
    assert_same(found, [*samples, *[None] * 1000])
    assert ds.to_arrow()["x"].null_count == 2000
    assert peak < 20_000_000 and len(chunk_entries(memory_url)) <= 2


def test_a_large_extend_goes_in_slabs_and_is_still_all_or_nothing(memory_url, monkeypatch, tmp_path):
    monkeypatch.setattr(draft, "_SLAB_BYTES", 1000)
    values = np.lib.format.open_memmap(tmp_path / "values.npy", "w+", np.int64, (1000, 2))
    values[:] = np.arange(2000).reshape(1000, 2)
    ds = stored(memory_url, values, dtype="int16", max_chunk_size=256)
    values[900, 1] = 1 << 20
    with pytest.raises(tql.SampleError, match="row 1900: int16 cannot hold the value 1048576"):
        ds.extend({"x": values})
    assert plain(ds["x"][:]) == np.arange(2000).reshape(1000, 2).tolist()


def test_queries_read_large_samples_between_unpadded_nulls(memory_url, mode):
    with stored(memory_url, [None] * 3) as ds:
        ds.extend({"x": [np.full(5000, 2.0), None, np.ones(5000)]})
    view = ds.query("SELECT SUM(x) AS total, x[-1] AS last, COSINE_SIMILARITY(x, ?) > 0.9 AS near", [np.ones(5000)])
    assert view.to_arrow().to_pydict() == {
        "total": [None, None, None, 10_000, None, 5000],
        "last": [None, None, None, 2, None, 1],
        "near": [None, None, None, True, None, True],
    }
