"""Random scalar queries give DuckDB's rows."""

import math
import uuid
from decimal import Decimal

import duckdb
import pyarrow as pa
import pytest

import tql
from tests.engine.scalar_queries import QueryMaker, for_duckdb, for_tql, random_table


class Pair:
    """One table in both engines."""

    def __init__(self, table):
        self.dataset = tql.create(f"mem://{uuid.uuid4().hex}")
        for field in table.schema:
            dtype = str if field.type == "string" else field.type.to_pandas_dtype()
            self.dataset.create_tensor(field.name, dtype=dtype, max_chunk_size=64)
        # Each commit ends every chunk, so that even the one-byte columns have several.
        for start in range(0, len(table), 25):
            self.dataset.extend(table.slice(start, 25))
            self.dataset.commit()
        self.dataset.commit()
        self.oracle = duckdb.connect(config={"threads": 1})
        self.oracle.register("given", table)
        # DuckDB's optimizer would rewrite some overflows away.
        self.oracle.execute("CREATE TABLE t AS FROM given; PRAGMA disable_optimizer")

    def ours(self, query):
        try:
            columns = tql.query(for_tql(query), tables={"t": self.dataset}).to_arrow().columns
        except tql.ExecutionError as error:
            return error
        return list(zip(*(column.to_pylist() for column in columns), strict=True))

    def theirs(self, query):
        try:
            return self.oracle.execute(for_duckdb(query)).fetchall()
        except (duckdb.DataError, duckdb.InvalidInputException) as error:
            return error

    def compare(self, query):
        """Whether both gave rows. The engines differ in which rows they evaluate needlessly, so one may fail alone."""
        ours, theirs = self.ours(query), self.theirs(query)
        if isinstance(ours, Exception) or isinstance(theirs, Exception):
            return False
        assert len(ours) == len(theirs), for_tql(query)
        for our_row, their_row in zip(ours, theirs, strict=True):
            assert all(map(same, our_row, their_row)), (for_tql(query), our_row, their_row)
        return True


def same(ours, theirs):
    if isinstance(ours, float) and isinstance(theirs, float):
        return math.isclose(ours, theirs, rel_tol=1e-12) or (math.isnan(ours) and math.isnan(theirs))
    ours = int(ours) if isinstance(ours, Decimal) else ours  # Arrow's form of a sum beyond int64
    return type(ours) is type(theirs) and ours == theirs


@pytest.fixture(scope="module")
def pairs():
    tables = {"mixed": random_table(1, 60), "sorted": random_table(2, 120, is_sorted=True), "empty": random_table(3, 0)}
    return {name: Pair(table) for name, table in tables.items()}


@pytest.mark.parametrize("table", ["mixed", "sorted", "empty"])
def test_random_queries(pairs, table, mode):
    # The fused modes share their seeds, and so their kernels.
    seeds = range(12) if "fused" in mode else range(40) if "tiny" in mode or table == "empty" else range(200)
    compared = sum(pairs[table].compare(QueryMaker(f"{table} {seed}").query()) for seed in seeds)
    assert compared >= 0.6 * len(seeds)


def test_skipped_blocks_hold_no_match(pairs):
    assert all(pairs["sorted"].compare(QueryMaker(seed).filtering()) for seed in range(300))


@pytest.mark.parametrize("places", [-2, -1, 0, 1, 2, 3])
def test_round_tells_true_halves_from_near_ones(places, mode):
    halves = [(number + 0.5) / 10**places for number in range(-200, 200)]
    table = pa.table({"x": [near for x in halves for near in (math.nextafter(x, -1e9), x, math.nextafter(x, 1e9))]})
    query = f"SELECT ROUND(x, {places}) AS y FROM t"
    expected = duckdb.from_arrow(table).query("t", query).fetchnumpy()["y"]
    assert tql.query(query, tables={"t": table})["y"].numpy().tolist() == expected.tolist()


@pytest.mark.parametrize(
    "value",
    [
        "huge + 2",
        "huge - 2",
        "huge * narrow",
        "huge // -1",
        "-huge",
        "ABS(huge)",
        "narrow // narrow",
        "narrow % narrow",
        "medium::SMALLINT",
        "tiny::UTINYINT",
        "unsigned::BIGINT",
        "wild::BIGINT",
        "wild::FLOAT",
        "word::INTEGER",
    ],
)
def test_a_value_that_fails_in_duckdb_fails(pairs, value, mode):
    query = f"SELECT {value} FROM t"
    assert isinstance(pairs["sorted"].theirs(query), duckdb.Error)
    assert isinstance(pairs["sorted"].ours(query), tql.ExecutionError)
