"""Groups, distinct counts, medians, windows, LIKE, sorts and joins over 10M rows: python -m benchmarks.general

Times run from a query's text to an Arrow table. The counts of keys in the titles are those of scale 1.
"""

from __future__ import annotations

import argparse
import contextlib
from collections.abc import Iterator, Sequence
from functools import partial

from benchmarks.answers import Query
from benchmarks.general_data import write_tables
from benchmarks.general_queries import QUERIES
from benchmarks.harness import chosen, kept, option_parser, workspace
from benchmarks.results import add_output_option
from benchmarks.sql_engines import PEERS, Workload
from benchmarks.sql_suite import run_suite


@contextlib.contextmanager
def general_workload(options: argparse.Namespace, queries: Sequence[Query] = QUERIES) -> Iterator[Workload]:
    wanted = chosen([query.title for query in queries], options)
    with workspace("general", options) as folder:
        kept(folder / "parquet", partial(write_tables, options.scale))
        files = sorted((folder / "parquet").glob("*.parquet"))
        yield Workload("general", [query for query in queries if query.title in wanted], files, folder)


def main() -> None:
    parser = option_parser(__doc__, PEERS, runs=5)
    parser.set_defaults(peers=["duckdb"])
    add_output_option(parser)
    options = parser.parse_args()
    with general_workload(options) as workload:
        run_suite(workload, f"General suite at scale {options.scale:g}", options)


if __name__ == "__main__":
    main()
