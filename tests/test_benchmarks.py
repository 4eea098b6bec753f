import subprocess
import sys

import pytest

from tests.conftest import ROOT

pytestmark = pytest.mark.slow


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
    _, chunks, size, _, _, memory = output.splitlines()[2].strip("| ").split(" | ")
    assert chunks == "5,200" and float(size) < 2
    assert int(memory.replace(",", "")) > float(size)


def test_the_small_queries_agree_with_their_peer_and_compile_nothing():
    command = [sys.executable, "-m", "benchmarks.small_queries", "--runs", "1"]
    output = subprocess.run(command, cwd=ROOT, check=True, capture_output=True, text=True).stdout
    assert "answers equal; Numba was not loaded" in output


def test_the_remote_scans_agree_with_their_peer():
    command = [sys.executable, "-m", "benchmarks.remote_scans", "--rows", "100000", "--runs", "1"]
    output = subprocess.run(command, cwd=ROOT, check=True, capture_output=True, text=True).stdout
    assert output.count(" requests, ") == 8


def test_the_tensor_queries_agree_with_every_spelling_that_is_timed(tmp_path):
    options = ["--scale", "0.001", "--runs", "1", "--peers", "duckdb", "polars", "--folder", str(tmp_path)]
    command = [sys.executable, "-m", "benchmarks.tensor_queries", *options]
    done = subprocess.run(command, cwd=ROOT, check=True, capture_output=True, text=True)
    assert "answers equal" in done.stdout and "fails" not in done.stderr
    assert "| Cosine top 10 | 10 |" in done.stdout and done.stdout.count("on 15 queries") == 2


def test_the_search_benchmark_finds_what_it_looks_for():
    options = ["--scale", "0.001", "--runs", "1", "--only", "clustered", "keys", "bm25", "--peers"]
    command = [sys.executable, "-m", "benchmarks.search", *options]
    output = subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout
    assert "| TQL | untuned | APPROXIMATE 0.95 |" in output and "| TQL | 1.000 |" in output
    assert output.count("answers equal") == 3


def test_loaded_tables_agree_with_their_peer():
    only = ["CSV", "JSON Lines, flights", "JSON Lines, lineitem", "JSON Lines, pixels"]
    only += ["Parquet, flights", "Parquet, lineitem"]
    command = [sys.executable, "-m", "benchmarks.table_loading", "--scale", "0.005", "--runs", "1", "--only", *only]
    output = subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout
    assert "answers equal" in output
    assert output.count("\n| CSV, ") == 6


def test_imported_files_read_back_from_each_rival():
    command = [sys.executable, "-m", "benchmarks.importing", "--scale", "0.002", "--runs", "1"]
    output = subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout
    assert "100 JPEG files" in output and "answers equal" in output
    assert all(f"\n| {title} |" in output for title in ["TQL", "WebDataset", "100", "1,000"])


def test_exports_agree_with_their_peers():
    command = [
        sys.executable,
        "-m",
        "benchmarks.exporting",
        "--scale",
        "0.002",
        "--runs",
        "1",
        "--only",
        "flights",
        "Web",
    ]
    output = subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout
    assert "answers equal" in output and output.count(" | DuckDB | ") == 3 and output.count(" | webdataset | ") == 2
