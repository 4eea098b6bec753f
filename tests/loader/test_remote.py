"""Streaming from a bucket: what is fetched, when, and how much is held."""

import subprocess
import sys
import threading
from contextlib import closing
from unittest import mock

import numpy as np
import pytest
import simplejpeg

import tql
from tests.relay import Relay, reply, reset_in_body
from tql.storage.providers.s3 import S3Provider

ROWS = 3200


@pytest.fixture(scope="module")
def stored(s3_server, tmp_path_factory):
    """The same rows in a bucket and in a folder, sorted by class, and the bytes of each image."""
    rng, bucket, folder = np.random.default_rng(0), s3_server.new_bucket(), tmp_path_factory.mktemp("remote")
    for number in range(64):
        pixels = rng.integers(0, 256, (96, 96, 3), np.uint8)
        (folder / f"{number}.jpg").write_bytes(simplejpeg.encode_jpeg(pixels, 90, colorsubsampling="420"))
    paths = [folder / f"{number}.jpg" for number in rng.integers(0, 64, ROWS)]
    for url, options in ((bucket.url, bucket.options), (folder / "data", None)):
        with tql.create(url, storage_options=options) as ds:
            ds.create_tensor("images", htype="image", sample_compression="jpeg", max_chunk_size=2 << 20)
            ds.create_tensor("boxes", htype="bbox")
            ds.create_tensor("id", dtype="int64")
            boxes = [np.full((row % 3, 4), row, np.float32) for row in range(ROWS)]
            ds.extend({"images": [tql.read(path) for path in paths], "boxes": boxes, "id": np.arange(ROWS)})
    return bucket, tql.open(folder / "data"), np.array([path.stat().st_size for path in paths])


@pytest.fixture
def link(stored):
    with closing(Relay(stored[0])) as relay:
        yield relay


def opened(place, **options):
    return tql.open(place.url, storage_options=place.options, **options)


def ids_of(loader):
    return [row for batch in loader for row in batch["id"].tolist()]


@pytest.mark.parametrize(
    "text",
    [
        "SELECT * WHERE id % 16 = 0",
        "SELECT id, RANDOM_RESIZED_CROP(images, 8, 8) AS crop LIMIT 200",
        "SELECT a.id, b.images FROM dataset a LEFT JOIN dataset b ON a.id * 30 = b.id WHERE a.id < 200",
        "SELECT images[:4] AS x FROM dataset WHERE id < 90 UNION ALL SELECT images[4:8] FROM dataset WHERE id > 3100",
        "SELECT UNNEST(images) AS line FROM dataset WHERE id % 1000 = 0",
        "SELECT id // 4 AS clip, images WHERE id < 200 GROUP BY clip",
    ],
)
def test_any_view_is_fetched_ahead_and_equals_the_local_one(stored, text):
    options = {"batch_size": 16, "shuffle": "lanes", "memory_budget": 4 << 20}
    loader, threads, get = opened(stored[0]).query(text).batches(**options), set(), S3Provider.get

    def noted(*arguments):
        threads.add(threading.current_thread().name.rpartition("_")[0])
        return get(*arguments)

    with mock.patch.object(S3Provider, "get", noted):
        batches = list(loader)
    np.testing.assert_equal(batches, list(stored[1].query(text).batches(**options)))
    assert "tql-loader-fetch" in threads and threads <= {"tql-loader-fetch", "tql-read"}


@pytest.mark.parametrize(("share", "budget"), [(1, None), (1, 10 << 20), (0.4, None), (0.1, None)])
def test_an_epoch_fetches_little_more_than_its_rows(stored, share, budget):
    ds, rows = opened(stored[0]), np.flatnonzero(np.random.default_rng(0).random(ROWS) < share)
    order = ids_of(ds[rows].batches(32, shuffle=True, raw=["images"], memory_budget=budget))
    assert sorted(order) == rows.tolist() != order
    assert ds.io_stats().bytes_read <= 1.2 * stored[2][rows].sum() + 150_000  # for the other tensors and the headers
    assert ds.io_stats().requests < len(rows) * (0.15 if (share, budget) == (1, None) else 1)


@pytest.mark.parametrize("ranks", [2, 3])
def test_ranks_fetch_disjoint_bytes(stored, ranks):
    handles = [opened(stored[0]) for _ in range(ranks)]
    options = {"shuffle": True, "raw": ["images"], "world_size": ranks, "tail": "exact"}
    seen = [row for rank, ds in enumerate(handles) for row in ids_of(ds.batches(16, rank=rank, **options))]
    assert sorted(seen) == list(range(ROWS))
    assert sum(ds.io_stats().bytes_read for ds in handles) <= 1.15 * stored[2].sum()


def test_the_first_batch_and_a_resumed_one_wait_for_few_rows(stored):
    ds, options = opened(stored[0]), {"shuffle": True, "raw": ["images"], "memory_budget": 3 << 20}
    state = ds.batches(16, **options).state_dict()
    assert state["plan"]["name"] == "lanes"
    for offset in (0, 3000):
        loader, before = ds.batches(16, **options), ds.io_stats().bytes_read
        loader.load_state_dict(state | {"offset": offset})
        assert len(next(iter(loader))["id"]) == 16
        assert ds.io_stats().bytes_read - before < 4 << 20


def test_ranks_share_a_cache_that_makes_later_epochs_local(stored, tmp_path):
    def epoch(number):
        handles = [opened(stored[0], cache=tmp_path) for _ in range(2)]
        before, files = sum(ds.io_stats().requests for ds in handles), {}
        for rank, ds in enumerate(handles):
            loader = ds.batches(16, shuffle=True, raw=["images"], rank=rank, world_size=2)
            loader.set_epoch(number)
            files |= {row: file for batch in loader for row, file in zip(batch["id"], batch["images"], strict=True)}
        assert [len(files[row]) for row in range(ROWS)] == stored[2].tolist()
        return sum(ds.io_stats().requests for ds in handles) - before

    assert epoch(0) > 100
    assert epoch(1) == 0


def test_faults_on_the_way_change_nothing_and_a_lasting_one_is_never_skipped(stored, link, short_pauses):
    view, options = opened(link)[:600], {"shuffle": "lanes", "memory_budget": 3 << 20, "on_error": "skip"}
    rules = [link.inject(each, path="/chunks/", times=None, share=0.05) for each in (reply(503), reset_in_body)]
    rules.append(link.inject(reply(400, "ExpiredToken"), path="/chunks/", when=lambda _: len(link.log) > 100, times=3))
    np.testing.assert_equal(list(view.batches(16, **options)), list(stored[1][:600].batches(16, **options)))
    assert all(rule.hits for rule in rules)
    loader = view.batches(16, **options)
    link.inject(reply(403, "AccessDenied"), path="/chunks/", times=None)
    with pytest.raises(tql.StorageError, match="denied"):
        list(loader)


@pytest.mark.parametrize("cache", [None, 1])
def test_damage_stops_the_epoch_at_the_step_that_needs_the_row(tmp_path, cache):
    with tql.create(tmp_path) as ds:
        ds.create_tensor("images", htype="image", sample_compression="png")
        ds.extend({"images": list(np.random.default_rng(0).integers(0, 256, (100, 40, 40, 3), np.uint8))})
    chunk = max(tmp_path.glob("tensors/*/chunks/*"), key=lambda path: path.stat().st_size)
    data = bytearray(chunk.read_bytes())
    data[data.index(ds["images"].tobytes(57)) + 100] ^= 1
    chunk.chmod(0o600)
    chunk.write_bytes(data)
    seen = []
    with pytest.raises(tql.CorruptionError, match="images"):
        seen.extend(tql.open(tmp_path, cache=cache).batches(10, on_error="skip"))
    assert len(seen) == 5


MEASURED = """
import sys, tql

def private():
    return next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith("RssAnon")) << 10

ds = tql.open(sys.argv[1], cache=1)  # behind a cache, a folder is read as a bucket is
before, loader = private(), ds.batches(16, shuffle="lanes", memory_budget=32 << 20)
for _ in range(3):
    print(max(private() for _ in loader) - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.slow
def test_memory_levels_off_on_data_ten_times_the_budget(tmp_path):
    with tql.create(tmp_path) as ds:
        ds.create_tensor("images", htype="image")
        ds.extend({"images": [np.zeros((192, 192, 3), np.uint8)] * 3040})
    output = subprocess.run([sys.executable, "-c", MEASURED, tmp_path], capture_output=True, text=True, check=True)
    peaks = [int(line) for line in output.stdout.split()]
    assert len(peaks) == 3 and max(peaks) <= 1.2 * (32 << 20), peaks


def test_lanes_follow_the_storage_whatever_the_views_order(stored):
    ds = opened(stored[0])
    view = ds.query("SELECT * ORDER BY RANDOM()")
    assert sorted(ids_of(view.batches(32, shuffle=True, raw=["images"], memory_budget=24 << 20))) == list(range(ROWS))
    assert ds.io_stats().requests < 0.45 * ROWS  # 800 blocks, some of which lie in two windows
