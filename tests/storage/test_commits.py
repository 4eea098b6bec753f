"""A commit is atomic and durable, whatever interrupts it and whatever was committed meanwhile."""

import itertools
import os
import shutil
import stat
import threading

import numpy as np
import pytest

import tql
from tests.storage.checking import contents, objects_of, plain, stored
from tests.storage.plain_reader import read_dataset
from tql.storage.index import tree
from tql.storage.providers.memory import MemoryProvider

OLD = [[0.5] * 5] * 4  # a chunk each
NEW = [[float(row)] * (row % 3 + 5) for row in range(4)]


@pytest.fixture(autouse=True)
def small_pages(monkeypatch):
    """So that the commit of NEW writes an index page."""
    monkeypatch.setattr(tree, "_PAGE_WEIGHT", 16)
    monkeypatch.setattr(tree, "_LEAVES_KEPT_IN_ROOT", 1)


class Fault:
    """Raises before or after the nth of the calls that it watches. One that lasts also fails the calls after it."""

    def __init__(self, monkeypatch, owner, names, nth, error, after, lasts=False):
        self.nth, self.error, self.after, self.lasts, self.fired = nth, error, after, lasts, False
        self._calls = itertools.count()
        for name in names:
            monkeypatch.setattr(owner, name, self._watching(getattr(owner, name)))

    def _watching(self, function):
        def watched(*args, **kwargs):
            if next(self._calls) != self.nth and not (self.fired and self.lasts):
                return function(*args, **kwargs)
            self.fired = True
            if self.after:
                function(*args, **kwargs)
            raise self.error

        return watched


def write_through_faults(ds, fault):
    """Write NEW, trying each step again if it fails. No step may show half of its effect."""
    steps = [lambda: ds.extend({"x": NEW[:3]}), lambda: ds.append({"x": NEW[3]}), ds.commit]
    for step in steps:
        rows = len(ds)
        try:
            step()
        except (tql.StorageError, KeyboardInterrupt):
            fault.lasts = False
            assert plain(tql.open(ds.url)["x"][:]) in (OLD, OLD + NEW)
            assert plain(ds["x"][:]) == (OLD + NEW)[:rows]
            step()


@pytest.mark.parametrize("lasts", [False, True])
@pytest.mark.parametrize("after", [False, True])
@pytest.mark.parametrize("error", [tql.StorageError("injected"), KeyboardInterrupt()], ids=["error", "interrupt"])
def test_a_fault_at_each_provider_call_loses_and_repeats_nothing(memory_url, monkeypatch, error, after, lasts):
    for nth in itertools.count():
        ds = stored(memory_url, OLD, max_chunk_size=64)
        with monkeypatch.context() as patch:
            fault = Fault(patch, MemoryProvider, ["get", "put", "put_if_absent"], nth, error, after, lasts)
            write_through_faults(ds, fault)
        assert plain(tql.open(memory_url)["x"][:]) == plain(ds["x"][:]) == OLD + NEW
        assert len(ds.log()) == 3
        if not fault.fired:
            break
    assert nth > 8 and any("/index/" in key for key in objects_of(memory_url))


@pytest.mark.parametrize("lasts", [False, True])
@pytest.mark.parametrize(("error", "after"), [(OSError(28, "No space left"), False), (KeyboardInterrupt(), True)])
def test_a_fault_at_each_system_call_loses_and_repeats_nothing(tmp_path, monkeypatch, error, after, lasts):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)  # only its failure matters here
    for nth in itertools.count():
        ds = stored(tmp_path / str(nth), OLD, max_chunk_size=64)
        with monkeypatch.context() as patch:
            fault = Fault(patch, os, ["fsync", "link", "replace", "mkdir", "unlink"], nth, error, after, lasts)
            write_through_faults(ds, fault)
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
        for path in set(tmp_path.rglob("[!.]*")) - set(tmp_path.rglob("newest")):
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


def test_the_log_waits_for_a_slow_upload(memory_url, monkeypatch):
    ds, put, has_begun, may_end = stored(memory_url, OLD), MemoryProvider.put, threading.Event(), threading.Event()

    def slow_put(provider, key, parts):
        if "/chunks/" in key:
            has_begun.set()
            may_end.wait()
        put(provider, key, parts)

    monkeypatch.setattr(MemoryProvider, "put", slow_put)
    ds.extend({"x": NEW})
    (committer := threading.Thread(target=ds.commit)).start()
    has_begun.wait()
    committer.join(0.05)
    meanwhile = len(tql.open(memory_url))
    may_end.set()
    committer.join()
    assert (meanwhile, plain(tql.open(memory_url)["x"][:])) == (len(OLD), OLD + NEW)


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
        (lambda ds: ds.append({"label": "cat"}), lambda ds: ds.append({"label": 0})),
        (lambda ds: ds.create_tensor("a"), lambda ds: ds.create_tensor("a", htype="text")),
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
    with pytest.raises(tql.ConflictError, match="another writer"):
        second.commit()
    assert contents(second) == staged
    second.reset()
    assert contents(second) == contents(first) == contents(tql.open(memory_url))


def test_new_class_names_are_renumbered_and_tensors_of_one_name_unite(memory_url):
    first, second = stored(memory_url, [], htype="class_label"), tql.open(memory_url)
    for ds, labels in ((first, ["cat", "owl"]), (second, ["dog", "cat"])):
        ds.create_tensor("name")
        ds.extend({"x": labels, "name": labels})
    first.commit()
    second.commit()
    ds = tql.open(memory_url)
    assert contents(second) == contents(ds)
    assert [ds["x"].class_names[label] for label in ds["x"]] == plain(ds["name"]) == ["cat", "owl", "dog", "cat"]


def test_a_copy_of_the_folder_opens_and_goes_its_own_way(tmp_path):
    with stored(tmp_path / "first", NEW, max_chunk_size=64) as ds:
        ds.tag("start")
        ds[1:].save("rest")
    shutil.copytree(tmp_path / "first", tmp_path / "second")
    before = objects_of(ds.url)
    with tql.open(tmp_path / "second") as copy:
        copy.append({"x": [9.0]})
    assert objects_of(ds.url) == before
    shutil.rmtree(tmp_path / "first")
    assert plain(tql.open(copy.url)["x"][:]) == [*NEW, [9.0]]
    assert plain(tql.open(copy.url, version="start")["x"][:]) == NEW
    assert plain(copy.load_view("rest")["x"][:]) == NEW[1:] and copy.verify().commits == 3


def test_adding_a_column_rewrites_no_other(memory_url):
    ds = stored(memory_url, [np.arange(row % 7) for row in range(200)], max_chunk_size=256)
    before = objects_of(memory_url)
    with ds:
        ds.create_tensor("y")[:] = np.arange(200)
    after = objects_of(memory_url)
    assert [key for key in before if after[key] != before[key]] == ["newest"]
    assert len({key.split("/")[1] for key in after.keys() - before.keys() if key.startswith("tensors/")}) == 1
    assert plain(read_dataset(after)["y"]) == list(range(200))


def test_a_handle_cannot_commit_into_the_dataset_that_replaced_its_own(memory_url):
    old = stored(memory_url, [1])
    stored(memory_url, [7])
    with pytest.raises(tql.StorageError, match="replaced"), old:
        old.append({"x": 2})
    assert plain(tql.open(memory_url)["x"][:]) == [7]
    with pytest.raises(tql.StorageError, match="replaced"):
        old.reset()
