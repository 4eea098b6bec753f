"""Other libraries' tables, and rows written out in Python, as columns."""

from __future__ import annotations

import sys
from collections.abc import Collection, Iterable, Mapping, Sized
from typing import Any

import numpy as np
import pyarrow as pa

from tql.handles.groups import spread_over_groups
from tql.storage.columns.arrow import to_arrow
from tql.storage.columns.python import without_torch
from tql.storage.columns.samples import SPECIAL_ELEMENTS, column_of_cells, first_element, json_column
from tql.storage.columns.types import JSON, ColumnType
from tql.storage.errors import ArgumentError, Error


def is_outside_table(value: Any) -> bool:
    return _is_pandas(value) or (hasattr(value, "__arrow_c_stream__") and hasattr(value, "schema"))


def _is_pandas(value: Any) -> bool:
    return is_instance(value, "pandas", "DataFrame")


def is_instance(value: Any, module: str, kind: str) -> bool:
    """Without importing the module, which another thread may be half way through."""
    return isinstance(value, getattr(sys.modules.get(module), kind, ()))


def check_exportable(value: Any, role: str) -> None:
    """Polars hands Arrow the addresses of Python objects, which would pass for bytes."""
    for name, dtype in value.schema.items() if is_instance(value, "polars", "DataFrame") else ():
        if str(dtype) == "Object":
            raise ArgumentError(f'{role} cannot be converted to Arrow: the column "{name}" holds Python objects')


def as_arrow_table(value: Any, role: str, json_names: Collection[str] = ()) -> pa.Table:
    """An Arrow table, a DataFrame or any Arrow stream. A struct is a group of columns, unless it is to be JSON."""
    table = as_nested_table(value, role, json_names)
    columns = [
        leaf
        for name, column in zip(table.column_names, table.columns, strict=True)
        for leaf in _leaves(name, column, json_names)
    ]
    return pa.table([column for _, column in columns], names=[name for name, _ in columns])


def as_nested_table(value: Any, role: str, json_names: Collection[str] = ()) -> pa.Table:
    """With its structs and its metadata."""
    check_exportable(value, role)
    if not _is_pandas(value) and not hasattr(value, "__arrow_c_stream__"):
        raise ArgumentError(f"{role} is a {type(value).__name__}, not a dataset, a view, an Arrow table or a DataFrame")
    try:
        if _is_pandas(value):
            value = _with_exact_cells(value, json_names)
            # A named index is data. An unnamed one only remembers which rows were picked.
            table = pa.Table.from_pandas(value, preserve_index=any(name is not None for name in value.index.names))
        else:
            table = value if isinstance(value, pa.Table) else pa.table(value)
    except Error:
        raise
    except (pa.ArrowException, ValueError, TypeError, OverflowError) as error:
        raise ArgumentError(f"{role} cannot be converted to Arrow: {'; '.join(map(str, error.args))}") from error
    return table


def _with_exact_cells(frame: Any, json_names: Collection[str]) -> Any:
    """Convert the columns that Arrow would change: it drops nanoseconds, and gives dicts each other's keys."""
    frame = frame.copy(deep=False)
    for position, (name, series) in enumerate(frame.items()):
        if (series.dtype == object and str(name) in json_names) or _has_special_cells(series):
            cells = _cells_of(series)
            try:
                column, dtype = (json_column(cells, 0), JSON) if str(name) in json_names else column_of_cells(cells)
            except Error as error:
                raise error.within(f'column "{name}"') from None
            array = to_arrow(column, ColumnType(dtype, (None,) * column.rank))
            frame.isetitem(position, sys.modules["pandas"].arrays.ArrowExtensionArray(array))
    return frame


def _has_special_cells(series: Any) -> bool:
    if series.dtype != object:
        return bool(series.dtype.kind == "c" and series.notna().any())
    for cell in series[series.notna()]:
        first = first_element(cell)
        if not isinstance(first, list | tuple | np.ndarray):
            return isinstance(first, (*SPECIAL_ELEMENTS, complex, np.complexfloating))
        if len(first):
            return bool(np.iscomplexobj(first))
    return False


def _cells_of(series: Any) -> list[Any]:
    cells = series.to_numpy() if series.dtype.kind == "c" else series  # pandas would widen a complex64
    return [None if missing else cell for cell, missing in zip(cells, series.isna(), strict=True)]


def _leaves(name: str, column: pa.ChunkedArray, json_names: Collection[str]) -> list[tuple[str, pa.ChunkedArray]]:
    if name in json_names or not pa.types.is_struct(column.type):
        return [(name, column)]
    members = zip(column.type, column.flatten(), strict=True)
    return [leaf for member, values in members for leaf in _leaves(f"{name}/{member.name}", values, json_names)]


def as_columns(data: Any, json_names: Collection[str], tensors: Collection[str]) -> Mapping[str, Sized]:
    """What `extend` takes, as a list, an array or an Arrow array for each tensor."""
    if isinstance(data, Mapping):
        given = spread_over_groups(data, tensors)
        return {name: as_sequence(name, values, json_names) for name, values in given.items()}
    if _is_pandas(data):
        return _columns_of_frame(data, json_names)
    if is_outside_table(data):
        table = as_arrow_table(data, "the data", json_names)
        _check_unique(table.column_names)
        return dict(zip(table.column_names, table.columns, strict=True))
    rows = list(data) if isinstance(data, Iterable) else [data]
    for row in rows:
        if not isinstance(row, Mapping):
            raise ArgumentError(
                f"extend takes a dict of columns, dicts of rows or a table, but found a {type(row).__name__}"
            )
    rows = [spread_over_groups(row, tensors) for row in rows]
    names = dict.fromkeys(name for row in rows for name in row)
    if rows and not names:
        raise ArgumentError("the rows name no tensor", hint="For a row of NULLs, give some tensor the value None.")
    return {name: [row.get(name) for row in rows] for name in names}


def _check_unique(names: list[str]) -> None:
    if len(set(names)) < len(names):
        raise ArgumentError(f"the table repeats a column name: {names}")


def _columns_of_frame(frame: Any, json_names: Collection[str]) -> dict[str, Sized]:
    if any(name is not None for name in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    columns = [leaf for name, series in frame.items() for leaf in _columns_of_series(str(name), series, json_names)]
    _check_unique([name for name, _ in columns])
    return dict(columns)


def _columns_of_series(name: str, series: Any, json_names: Collection[str]) -> list[tuple[str, Any]]:
    if series.dtype == object and (name in json_names or _has_special_cells(series)):
        return [(name, _cells_of(series))]
    try:
        table = as_arrow_table(series.to_frame(name).reset_index(drop=True), f'the column "{name}"', json_names)
    except ArgumentError:
        if series.dtype != object:
            raise
        # Arrow takes no cell that is a file, an image, or an array of several axes.
        return [(name, _cells_of(series))]
    return list(zip(table.column_names, table.columns, strict=True))


def as_sequence(name: str, values: Any, json_names: Collection[str]) -> Sized:
    try:
        values = without_torch(values)
    except (TypeError, RuntimeError) as error:
        raise ArgumentError(f'the column "{name}" cannot be made an array: {error}') from None
    if is_instance(values, "pandas.api.extensions", "ExtensionArray"):
        values = [None if is_null else value for value, is_null in zip(values, values.isna(), strict=True)]
    if is_instance(values, "pandas", "Series"):
        columns = dict(_columns_of_series(name, values, json_names))
        values = columns[name] if name in columns else list(values)
    elif is_instance(values, "polars", "Series") and str(values.dtype) != "Object":
        values = pa.chunked_array(values)  # as Python's values, times would lose their nanoseconds
    if isinstance(values, pa.Array | pa.ChunkedArray | list) or (isinstance(values, np.ndarray) and values.ndim):
        return values
    if isinstance(values, str | bytes | bytearray | Mapping | set | np.ndarray) or not isinstance(values, Iterable):
        raise ArgumentError(
            f'extend needs a sequence of samples for "{name}", not a {type(values).__name__}',
            hint="To add one row, use append.",
        )
    return list(values)
