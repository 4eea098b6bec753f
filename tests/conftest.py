import contextlib
import gc
import json
import os
import uuid
from pathlib import Path

import pytest

import tql
from tests import servers
from tests.relay import Relay
from tql.engine.execution.settings import configured

ROOT = Path(__file__).resolve().parent.parent
SAMPLES = ROOT.parent / "shared" / "samples"

# Kernels are kept between runs, but apart from the user's own cache. Subprocesses inherit this.
os.environ.setdefault("TQL_CACHE_DIR", str(ROOT / ".pytest_cache" / "tql"))
os.environ.update(servers.OFFLINE)
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # torch's idle threads would spin on the cores of other tests

# A forked child must not collect its parent's garbage: a DuckDB connection there would join threads that it lacks.
os.register_at_fork(after_in_child=gc.freeze)

# A few rows then take the ways of millions: filters pass between joins, and groups are merged in partitions.
_TINY = {"vectorized_morsel_bytes": 40, "fused_morsel_bytes": 40, "large_rows": 2, "threads": 3}
MODES = {
    "default": {},
    "unoptimized": {"optimize": False, "fusion": "never", "threads": 1},
    "fused": {"fusion": "always"},
    "tiny_morsels": {"fusion": "never", **_TINY, "memory_limit": 1},
    "fused_tiny_morsels": {"fusion": "always", **_TINY},
}


def pytest_collection_finish():
    """Or each full collection of garbage would walk through every imported library and every test."""
    gc.collect()
    gc.freeze()


@pytest.fixture(params=MODES)
def mode(request):
    """Runs a test once in each way that the engine can be configured."""
    with configured(**MODES[request.param]):
        yield request.param


@pytest.fixture
def memory_url():
    return f"mem://{uuid.uuid4().hex}"


def _serve(start, tmp_path_factory):
    try:
        with start(tmp_path_factory.mktemp("server")) as server:
            yield server
    except (servers.NotInstalled, ModuleNotFoundError) as error:
        if os.environ.get("TQL_REQUIRE_SERVERS"):
            raise
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    start = servers.start_minio if os.environ.get("TQL_REQUIRE_SERVERS") else servers.start_s3
    yield from _serve(start, tmp_path_factory)


@pytest.fixture(scope="session")
def azure_server(tmp_path_factory):
    yield from _serve(servers.start_azurite, tmp_path_factory)


@pytest.fixture(scope="session")
def gcs_server(tmp_path_factory):
    yield from _serve(servers.start_gcs_emulator, tmp_path_factory)


@pytest.fixture
def s3(s3_server):
    """An empty place on an S3 server: `url`, and `options` to pass as storage_options."""
    return s3_server.new_bucket()


@pytest.fixture(params=["s3", "azure", "gcs"])
def bucket(request):
    """As `s3`, once for each kind of object store."""
    return request.getfixturevalue(f"{request.param}_server").new_bucket()


@pytest.fixture
def relay(s3):
    """A relay that logs requests and injects faults. Its `url` and `options` lead to the place of `s3`."""
    with contextlib.closing(Relay(s3)) as relay:
        yield relay


@pytest.fixture
def bucket_relay(bucket):
    """As `relay`, in front of `bucket`."""
    with contextlib.closing(Relay(bucket)) as relay:
        yield relay


@pytest.fixture
def short_pauses(monkeypatch):
    """Retries follow each other almost at once."""
    monkeypatch.setattr("tql.storage.providers.faults.LONGEST_PAUSE", 0.002)


@pytest.fixture(scope="session")
def samples():
    """A folder of other people's sample files, which are not part of the project."""
    if not SAMPLES.is_dir():
        pytest.skip("the outside sample files are not here")
    return SAMPLES


@pytest.fixture(scope="session")
def coco(samples, tmp_path_factory):
    """The path of the COCO sample as a dataset, and its rows as plain Python."""
    annotations = json.loads((samples / "coco/annotations/instances_val2017.json").read_text())
    names = {category["id"]: category["name"] for category in annotations["categories"]}
    rows = []
    for image in annotations["images"]:
        objects = [each for each in annotations["annotations"] if each["image_id"] == image["id"]]
        rows.append(
            {
                "path": samples / "coco/val2017" / image["file_name"],
                "height": image["height"],
                "labels": [names[each["category_id"]] for each in objects],
                "boxes": [each["bbox"] for each in objects],
            }
        )
    with tql.create(tmp_path_factory.mktemp("coco")) as ds:
        ds.create_tensor("images", htype="image", sample_compression="jpeg")
        ds.create_tensor("labels", htype="class_label", class_names=list(names.values()))
        ds.create_tensor("boxes", htype="bbox")
        for row in rows:
            ds.append({"images": tql.read(row["path"]), "labels": row["labels"], "boxes": row["boxes"]})
    return Path(ds.url), rows
