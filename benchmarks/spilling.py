"""Large queries under a memory limit: python -m benchmarks.spilling [--queries FOLDER]

Joins, aggregates, sorts and results that are larger than the limit run on TPC-H's tables, after the queries in the
folder, if one is named. Results are read batch by batch, as a program with little memory would. Private memory is
the peak of RssAnon over all runs, in the process and its children, so this needs Linux.
"""

from __future__ import annotations

import contextlib
import sys
import tempfile
import threading
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pyarrow as pa

import tql
from benchmarks.answers import Query, check
from benchmarks.engine_process import EngineFailure, EngineProcess
from benchmarks.results import publish
from benchmarks.sql_engines import Answerer, connect_tql, open_duckdb, store
from benchmarks.sql_suite import WARM_UPS
from benchmarks.timing import interleaved_medians, markdown_table
from benchmarks.workloads import open_workload, workload_parser
from tql.engine.execution.settings import thread_count
from tql.engine.execution.spill_files import spilled_bytes

LARGE_QUERIES = [
    Query(
        "Large join",
        "SELECT COUNT(*), SUM(a.l_quantity * b.l_tax), MAX(b.l_comment) FROM lineitem a JOIN lineitem b"
        " ON a.l_orderkey = b.l_orderkey AND a.l_partkey = b.l_partkey",
    ),
    Query(
        "Large aggregate",
        "SELECT n, COUNT(*), SUM(total) FROM (SELECT COUNT(*) AS n, SUM(l_extendedprice) AS total FROM lineitem"
        " GROUP BY l_partkey, l_shipdate) AS pairs GROUP BY n",
    ),
    Query("Large distinct count", "SELECT COUNT(DISTINCT l_comment) FROM lineitem"),
    Query("Large sort", "SELECT l_partkey, l_orderkey, l_comment FROM lineitem ORDER BY l_partkey, l_orderkey", 2),
    Query(
        "Large result",
        "SELECT l_orderkey, l_linenumber, o_orderdate, o_clerk FROM lineitem JOIN orders ON l_orderkey = o_orderkey",
    ),
]
_SAMPLING_SECONDS = 0.004


def _drain(connection: tql.Connection, text: str) -> None:
    for _ in pa.RecordBatchReader.from_stream(connection.query(text)):
        pass


def _save(connection: tql.Connection, text: str, path: str) -> int:
    """Returns the bytes that were spilled."""
    before = spilled_bytes()
    reader = pa.RecordBatchReader.from_stream(connection.query(text))
    with pa.ipc.new_stream(path, reader.schema) as writer:
        for batch in reader:
            writer.write_batch(batch)
    return spilled_bytes() - before


def private_bytes(pid: int) -> int:
    try:
        return 1024 * int(Path(f"/proc/{pid}/status").read_text().split("RssAnon:")[1].split()[0])
    except (OSError, IndexError):  # it has ended
        return 0


def _family(pid: int) -> list[int]:
    found = [pid]
    with contextlib.suppress(OSError):
        for file in Path(f"/proc/{pid}/task").glob("*/children"):
            found += map(int, file.read_text().split())
    return found


@contextlib.contextmanager
def sampled_memory(pid: int) -> Iterator[list[int]]:
    samples, done = [private_bytes(pid)], threading.Event()

    def sample() -> None:
        while not done.wait(_SAMPLING_SECONDS):
            samples.append(sum(map(private_bytes, _family(pid))))

    thread = threading.Thread(target=sample)
    thread.start()
    try:
        yield samples
    finally:
        done.set()
        thread.join()


def warm_and_check(query: Query, process: EngineProcess, expected: pa.Table) -> tuple[int, int]:
    """The peak of private memory, and the bytes spilled by one run."""
    with tempfile.NamedTemporaryFile() as file:
        with sampled_memory(process.start()) as samples:
            for _ in range(WARM_UPS):
                process.run(_drain, query.text)
            spilled = process.run(_save, query.text, file.name)
        check(query, pa.ipc.open_stream(pa.memory_map(file.name)).read_all(), expected)
    return max(samples), spilled


def measure(query: Query, processes: list[EngineProcess], referee: Answerer, runs: int) -> tuple[list[str], int]:
    """A row of the table, and the peak under the limit. Sampling takes time, so the timed runs go without it."""
    expected = referee(query.text)
    (peak, spilled), (free_peak, _) = (warm_and_check(query, each, expected) for each in processes)
    limited, free = interleaved_medians([partial(each.run, _drain, query.text) for each in processes], runs)
    times = [f"{1000 * limited:,.0f}", f"{1000 * free:,.0f}", f"{limited / free:.2f}"]
    row = [query.title, f"{len(expected):,}", *times, *(f"{size / 1e6:,.0f}" for size in (peak, free_peak, spilled))]
    print(" | ".join(row), file=sys.stderr)
    return row, peak


def main() -> None:
    parser = workload_parser(__doc__, ["tpch"], {}, runs=3)
    parser.add_argument("--limit", default="2GB", help="the value of TQL_MEMORY_LIMIT")
    parser.set_defaults(scale=10.0)
    options, results = parser.parse_args(), []
    with open_workload(options, LARGE_QUERIES) as workload:
        store(workload, ["duckdb"], options.rebuild)
        for query in workload.queries:
            # New processes, so that a query's peak includes nothing that an earlier one left with the allocator.
            limited = EngineProcess(connect_tql, workload, {"TQL_MEMORY_LIMIT": options.limit})
            with limited, EngineProcess(connect_tql, workload, {"TQL_MEMORY_LIMIT": ""}) as free:
                try:
                    results.append(measure(query, [limited, free], open_duckdb(workload), options.runs))
                except EngineFailure as failure:
                    sys.exit(f"{query.title}: {failure}")
    times = ["Limited, ms", "Default, ms", "Limited / default"]
    header = ["Query", "Result rows", *times, "Limited, private MB", "Default, private MB", "Spilled, MB"]
    conditions = f"a memory limit of {options.limit} beside the default, {thread_count()} threads"
    parts = [
        workload.heading(f"{conditions}, medians of {options.runs} runs, answers equal"),
        markdown_table(header, [row for row, _ in results]),
        f"Under the limit, private memory was at most {max(peak for _, peak in results) / 1e6:,.0f} MB.",
    ]
    publish("spilling", "\n\n".join(parts), options.output)


if __name__ == "__main__":
    main()
