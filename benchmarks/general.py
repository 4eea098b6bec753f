"""Groups, distinct counts, medians, windows, LIKE, sorts and joins over 10M rows: python -m benchmarks.general

Times run from a query's text to an Arrow table. The counts of keys in the titles are those of scale 1.
DuckDB is the only peer unless --peers names more.
"""

from __future__ import annotations

from benchmarks.sql_engines import PEERS
from benchmarks.sql_suite import run_suite
from benchmarks.workloads import open_workload, workload_parser


def main() -> None:
    parser = workload_parser(__doc__, ["general"], PEERS, runs=5)
    parser.set_defaults(peers=["duckdb"])
    options = parser.parse_args()
    with open_workload(options) as workload:
        run_suite(workload, options)


if __name__ == "__main__":
    main()
