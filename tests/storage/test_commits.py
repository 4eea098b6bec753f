"""A commit is atomic and durable, whatever interrupts it and whoever else is writing."""

import itertools
import multiprocessing
import os
import stat
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tql
from tests.storage.checking import contents, plain, snapshot_of, stored
from tql.storage.providers.memory import MemoryProvider
from tql.storage.schema import ROW_ID

OLD = [[0.5] * 5] * 14  # a chunk each, so that the next commit fills an index page
NEW = [[float(row)] * (row % 3 + 5) for row in range(4)]


class Fault:
    """Raises once, before or after the nth of the calls that it watches."""

    def __init__(self, monkeypatch, owner, names, nth, error, after):
        self.left, self.error, self.after, self.fired = nth, error, after, False
        for name in names:
            monkeypatch.setattr(owner, name, self._watching(getattr(owner, name)))

    def _watching(self, function):
        def watched(*args, **kwargs):
            self.left -= 1
            if self.left != -1:
                return function(*args, **kwargs)
            self.fired = True
            if self.after:
                function(*args, **kwargs)
            raise self.error

        return watched


def write_through_faults(ds, url):
    """Write NEW, trying each step again if it fails. No step may show half of its effect."""
    steps = [lambda: ds.extend({"x": NEW[:3]}), lambda: ds.append({"x": NEW[3]}), ds.commit]
    for step in steps:
        rows = len(ds)
        try:
            step()
        except (tql.StorageError, KeyboardInterrupt):
            assert plain(tql.open(url)["x"][:]) in (OLD, OLD + NEW)
            assert plain(ds["x"][:]) == (OLD + NEW)[:rows]
            step()


@pytest.mark.parametrize("after", [False, True])
@pytest.mark.parametrize("error", [tql.StorageError("injected"), KeyboardInterrupt()], ids=["error", "interrupt"])
def test_a_fault_at_each_provider_call_loses_and_repeats_nothing(memory_url, monkeypatch, error, after):
    for nth in itertools.count():
        ds = stored(memory_url, OLD, max_chunk_size=64)
        with monkeypatch.context() as patch:
            fault = Fault(patch, MemoryProvider, ["get", "put", "put_if_absent"], nth, error, after)
            write_through_faults(ds, memory_url)
        assert plain(tql.open(memory_url)["x"][:]) == plain(ds["x"][:]) == OLD + NEW
        assert len(ds.log()) == 3
        if not fault.fired:
            break
    assert nth > 8


@pytest.mark.parametrize(("error", "after"), [(OSError(28, "No space left"), False), (KeyboardInterrupt(), True)])
def test_a_fault_at_each_system_call_loses_and_repeats_nothing(tmp_path, monkeypatch, error, after):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)  # only its failure matters here
    for nth in itertools.count():
        ds = stored(tmp_path / str(nth), OLD, max_chunk_size=64)
        with monkeypatch.context() as patch:
            fault = Fault(patch, os, ["fsync", "link", "replace", "mkdir", "unlink"], nth, error, after)
            write_through_faults(ds, ds.url)
        assert plain(tql.open(ds.url)["x"][:]) == OLD + NEW
        if not fault.fired:
            break
    assert nth > 25


@pytest.mark.parametrize("took_effect", [False, True])
def test_writing_goes_on_after_an_interrupted_commit_and_another_writer(memory_url, monkeypatch, took_effect):
    ds = stored(memory_url, [1])
    ds.append({"x": 2})
    Fault(monkeypatch, MemoryProvider, ["put_if_absent"], 0, KeyboardInterrupt(), took_effect)
    with pytest.raises(KeyboardInterrupt):
        ds.commit()
    with tql.open(memory_url) as other:
        other.append({"x": 3})
    ds.append({"x": 4})
    ds.commit()
    assert plain(tql.open(memory_url)["x"][:]) == ([1, 2, 3, 4] if took_effect else [1, 3, 2, 4])


def test_a_commit_whose_reply_was_lost_succeeds_once(memory_url, monkeypatch):
    ds, put = stored(memory_url, [1]), MemoryProvider.put_if_absent
    replies_lost = iter([True])
    monkeypatch.setattr(MemoryProvider, "put_if_absent", lambda *args: put(*args) and not next(replies_lost, False))
    ds.append({"x": 2})
    assert ds.commit() == tql.open(memory_url).commit_id
    assert plain(tql.open(memory_url)["x"][:]) == [1, 2]


@pytest.mark.parametrize("failing_sync", [None, *range(0, 24)])
def test_everything_is_on_disk_before_the_log_names_it(tmp_path, monkeypatch, failing_sync):
    """Plays a power cut: a file's bytes and each name in a folder count only once they have been synced."""
    synced_files, synced_names, link, syncs = set(), set(), os.link, itertools.count()

    def sync(descriptor):
        if ds is not None and next(syncs) == failing_sync:
            raise OSError(5, "Input/output error")
        status = os.fstat(descriptor)
        if stat.S_ISDIR(status.st_mode):
            synced_names.update((status.st_ino, name) for name in os.listdir(descriptor))
        else:
            synced_files.add((status.st_ino, status.st_size))

    def assert_durable():
        for path in tmp_path.rglob("[!.]*"):
            assert (path.parent.stat().st_ino, path.name) in synced_names, path
            assert path.is_dir() or (path.stat().st_ino, path.stat().st_size) in synced_files, path

    def checked_link(source, target):
        if "refs" in os.path.dirname(target) and not os.path.exists(target):
            assert_durable()
            assert (os.stat(source).st_ino, os.stat(source).st_size) in synced_files
        link(source, target)

    monkeypatch.setattr(os, "fsync", sync)
    monkeypatch.setattr(os, "link", checked_link)
    ds = None
    ds = tql.create(tmp_path / "new" / "ds")
    ds.create_tensor("x")
    ds.extend({"x": NEW})
    try:
        ds.commit()
    except tql.StorageError:
        ds.commit()
    assert_durable()
    assert plain(tql.open(ds.url)["x"][:]) == NEW


def append_batches(ds, writer, start):
    start.wait()
    for batch in range(8):
        ds.extend({"x": [[writer, batch, row] for row in range(3)]})
        ds.commit()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_processes_forked_from_one_handle_add_every_batch_once(tmp_path):
    ds, context = stored(tmp_path, []), multiprocessing.get_context("fork")
    start = context.Barrier(4)
    writers = [context.Process(target=append_batches, args=(ds, number, start), daemon=True) for number in range(4)]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join(60)
    assert [writer.exitcode for writer in writers] == [0] * 4
    rows = plain(tql.open(tmp_path)["x"][:])
    assert sorted(rows) == list(map(list, itertools.product(range(4), range(8), range(3))))
    assert [row[2] for row in rows] == [0, 1, 2] * 32
    assert len(np.unique(snapshot_of(tmp_path).readers[ROW_ID].read(range(96)).values, axis=0)) == 96


def test_threads_share_one_handle(memory_url):
    ds, start = stored(memory_url, []), threading.Barrier(4)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda writer: append_batches(ds, writer, start), range(4)))
    assert sorted(plain(tql.open(memory_url)["x"][:])) == list(map(list, itertools.product(*map(range, (4, 8, 3)))))


def test_a_rebase_fills_each_writers_new_tensors_with_nulls(memory_url):
    first, second = stored(memory_url, [None]), tql.open(memory_url)
    first.create_tensor("a")
    first.append({"a": [1, 2], "x": [[5]]})
    second.create_tensor("b")
    second.append({"b": ["text"]})
    first.commit()
    second.commit()
    assert contents(second) == contents(tql.open(memory_url))
    assert [plain(second[name][:]) for name in "xab"] == [
        [None, [[5]], None],
        [None, [1, 2], None],
        [None, None, ["text"]],
    ]
    assert [second[name].shapes()[:, 0].tolist() for name in "xab"] == [[-1, 1, -1], [-1, 2, -1], [-1, -1, 1]]


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        (lambda ds: ds.append({"x": 1}), lambda ds: ds.append({"x": 0.5})),
        (lambda ds: ds.append({"x": 1}), lambda ds: ds.append({"x": [1]})),
        (lambda ds: ds.append({"label": "cat"}), lambda ds: ds.append({"label": "dog"})),
        (lambda ds: ds.append({"label": "cat"}), lambda ds: ds.append({"label": 0})),
        (lambda ds: ds.create_tensor("a"), lambda ds: ds.create_tensor("a")),
        (lambda ds: ds.create_tensor("a"), lambda ds: ds.create_tensor("a/b")),
    ],
)
def test_diverging_definitions_conflict_and_both_sides_stay_whole(memory_url, theirs, ours):
    with stored(memory_url, []) as first:
        first.create_tensor("label", htype="class_label")
    second = tql.open(memory_url)
    with first:
        theirs(first)
    ours(second)
    staged = contents(second)
    with pytest.raises(tql.ConflictError, match="another writer has committed"):
        second.commit()
    assert contents(second) == staged
    second.reset()
    assert contents(second) == contents(first) == contents(tql.open(memory_url))


def test_a_handle_cannot_commit_into_the_dataset_that_replaced_its_own(memory_url):
    old = stored(memory_url, [1])
    stored(memory_url, [7])
    with pytest.raises(tql.StorageError, match="replaced"), old:
        old.append({"x": 2})
    assert plain(tql.open(memory_url)["x"][:]) == [7]
    with pytest.raises(tql.StorageError, match="replaced"):
        old.reset()
