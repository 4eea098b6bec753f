"""Whether two engines gave the same answer, quickly enough for results of millions of rows."""

from __future__ import annotations

import sys
from dataclasses import dataclass

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


@dataclass(frozen=True)
class Query:
    title: str
    text: str
    sorted_columns: int | None = 0
    """How many of the first columns must come in the same order, or None for all. Ties may reorder the others."""
    tolerance: float = 1e-9


def check(query: Query, ours: pa.Table, expected: pa.Table) -> None:
    if not agree(query, ours, expected):
        sys.exit(f"{query.title}: TQL has a wrong answer to {query.text}")


def agree(query: Query, ours: pa.Table, theirs: pa.Table) -> bool:
    """Names and types may differ. Integers and text must be equal, and other numbers close."""
    if ours.shape != theirs.shape:
        return False
    types = [_common_type(a, b) for a, b in zip(ours.schema.types, theirs.schema.types, strict=True)]
    try:
        ours, theirs = _converted(ours, types), _converted(theirs, types)
    except pa.ArrowException:
        return False
    columns = zip(ours.columns, theirs.columns, strict=True)
    in_place = [_close(a, b, query.tolerance) for a, b in columns]
    if not all(in_place[: query.sorted_columns]):
        return False
    if all(in_place) or _fingerprint(ours) == _fingerprint(theirs):
        return True
    columns = zip(_sorted(ours).columns, _sorted(theirs).columns, strict=True)
    return all(_close(a, b, query.tolerance) for a, b in columns)


def _common_type(*types: pa.DataType) -> pa.DataType:
    if all(pa.types.is_integer(each) for each in types):
        return pa.int64()
    if all(pa.types.is_integer(each) or (pa.types.is_decimal(each) and each.scale == 0) for each in types):
        return pa.decimal128(38, 0)  # as which DuckDB gives a sum of integers
    if any(pa.types.is_floating(each) or pa.types.is_decimal(each) for each in types):
        return pa.float64()
    if all(pa.types.is_date(each) or pa.types.is_timestamp(each) for each in types):
        return pa.timestamp("us")
    return pa.large_string()


def _converted(table: pa.Table, types: list[pa.DataType]) -> pa.Table:
    columns = [column.cast(to, safe=to != pa.float64()) for column, to in zip(table.columns, types, strict=True)]
    return pa.table(columns, names=[f"c{place}" for place in range(len(types))])


def _close(a: pa.ChunkedArray, b: pa.ChunkedArray, tolerance: float) -> bool:
    if a.type != pa.float64():
        return a.equals(b)
    is_close = np.allclose(a.to_numpy(), b.to_numpy(), tolerance, tolerance, equal_nan=True)
    return is_close and a.is_null().equals(b.is_null())


def _fingerprint(table: pa.Table) -> object:
    """The same for the same rows in any order, which saves sorting where no float was rounded differently."""
    with duckdb.connect() as connection:
        return connection.from_arrow(table).aggregate(f"SUM(HASH({', '.join(table.column_names)}))").fetchall()


def _sorted(table: pa.Table) -> pa.Table:
    """Floats come last and are rounded, so that their last bits do not decide the order."""
    keys = [column for column in table.columns if column.type != pa.float64()]
    keys += [column.cast(pa.float32(), safe=False) for column in table.columns if column.type == pa.float64()]
    order = [(name, "ascending") for name in table.column_names]
    return table.take(pc.sort_indices(pa.table(keys, names=table.column_names), order))
