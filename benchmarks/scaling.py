"""One thread against more, and what limits many: python -m benchmarks.scaling [{general,tpch,tpcds} --queries FOLDER]

The share of time that holds the GIL is sampled on one thread with py-spy, and left out if that is not installed.
"""

from __future__ import annotations

import statistics
import sys
from functools import partial

import duckdb
import pyarrow as pa

from benchmarks.answers import Query, check
from benchmarks.gil_share import gil_share
from benchmarks.harness import find_program
from benchmarks.results import publish
from benchmarks.sql_engines import Answerer, ask_duckdb, connect_duckdb, open_tql, store
from benchmarks.sql_suite import WARM_UPS, pass_on_one_thread
from benchmarks.timing import interleaved_medians, markdown_table
from benchmarks.workloads import open_workload, workload_parser
from tql.engine.execution.settings import configured

MANY_CORES = 32


def serial_share(speed_up: float, threads: int) -> float:
    """Karp and Flatt's: the share for which Amdahl's law gives this speed-up. It takes in every overhead."""
    return min(1, max(0, (threads / speed_up - 1) / (threads - 1)))


def amdahl_bound(serial: float) -> float:
    return 1 / (serial + (1 - serial) / MANY_CORES)


def measure(query: Query, engine: Answerer, peer: duckdb.DuckDBPyConnection, threads: int, runs: int) -> list[float]:
    """TQL's time on one thread and on all, and then DuckDB's."""

    def ours(count: int) -> pa.Table:
        with configured(threads=count):
            return engine(query.text)

    theirs = partial(ask_duckdb, peer, query.text)
    for _ in range(WARM_UPS):
        ours(threads)
    for count in (1, threads):
        check(query, ours(count), theirs())
    rounds = []
    for _ in range(runs):
        pairs = []
        for count in (1, threads):
            peer.execute(f"SET threads = {count}")  # which starts or ends threads, and so is not timed
            pairs.append(interleaved_medians([partial(ours, count), theirs], 1))
        rounds.append([time for engine_times in zip(*pairs, strict=True) for time in engine_times])
    times = [statistics.median(each) for each in zip(*rounds, strict=True)]
    print(" | ".join(_row(query.title, times)), file=sys.stderr)
    return times


def _row(title: str, times: list[float]) -> list[str]:
    one, many, peer_one, peer_many = times
    return [title, f"{1000 * one:,.1f}", f"{1000 * many:,.1f}", f"{one / many:.2f}", f"{peer_one / peer_many:.2f}"]


def limits(totals: list[float], threads: int, held: float | None) -> str:
    shares = {
        "Serial in TQL, from the speed-up of all queries": serial_share(totals[0] / totals[1], threads),
        "Serial in DuckDB, likewise": serial_share(totals[2] / totals[3], threads),
    }
    if held is not None:
        shares["Holding the GIL in TQL, on one thread"] = held
    rows = [[title, f"{share:.1%}", f"{amdahl_bound(share):.1f}"] for title, share in shares.items()]
    table = markdown_table(["Time", "Share", f"Amdahl's bound on the speed-up with {MANY_CORES} cores"], rows)
    if held is None:
        return f"{table}\n\nThe GIL's share was not measured: py-spy is missing, or could not sample."
    ceiling = f"{1 / max(held, 1 / MANY_CORES):.1f}"
    return f"{table}\n\nIf all other work overlapped with the time that holds the GIL, the bound would be {ceiling}."


def main() -> None:
    parser = workload_parser(__doc__, ["general", "tpch", "tpcds"], {}, runs=5)
    parser.add_argument("--threads", type=int, default=2, help="how many to compare with one")
    parser.add_argument("--py-spy", default="py-spy", metavar="PATH")
    options = parser.parse_args()
    if (threads := options.threads) < 2:
        parser.error("--threads must be above 1")
    with open_workload(options) as workload:
        store(workload, ["duckdb"], options.rebuild)
        engine, peer = open_tql(workload), connect_duckdb(workload)
        times = {query.title: measure(query, engine, peer, threads, options.runs) for query in workload.queries}
        py_spy = find_program(options.py_spy)
        held = gil_share(partial(pass_on_one_thread, workload), py_spy) if py_spy else None
    totals = [sum(each) for each in zip(*times.values(), strict=True)]
    ours, theirs = (statistics.geometric_mean(each[at] / each[at + 1] for each in times.values()) for at in (0, 2))
    rows = [_row(title, each) for title, each in (times | {"All queries": totals}).items()]
    parts = [
        workload.heading(f"1 thread against {threads}, medians of {options.runs} runs, answers equal"),
        markdown_table(["Query", "1 thread, ms", f"{threads} threads, ms", "Speed-up", "DuckDB's speed-up"], rows),
        f"The geometric mean of the speed-up is {ours:.2f}, and DuckDB's is {theirs:.2f}.",
        limits(totals, threads, held),
    ]
    publish(f"scaling_{workload.name}", "\n\n".join(parts), options.output)


if __name__ == "__main__":
    main()
