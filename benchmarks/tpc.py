"""Queries derived from TPC-H or TPC-DS: python -m benchmarks.tpc {tpch,tpcds} --queries FOLDER

tpcgen-cli generates the tables, and --scale is its scale factor. Times run from a query's text to an Arrow table, and
are not comparable to published TPC results. A peer's cell is empty where it has no right answer.
benchmarks/requirements.txt lists the peers. One that does not import is named and left out.
"""

from __future__ import annotations

from benchmarks.sql_engines import PEERS
from benchmarks.sql_suite import run_suite
from benchmarks.workloads import open_workload, workload_parser


def main() -> None:
    options = workload_parser(__doc__, ["tpch", "tpcds"], PEERS, runs=7).parse_args()
    with open_workload(options) as workload:
        run_suite(workload, options)


if __name__ == "__main__":
    main()
