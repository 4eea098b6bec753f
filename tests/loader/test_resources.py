import json
import subprocess
import sys

import numpy as np
import pytest

import tql

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")

PROGRAM = """
import json, os, resource, sys, threading
import numpy as np, tql

def usage():
    for thread in threading.enumerate():
        if thread.name.startswith("tql-loader"):
            thread.join(60)
    status = dict(line.split(":", 1) for line in open("/proc/self/status"))
    return threading.active_count(), len(os.listdir("/proc/self/fd")), int(status["RssAnon"].split()[0]) >> 10

def is_right(batch):
    return bool((batch["x"] == batch["id"][:, None]).all())

resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
ds = tql.open(sys.argv[1])
kept = list(ds.batches(2, shuffle=True, num_workers=2))
loader = ds[::50].batches(2, shuffle=True, num_workers=1)
before = usage()
right = sum(is_right(next(iter(loader))) for _ in range(1000))
print(json.dumps([before, usage(), right, sum(map(is_right, kept)), len({int(i) for b in kept for i in b["id"]})]))
"""


@pytest.fixture(scope="module")
def many_chunks(tmp_path_factory):
    """One leaked batch in each pass would add up to 65 MB."""
    folder = tmp_path_factory.mktemp("many_chunks")
    with tql.create(folder) as ds:
        ds.create_tensor("id")
        ds.create_tensor("x", max_chunk_size=40_000)
        ds.extend({"id": range(300), "x": np.arange(300).repeat(4096).reshape(300, -1)})
    assert sum(path.is_file() for path in folder.rglob("*")) > 256
    return folder


@pytest.mark.slow
def test_a_thousand_peeks_and_a_kept_epoch_under_256_descriptors(many_chunks):
    printed = subprocess.check_output([sys.executable, "-c", PROGRAM, many_chunks], text=True, timeout=300)
    before, after, right_peeks, right_kept, rows = json.loads(printed)
    threads, descriptors, megabytes = np.subtract(after, before)
    assert threads <= 0 and descriptors <= 0 and megabytes < 20
    assert (right_peeks, right_kept, rows) == (1000, 150, 300)
