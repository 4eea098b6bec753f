"""Other libraries' tables, and rows written out in Python, as columns."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping, Sized
from typing import Any

import numpy as np
import pyarrow as pa

from tql.storage.columns.python import without_torch
from tql.storage.errors import ArgumentError


def is_outside_table(value: Any) -> bool:
    return _is_pandas(value) or (hasattr(value, "__arrow_c_stream__") and hasattr(value, "schema"))


def _is_pandas(value: Any) -> bool:
    return "pandas" in sys.modules and isinstance(value, sys.modules["pandas"].DataFrame)


def as_arrow_table(value: Any, role: str) -> pa.Table:
    """An Arrow table, a DataFrame or any Arrow stream, with each struct's fields as a group of columns."""
    if not _is_pandas(value) and not hasattr(value, "__arrow_c_stream__"):
        raise ArgumentError(f"{role} is a {type(value).__name__}, not a dataset, a view, an Arrow table or a DataFrame")
    try:
        if _is_pandas(value):
            # A named index is data. An unnamed one only remembers which rows were picked.
            table = pa.Table.from_pandas(value, preserve_index=any(name is not None for name in value.index.names))
        else:
            table = value if isinstance(value, pa.Table) else pa.table(value)
    except (pa.ArrowException, ValueError, TypeError, OverflowError) as error:
        raise ArgumentError(f"{role} cannot be converted to Arrow: {'; '.join(map(str, error.args))}") from error
    columns = [
        leaf for name, column in zip(table.column_names, table.columns, strict=True) for leaf in _leaves(name, column)
    ]
    return pa.table([column for _, column in columns], names=[name for name, _ in columns])


def _leaves(name: str, column: pa.ChunkedArray) -> list[tuple[str, pa.ChunkedArray]]:
    if not pa.types.is_struct(column.type):
        return [(name, column)]
    members = zip(column.type, column.flatten(), strict=True)
    return [leaf for member, values in members for leaf in _leaves(f"{name}/{member.name}", values)]


def as_columns(data: Any) -> Mapping[str, Sized]:
    """What `extend` takes, as a list, an array or an Arrow array for each tensor."""
    if isinstance(data, Mapping):
        return {name: _as_sequence(name, values) for name, values in data.items()}
    if _is_pandas(data):
        return _columns_of_frame(data)
    if is_outside_table(data):
        table = as_arrow_table(data, "the data")
        _check_unique(table.column_names)
        return dict(zip(table.column_names, table.columns, strict=True))
    rows = list(data) if isinstance(data, Iterable) else [data]
    for row in rows:
        if not isinstance(row, Mapping):
            raise ArgumentError(
                f"extend takes a dict of columns, dicts of rows or a table, but found a {type(row).__name__}"
            )
    names = dict.fromkeys(name for row in rows for name in row)
    if rows and not names:
        raise ArgumentError("the rows name no tensor", hint="For a row of NULLs, give some tensor the value None.")
    return {name: [row.get(name) for row in rows] for name in names}


def _check_unique(names: list[str]) -> None:
    if len(set(names)) < len(names):
        raise ArgumentError(f"the table repeats a column name: {names}")


def _columns_of_frame(frame: Any) -> dict[str, Sized]:
    if any(name is not None for name in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    columns = [leaf for name, series in frame.items() for leaf in _columns_of_series(str(name), series)]
    _check_unique([name for name, _ in columns])
    return dict(columns)


def _columns_of_series(name: str, series: Any) -> list[tuple[str, Any]]:
    try:
        table = as_arrow_table(series.to_frame(name).reset_index(drop=True), f'the column "{name}"')
    except ArgumentError:
        if series.dtype != object:
            raise
        # Arrow takes no cell that is a file, an image, or an array of several axes.
        return [(name, [None if missing else cell for cell, missing in zip(series, series.isna(), strict=True)])]
    return list(zip(table.column_names, table.columns, strict=True))


def _as_sequence(name: str, values: Any) -> Sized:
    try:
        values = without_torch(values)
    except (TypeError, RuntimeError) as error:
        raise ArgumentError(f'the column "{name}" cannot be made an array: {error}') from None
    if "pandas" in sys.modules and isinstance(values, sys.modules["pandas"].Series):
        columns = dict(_columns_of_series(name, values))
        values = columns[name] if name in columns else list(values)
    if isinstance(values, pa.Array | pa.ChunkedArray | list) or (isinstance(values, np.ndarray) and values.ndim):
        return values
    if isinstance(values, str | bytes | Mapping | set | np.ndarray) or not isinstance(values, Iterable):
        raise ArgumentError(
            f'extend needs a sequence of samples for "{name}", not a {type(values).__name__}',
            hint="To add one row, use append.",
        )
    return list(values)
