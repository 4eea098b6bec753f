"""How each engine stores a folder of Parquet files, and answers a query's text with an Arrow table."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

import tql
from benchmarks.answers import Query
from benchmarks.harness import kept
from tql.engine.execution.settings import configured, thread_count

Answerer = Callable[[str], pa.Table]
PEERS = {"duckdb": "DuckDB", "polars": "Polars", "datafusion": "DataFusion"}
STORAGE = {"duckdb": "reads its own file", "polars": "has frames in memory", "datafusion": "has Arrow tables in memory"}

_LOADING_MEMORY = 2_000_000_000


@dataclass(frozen=True)
class Workload:
    name: str
    title: str
    note: str
    queries: Sequence[Query]
    files: Sequence[Path]
    """A Parquet file for each table."""
    folder: Path
    """Where the engines keep their copies."""

    @property
    def tql_folder(self) -> Path:
        return self.folder / "tql" / "data"

    def heading(self, conditions: str) -> str:
        return f"{self.title}: {conditions}. {self.note}".strip()


def _load(connection: Any, files: Sequence[Path]) -> None:
    with connection:
        for file in files:
            quoted = str(file).replace("'", "''")
            connection.execute(f"CREATE TABLE {file.stem} AS SELECT * FROM '{quoted}'")


def store(workload: Workload, peers: Sequence[str], rebuild: bool = False) -> None:
    def write_tql(folder: Path) -> None:
        with configured(memory_limit=_LOADING_MEMORY):
            _load(tql.connect(folder / "data"), workload.files)

    def write_duckdb(folder: Path) -> None:
        _load(duckdb.connect(folder / "data.db", config={"memory_limit": f"{_LOADING_MEMORY}B"}), workload.files)

    kept(workload.folder / "tql", write_tql, rebuild)
    if "duckdb" in peers:
        kept(workload.folder / "duckdb", write_duckdb)


def connect_tql(workload: Workload) -> tql.Connection:
    return tql.connect(workload.tql_folder)


def open_tql(workload: Workload) -> Answerer:
    connection = connect_tql(workload)
    return lambda text: connection.query(text).to_arrow()


def connect_duckdb(workload: Workload) -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(workload.folder / "duckdb" / "data.db", read_only=True)
    connection.execute(f"SET threads = {thread_count()}; SET enable_progress_bar = false")
    return connection


def ask_duckdb(connection: duckdb.DuckDBPyConnection, text: str) -> pa.Table:
    return connection.sql(text).to_arrow_table()


def open_duckdb(workload: Workload) -> Answerer:
    return partial(ask_duckdb, connect_duckdb(workload))


def open_polars(workload: Workload) -> Answerer:
    import polars as pl

    context = pl.SQLContext({file.stem: pl.read_parquet(file) for file in workload.files})
    return lambda text: context.execute(text).collect().to_arrow(compat_level=pl.CompatLevel.newest())


def open_datafusion(workload: Workload) -> Answerer:
    import datafusion

    threads = thread_count()
    context = datafusion.SessionContext(datafusion.SessionConfig().with_target_partitions(threads))
    for file in workload.files:
        batches = pq.read_table(file).to_batches(8192)  # its own batch size
        context.register_record_batches(file.stem, [batches[at::threads] for at in range(min(threads, len(batches)))])

    def answer(text: str) -> pa.Table:
        frame = context.sql(text)
        batches = frame.collect()
        return pa.Table.from_batches(batches, None if batches else frame.schema())

    return answer


OPENERS = {"tql": open_tql, "duckdb": open_duckdb, "polars": open_polars, "datafusion": open_datafusion}
