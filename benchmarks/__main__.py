"""Runs every suite, or those named, and writes their tables and a chart: python -m benchmarks --output FOLDER

Each suite has a process of its own, and one that fails does not stop the others. For more options, run a suite by
itself; `python -m benchmarks.chart` then draws what the suites left in their --output folder.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from benchmarks.chart import write_chart

_STORED = ("scale", "runs", "folder")
_PUBLISHED = (*_STORED, "output")


@dataclass(frozen=True)
class Suite:
    command: str
    options: tuple[str, ...] = _PUBLISHED
    """Those of this command that it takes too."""
    queries: str | None = None
    """The option that names its folder of queries."""
    needs_queries: bool = True


SUITES = {
    "general": Suite("general"),
    "tpch": Suite("tpc tpch", queries="tpch"),
    "tpcds": Suite("tpc tpcds", queries="tpcds"),
    "tensor_queries": Suite("tensor_queries"),
    "small_queries": Suite("small_queries", ("runs",)),
    "cold_general": Suite("cold general"),
    "cold_tpch": Suite("cold tpch", queries="tpch"),
    "scaling_general": Suite("scaling general"),
    "scaling_tpch": Suite("scaling tpch", queries="tpch"),
    "spilling": Suite("spilling", queries="tpch", needs_queries=False),
    "search": Suite("search", _STORED),
    "loading": Suite("loading", _STORED),
    "streaming": Suite("streaming", _STORED),
    "ingest": Suite("ingest", ("runs", "folder")),
    "exporting": Suite("exporting", _STORED),
    "table_loading": Suite("table_loading", _STORED),
    "importing": Suite("importing", _STORED),
    "cluster": Suite("cluster", ("scale", "runs")),
    "viewing": Suite("viewing", _STORED),
    "index_size": Suite("index_size", ()),
}


def run(name: str, options: argparse.Namespace) -> str:
    """What became of the suite."""
    suite, given = SUITES[name], vars(options)
    queries = given[suite.queries] if suite.queries else None
    if suite.queries and suite.needs_queries and not queries:
        return f"skipped, because --{suite.queries} names no folder of queries"
    arguments = {option: given[option] for option in suite.options} | {"queries": queries}
    command = [sys.executable, "-m", *f"benchmarks.{suite.command}".split()]
    command += [f"--{option}={value}" for option, value in arguments.items() if value is not None]
    tables = options.output / f"{name}.md"
    for stale in (tables, options.output / f"{name}.ratios.json"):
        stale.unlink(missing_ok=True)
    print(f"python {' '.join(command[1:])}", file=sys.stderr)
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    print(done.stdout, flush=True)
    tables.write_text(done.stdout)  # which also has the peers' versions
    return f"failed with status {done.returncode}" if done.returncode else f"in {tables}"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("--output", type=Path, required=True, help="the folder for the tables and the chart")
    parser.add_argument("--suites", nargs="+", choices=list(SUITES), default=list(SUITES), metavar="SUITE")
    parser.add_argument("--tpch", type=Path, metavar="FOLDER", help="with a .sql file for each query of TPC-H")
    parser.add_argument("--tpcds", type=Path, metavar="FOLDER", help="likewise for TPC-DS")
    parser.add_argument("--scale", type=float, help="instead of each suite's own")
    parser.add_argument("--runs", type=int, help="instead of each suite's own")
    parser.add_argument("--folder", type=Path, help="keep the stored data here, and reuse it")
    parser.epilog = f"The suites: {', '.join(SUITES)}."
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        options.folder = options.folder or Path(scratch)  # so that suites share their data
        for folder in (options.output, options.folder):
            folder.mkdir(parents=True, exist_ok=True)
        outcomes = {name: run(name, options) for name in options.suites}
    if chart := write_chart(options.output):
        outcomes["chart"] = f"in {chart}"
    print("\n".join(f"{name}: {outcome}" for name, outcome in outcomes.items()))
    sys.exit(any(outcome.startswith("failed") for outcome in outcomes.values()))


if __name__ == "__main__":
    main()
