"""Imports, transforms and materializing on two nodes over a bucket give what they give here, whatever is killed."""

import numpy as np
import pytest

import tql
from tests.tql.test_ingest_images import image_bytes
from tql.cluster import tasks
from tql.storage.providers import provider_for

pytestmark = pytest.mark.slow


@pytest.fixture
def watched(cluster, monkeypatch):
    """Both nodes then take part in each map of several tasks."""

    def start(kill=None):
        watch, ray_map = cluster.watch(kill), tasks.ray_map
        monkeypatch.setattr(tasks, "ray_map", lambda work, items, workers: ray_map(watch.around(work), items, workers))
        return watch

    return start


def photos_in(s3):
    provider = provider_for(s3.url, s3.options)
    for n in range(60):
        provider.put(f"photos/{n % 6}/{n:02}.jpg", [image_bytes(n, (20 + n, 32), "JPEG")])
    return f"{s3.url}/photos"


def assert_same(there, here):
    assert there.to_arrow().equals(here.to_arrow())
    assert [each.htype for each in there.tensors.values()] == [each.htype for each in here.tensors.values()]
    there.verify()


@pytest.mark.parametrize("kill", [None, "worker", "node"])
def test_a_transform(cluster, s3, memory_url, kill):
    with tql.create(f"{s3.url}/source", storage_options=s3.options) as ds:
        ds.create_tensor("v", max_chunk_size=4096)
        ds.extend({"v": np.random.default_rng(0).random((2000, 16), np.float32)})

    @tql.compute
    def embed(row, weights, watch=None):
        if watch and row["n"]:  # the first row runs by itself
            watch()
        return {"e": row["v"] @ weights, "kind": "ab"[row["n"] % 2]} if row["n"] % 7 else None

    view, weights, watch = ds.query("SELECT v, ROW_NUMBER() AS n"), np.eye(16, 8, dtype=np.float32), cluster.watch(kill)
    tensors = {"e": {"htype": "embedding", "max_chunk_size": 512}, "kind": "class_label"}
    embed(weights, watch).eval(view, ds, scheduler="ray", in_place=True, tensors=tensors)
    assert len(watch.nodes()) >= 2 and watch.has_killed() == bool(kill)
    stored, here = tql.open(ds.url, storage_options=s3.options), embed(weights).eval(view, memory_url, tensors=tensors)
    assert stored.query("SELECT e, kind WHERE e IS NOT NULL").to_arrow().equals(here.to_arrow())
    assert len(stored.log()) == 3 and len(here) == 1714
    stored.verify()


@pytest.mark.parametrize("kill", [None, "worker"])
def test_an_import_and_a_copy(s3, memory_url, watched, kill):
    here, watch = tql.ingest(source := photos_in(s3), memory_url, storage_options=s3.options), watched(kill)
    there = tql.ingest(source, f"{s3.url}/ds", storage_options=s3.options, scheduler="ray")
    assert len(watch.nodes()) == 2 and watch.has_killed() == bool(kill)
    assert_same(there, here)
    text, watch = "SELECT images, images[:8, :8] AS corner, labels ORDER BY paths DESC", watched(kill)
    copy = there.query(text).materialize(f"{s3.url}/copy", scheduler="ray")
    assert len(watch.nodes()) == 2 and watch.has_killed() == bool(kill)
    assert_same(copy, here.query(text).materialize(f"{memory_url}-copy"))
    assert copy["images"].tobytes(0) == here["images"].tobytes(59)


def test_errors_come_back_with_their_cause_and_leave_no_dataset(cluster, s3, tmp_path, memory_url):
    provider_for(s3.url, s3.options).put("photos/3/bad.jpg", [b"not a picture"])
    with pytest.raises(tql.SampleError, match=r"3/bad\.jpg"):
        tql.ingest(photos_in(s3), tmp_path / "ds", storage_options=s3.options, scheduler="ray")
    assert not (tmp_path / "ds").exists()
    invert = tql.compute(lambda item: {"x": 1 / item})()
    with pytest.raises(tql.ExecutionError, match="row 2 of the source") as caught:
        invert.eval([1, 2, 0], memory_url, scheduler="ray")
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
    ds = invert.eval(range(1, 99), memory_url, scheduler="ray", tensors={"x": {"max_chunk_size": 64}})
    assert list(ds["x"]) == [1 / n for n in range(1, 99)]
    with pytest.raises(tql.UnsupportedError, match="cannot reach"):
        invert.eval(ds, tmp_path / "ds", scheduler="ray")
