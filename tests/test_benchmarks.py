import subprocess
import sys

from tests.conftest import ROOT


def test_the_query_benchmark_runs_and_agrees_with_its_peer():
    command = [sys.executable, "-m", "benchmarks.queries", "--scale", "0.001", "--runs", "1"]
    output = subprocess.run(command, cwd=ROOT, check=True, capture_output=True, text=True).stdout
    assert "answers equal" in output and "| Cosine top 10 | 200 |" in output
