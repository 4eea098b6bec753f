"""Random calls of every aggregate and window function, on every type, give DuckDB's rows."""

import duckdb
import pytest

import tql
from tests.engine.aggregate_queries import CallMaker, random_table, rows_of, same


@pytest.mark.parametrize("kind", ["grouped_query", "window_query"])
@pytest.mark.parametrize(("rows", "count"), [(0, 20), (1, 20), (40, 250)])
def test_random_calls(kind, rows, count):
    table, wrong, compared = random_table(rows, rows), [], 0
    with duckdb.connect(config={"threads": 1}) as oracle:
        oracle.from_arrow(table).create("t")
        for seed in range(count):
            query = getattr(CallMaker(f"{rows} {seed}"), kind)()
            try:
                expected = rows_of(oracle.sql(query).to_arrow_table())
            except duckdb.Error:
                continue
            compared += 1
            wrong += [query] * (not same(rows_of(tql.query(query, tables={"t": table}).to_arrow()), expected))
    assert wrong == []
    assert compared > 0.8 * count
