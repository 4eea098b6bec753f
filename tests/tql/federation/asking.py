from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

import tql
from tql.federation.formats import table_of_call
from tql.handles.origins import NO_TABLE, Traced


def write(path, content, **options):
    """Text, bytes, or columns for a Parquet file."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str | bytes):
        Path(path).write_bytes(content.encode() if isinstance(content, str) else content)
    else:
        pq.write_table(pa.table(content), path, **options)


def columns(text, **arguments):
    return tql.query(text, **arguments).to_arrow().to_pydict()


def everything(path, **arguments):
    return columns(f"SELECT * FROM '{path}'", **arguments)


def called(function, *paths, **options):
    relation = table_of_call(function, paths, options, lambda _: None)
    return tql.View(Traced(relation, NO_TABLE), "").to_arrow().to_pydict()


def assert_as_duckdb(text):
    """By their printed form, in which NaN equals itself and 1 differs from 1.0."""
    with duckdb.connect() as oracle:
        assert repr(columns(text)) == repr(pa.table(oracle.sql(text)).to_pydict()), text
