"""Each line of the .sql files here gives DuckDB's rows, and gives them in one order in every mode."""

import math
import re
from decimal import Decimal
from pathlib import Path

import duckdb
import pyarrow as pa
import pytest

import tql
from tests.conftest import MODES
from tests.tql.query_tables import dataset
from tql.engine.execution.settings import configured

LOW, HIGH = -(2**63), 2**63 - 1
TABLES = {
    "a": pa.table(
        {
            "id": range(7),
            "k": [1, 2, 2, None, 3, 1, 0],
            "x": [10, 20, 5, 40, None, 10, 7],
            "s": ["p", "q", None, "p", "", "é", "q"],
            "f": [1.0, math.nan, None, 0.0, 2.5, math.inf, 2.0],
            "big": [HIGH, LOW, 0, None, HIGH - 1, 2**40, -1],
        }
    ),
    "b": pa.table(
        {
            "id": range(6),
            "k": [2, 1, None, 2, 5, 2],
            "y": [1, 2, 3, 3, None, 5],
            "s": ["q", "p", "p", None, "é", "q"],
            "f": [math.nan, 1.0, -0.0, None, 2.0, 2.0],
            "big": [LOW, HIGH, None, 0, 2**40 + 1, LOW],
        }
    ),
    "nothing": pa.table({"k": pa.array([], pa.int64())}),
}


def stored(table):
    dtypes = {pa.int64(): {"dtype": "int64"}, pa.float64(): {"dtype": "float64"}, pa.string(): {"htype": "text"}}
    return dataset({f.name: dtypes[f.type] for f in table.schema}, [row.values() for row in table.to_pylist()])


def plain(rows):
    return [[repr(float(v) + 0.0 if isinstance(v, float | Decimal) else v) for v in row] for row in rows]


def rows_of(query, tables):
    return plain(row.values() for row in tql.query(query, tables=tables).to_arrow().to_pylist())


@pytest.mark.parametrize("path", sorted(Path(__file__).parent.glob("*.sql")), ids=lambda path: path.stem)
def test_queries(path):
    datasets = {name: stored(table) for name, table in TABLES.items()}
    oracle = duckdb.connect(config={"memory_limit": "1GB", "temp_directory": ""})  # in case a recursion never ends
    for name, table in TABLES.items():
        oracle.from_arrow(table).create(name)
    queries = [line for line in path.read_text(encoding="utf-8").splitlines() if not line.startswith("--")]
    found, expected = {}, {}
    for query in queries:
        rows, theirs = rows_of(query, datasets), plain(oracle.sql(query).fetchall())
        order = list if re.search(r"ORDER BY [^)]*$", query) else sorted
        found[query], expected[query] = order(rows), order(theirs)
        found[query, "Arrow"], expected[query, "Arrow"] = rows_of(query, TABLES), rows
        for mode in ("unoptimized", "tiny_morsels"):
            with configured(**MODES[mode]):
                found[query, mode], expected[query, mode] = rows_of(query, datasets), rows
    assert queries
    assert {key: (rows, expected[key]) for key, rows in found.items() if rows != expected[key]} == {}
