"""The general suite, TPC-H and TPC-DS as workloads: their options, their queries and their Parquet files."""

from __future__ import annotations

import argparse
import contextlib
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from benchmarks.answers import Query
from benchmarks.general_data import write_tables
from benchmarks.general_queries import QUERIES
from benchmarks.harness import chosen, find_program, kept, option_parser, workspace
from benchmarks.results import add_output_option
from benchmarks.sql_engines import Workload

TITLES = {"general": "General suite", "tpch": "Derived from TPC-H", "tpcds": "Derived from TPC-DS"}
_TPC_NOTE = "The timings are not comparable to published TPC results."


def workload_parser(
    description: str | None, suites: Sequence[str], peers: Mapping[str, str], runs: int
) -> argparse.ArgumentParser:
    parser = option_parser(description, peers, runs)
    add_output_option(parser)
    parser.set_defaults(suite=suites[0], queries=None, parquet=None)
    if len(suites) > 1:
        parser.add_argument("suite", nargs="?", choices=suites, default=suites[0])
    if "tpch" in suites:
        parser.add_argument("--queries", type=Path, help="a folder with a .sql file for each TPC query")
        parser.add_argument("--parquet", type=Path, help="a folder where tpcgen-cli has written the tables at --scale")
    return parser


def _generate(suite: str, scale: float, folder: Path) -> None:
    generator = find_program("tpcgen-cli") or sys.exit("Install tpcgen-cli, or give --parquet.")
    subprocess.run([generator, suite, "parquet", "-s", f"{scale:g}", "--output-dir", folder], check=True, stdout=2)


def _files(folder: Path, suffix: str) -> list[Path]:
    return sorted(folder.resolve().glob(f"*.{suffix}")) or sys.exit(f"{folder} has no .{suffix} files")


def _queries(options: argparse.Namespace) -> list[Query]:
    if options.suite == "general":
        return QUERIES
    if options.queries is None:
        return []
    # TPC-H's queries fix the order of their rows, and some of TPC-DS's leave ties. Engines differ in how they divide
    # decimals, hence the tolerance.
    order = None if options.suite == "tpch" else 0
    return [Query(file.stem, file.read_text(), order, 1e-6) for file in _files(options.queries, "sql")]


@contextlib.contextmanager
def open_workload(options: argparse.Namespace, more: Sequence[Query] = ()) -> Iterator[Workload]:
    suite, scale = options.suite, options.scale
    if options.runs < 1 or scale <= 0:
        sys.exit("--runs and --scale must be above 0")
    if suite == "general" and (options.queries or options.parquet):
        sys.exit("--queries and --parquet are for tpch and tpcds")
    queries = [*_queries(options), *more] or sys.exit("TPC's queries are not included: name a folder with --queries.")
    wanted = chosen([query.title for query in queries], options)
    # Ready files may be of another scale than they are said to be, so their copies never pass for generated ones.
    name = f"{suite}-from-{options.parquet.resolve().name}" if options.parquet else suite
    with workspace(name, options) as folder:
        source = options.parquet or folder / "parquet"
        if not options.parquet:
            kept(source, partial(write_tables, scale) if suite == "general" else partial(_generate, suite, scale))
        title, note = f"{TITLES[suite]}, scale {scale:g}", "" if suite == "general" else _TPC_NOTE
        queries = [query for query in queries if query.title in wanted]
        yield Workload(suite, title, note, queries, _files(source, "parquet"), folder)
