"""Queries on a stored dataset, beside DuckDB on its own database file: python -m benchmarks.queries"""

from __future__ import annotations

import argparse
import math
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

import tql
from benchmarks.timing import interleaved_medians, markdown_table, seconds
from tql.engine.execution.settings import thread_count

DIMENSION = 384


@dataclass(frozen=True)
class Case:
    name: str
    table: str
    ours: str
    theirs: str | None = None
    """DuckDB's spelling, where it differs."""
    params: Sequence[Any] = ()


def make_tables(scale: float, rng: np.random.Generator) -> dict[str, pa.Table]:
    """Random values in no order, so that neither engine can skip a block."""
    rows, images, vectors = (max(20, int(count * scale)) for count in (10_000_000, 1_000_000, 200_000))
    cities = pa.array([f"city {number}" for number in range(200)])
    sales = {
        "quantity": rng.integers(1, 51, rows),
        "price": rng.uniform(1, 1000, rows),
        "discount": pa.array(rng.uniform(0, 0.1, rows), mask=rng.random(rows) < 0.05),
        "shop": rng.integers(0, 100, rows),
        "customer": rng.integers(0, 100_000, rows) * 7919,
        "city": cities.take(rng.integers(0, len(cities), rows)),
    }
    offsets = np.concatenate([[0], np.cumsum(rng.poisson(7, images))])
    boxes = pa.FixedSizeListArray.from_arrays(rng.uniform(0, 110, 4 * offsets[-1]).astype(np.float32), 4)
    embeddings = rng.standard_normal(vectors * DIMENSION, np.float32)
    return {
        "sales": pa.table(sales),
        "detections": pa.table({"id": np.arange(images), "boxes": pa.LargeListArray.from_arrays(offsets, boxes)}),
        "vectors": pa.table({"id": np.arange(vectors), "e": pa.FixedSizeListArray.from_arrays(embeddings, DIMENSION)}),
    }


def make_cases(rng: np.random.Generator) -> list[Case]:
    return [
        Case("Filtered sum", "sales", "SELECT SUM(price * quantity) FROM t WHERE quantity < 24 AND price > 100"),
        Case(
            "Filtered sum, with NULLs and text",
            "sales",
            "SELECT SUM(price * discount) FROM t WHERE discount > 0.05 AND city != 'city 7'",
        ),
        Case(
            "Grouped aggregate, 100 integer keys",
            "sales",
            "SELECT shop, COUNT(*), SUM(quantity), AVG(price), MAX(price) FROM t GROUP BY shop ORDER BY shop",
        ),
        Case(
            "Grouped aggregate, 200 text keys",
            "sales",
            "SELECT city, COUNT(*), AVG(discount) FROM t WHERE quantity > 10 GROUP BY city ORDER BY city",
        ),
        Case(
            "Grouped aggregate, 100,000 sparse keys",
            "sales",
            "SELECT customer, SUM(price) AS spent FROM t GROUP BY customer ORDER BY spent DESC LIMIT 10",
        ),
        Case("Top 10 of a column", "sales", "SELECT shop, price FROM t ORDER BY price DESC LIMIT 10"),
        Case(
            "Ragged box filter",
            "detections",
            "SELECT id FROM t WHERE ANY(boxes[:, 2] * boxes[:, 3] > 9000)",
            "SELECT id FROM t WHERE list_bool_or(list_transform(boxes, lambda b: b[3] * b[4] > 9000))",
        ),
        Case(
            "Cosine top 10",
            "vectors",
            "SELECT id FROM t ORDER BY COSINE_SIMILARITY(e, ?) DESC LIMIT 10",
            f"SELECT id FROM t ORDER BY array_cosine_similarity(e, ?::FLOAT[{DIMENSION}]) DESC LIMIT 10",
            [rng.standard_normal(DIMENSION, np.float32).tolist()],
        ),
    ]


def store(tables: dict[str, pa.Table], folder: Path) -> tuple[dict[str, tql.Dataset], duckdb.DuckDBPyConnection]:
    """Write each table with both engines, and open what they wrote afresh."""
    with duckdb.connect(folder / "peer.duckdb") as peer:
        for name, table in tables.items():
            with tql.create(folder / name) as ds:
                for column in table.column_names:
                    ds.create_tensor(column)
                ds.extend(table)
            peer.from_arrow(table).create(name)
    peer = duckdb.connect(folder / "peer.duckdb", read_only=True, config={"threads": thread_count()})
    return {name: tql.open(folder / name) for name in tables}, peer


def check_same(case: Case, ours: pa.Table, theirs: pa.Table) -> None:
    if ours.shape != theirs.shape:
        sys.exit(f"{case.name}: the result has the shape {ours.shape}, and DuckDB's {theirs.shape}")
    for mine, expected in zip(ours.columns, theirs.columns, strict=True):
        for a, b in zip(mine.to_pylist(), expected.to_pylist(), strict=True):
            if not (math.isclose(a, b, rel_tol=1e-9) if isinstance(a, float) else a == b):
                sys.exit(f"{case.name}: got {a}, where DuckDB has {b}")


def measure(case: Case, ds: tql.Dataset, peer: duckdb.DuckDBPyConnection, runs: int) -> list[str]:
    peer_text = (case.theirs or case.ours).replace("FROM t", f"FROM {case.table}")

    def ours() -> pa.Table:
        return tql.query(case.ours, case.params, tables={"t": ds}).to_arrow()

    def theirs() -> pa.Table:
        return peer.sql(peer_text, params=case.params or None).to_arrow_table()

    first = seconds(ours)
    check_same(case, ours(), theirs())
    mine, other = interleaved_medians([ours, theirs], runs)
    times = [f"{1000 * each:.1f}" for each in (mine, other)]
    return [case.name, f"{len(ds):,}", *times, f"{mine / other:.2f}", f"{1000 * first:.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies every table's number of rows")
    parser.add_argument("--runs", type=int, default=15)
    options = parser.parse_args()
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        datasets, peer = store(make_tables(options.scale, rng), Path(folder))
        with peer:
            rows = [measure(case, datasets[case.table], peer, options.runs) for case in make_cases(rng)]
    print(f"{thread_count()} threads, DuckDB {duckdb.__version__}, medians of {options.runs} runs, answers equal\n")
    print(markdown_table(["Query", "Rows", "TQL, ms", "DuckDB, ms", "TQL / DuckDB", "TQL's first run, ms"], rows))


if __name__ == "__main__":
    main()
