import duckdb
import numpy as np
import pyarrow as pa
import pytest

import tql
from tql.engine.execution.settings import configured

ROWS = 20_000


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    floats = rng.normal(size=ROWS)
    return pa.table(
        {
            "id": np.arange(ROWS),
            "ties": rng.integers(0, 5, ROWS),
            "flag": rng.random(ROWS) < 0.0001,
            "few_nulls": pa.array(rng.integers(-999, 999, ROWS), mask=rng.random(ROWS) < 0.0002),
            "many_nulls": pa.array(floats, mask=rng.random(ROWS) < 0.999),
            "few_nans": np.where(rng.random(ROWS) < 0.0002, np.nan, floats),
            "many_nans": np.where(rng.random(ROWS) < 0.999, np.nan, floats).astype(np.float32),
        }
    )


@pytest.mark.parametrize("key", ["id", "ties", "flag", "few_nulls", "many_nulls", "few_nans", "many_nans"])
@pytest.mark.parametrize("order", ["ASC", "DESC", "ASC NULLS FIRST", "DESC NULLS FIRST"])
def test_the_first_rows_of_many_are_duckdbs(table, key, order):
    for count in (1, 10, 70):
        query = f"SELECT id FROM t ORDER BY {key} {order}, ties DESC, id LIMIT {count}"
        # Through a table of DuckDB's own: its filters on an Arrow scan do not treat NaN as the largest number.
        with duckdb.connect() as peer:
            peer.from_arrow(table).create("t")
            expected = [row[0] for row in peer.sql(query).fetchall()]
        for size in (2 << 20, 8000):  # small morsels pass a bound on to each other
            with configured(vectorized_morsel_bytes=size, fused_morsel_bytes=size):
                view = tql.query(query.replace("FROM t", "FROM t WHERE id >= 0"), tables={"t": table})
            assert view["id"].numpy().tolist() == expected


def test_the_first_intervals_of_many(table):
    view = tql.query("SELECT id FROM t ORDER BY to_days((id % 977)::INT) DESC LIMIT 2", tables={"t": table})
    assert view["id"].numpy().tolist() == [976, 976 + 977]
