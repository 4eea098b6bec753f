"""Indexes and cluster_by among versions, writers and cleanup."""

from pathlib import Path

import numpy as np
import pytest

import tql
from tests.tql.query_tables import PHOTO_ROWS, PHOTOS, dataset

ROWS = 200_000


@pytest.fixture
def ds(tmp_path):
    with tql.create(tmp_path / "ds") as created:
        created.create_tensor("id", max_chunk_size=1 << 16)
        created.extend({"id": np.random.default_rng(0).permutation(ROWS)})
    return created


def cost_of(url, key, **options):
    ds = tql.open(url, **options)
    assert len(ds.query("SELECT * WHERE id = ?", [key])) == 1
    return ds.io_stats().bytes_read / (4 * ROWS)


def test_an_index_belongs_to_its_versions_and_follows_its_tensor(ds):
    before = ds.commit_id
    ds.create_index("id", "key")
    assert cost_of(ds.url, 5) < 0.1 and cost_of(ds.url, 5000, version=before) > 0.9
    ds.rename_tensor("id", "key")
    assert ds.indexes == [("key", "key")] and "key index" in ds.query("SELECT * WHERE key = 5").explain()
    ds.delete_index("key", "key")
    assert ds.indexes == []
    ds.reset()
    assert ds.indexes == [("id", "key")]


def test_a_commit_rebuilds_an_index_that_it_would_leave_stale(ds):
    ds.create_index("id", "key")
    ds.extend({"id": ROWS + np.random.default_rng(0).permutation(ROWS)})
    ds.commit()
    assert cost_of(ds.url, ROWS + 5000) < 0.1


def test_writers_and_branches_keep_each_others_indexes(ds):
    other = tql.open(ds.url)
    other.append({"id": -1})
    ds.create_index("id", "key")
    other.commit()
    assert other.indexes == [("id", "key")] and cost_of(ds.url, -1) < 0.1
    other.checkout("side", create=True)
    other.delete_index("id", "key")
    ds.append({"id": -2})
    ds.commit()
    ds.merge("side")
    assert ds.indexes == []


def test_cleanup_keeps_and_verify_checks_the_files_of_an_index(ds):
    for _ in range(2):
        ds.create_index("id", "key")
    ds.expire(before=ds.commit_id)
    ds.gc(older_than=0)
    assert cost_of(ds.url, 5) < 0.1
    (file,) = Path(ds.url).glob("tensors/search-key-entries/chunks/*")
    file.write_bytes(file.read_bytes()[:-1] + b"\x55")
    with pytest.raises(tql.CorruptionError, match="search-key-entries"):
        ds.verify()
    with pytest.raises(tql.CorruptionError):
        cost_of(ds.url, ROWS - 1)


def test_create_index_in_sql_builds_one(ds):
    with tql.connect(Path(ds.url).parent) as connection:
        connection.execute("CREATE INDEX by_id ON ds (id)")
        assert cost_of(ds.url, 5) < 0.1
        assert connection.execute("UPDATE ds SET id = -7 WHERE id = 7").rowcount == 1
        assert connection.execute("SELECT id FROM ds WHERE id IN (7, -7, 8) ORDER BY 1").fetchall() == [(-7,), (8,)]
        connection.execute("DROP INDEX by_id")
    assert tql.open(ds.url).indexes == []


def test_clustering_lets_a_scan_skip_chunks_and_changes_no_row(ds):
    ds.delete(range(10))
    before, values = ds.commit(), ds["id"].numpy()
    ds.cluster_by("id DESC")
    assert np.array_equal(ds["id"].numpy(), np.sort(values)[::-1]) and cost_of(ds.url, 5000) < 0.1
    assert not ds.diff(before, ds.commit_id)


def test_clustering_moves_every_tensor_and_merges_with_edits_by_row():
    ds = dataset(PHOTOS, PHOTO_ROWS)
    other, file = tql.open(ds.url), ds["images"].tobytes(1)
    expected = ds.query("SELECT * ORDER BY LEN(boxes), id").to_arrow().to_pylist()
    other["caption"][0] = expected[2]["caption"] = "edited"
    ds.cluster_by("LEN(boxes), id")
    other.commit()
    assert other.to_arrow().to_pylist() == expected and other["images"].tobytes(0) == file
    assert other["boxes"].shapes()[:, 0].tolist() == [0, 1, 2, -1]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ds: ds.create_index("idd", "key"), 'Did you mean "id"'),
        (lambda ds: ds.create_index("id", "hash"), "one of key, vector, text"),
        (lambda ds: ds.create_index("boxes", "key"), "a key index takes scalars"),
        (lambda ds: ds.create_index("labels", "vector"), "all of one length"),
        (lambda ds: ds.create_index("id", "bm25"), '"id" holds int64'),
        (lambda ds: ds.delete_index("id", "key"), "has no key index"),
        (lambda ds: ds.cluster_by("id LIMIT 2"), "only what ORDER BY does"),
        (lambda ds: ds.cluster_by("UNNEST(t)"), "each row once"),
        (lambda ds: ds.cluster_by("boxes"), "one value for each row"),
        (lambda ds: ds.cluster_by(["id"]), "as text"),
        (lambda ds: tql.open(ds.url, read_only=True).create_index("id", "key"), "read_only"),
    ],
)
def test_mistakes_change_nothing(call, message):
    ds = dataset(PHOTOS, PHOTO_ROWS)
    before = ds.commit_id
    with pytest.raises(tql.Error, match=message):
        call(ds)
    assert tql.open(ds.url).commit_id == before and not ds.has_changes


def test_an_uncommitted_clustering_outlives_another_writers_commit():
    ds = dataset({"k": {}}, [[3], [1], [2]])
    other = tql.open(ds.url)
    ds.append({"k": 0})
    ds.cluster_by("k")
    other.append({"k": -1})
    other["k"][0] = 30
    other.commit()
    ds.commit()
    assert ds["k"].numpy().tolist() == [0, 1, 2, 30, -1]


def test_an_empty_tensor_takes_the_kinds_that_it_may_come_to_fit():
    ds = dataset({"any": {}, "text": {"htype": "text"}, "e": {"htype": "embedding"}}, [])
    for name, kind in [("any", "vector"), ("any", "text"), ("text", "key"), ("e", "vector")]:
        ds.create_index(name, kind)
    for name, kind in [("text", "vector"), ("e", "key")]:
        with pytest.raises(tql.ArgumentError):
            ds.create_index(name, kind)
    assert len(ds.indexes) == 4
