"""Joins and subqueries on inequalities give DuckDB's rows, and do not test every pair."""

import math
from random import Random

import duckdb
import pyarrow as pa
import pytest

import tql
from tql.engine.operators.matching import Matcher

ROWS = 300
QUERIES = [
    *(f"SELECT a.id, b.id FROM t a {kind} JOIN t b ON a.x BETWEEN b.x AND b.y" for kind in ("", "LEFT", "FULL")),
    "SELECT a.id, b.id FROM t a JOIN t b ON b.x > a.x - 3 AND b.x < a.x + 3 AND a.s <> b.s",
    "SELECT a.id, b.id FROM t a JOIN t b ON a.f >= b.f AND a.f - 2 <= b.f",
    "SELECT a.id, b.id FROM t a JOIN t b ON a.x < b.x - 900",
    "SELECT a.id FROM t a ANTI JOIN t b ON a.x < b.y AND b.x < a.y AND a.id <> b.id",
    *(
        f"SELECT id, {column} {operator} (SELECT {column} FROM t b WHERE {condition}) FROM t a"
        for column in "xfs"
        for operator in (">= ALL", "< ANY", "<> ANY", "= ALL")
        for condition in ("TRUE", f"b.k = a.k AND b.{column} IS NOT NULL")
    ),
    "SELECT id, 500 > ALL (SELECT x FROM t b WHERE b.k = a.k), EXISTS (SELECT 1 FROM t b WHERE b.s > a.s) FROM t a",
    "SELECT id, (x, s, k) IN (SELECT y, s, k FROM t), (x, k) NOT IN (SELECT y, k FROM t WHERE y > 0) FROM t",
]


@pytest.fixture(scope="module")
def table():
    random = Random(0)

    def some(values):
        return [None if random.random() < 0.05 else each for each in values]

    xs = [random.randrange(1000) for _ in range(ROWS)]
    return pa.table(
        {
            "id": range(ROWS),
            "k": some(x % 4 for x in xs),
            "x": some(xs),
            "y": some(x + random.randrange(-2, 9) for x in xs),
            "f": some(random.choice([math.nan, math.inf, -0.0, 0.0, *[x / 4] * 40]) for x in xs),
            "s": some(random.choice("abcdé") for _ in xs),
        }
    )


@pytest.mark.parametrize("query", QUERIES)
def test_rows_and_pairs(query, table, monkeypatch):
    tested, passing = [], Matcher._passing
    monkeypatch.setattr(Matcher, "_passing", lambda *args: tested.append(len(args[-1])) or passing(*args))
    found = list(zip(*(each.to_pylist() for each in tql.query(query, tables={"t": table}).to_arrow()), strict=True))
    with duckdb.connect() as oracle:
        oracle.from_arrow(table).create("t")
        expected = oracle.sql(f"{query} ORDER BY 1 {', 2' * ('b.id FROM' in query)}").fetchall()
    assert found == expected
    assert sum(tested) < ROWS**2 / 10
