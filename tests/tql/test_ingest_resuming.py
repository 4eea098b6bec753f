import os
import subprocess
import sys
import time

import pytest

import tql
from tests.tql.test_ingest_images import image_bytes, write_tree
from tql.importers import places

NAMES = [f"{folder:02}/{n}.png" for folder in range(12) for n in range(3)]


@pytest.fixture
def reads(monkeypatch):
    """The names of the files that are read. Reading one of `reads.stops` is like Ctrl-C."""

    class Reads(list):
        stops = ()

    def watched(path):
        if (name := "/".join(path.split("/")[-2:])) in names.stops:
            raise KeyboardInterrupt
        names.append(name)
        return whole_file(path)

    names, whole_file = Reads(), places.whole_file
    monkeypatch.setattr(places, "whole_file", watched)
    return names


def interrupted(tmp_path, reads, **options):
    source, reads.stops = write_tree(tmp_path / "in", *NAMES), ["08/1.png"]
    time.sleep(0.02)  # a file's clock is coarse
    with pytest.raises(KeyboardInterrupt):
        tql.ingest(source, tmp_path / "ds", checkpoint_seconds=0, num_workers=0, **options)
    reads.stops, reads[:] = (), []
    return source


def assert_has_the_files_of(source, ds):
    paths = sorted(source.glob("*/*"))
    assert [ds["images"].tobytes(at) for at in range(len(ds))] == [path.read_bytes() for path in paths]
    assert [ds["labels"].class_names[each] for each in ds["labels"]] == [path.parent.name for path in paths]
    assert len(ds.log()) == 1 and not os.path.exists(f"{ds.url}/checkpoints")
    ds.verify()


def test_an_interrupted_import_is_no_dataset_and_goes_on_where_it_was(tmp_path, reads):
    source = interrupted(tmp_path, reads)
    with pytest.raises(tql.StorageError, match="has not finished"):
        tql.open(tmp_path / "ds")
    ds = tql.ingest(source, tmp_path / "ds")
    assert_has_the_files_of(source, ds)
    assert "06" <= min(reads) <= "08/0.png"
    assert ds.gc(older_than=0, dry_run=True).files == ()


def test_an_interrupted_overwrite_leaves_the_old_dataset_and_goes_on_too(tmp_path, reads):
    tql.ingest(write_tree(tmp_path / "old", "a/1.png"), tmp_path / "ds")
    source = interrupted(tmp_path, reads, overwrite=True)
    assert len(tql.open(tmp_path / "ds")) == 1
    assert_has_the_files_of(source, tql.ingest(source, tmp_path / "ds", overwrite=True))
    assert min(reads) >= "06"


CHANGES = {
    "a file is rewritten": lambda source: (source / "00/1.png").write_bytes(image_bytes(99)),
    "a file is added": lambda source: write_tree(source, "01/00.png"),
    "a file is removed": lambda source: (source / "01/0.png").unlink(),
    "a later class is added": lambda source: write_tree(source, "99/0.png"),
    "the checkpoint is damaged": lambda source: next(source.parent.glob("ds/checkpoints/*")).write_text("{"),
}


@pytest.mark.parametrize("change", [*CHANGES, "other options", "not wanted"])
def test_it_starts_again_after_a_change(tmp_path, reads, change):
    source = interrupted(tmp_path, reads)
    CHANGES.get(change, str)(source)
    options = {"other options": {"channels": 1}, "not wanted": {"resume": False}}.get(change, {})
    ds = tql.ingest(source, tmp_path / "ds", **options)
    assert_has_the_files_of(source, ds)
    assert "00/0.png" in reads and ds.gc(older_than=0, dry_run=True).files == ()


@pytest.mark.parametrize("moved", ["folder", "link"])
def test_it_starts_again_if_older_files_take_the_place_of_those_that_were_read(tmp_path, reads, moved):
    other = write_tree(tmp_path / "other", **{f"{n}.png": image_bytes(90 + n) for n in range(3)})
    os.utime(other / "0.png", (1, 1))
    source = interrupted(tmp_path, reads)
    if moved == "folder":
        (source / "00").rename(tmp_path / "before")
        other.rename(source / "00")
    else:
        (source / "00/1.png").unlink()
        (source / "00/1.png").symlink_to(other / "1.png")
    assert_has_the_files_of(source, tql.ingest(source, tmp_path / "ds"))


def test_after_a_damaged_file_it_goes_on_with_the_repair_or_by_skipping(tmp_path, reads):
    source = write_tree(tmp_path / "in", *NAMES, **{"04/1.png": b"", "09/1.png": b""})
    time.sleep(0.02)
    for bad in ("04/1.png", "09/1.png"):
        with pytest.raises(tql.SampleError, match=f"(?s){bad}.*will go on from here"):
            tql.ingest(source, tmp_path / "ds", checkpoint_seconds=0)
        if bad == "04/1.png":
            write_tree(source, bad)
            time.sleep(0.02)
    del reads[:]
    with pytest.warns(UserWarning, match="09/1.png"):
        ds = tql.ingest(source, tmp_path / "ds", on_error="skip")
    (source / "09/1.png").unlink()
    assert_has_the_files_of(source, ds)
    assert min(reads) >= "07"


KILLED = """
import os, sys, tql
from tql.storage.providers.local import LocalProvider

def counted(method):
    def call(*arguments):
        calls.append(1)
        return os.kill(os.getpid(), 9) if len(calls) == limit else method(*arguments)
    return call

source, folder, calls = *sys.argv[1:], []
for name in ("put", "delete", "put_if_absent"):
    setattr(LocalProvider, name, counted(getattr(LocalProvider, name)))
tql.ingest(source, "mem://warm")
for limit in range(1, 200):
    if not os.fork():
        tql.ingest(source, f"{folder}/{limit}", checkpoint_seconds=0)
        os._exit(0)
    if not os.wait()[1]:
        print(limit)
        break
"""


@pytest.mark.slow
def test_an_import_that_is_killed_at_any_write_is_finished_by_the_same_call(tmp_path):
    source = write_tree(tmp_path / "in", *NAMES[:15])
    done = subprocess.run([sys.executable, "-c", KILLED, source, tmp_path], check=True, capture_output=True, text=True)
    assert int(done.stdout) > 20
    for limit in range(1, int(done.stdout)):
        try:
            ds = tql.ingest(source, tmp_path / str(limit))
        except tql.StorageError as error:
            assert "already exists" in str(error)
            ds = tql.open(tmp_path / str(limit))
            ds.gc(older_than=0)
        assert_has_the_files_of(source, ds)
