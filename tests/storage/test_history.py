"""Branches, tags and resets, and letting go of history."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

import tql
from tests.storage.checking import files_in, plain, stored


def grown(url, commits):
    ds = stored(url, [0])
    for value in range(1, commits):
        ds["x"][0] = value
        ds.commit(str(value))
    return ds


def test_a_handle_moves_between_versions_and_its_views_stay(memory_url):
    ds = grown(memory_url, 3)
    tensor, view = ds["x"], ds[:]
    ds.tag("first", "main~2")
    ds.checkout("first")
    assert (tensor[0], view["x"][0], ds.branch) == (0, 2, None)
    ds.checkout("fix", create=True)
    tensor[0] = 7
    ds.checkout("fix/again", create=True)
    ds.commit()
    assert {name: tql.open(memory_url, version=name)["x"][0] for name in ds.branches} == {
        "main": 2,
        "fix": 0,
        "fix/again": 7,
    }
    assert ds.tags == {"first": ds.log()[1].id} and ds.query("SELECT x FROM dataset VERSION 'main~1'")["x"][0] == 1
    ds.checkout("main")
    ds.reset("first")
    assert ds.merge("fix/again") == ds.branches["fix/again"] == tql.open(memory_url).commit_id


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda ds: ds.checkout("mian"), 'no branch, tag or commit named "mian".*\nDid you mean "main"'),
        (lambda ds: ds.checkout("main~9"), "the history ends at main~2"),
        (lambda ds: ds.checkout(None), "a version is the name"),
        (lambda ds: ds.checkout("v1", create=True), 'a tag named "v1" already exists'),
        (lambda ds: ds.checkout("a~1", create=True), "cannot name a branch"),
        (lambda ds: ds.tag("main"), 'a branch named "main" already exists'),
        (lambda ds: ds.tag(ds.commit_id), "cannot name a tag"),
        (lambda ds: ds.delete_branch("main"), "cannot be deleted"),
        (lambda ds: ds.delete_branch("v1"), 'no branch named "v1"'),
        (lambda ds: ds.delete_tag(["v1"]), "no tag named"),
        (lambda ds: ds.merge("v1", "mine"), "conflict_resolution is None"),
        (lambda ds: ds.reset("0" * 24), "no commit"),
        (lambda ds: ds.expire(before=7), "before is a datetime"),
        (lambda ds: ds.gc(older_than=-1), "not negative"),
        (lambda ds: ds.gc(dry_run="no"), "True or False"),
    ],
)
def test_a_mistake_is_named_and_writes_nothing(tmp_path, mistake, message):
    ds = grown(tmp_path, 2)
    ds.tag("v1")
    before = files_in(tmp_path)
    with pytest.raises(tql.Error, match=message):
        mistake(ds)
    assert files_in(tmp_path) == before


def test_uncommitted_changes_are_never_dropped_on_the_way(memory_url):
    ds = grown(memory_url, 2)
    ds.checkout("side", create=True)
    ds.append({"x": 5})
    for call in (lambda: ds.checkout("main"), lambda: ds.merge("main"), lambda: ds.tag("v1"), lambda: ds.reset("no")):
        with pytest.raises(tql.Error, match=r"uncommitted changes|no branch"):
            call()
    tql.open(memory_url).delete_branch("side")
    with pytest.raises(tql.UnknownNameError, match=r'the branch "side" .* was deleted'):
        ds.commit()
    ds.checkout("rescued", create=True)
    ds.commit()
    assert plain(tql.open(memory_url, version="rescued")["x"][:]) == [1, 5]


def test_a_read_only_handle_looks_at_everything_and_writes_nothing(tmp_path):
    grown(tmp_path, 2).tag("v1")
    ds, before = tql.open(tmp_path, read_only=True), files_in(tmp_path)
    ds.checkout("v1")
    assert ds.diff("main~1") and ds.verify().commits == 3 and not ds.gc(dry_run=True).files
    for write in (ds.rechunk, ds.gc, lambda: ds.tag("v2"), lambda: ds.expire("main"), lambda: ds.delete_tag("v1")):
        with pytest.raises(tql.StorageError, match="read_only"):
            write()
    assert files_in(tmp_path) == before


@pytest.mark.parametrize(
    "before", ["main", timedelta(0), datetime.max, datetime.now(UTC) + timedelta(days=1)], ids=type
)
def test_expiry_keeps_what_has_a_name_and_where_branches_part(tmp_path, before):
    ds = grown(tmp_path, 8)
    ids = [entry.id for entry in ds.log()]
    ds.tag("v1", "main~6")
    with tql.open(tmp_path, version="main~3") as side:
        side.checkout("side", create=True)
        side.append({"x": 100})
    assert ds.expire(timedelta(days=1)) == 0 and ds.expire(before) == 6
    assert [entry.message for entry in ds.log()] == ["7", "4", "1"]
    assert not ds.gc().files and tql.open(tmp_path, version=ids[1])["x"][0] == 6  # still young
    files, planned = set(files_in(tmp_path)), ds.gc(older_than=0, dry_run=True)
    assert set(files_in(tmp_path)) == files and ds.gc(older_than=0) == planned
    assert files - set(files_in(tmp_path)) == {tmp_path / key for key in planned.files} and len(planned.files) == 11
    with pytest.raises(tql.UnknownNameError, match="expired"):
        tql.open(tmp_path, version=ids[1])
    ds.merge("side")
    assert plain(ds["x"][:]) == [7, 100] and ds.verify().commits == 5


def test_a_deleted_branch_can_come_back_until_cleanup_takes_it(memory_url):
    ds = grown(memory_url, 1)
    with tql.open(memory_url) as side:
        side.checkout("side", create=True)
        side.append({"x": 1})
    ds.delete_branch("side")
    ds.gc(older_than=60)
    ds.tag("back", side.commit_id)
    ds.delete_tag("back")
    ds.gc(older_than=0)
    with pytest.raises(tql.ConflictError, match="on no branch, tag or saved view"):
        side.checkout("again", create=True)


def test_a_handles_own_cleanup_spares_its_uncommitted_chunks(memory_url):
    ds = stored(memory_url, [], max_chunk_size=64)
    ds.extend({"x": range(100)})
    ds.gc(older_than=0)
    ds.commit()
    assert plain(tql.open(memory_url)["x"][:]) == list(range(100))


def deleted_but_mapped(folder):
    maps = Path("/proc/self/maps").read_text().splitlines()
    return sum(str(folder) in line and line.endswith("(deleted)") for line in maps)


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="it reads /proc")
@pytest.mark.parametrize("reads_itself", [True, False])
def test_handles_give_back_the_room_of_collected_chunks(tmp_path, reads_itself):
    writer = tql.create(tmp_path)
    writer.create_tensor("x", max_chunk_size=4096)
    writer.extend({"x": range(20_000)})
    writer.commit()
    reader = writer if reads_itself else tql.open(tmp_path)
    most = 0
    for number in range(12):
        assert reader["x"].numpy().tolist() == list(range(number, number + 20_000))
        writer["x"][:] = range(number + 1, number + 20_001)
        writer.commit()
        writer.expire(timedelta(0))
        removed = len(writer.gc(0).files)
        reader.reset()
        most = max(most, deleted_but_mapped(tmp_path))
    assert removed > 30 and most <= (0 if reads_itself else 2 * removed)
