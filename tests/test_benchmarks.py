import subprocess
import sys

from tests.conftest import ROOT


def test_the_query_benchmark_runs_and_agrees_with_its_peer():
    command = [sys.executable, "-m", "benchmarks.queries", "--scale", "0.001", "--runs", "1"]
    output = subprocess.run(command, cwd=ROOT, check=True, capture_output=True, text=True).stdout
    assert "answers equal" in output and "| Cosine top 10 | 200 |" in output


def test_the_ingest_benchmark_reads_back_what_each_rival_wrote_and_leaves_nothing(tmp_path):
    options = ["--count", "9", "--rows", "50", "--runs", "1", "--folder", str(tmp_path)]
    command = [sys.executable, "-m", "benchmarks.ingest", *options]
    output = subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout
    assert output.count("answers equal") == 2
    for title in ["Plain file", "TQL", "Parquet", "A label"]:
        assert f"\n| {title} |" in output
    for title in ["Deep Lake", "Lance", "N5 through TensorStore", "WebDataset", "FFCV"]:
        assert (f"\n| {title} |" in output) != (f"\n{title} is left out" in output)
    assert not list(tmp_path.iterdir())


def test_the_index_costs_a_few_bytes_a_chunk():
    command = [sys.executable, "-m", "benchmarks.index_size", "--chunks", "5200"]
    output = subprocess.run(command, cwd=ROOT, check=True, capture_output=True, text=True).stdout
    _, chunks, size, _ = output.splitlines()[2].strip("| ").split(" | ")
    assert chunks == "5,200" and float(size) < 2


def test_the_small_queries_agree_with_their_peer_and_compile_nothing():
    command = [sys.executable, "-m", "benchmarks.small_queries", "--runs", "1"]
    output = subprocess.run(command, cwd=ROOT, check=True, capture_output=True, text=True).stdout
    assert "answers equal; Numba was not loaded" in output
