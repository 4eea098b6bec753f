"""What opening, reading and committing cost in requests and bytes, and that history adds nothing to it."""

import collections

import numpy as np
import pytest

import tql
from tests.storage import media
from tests.storage.checking import plain
from tql.storage.providers.local import LocalProvider
from tql.storage.providers.memory import MemoryProvider


def cost_of(work, ds, relay):
    """The result, and the requests and bytes, on which the handle and the relay agree."""
    relay.clear()
    before, result, after = ds.io_stats(), work(), ds.io_stats()
    cost = len(relay.log), sum(each.reply_size for each in relay.log)
    assert (after.requests - before.requests, after.bytes_read - before.bytes_read) == cost
    return result, *cost


@pytest.mark.parametrize("cache", [None, 1 << 26])
def test_a_small_sample_costs_two_requests_cold_and_one_warm(s3, relay, cache):
    rng, rows = np.random.default_rng(0), 3000
    columns = {
        "label": rng.integers(9, size=rows),
        "vector": rng.random((rows, 128)),
        "ragged": [rng.random(row % 200 + 1) for row in range(rows)],
        "packed": rng.integers(9, size=(rows, 512)).astype(float),
        "image": rng.integers(256, size=(rows, 12, 12, 3), dtype=np.uint8),
        "text": [f"row {row}" for row in range(rows)],
    }
    options = {"packed": {"chunk_compression": "zstd"}, "image": {"htype": "image", "sample_compression": "png"}}
    with tql.create(s3.url, storage_options=s3.options) as ds:
        for name in columns:
            ds.create_tensor(name, **options.get(name, {}))
        ds.extend(columns)
    ds = tql.open(s3.url, storage_options=relay.options, cache=cache)
    for name, samples in columns.items():
        for row, most in ((100, 2), (1900, 1), (100, 0)):
            found, requests, size = cost_of(lambda name=name, row=row: ds[name][row], ds, relay)
            assert np.array_equal(found, samples[row]) and requests <= most and size < 200_000, (name, row)


def test_a_few_frames_cost_a_small_part_of_their_video(s3, relay, tmp_path):
    frames = np.random.default_rng(0).integers(256, size=(300, 96, 128, 3), dtype=np.uint8)
    path = media.write_video(tmp_path / "noise.mp4", frames, options={"preset": "ultrafast", "crf": "10"})
    with tql.create(s3.url, storage_options=s3.options) as ds:
        ds.create_tensor("video", htype="video")
        ds.append({"video": tql.read(path)})
    ds = tql.open(s3.url, storage_options=relay.options)
    found, requests, size = cost_of(lambda: ds["video"][0, 153:158], ds, relay)
    assert np.array_equal(found, media.frames_in(path)[153:158])
    assert requests <= 3 and size < path.stat().st_size / 8


def commit_rows(ds, rows):
    for row in rows:
        ds.append({"x": row})
        ds.commit()


@pytest.mark.parametrize("cache", [None, 1 << 20])
def test_opening_a_folder_never_lists_it_or_walks_its_log(tmp_path, monkeypatch, cache):
    with tql.create(tmp_path) as ds:
        ds.create_tensor("x")
    monkeypatch.setattr(LocalProvider, "objects", lambda *_: pytest.fail("a listing costs as much as the log is long"))
    at_first = tql.open(tmp_path).io_stats().requests
    commit_rows(tql.open(tmp_path, cache=cache), range(10))
    assert tql.open(tmp_path).io_stats().requests == tql.open(tmp_path, cache=cache).io_stats().requests == at_first


@pytest.mark.slow
def test_costs_stay_flat_over_5000_commits(memory_url, monkeypatch):
    written = collections.Counter()

    def counting(write):
        def counted(provider, key, parts):
            written.update(requests=1, bytes=sum(map(len, parts)))
            return write(provider, key, parts)

        return counted

    def cost_of_commits(rows):
        written.clear()
        before = ds.io_stats().requests
        commit_rows(ds, rows)
        return np.array([ds.io_stats().requests - before + written["requests"], written["bytes"]]) / len(rows)

    def scan():
        before = (fresh := tql.open(memory_url)).io_stats().requests
        assert plain(fresh["x"][:]) == list(range(5000))
        return fresh.io_stats().requests - before

    with tql.create(memory_url) as ds:
        ds.create_tensor("x")
        ds.append({"x": 0})
    for name in ("put", "put_if_absent"):
        monkeypatch.setattr(MemoryProvider, name, counting(getattr(MemoryProvider, name)))
    at_first, early = tql.open(memory_url).io_stats(), cost_of_commits(range(1, 500))
    later = [cost_of_commits(range(start, start + 500)) for start in range(500, 5000, 500)]
    at_last = tql.open(memory_url).io_stats()
    assert at_last.requests == at_first.requests and at_last.bytes_read < 8000
    assert (np.max(later, axis=0) < early * [1.1, 2]).all()
    assert scan() < 64
    ds.rechunk()
    assert scan() == 1


@pytest.mark.slow
def test_costs_stay_flat_in_a_bucket(s3, relay):
    def costs(first):
        relay.clear()
        fresh = tql.open(s3.url, storage_options=relay.options)
        to_open = len(relay.log)
        assert fresh.io_stats().requests == to_open
        commit_rows(fresh, range(first, first + 16))
        return to_open, len(relay.log) - to_open, sum(each.size + each.reply_size for each in relay.log)

    with tql.create(s3.url, storage_options=relay.options) as ds:
        ds.create_tensor("x")
        ds.append({"x": 0})
    early = costs(1)
    commit_rows(tql.open(s3.url, storage_options=s3.options), range(17, 200))
    late = costs(200)
    assert late[0] == early[0] == 4 and late[1] <= early[1] + 16 and late[2] < 2 * early[2]
    ds.rechunk()
    fresh = tql.open(s3.url, storage_options=relay.options)
    found, requests, _ = cost_of(lambda: plain(fresh["x"][:]), fresh, relay)
    assert (found, requests) == (list(range(216)), 1)


@pytest.mark.parametrize("compression", [None, "zstd"])
def test_a_few_texts_cost_a_small_part_of_their_chunk(s3, compression):
    texts = [None if n % 9 == 0 else f"{n * 2654435761 % 2**32:x} é" * (n % 7) for n in range(150_000)]
    with tql.create(s3.url, storage_options=s3.options) as ds:
        ds.create_tensor("text", chunk_compression=compression)
        ds.extend({"text": texts})
    ds, rows = tql.open(s3.url, storage_options=s3.options), [90_001, 9, 7, 90_001]
    assert ds["text"][rows] == [texts[row] for row in rows]
    few = ds.io_stats().bytes_read
    assert ds["text"].numpy(aslist=True) == texts
    assert few < ds.io_stats().bytes_read / 4
