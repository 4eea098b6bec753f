"""Many writers and readers at once, with no lock between them."""

import itertools
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tql
from tests.storage import rich
from tests.storage.checking import objects_of, plain, stored
from tests.storage.forking import FORKS, Child, in_processes
from tests.storage.plain_reader import read_dataset

pytestmark = FORKS


def append_batches(ds, writer, batches):
    for batch in range(batches):
        ds.extend({"x": [[writer, batch, row] for row in range(3)]})
        ds.commit()


def assert_each_batch_once(rows, writers, batches):
    assert sorted(rows) == list(map(list, itertools.product(range(writers), range(batches), range(3))))
    for writer in range(writers):
        assert (own := [row for row in rows if row[0] == writer]) == sorted(own)
    assert all(rows[at][:2] == rows[at + 2][:2] for at in range(0, len(rows), 3))


@pytest.mark.parametrize("place", ["disk", "s3"])
@pytest.mark.slow
def test_16_processes_append_20_batches_each(place, tmp_path, request):
    bucket = request.getfixturevalue("s3") if place == "s3" else None
    url, options = (bucket.url, bucket.options) if bucket else (tmp_path, None)
    with tql.create(url, storage_options=options) as ds:
        ds.create_tensor("x")
    in_processes(lambda writer: append_batches(tql.open(url, storage_options=options), writer, 20), 16)
    ds.reset()
    assert_each_batch_once(plain(ds["x"][:]), 16, 20)
    assert ds.verify().commits == 2 + 16 * 20


def test_processes_forked_from_one_handle_draw_different_row_ids(tmp_path):
    ds = stored(tmp_path, [])
    append_batches(ds, 4, 8)
    in_processes(lambda writer: append_batches(ds, writer, 8), 4)
    found = read_dataset(objects_of(tmp_path))
    assert_each_batch_once(plain(found["x"]), 5, 8)
    assert len(np.unique(found["_tql/row_id"], axis=0)) == 5 * 8 * 3


@pytest.mark.parametrize("is_shared", [True, False])
def test_threads_append_through_one_handle_or_their_own(memory_url, is_shared):
    ds, start = stored(memory_url, []), threading.Barrier(4)

    def write(writer):
        start.wait()
        append_batches(ds if is_shared else tql.open(memory_url), writer, 8)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(4)))
    assert_each_batch_once(plain(tql.open(memory_url)["x"][:]), 4, 8)


def test_processes_that_increment_one_cell_lose_no_update(tmp_path):
    stored(tmp_path, [0, 0])

    def increment(_):
        ds, done = tql.open(tmp_path), 0
        while done < 6:
            ds["x"][1] = ds["x"][1] + 1
            try:
                ds.commit()
                done += 1
            except tql.ConflictError:
                ds.reset()

    in_processes(increment, 4)
    assert plain(tql.open(tmp_path)["x"][:]) == [0, 24]


def test_of_processes_that_create_one_dataset_one_succeeds(tmp_path):
    def create(number):
        try:
            ds = tql.create(tmp_path / "ds")
        except tql.StorageError:
            return None
        with ds:
            ds.info["creator"] = number
        return number

    assert [each for each in in_processes(create, 8) if each is not None] == [tql.open(tmp_path / "ds").info["creator"]]


def test_16_readers_of_a_read_only_folder_write_nothing(tmp_path):
    with stored(folder := tmp_path / "ds", np.arange(500), max_chunk_size=256) as ds:
        ds.delete(0)
    ds[::2].save("half")
    paths, writes = [folder, *folder.rglob("*")], []

    def watch(event, arguments):  # permissions do not stop root
        opens_to_write = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if opens_to_write or event in ("os.mkdir", "os.remove", "os.rename", "os.link", "os.rmdir", "os.utime"):
            writes.extend(each for each in map(str, arguments) if each.startswith(str(folder)))

    def read(number):
        ds = tql.open(folder, read_only=bool(number % 2))
        epoch = sorted(np.concatenate([batch["x"] for batch in ds.batches(64, shuffle=True)]).tolist())
        total = ds.query("SELECT SUM(x) AS total WHERE x > 9")[0]["total"]
        return epoch, total, plain(ds.load_view("half")["x"][:]), len(ds.log()), ds.verify(), writes

    for path in paths:
        path.chmod(0o555 if path.is_dir() else 0o444)
    before = [path.stat().st_ctime_ns for path in paths]
    try:
        expected = read(0)
        assert expected[:2] == (list(range(1, 500)), sum(range(10, 500)))
        assert in_processes(lambda number: sys.addaudithook(watch) or read(number), 16) == [expected] * 16
        assert [path.stat().st_ctime_ns for path in [folder, *folder.rglob("*")]] == before
    finally:
        for path in paths:
            path.chmod(0o755)


def test_a_reader_never_sees_half_of_a_merge_of_every_htype(tmp_path, memory_url):
    rng, url = np.random.default_rng(0), tmp_path / "ds"
    base, ours, theirs = (rich.draw_rows(rng, tmp_path, count) for count in (2, 3, 4))
    with tql.create(memory_url) as in_one_go:
        rich.create_tensors(in_one_go)
        in_one_go.extend(base + ours + theirs)
    before, after = rich.values_of(in_one_go[:5]), rich.values_of(in_one_go)
    with tql.create(url) as ds:
        rich.create_tensors(ds)
        ds.extend(base)
    (side := tql.open(url)).checkout("side", create=True)
    for handle, rows in ((ds, ours), (side, theirs)):
        with handle:
            handle.extend(rows)

    def read_until_merged(send):
        early, seen = tql.open(url), None
        while seen != after:
            seen = rich.values_of(tql.open(url))
            assert seen in (before, after)
            send(seen == after)
        assert rich.values_of(early) == before

    with Child(read_until_merged) as reader:
        seen = reader.messages()
        assert next(seen) is False
        ds.merge("side")
        assert list(seen)[-1] is True
    assert rich.values_of(ds) == after and ds.verify()
    assert plain(ds["photo"].downsampled(2)) == plain(in_one_go["photo"].downsampled(2))
    assert all((ds[name].shapes() == in_one_go[name].shapes()).all() for name in ds.columns)
