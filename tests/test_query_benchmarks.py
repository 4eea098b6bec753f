"""The suites of SQL queries run at a tiny scale, and catch a wrong answer. No time is asserted."""

import operator
import os
import subprocess
import sys
import time
from argparse import Namespace
from decimal import Decimal
from functools import partial
from xml.etree import ElementTree

import pyarrow as pa
import pytest

from benchmarks.answers import Query, agree
from benchmarks.chart import write_chart
from benchmarks.engine_process import EngineFailure, EngineProcess
from benchmarks.general_queries import QUERIES
from benchmarks.gil_share import gil_share
from benchmarks.harness import find_program
from benchmarks.results import save_ratios
from benchmarks.scaling import amdahl_bound, serial_share
from benchmarks.sql_engines import OPENERS, Workload
from benchmarks.sql_suite import measure, run_suite
from tests.conftest import ROOT

needs_generator = pytest.mark.skipif(not find_program("tpcgen-cli"), reason="tpcgen-cli is not installed")
needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc, or limits the address space")

ANSWER = pa.table({"key": ["a", "b", "b", None], "n": [1, 2, 2**60, 4], "x": [0.1, None, 0.3, float("nan")]})
TPCH_QUERIES = {
    "flags": "SELECT l_returnflag, COUNT(*) AS n, SUM(l_quantity) AS q FROM lineitem GROUP BY 1 ORDER BY 1;",
    "nations": "SELECT n_name, COUNT(*) AS n FROM customer JOIN nation ON c_nationkey = n_nationkey"
    " GROUP BY n_name ORDER BY n_name",
}


def changed(**columns):
    return pa.table(ANSWER.to_pydict() | columns)


@pytest.mark.parametrize(
    "wrong",
    [
        ANSWER.slice(1),
        ANSWER.drop_columns("x"),
        ANSWER.take([0, 1, 1, 3]),
        changed(key=["a", "b", "b", ""]),
        changed(key=["b", "a", "b", None]),
        changed(n=[1, 2, 2**60 + 1, 4]),
        changed(n=[Decimal(each) for each in (1, 2, 2**60 + 1, 4)]),
        changed(x=[0.1001, None, 0.3, float("nan")]),
        changed(x=[0.1, float("nan"), 0.3, None]),
        changed(x=["a", "b", "c", "d"]),
    ],
)
def test_another_answer_is_caught(wrong):
    assert not agree(Query("", ""), wrong, ANSWER)


def test_types_and_rounding_may_differ_and_order_only_where_it_is_not_fixed():
    same = changed(n=[Decimal(each) for each in (1, 2, 2**60, 4)], x=[0.1, None, 0.1 + 0.2, float("nan")])
    assert agree(Query("", "", None), same, ANSWER)
    for order, expected in [([0, 2, 1, 3], [True, True, False]), ([3, 2, 1, 0], [True, False, False])]:
        for table in (same, ANSWER):
            assert [agree(Query("", "", fixed), table.take(order), ANSWER) for fixed in (0, 1, None)] == expected


@pytest.mark.parametrize("wrong_run", [0, 3])
def test_a_suite_stops_at_a_wrong_answer_whether_cold_or_warm(wrong_run):
    answers = (ANSWER.slice(int(run == wrong_run)) for run in range(9))
    with pytest.raises(SystemExit, match="Sum: TQL has a wrong answer"):
        measure(Query("Sum", ""), {"tql": lambda _: next(answers), "duckdb": lambda _: ANSWER}, runs=1)


def test_the_serial_share_inverts_amdahls_law():
    assert [serial_share(speed_up, 2) for speed_up in (0.9, 1.6, 2.1)] == [1, 0.25, 0]
    assert serial_share(amdahl_bound(0.1), 32) == pytest.approx(0.1)


def test_the_chart_has_a_dot_for_each_query_on_a_logarithmic_axis(tmp_path):
    assert write_chart(tmp_path) is None
    save_ratios("a", "A & B", {"<1": 0.1, "even": 1.0}, tmp_path)
    save_ratios("b", "C", {"slow": 10.0}, tmp_path)
    dots = ElementTree.parse(write_chart(tmp_path)).findall("{*}circle")
    fast, even, slow = (float(dot.get("cx")) for dot in dots)
    assert slow - even == pytest.approx(even - fast, abs=0.2) and slow > even


@pytest.mark.slow
@needs_linux
def test_a_runaway_engine_is_stopped_and_started_again():
    # The "engine" is a number, which float makes of the "workload".
    with EngineProcess(float, 60, address_space=16 << 30) as process:
        with pytest.raises(EngineFailure, match="no answer"):
            process.run(time.sleep, timeout=0.1)
        assert process.run(operator.add, 1) == 61
    with EngineProcess(int, 17 << 30, address_space=16 << 30) as process, pytest.raises(EngineFailure, match="Memory"):
        process.run(bytes)


def open_poor_peer(_):
    answers = {"SELECT 1": 1, "SELECT 2": -2, "SELECT 5": 5}
    return lambda text: os._exit(1) if text == "SELECT 4" else pa.table({"n": [answers[text]]})


@pytest.mark.slow
@needs_linux
def test_a_peer_is_compared_only_where_it_does_not_err_refuse_or_die(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(OPENERS, "polars", open_poor_peer)
    monkeypatch.setattr(os, "environ", os.environ.copy())  # in which the suite sets the peers' threads
    queries = [Query(f"q{number}", f"SELECT {number}") for number in range(1, 6)]
    options = Namespace(peers=["polars"], rebuild=False, runs=1, output=None)
    run_suite(Workload("poor", "Poor", "", queries, [], tmp_path), options)
    output = capsys.readouterr().out
    assert "on 2 queries. On 3 it failed" in output and output.count("|  |  |") == 3


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")

    def run(module, *options):
        command = [sys.executable, "-m", module, *options, "--scale", "0.002", "--runs", "1", "--folder", folder]
        return subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout

    return run


@pytest.fixture
def tpch_queries(tmp_path):
    for name, text in TPCH_QUERIES.items():
        (tmp_path / f"{name}.sql").write_text(text)
    return tmp_path


@pytest.mark.slow
def test_one_command_runs_suites_skips_those_without_queries_and_draws_the_chart(run, tmp_path):
    output = run("benchmarks", "--suites", "general", "tpcds", "--output", tmp_path)
    assert "tpcds: skipped, because --tpcds" in output
    tables = (tmp_path / "general.md").read_text()
    assert "answers equal" in tables and f"on {len(QUERIES)} queries" in tables
    assert (tmp_path / "ratios.svg").read_text().count("<circle") == len(QUERIES)


@pytest.mark.slow
@needs_generator
@needs_linux
def test_tpc_queries_come_from_a_folder(run, tpch_queries):
    output = run("benchmarks.tpc", "tpch", "--queries", tpch_queries, "--peers", "polars")
    assert "answers equal" in output and "not comparable to published TPC results" in output
    assert "| TQL / Polars |" in output and output.count("on 2 queries") == 2


@pytest.mark.slow
def test_cold_costs_have_three_tables(run):
    output = run("benchmarks.cold", "--only", "200 strings")
    assert "answers equal" in output and output.count("| Query |") == 3


@pytest.mark.slow
def test_scaling_reports_its_bounds_without_a_profiler(run):
    output = run("benchmarks.scaling", "--only", "Filtered", "--py-spy", "no-such-program")
    assert "answers equal" in output and "with 32 cores" in output and "was not measured" in output


def prepare_without_gil():
    return partial(time.sleep, 0.5)


def prepare_with_gil():
    return partial(sum, range(20_000_000))  # in C, with no Python frame of its own


@pytest.mark.slow
@needs_linux
@pytest.mark.skipif(not find_program("py-spy"), reason="py-spy is not installed")
def test_the_gil_share_tells_waiting_from_computing():
    without, held = (gil_share(each, find_program("py-spy")) for each in (prepare_without_gil, prepare_with_gil))
    if held is None:
        pytest.skip("py-spy may not sample here")
    assert without < held


@pytest.mark.slow
@needs_generator
@needs_linux
def test_spilling_checks_answers_under_a_limit(run, tpch_queries):
    output = run("benchmarks.spilling", "--queries", tpch_queries, "--limit", "1MB", "--only", "flags", "sort")
    assert "answers equal" in output and "| flags | 3 |" in output and "| Large sort |" in output
