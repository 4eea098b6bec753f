import subprocess
import sys

import pytest

from tests.conftest import ROOT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks freeze processes and read /proc")


def run(module, *options):
    command = [sys.executable, "-m", f"benchmarks.{module}", "--scale", "0.001", "--runs", "1", *options]
    return subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True, timeout=300).stdout


def test_the_loading_benchmark_checks_and_times_tql():
    output = run("loading", "--only", "crop", "--peers")
    assert "Every sample was checked" in output and "\n| TQL | 1 |" in output


def test_the_streaming_benchmark_counts_what_goes_through_its_link():
    titles, _, *rows = run("streaming", "--only", "training", "--peers").split("\n\n")[-2].splitlines()
    disk, s3 = (dict(zip(titles.split(" | "), row.split(" | "), strict=True)) for row in rows)
    assert disk["Requests"] == "0" and int(s3["Requests"]) > 0
    assert float(s3["Bytes / the view's"]) >= 1
