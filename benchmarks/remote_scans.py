"""Queries on a freshly opened dataset in a bucket that answers 30 ms late, with and without fetching ahead."""

from __future__ import annotations

import argparse
import contextlib
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

import duckdb
import numpy as np
import pyarrow as pa

import tql
from benchmarks.slow_link import slow_link
from benchmarks.timing import markdown_table, seconds
from tests.servers import start_s3

_DELAY = 0.03
_QUERIES = {
    "Sum of one column": "SELECT SUM(c) FROM t",
    "Filter and group, five columns": "SELECT k, SUM(a), MAX(x), MAX(y) FROM t WHERE b < 900 GROUP BY k ORDER BY k",
    "A twentieth, by statistics": "SELECT SUM(a), MAX(x) FROM t WHERE id BETWEEN {half} AND {half} + {twentieth}",
    "First ten matches, all columns": "SELECT * FROM t WHERE b = 7 LIMIT 10",
}


def _table(rows: int) -> pa.Table:
    rng = np.random.default_rng(0)
    names = pa.array([f"kind {number}" for number in range(20)])
    integers = {name: rng.integers(top, size=rows) for name, top in (("a", 10**6), ("b", 1000), ("c", 10**11))}
    others = {"x": rng.random(rows), "y": rng.random(rows), "k": names.take(rng.integers(20, size=rows))}
    return pa.table({"id": np.arange(rows), **integers, **others})


def _cost(url: str, options: dict[str, Any], text: str, expected: list[Any], is_ahead: bool) -> tuple[float, int, int]:
    ds, found = tql.open(url, storage_options=options), list[Any]()
    before = ds.io_stats()
    without = mock.patch("tql.engine.execution.prefetch._remote_columns", return_value=[])
    with contextlib.nullcontext() if is_ahead else without, tql.connect() as connection:
        connection.register("t", ds)
        took = seconds(lambda: found.extend(connection.execute(text).fetchall()))
    if found != expected:
        sys.exit(f"the answer to {text} is not DuckDB's")
    after = ds.io_stats()
    return took, after.requests - before.requests, after.bytes_read - before.bytes_read


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--runs", type=int, default=3)
    arguments, lines = parser.parse_args(), []
    table, oracle = _table(arguments.rows), duckdb.connect()
    oracle.register("t", table)
    with (
        tempfile.TemporaryDirectory() as scratch,
        start_s3(Path(scratch, "server")) as server,
        slow_link(server.options["endpoint_url"], _DELAY) as link,
    ):
        bucket = server.new_bucket()
        tql.ingest(table, bucket.url, storage_options=bucket.options, progress=False)
        options = bucket.options | {"endpoint_url": link.endpoint}
        for title, template in _QUERIES.items():
            text = template.format(half=arguments.rows // 2, twentieth=arguments.rows // 20)
            expected = oracle.execute(text).fetchall()
            runs = [
                [_cost(bucket.url, options, text, expected, is_ahead) for is_ahead in (False, True)]
                for _ in range(arguments.runs)
            ]
            medians = (map(statistics.median, zip(*costs, strict=True)) for costs in zip(*runs, strict=True))
            cells = (f"{took * 1e3:.0f} ms, {count:.0f} requests, {size / 1e6:.1f} MB" for took, count, size in medians)
            lines.append([title, *cells])
    print(markdown_table(["Query", "On demand", "Fetched ahead"], lines))


if __name__ == "__main__":
    main()
