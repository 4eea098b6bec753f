"""Scans of a bucket fetch ahead: what they request, what they leave alone, and that requests overlap."""

import contextlib
import gc
import threading
import weakref

import numpy as np
import pytest

import tql
from tests.relay import Relay, reply
from tql.engine.execution import prefetch
from tql.engine.execution.settings import configured
from tql.storage.chunks import open_chunks
from tql.storage.reading.tensor_reader import TensorReader

CHUNK_BYTES, CHUNKS = 1 << 19, 12
CHUNK_ROWS = CHUNK_BYTES // 8
ROWS = CHUNKS * CHUNK_ROWS
X, Y = np.random.default_rng(0).random((2, ROWS))
WORDS = np.array([f"word {number}" for number in range(50)], object)[(X * 50).astype(int)]
VECTORS = np.random.default_rng(1).random((2000, 512))


@pytest.fixture(scope="module")
def bucket(s3_server):
    place = s3_server.new_bucket()
    columns = {"at": np.arange(ROWS, dtype=float), "x": X, "y": Y, "word": list(WORDS)}
    with tql.create(f"{place.url}/narrow", storage_options=place.options) as ds:
        for name in columns:
            ds.create_tensor(name, max_chunk_size=CHUNK_BYTES)
        ds.extend(columns)
    with tql.create(f"{place.url}/wide", storage_options=place.options) as ds:
        ds.create_tensor("x")
        ds.create_tensor("vector", max_chunk_size=CHUNK_BYTES)
        ds.extend({"x": X[: len(VECTORS)], "vector": VECTORS})
    return place


@pytest.fixture
def relay(bucket):
    small_morsels = configured(threads=1, vectorized_morsel_bytes=1 << 17, fused_morsel_bytes=1 << 17)
    with contextlib.closing(Relay(bucket)) as relay, small_morsels:
        yield relay


def opened(relay, name="narrow"):
    ds = tql.open(f"{relay.url}/{name}", storage_options=relay.options)
    relay.clear()
    return ds


def chunk_reads(relay):
    return [request for request in relay.log if "/chunks/" in request.path]


def fetched(relay):
    return sum(request.reply_size for request in chunk_reads(relay))


def answer(view):
    return next(iter(view[0].values()))


def test_one_request_for_each_chunk_and_none_the_second_time(relay):
    ds = opened(relay)
    for requests in (2 * CHUNKS, 0):
        assert answer(ds.query("SELECT SUM(x * y)")) == pytest.approx(X @ Y)
        assert len(chunk_reads(relay)) == requests
        relay.clear()


@pytest.mark.parametrize(("text", "together"), [("SELECT SUM(x)", 8), ("SELECT at, x, y LIMIT 3", 3)])
def test_requests_overlap_though_one_thread_reads(relay, text, together):
    ds, all_there = opened(relay), threading.Barrier(together, timeout=20)

    def once_all_are_there(exchange):
        with contextlib.suppress(threading.BrokenBarrierError):
            all_there.wait()
        exchange.send(*exchange.forward())

    relay.inject(once_all_are_there, path="/chunks/", times=together)
    ds.query(text).to_arrow()
    assert not all_there.broken


def test_what_statistics_skip_is_not_fetched(relay):
    found = opened(relay).query("SELECT SUM(x) WHERE at BETWEEN 100000 AND 104000 OR at > 780000")
    assert answer(found) == pytest.approx(X[100000:104001].sum() + X[780001:].sum())
    assert len({request.path for request in chunk_reads(relay)}) == 4 and fetched(relay) < 2 * CHUNK_BYTES


def test_a_limit_fetches_little_more_than_it_reads(relay):
    row = np.flatnonzero(X > 0.99)[700]
    assert answer(opened(relay).query("SELECT at WHERE x > 0.99 LIMIT 1 OFFSET 700")) == row
    assert fetched(relay) < 2 * 8 * row + CHUNK_BYTES


def test_a_wide_tensor_is_fetched_only_for_rows_that_need_it(relay):
    x, sums = X[: len(VECTORS)], VECTORS.sum(axis=1)
    for text in (
        "SELECT SUM(ARRAY_SUM(vector)) WHERE x < 0.005",
        "SELECT SUM(CASE WHEN x < 0.005 THEN ARRAY_SUM(vector) END)",
    ):
        with configured(fusion="never"):
            assert answer(opened(relay, "wide").query(text)) == pytest.approx(sums[x < 0.005].sum())
        assert fetched(relay) < VECTORS.nbytes / 4
    assert answer(opened(relay, "wide").query("SELECT SUM(ARRAY_SUM(vector))")) == pytest.approx(sums.sum())
    assert len(chunk_reads(relay)) == -(-VECTORS.nbytes // CHUNK_BYTES)


def test_memory_is_bounded_and_nothing_is_fetched_twice(relay, monkeypatch):
    monkeypatch.setattr(open_chunks, "_MOST_LOADED_BYTES", CHUNK_BYTES)
    monkeypatch.setattr(prefetch, "_MOST_BYTES", 6 * CHUNK_BYTES)
    alive, counts, load = weakref.WeakSet(), [], TensorReader.load

    def counted(*arguments):
        alive.add(chunk := load(*arguments))
        counts.append(len(alive))
        return chunk

    monkeypatch.setattr(TensorReader, "load", counted)
    ds = opened(relay)
    assert answer(ds.query("SELECT SUM(x * y)")) == pytest.approx(X @ Y)
    assert len(chunk_reads(relay)) == len(counts) == 2 * CHUNKS and max(counts) <= 9
    gc.collect()
    assert len(alive) <= 1


@pytest.mark.parametrize("threads", [1, 4])
def test_text_and_deleted_and_reordered_rows(relay, threads):
    ds, kept = opened(relay), np.arange(ROWS) % 1000 != 3
    ds.delete(np.flatnonzero(~kept))
    with configured(threads=threads):
        assert answer(ds.query("SELECT SUM(y) WHERE word = 'word 7'")) == pytest.approx(
            Y[kept & (WORDS == "word 7")].sum()
        )
        rows = np.random.default_rng(2).permutation(len(ds))[:3000]
        assert ds[rows].to_arrow()["word"].to_pylist() == list(WORDS[kept][rows])
    ds.reset()


def test_a_failure_surfaces_only_if_its_rows_are_needed(relay):
    ds = opened(relay)
    ds.query("SELECT SUM(x)")
    relay.inject(reply(404, "NoSuchKey"), path="/chunks/", times=None)
    assert answer(ds.query("SELECT COUNT(y * 2) WHERE x * x > 1")) == 0
    with pytest.raises(tql.CorruptionError, match="is missing"):
        ds.query("SELECT SUM(y)")
