import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.conftest import ROOT

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks freeze processes and read /proc"),
]

PARTS = {"loading": "crop", "streaming": "training"}


def run(module):
    options = ["--scale", "0.001", "--runs", "1", "--only", PARTS[module], "--peers"]
    command = [sys.executable, "-m", f"benchmarks.{module}", *options]
    return subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.fixture(scope="module")
def outputs():
    """Both at once, since each is mostly one process after another importing torch."""
    with ThreadPoolExecutor() as pool:
        yield {module: pool.submit(run, module) for module in PARTS}


def test_the_loading_benchmark_checks_and_times_tql(outputs):
    output = outputs["loading"].result()
    assert "Every sample was checked" in output and "\n| TQL | 1 |" in output


def test_the_streaming_benchmark_counts_what_goes_through_its_link(outputs):
    titles, _, *rows = outputs["streaming"].result().split("\n\n")[-2].splitlines()
    disk, s3 = (dict(zip(titles.split(" | "), row.split(" | "), strict=True)) for row in rows)
    assert disk["Requests"] == "0" and int(s3["Requests"]) > 0
    assert float(s3["Bytes / the view's"]) >= 1
