"""Other libraries' objects in `tables`."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pytest
from adbc_driver_sqlite import dbapi

import tql
from tests.tql.federation.asking import columns, write

ROWS = {"id": [1, 2, 3], "name": ["a", None, "c"]}
TABLE = pa.table(ROWS)


class Exporter:
    def __init__(self, inner):
        self.inner = inner

    def __arrow_c_stream__(self, requested_schema=None):
        return self.inner.__arrow_c_stream__(requested_schema)


def parquet_dataset():
    write("d/a.parquet", TABLE[:2])
    write("d/b.parquet", TABLE[2:])
    return pyarrow.dataset.dataset("d")


REUSABLE = {
    "table": lambda: TABLE,
    "batch": lambda: TABLE.to_batches()[0],
    "dataset": parquet_dataset,
    "scanner": lambda: parquet_dataset().scanner(),
    "pandas": lambda: pd.DataFrame(ROWS),
    "polars": lambda: pl.DataFrame(ROWS),
    "lazy polars": lambda: pl.LazyFrame(ROWS).filter(pl.col("id") > 0),
    "exporter": lambda: Exporter(TABLE),
}
STREAMS = {"reader": lambda: TABLE.to_reader(2), "exporter": lambda: Exporter(TABLE.to_reader(2))}


@pytest.mark.parametrize("kind", REUSABLE)
def test_tables_can_be_queried_again(kind):
    tables = {"t": REUSABLE[kind]()}
    assert columns("SELECT * FROM t", tables=tables) == columns("SELECT * FROM t", tables=tables) == ROWS


@pytest.mark.parametrize("kind", STREAMS)
def test_a_spent_stream_is_an_error(kind):
    tables = {"t": STREAMS[kind]()}
    assert columns("SELECT 1 AS one", tables=tables) == {"one": [1]}
    assert columns("SELECT * FROM t", tables=tables) == ROWS
    with pytest.raises(tql.ArgumentError, match='"t" is a stream that an earlier query has read'):
        tql.query("SELECT * FROM t", tables=tables)


def test_a_stream_that_fails_halfway_gives_no_rows_later():
    def batches():
        yield from TABLE.to_batches()
        raise ConnectionError("the database went away")

    tables = {"t": pa.RecordBatchReader.from_batches(TABLE.schema, batches())}
    for message in ("the database went away", "an earlier query has read"):
        with pytest.raises(tql.ArgumentError, match=message):
            tql.query("SELECT * FROM t", tables=tables)


def test_a_view_does_not_follow_its_frame():
    frame = pd.DataFrame({"a": [1, 2]})
    view = tql.query("SELECT a FROM t", tables={"t": frame})
    frame.iloc[0, 0] = 5
    assert view[0] == {"a": 1}


@pytest.mark.parametrize("value", [[1], pa.chunked_array([[1]]), pl.LazyFrame({"a": [1]}).select("b")], ids=range(3))
def test_what_is_no_table_is_refused(value):
    with pytest.raises(tql.ArgumentError, match='the table "t"'):
        tql.query("SELECT * FROM t", tables={"t": value})


def test_a_query_may_name_a_stream_twice():
    stream = TABLE.to_reader(1)
    text = "SELECT COUNT(*) AS n FROM a, a AS again, b WHERE b.id IN (SELECT id FROM a)"
    assert columns(text, tables={"a": stream, "b": stream}) == {"n": [27]}


def test_a_table_of_an_outside_database_joins_a_dataset(memory_url, mode):
    with tql.create(memory_url) as ds:
        ds.create_tensor("owner")
        ds.create_tensor("pixels")
        ds.extend({"owner": [3, 9, 1], "pixels": np.arange(12).reshape(3, 2, 2)})
    with dbapi.connect() as database, database.cursor() as cursor:
        cursor.adbc_ingest("people", TABLE)
        cursor.execute("SELECT * FROM people")
        tables = {"people": cursor.fetch_record_batch(), "pets": ds}
        view = tql.query("SELECT name, pixels[0] AS top FROM pets JOIN people ON owner = id ORDER BY id", tables=tables)
    assert view.to_arrow().to_pydict() == {"name": ["a", "c"], "top": [[8, 9], [0, 1]]}
    with pytest.raises(tql.ArgumentError, match="an earlier query has read"):
        tql.query("SELECT * FROM people", tables=tables)
