"""What the first run of a query costs: python -m benchmarks.cold [{general,tpch,tpcds} --queries FOLDER]

Every part runs in new processes, on a kernel cache of its own. The data is in the page cache, and Python's bytecode
is compiled. A new process is timed from its start to its answer, imports included.
"""

from __future__ import annotations

import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

import duckdb
import pyarrow as pa

import tql
from benchmarks.answers import Query, check
from benchmarks.engine_process import EngineProcess
from benchmarks.results import publish
from benchmarks.sql_engines import Answerer, Workload, connect_tql, open_duckdb, store
from benchmarks.sql_suite import WARM_UPS
from benchmarks.timing import interleaved_medians, markdown_table
from benchmarks.workloads import open_workload, workload_parser
from tql.engine.execution.settings import thread_count

SMALL_QUERY_SECONDS, FIRST_QUERY_SECONDS = 1, 10
_FIRST_QUERIES = 6

_TABLE = (
    "CREATE TABLE t AS SELECT range AS a, range * 7919 % 1000 AS b, range / 7 AS x, 'n' || (range % 50) AS s"
    " FROM range({rows})"
)
_OTHER_WORK = [
    Query("Filter and group", "SELECT s, MIN(x), MAX(a) FROM t WHERE b % 3 = 1 GROUP BY s"),
    Query("Join and sort", "SELECT l.a, r.x FROM t l JOIN t r ON l.b = r.a ORDER BY r.x, l.a LIMIT 10", None),
]
_PROGRAM = """
import sys, time
import {engine}
answer = {engine}.connect(sys.argv[1]).{call}
print(time.time())
import pyarrow
with pyarrow.ipc.new_stream(sys.argv[3], answer.schema) as writer:
    writer.write_table(answer)
"""
_CALLS = {"tql": "query(sys.argv[2]).to_arrow()", "duckdb": "sql(sys.argv[2]).to_arrow_table()"}


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    # A compiler that outlives its process may still be writing to a cache in there.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        yield Path(folder)


def in_new_process(engine: str, data: Path, query: Query, scratch: Path) -> tuple[float, pa.Table]:
    program, answer = _PROGRAM.format(engine=engine, call=_CALLS[engine]), scratch / "answer"
    environment = os.environ | {"TQL_CACHE_DIR": str(scratch / "cache")}
    with (scratch / "time").open("w") as output:
        start = time.time()
        command = [sys.executable, "-c", program, data, query.text, answer]
        subprocess.run(command, env=environment, stdout=output, check=True)
    return float((scratch / "time").read_text()) - start, pa.ipc.open_stream(answer.read_bytes()).read_all()


def _within(seconds: float, limit: float) -> str:
    return "yes" if seconds <= limit else "no"


def _work_on_other_data(_: tql.Connection, rows: int) -> None:
    with tql.connect() as connection:
        connection.execute(_TABLE.format(rows=rows))
        for query in _OTHER_WORK * WARM_UPS:
            connection.query(query.text).to_arrow()


def _read_every_column(connection: tql.Connection, tables: list[str]) -> None:
    """Checksums are checked at the first reading, which is a cost of new data and not of a new query."""
    for table in tables:
        for _ in pa.RecordBatchReader.from_stream(connection.query(f"SELECT * FROM {table}")):
            pass


def _run_once(connection: tql.Connection, text: str) -> tuple[float, pa.Table]:
    start = time.perf_counter()
    answer = connection.query(text).to_arrow()
    return time.perf_counter() - start, answer


def small_queries(scratch: Path, runs: int) -> str:
    places: Mapping[str, Path] = {"tql": scratch / "small", "duckdb": scratch / "small.db"}
    for connection in (tql.connect(places["tql"]), duckdb.connect(places["duckdb"])):
        with connection:
            connection.execute(_TABLE.format(rows=10_000))
    rows = []
    for query in _OTHER_WORK:
        rounds = [[in_new_process(*place, query, scratch) for place in places.items()] for _ in range(runs + 1)]
        check(query, *(answer for _, answer in rounds[-1]))
        ours, theirs = (statistics.median(took for took, _ in each) for each in zip(*rounds[1:], strict=True))
        rows.append([query.title, f"{1000 * ours:,.0f}", f"{1000 * theirs:,.0f}", _within(ours, SMALL_QUERY_SECONDS)])
    table = markdown_table(["Query", "TQL, ms", "DuckDB, ms", f"Within {SMALL_QUERY_SECONDS} s"], rows)
    return f"A new process answers a query on 10,000 rows, with kernels cached. Medians of {runs} runs.\n\n{table}"


def new_shapes(workload: Workload, process: EngineProcess, referee: Answerer, runs: int) -> str:
    process.run(_read_every_column, [file.stem for file in workload.files])
    rows = []
    for query in workload.queries:
        expected = referee(query.text)
        (theirs,) = interleaved_medians([partial(referee, query.text)], runs)
        ours, answer = process.run(_run_once, query.text)
        check(query, answer, expected)
        limit = 3 * theirs + 0.1
        rows.append([query.title, *(f"{1000 * each:,.0f}" for each in (ours, theirs, limit)), _within(ours, limit)])
        print(" | ".join(rows[-1]), file=sys.stderr)
    return (
        "Each query runs once, in a process that has read the tables, and has run other queries and those above it."
        " The limit is 3 times DuckDB's warm time, plus 100 ms."
        f" Within it are {sum(row[-1] == 'yes' for row in rows)} of {len(rows)}.\n\n"
    ) + markdown_table(["Query", "TQL, ms", "DuckDB, ms", "Limit, ms", "Within it"], rows)


def first_queries(workload: Workload, referee: Answerer) -> str:
    rows = []
    for query in workload.queries[:: -(-len(workload.queries) // _FIRST_QUERIES)]:
        with scratch_folder() as scratch:
            took, answer = in_new_process("tql", workload.tql_folder, query, scratch)
        check(query, answer, referee(query.text))
        rows.append([query.title, f"{took:.2f}", _within(took, FIRST_QUERY_SECONDS)])
    table = markdown_table(["Query", "TQL, s", f"Within {FIRST_QUERY_SECONDS} s"], rows)
    return f"A new process answers its first query, with an empty kernel cache.\n\n{table}"


def main() -> None:
    options = workload_parser(__doc__, ["general", "tpch", "tpcds"], {}, runs=3).parse_args()
    with open_workload(options) as workload, scratch_folder() as scratch:
        store(workload, ["duckdb"], options.rebuild)
        referee = open_duckdb(workload)
        with EngineProcess(connect_tql, workload, {"TQL_CACHE_DIR": str(scratch / "cache")}) as process:
            process.run(_work_on_other_data, max(1000, int(4_000_000 * min(1, options.scale))))
            shapes = new_shapes(workload, process, referee, options.runs)
        parts = [small_queries(scratch, options.runs), shapes, first_queries(workload, referee)]
    heading = workload.heading(f"cold costs, {thread_count()} threads, answers equal")
    publish(f"cold_{workload.name}", "\n\n".join([heading, *parts]), options.output)


if __name__ == "__main__":
    main()
