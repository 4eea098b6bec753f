"""A result's rows as tuples of plain Python values, converted a column and a piece at a time."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pyarrow as pa

from tql.engine.execution.columns import read_column
from tql.engine.execution.reading import read_samples
from tql.engine.plan.expressions import Constant, Expr
from tql.engine.tables.batch import Batch
from tql.engine.tables.relation import Relation
from tql.handles.working import stepwise
from tql.storage.columns.python import for_user
from tql.storage.columns.sharing import shared_objects
from tql.storage.columns.types import Array, DataType

Row = tuple[Any, ...]
_ROWS_AT_ONCE = 1 << 16


def pieces_of_rows(relation: Relation, memory_limit: int | None) -> Iterator[list[Row]]:
    return stepwise(_rows_of, relation, memory_limit, _ROWS_AT_ONCE)


def _rows_of(piece: Relation) -> list[Row]:
    return list(zip(*(_values_of(piece.rows, expr) for expr in piece.columns.values()), strict=True))


def _values_of(rows: Batch, expr: Expr) -> list[Any]:
    dtype = expr.dtype
    if expr.rank:
        return read_samples(rows, expr)
    if isinstance(expr, Constant) and (expr.value is None or dtype.kind in ("int", "uint", "bool", "text")):
        return [expr.value] * len(rows)
    column = read_column(rows, expr)
    if dtype.kind in ("int", "uint", "float", "bool") and not dtype.is_wide:
        values = column.values.tolist()
    else:
        array = for_user(column, dtype).values
        values = _shared_times_of(array, dtype) if dtype.is_time else array.tolist()
    if column.valid is not None:
        for row in np.flatnonzero(~column.valid).tolist():
            values[row] = None
    return values


def _shared_times_of(array: Array, dtype: DataType) -> list[Any]:
    def convert(numbers: Array) -> Array:
        return np.fromiter(_times_of(numbers.view(array.dtype), dtype), object, len(numbers))

    values: list[Any] = shared_objects(array.view(np.int64), convert).tolist()
    return values


def _times_of(array: Array, dtype: DataType) -> list[Any]:
    """A datetime has microseconds. A year that it cannot hold stays a datetime64."""
    values = (array.astype("M8[us]") if dtype.unit == "ns" else array).tolist()
    if int in set(map(type, values)):
        values = [array[row] if isinstance(value, int) else value for row, value in enumerate(values)]
    if dtype.zone:
        zone = pa.scalar(0, pa.timestamp("s", dtype.zone)).as_py().tzinfo if dtype.zone != "UTC" else UTC
        return [v.replace(tzinfo=UTC).astimezone(zone) if isinstance(v, datetime) else v for v in values]
    return values
