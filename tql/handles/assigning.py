"""`tensor[key] = value`: which rows the key means, and which part of the value goes to each."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from tql.handles.extending import CopiedColumn
from tql.handles.outside_tables import as_sequence
from tql.handles.positions import is_single, positions_of
from tql.storage.columns.python import MOST_AXES, without_torch
from tql.storage.errors import Error, OutOfRangeError, SampleError
from tql.storage.schema import TensorSpec
from tql.storage.writing.draft import Draft


def assign(draft: Draft, name: str, key: Any, value: Any, strict: bool) -> None:
    spec = draft.spec_of(name)
    chosen, within = (key[0], key[1:]) if isinstance(key, tuple) and key else (key, ())
    try:
        rows = positions_of(chosen, draft.rows, may_grow=not strict and not within)
    except OutOfRangeError as error:
        if strict and not within:
            error.hint = "To add rows, use append, or set ds.strict = False."
        raise error.within(f'tensor "{name}"') from None
    if within and not spec.rank:
        raise OutOfRangeError(f'tensor "{name}": its samples have no axis to index')
    if isinstance(value, CopiedColumn) and (within or is_single(chosen)):
        spec, value = _as_one_value(value, spec)
    if within:
        each = False
        if not is_single(chosen):
            value, each = _spread_over_rows(value, _axes_of_part(spec, within))
        if each and len(value) != len(rows):
            raise SampleError(f'tensor "{name}": {len(value)} parts cannot be assigned to {len(rows)} rows')
        draft.assign_parts(spec, rows, within, value, each)
    elif is_single(chosen):
        draft.assign_one(spec, int(rows[0]), value)
    elif isinstance(value, CopiedColumn):
        draft.assign(name, rows, value)
    elif _is_one_sample(value := _without_leading_ones(value, spec, len(rows)), spec):
        draft.assign(name, rows, [value], repeat=True)
    else:
        draft.assign(name, rows, as_sequence(name, value, [name] * (spec.dtype.kind == "json")))


def _as_one_value(column: CopiedColumn, spec: TensorSpec) -> tuple[TensorSpec, list[Any]]:
    try:
        return column.samples_for(spec)
    except Error as error:
        raise error.within(f'tensor "{spec.name}"') from error.__cause__


def _without_leading_ones(value: Any, spec: TensorSpec, rows: int) -> Any:
    """As in NumPy, an array with one row goes to all."""
    array = without_torch(value)
    if not isinstance(array, np.ndarray) or array.dtype == object or spec.rank is None:
        return value
    while array.ndim > spec.rank + (rows == 1) and len(array) == 1:
        array = array[0, ...]
    return array


def _is_one_sample(value: Any, spec: TensorSpec) -> bool:
    """A list always has a sample for each row, as its depth says nothing when it holds files, dicts or `[]`."""
    if isinstance(value, str | bytes | bytearray | Mapping | os.PathLike) or not isinstance(value, Iterable):
        return not isinstance(value, pa.Array | pa.ChunkedArray)
    array = without_torch(value)
    return (
        isinstance(array, np.ndarray) and array.ndim <= (spec.rank or 0) and (array.dtype != object or not array.ndim)
    )


def _axes_of_part(spec: TensorSpec, within: tuple[Any, ...]) -> int:
    chosen = [item for item in within if not isinstance(item, slice) and item is not None and item is not ...]
    try:
        indexes = [np.asarray(item) for item in chosen]
    except (TypeError, ValueError):
        raise OutOfRangeError(f'tensor "{spec.name}": an index within its samples is not a rectangular array') from None
    axes = (spec.rank or 0) + sum(item is None for item in within)
    axes -= sum(each.ndim if each.dtype == bool else 1 for each in indexes)
    return max(0, axes + max((1 if each.dtype == bool else each.ndim for each in indexes), default=0))


def _spread_over_rows(value: Any, axes: int) -> tuple[Any, bool]:
    """The value, and whether it has a part for each row. As in NumPy, it has if it has more axes than one part."""
    inner, depth = value, 0
    while isinstance(inner, list | tuple) and inner and depth <= MOST_AXES:  # a list may contain itself
        inner, depth = inner[0], depth + 1
    try:
        depth += np.ndim(without_torch(inner))
    except (TypeError, ValueError):
        return value, False  # it is no array, and is refused as such
    if depth > axes and not isinstance(value, list | tuple):
        value = np.asanyarray(without_torch(value))  # a Series would be indexed by its labels
    while depth > axes and len(value) == 1:
        value, depth = value[0], depth - 1
    return value, depth > axes
