"""What users write, of every dtype, in stored form. `as_array` does the part that is numbers and text."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import date
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from tql.storage.columns.arrow import from_arrow, type_of_arrow
from tql.storage.columns.column import Column, from_flat, with_null_rows
from tql.storage.columns.decimals import decimal_array, roomy_decimal
from tql.storage.columns.json_text import json_text, json_value
from tql.storage.columns.python import MOST_AXES, as_array, column_of_array, for_user, samples_of, without_torch
from tql.storage.columns.scaled import rescaled
from tql.storage.columns.times import from_datetime64, is_not_a_time, time_array
from tql.storage.columns.types import BYTES, JSON, NULL, Array, DataType
from tql.storage.errors import Error, SampleError, UnsupportedError

_BASIC = frozenset({int, float, str, bool, *(np.dtype(code).type for code in "?bhilqBHILQefdFD")})
_TIMES = (date, np.datetime64)
SPECIAL_ELEMENTS = (bytes, bytearray, Decimal, *_TIMES)
"""Python's types for the elements that NumPy or Arrow would change, or could not type."""


def as_elements(value: Any, target: DataType = NULL) -> tuple[Array, DataType]:
    """One sample in stored form, and its own type. The `target` settles what is ambiguous, and `fit` converts to it."""
    leading = value[0] if type(value) is list and value else value
    if type(leading) in _BASIC and target.kind not in ("json", "decimal"):
        return as_array(value)
    if target.kind == "json":
        return np.array(_as_json(value), object), JSON
    if isinstance(value, np.ndarray) and value.dtype.kind != "O":
        if value.dtype.kind not in "MS" or np.ma.is_masked(value):
            return as_array(value)
        return from_datetime64(value) if value.dtype.kind == "M" else (value.astype(object), BYTES)
    first = first_element(value)
    if isinstance(first, dict):
        return np.array(json_text(value), object), JSON
    if not _is_special(first, target):
        return as_array(value)
    items, shape = _flattened(value)
    array, dtype = _from_items(items, target)
    return array.reshape(shape), dtype


def _is_special(element: Any, target: DataType) -> bool:
    # On the way to a decimal, NumPy would have no room for 38 digits, and would make floats of integers among floats.
    also = (int, float) if target.kind == "decimal" else memoryview if target.kind == "bytes" else ()
    return isinstance(element, (SPECIAL_ELEMENTS, also))


def first_element(value: Any) -> Any:
    """Of nested lists, and of arrays that may hold more than numbers and text."""
    for _ in range(MOST_AXES):
        if isinstance(value, list | tuple) and value:
            value = value[0]
        elif _may_be_special(value) and value.size:
            value = np.asarray(value).flat[0]
        else:
            break
    return value


def _may_be_special(value: Any) -> bool:
    kind = getattr(getattr(value, "dtype", None), "kind", None)
    return kind in ("M", "S", "O") and not isinstance(value, np.generic)


def _flattened(value: Any, depth: int = 0) -> tuple[list[Any], tuple[int, ...]]:
    """Not by NumPy, which drops the zeros that end a byte string, and lets times wrap around in a common unit."""
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise SampleError("an element is masked, but only a whole sample can be NULL")
    if isinstance(value, np.ndarray) or _may_be_special(value):
        array = np.asarray(value)
        if array.dtype != object or array.ndim != 1:
            return list(array.flat), array.shape
        value = list(array)
    if not isinstance(value, list | tuple):
        return [value], ()
    if depth >= MOST_AXES:
        raise SampleError(f"this {type(value).__name__} contains itself, or has more than {MOST_AXES} axes")
    parts = [([part], ()) if isinstance(part, SPECIAL_ELEMENTS) else _flattened(part, depth + 1) for part in value]
    if len(shapes := {shape for _, shape in parts}) > 1:
        raise SampleError(f"this {type(value).__name__} is not a rectangular array")
    return [item for items, _ in parts for item in items], (len(parts), *next(iter(shapes), ()))


def _from_items(items: Sequence[Any], target: DataType) -> tuple[Array, DataType]:
    if any(item is None for item in items):
        raise SampleError("an element is None, but only a whole sample can be NULL")
    if isinstance(items[0], _TIMES):
        return time_array(items)
    if not isinstance(items[0], bytes | bytearray | memoryview):
        array, dtype = decimal_array(items)
        if target != NULL:
            return array, dtype
        return rescaled(array, dtype, roomy := roomy_decimal(dtype))[0], roomy
    for item in items:
        if not isinstance(item, bytes | bytearray | memoryview):
            raise SampleError(f"a {type(item).__name__} is not bytes, but the values beside it are")
    return np.fromiter(map(bytes, items), object, len(items)), BYTES


def as_written(value: Any) -> tuple[Array, DataType]:
    """As `as_elements`, but decimals keep their own digits, since no later sample needs room."""
    if not isinstance(first_element(value), Decimal):
        return as_elements(value)
    items, shape = _flattened(value)
    array, dtype = decimal_array(items)
    return array.reshape(shape), dtype


def _as_json(value: Any) -> str:
    return json_text(without_torch(value))


def special_column(values: Any, target: DataType, first_row: int) -> tuple[Column | None, DataType] | None:
    """Many samples at once, if they or their tensor are more than numbers and text.

    Without a column, they are to be taken one by one, which also finds the row that is at fault.
    """
    if target == JSON:
        return json_column(values, first_row), JSON
    if isinstance(values, np.ndarray) and values.dtype.kind in "MS":
        if np.ma.is_masked(values):
            return None, NULL
        present = ~np.isnat(values) if values.dtype.kind == "M" and values.ndim == 1 else np.ones(len(values), bool)
        kept: Any = values[present]
    elif (isinstance(values, list) or _may_be_special(values)) and _is_special(_first_sample(values), target):
        present = np.array([value is not None and not is_not_a_time(value) for value in values])
        kept = [value for value, is_present in zip(values, present, strict=True) if is_present]
    else:
        return None
    try:
        array, dtype = as_elements(kept, target)
    except SampleError:
        return None, NULL
    column = column_of_array(array, dtype)
    return column if present.all() else with_null_rows(column, present), dtype


def _first_sample(values: Any) -> Any:
    return next((value for value in values if value is not None and not is_not_a_time(value)), None)


def json_column(values: Any, first_row: int) -> Column:
    """A string is a JSON string, unless its Arrow type says that it is JSON text."""
    is_text = False
    if isinstance(values, pa.Array | pa.ChunkedArray):
        values, is_text = _json_samples(values, first_row)
    texts, present = [], np.ones(len(values), bool)
    for row, value in enumerate(values):
        try:
            if value is None:
                present[row] = False
            elif is_text:
                json_value(value)
                texts.append(value)
            else:
                texts.append(_as_json(value))
        except Error as error:
            raise error.within(f"row {first_row + row}") from None
    column = column_of_array(np.array(texts, object), JSON)
    return column if present.all() else with_null_rows(column, present)


def _json_samples(array: pa.Array | pa.ChunkedArray, first_row: int) -> tuple[list[Any], bool]:
    """The rows as Python values, and whether those are JSON text already."""
    try:
        column_type = type_of_arrow(array.type)
    except UnsupportedError:
        column_type = None  # structs and maps
    if column_type is not None and column_type.rank and column_type.dtype == JSON:
        return samples_of(for_user(from_arrow(array, first_row), JSON)), False
    try:
        return array.to_pylist(maps_as_pydicts="strict"), column_type is not None and column_type.dtype == JSON
    except (KeyError, ValueError, TypeError, OverflowError) as error:
        raise SampleError(f"values of the Arrow type {array.type} cannot be JSON: {error}") from None


def column_of_cells(cells: Sequence[Any]) -> tuple[Column, DataType]:
    """A DataFrame's column of objects, with None for NULL, in one type that holds them all."""
    parts = [_flattened(cell) for cell in cells if cell is not None]
    rank = max(len(shape) for _, shape in parts)
    if any(len(shape) != rank and shape != (0,) for _, shape in parts):
        raise SampleError("the cells differ in their number of axes")
    array, dtype = as_elements([item for items, _ in parts for item in items])
    shapes = np.array([shape + (0,) * (rank - len(shape)) for _, shape in parts], np.int64).reshape(len(parts), rank)
    elements = column_of_array(array, dtype)
    column = from_flat(elements.values, shapes, elements.dictionary)
    return with_null_rows(column, np.array([cell is not None for cell in cells])), dtype
