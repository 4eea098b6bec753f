"""`tensor[key] = value`: which rows the key means, and which part of the value goes to each."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from tql.handles.outside_tables import as_sequence
from tql.handles.positions import is_single, positions_of
from tql.storage.columns.python import without_torch
from tql.storage.errors import OutOfRangeError, SampleError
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
    if within:
        each = not is_single(chosen) and _has_one_for_each_row(value, spec, within)
        if each and len(value) != len(rows):
            raise SampleError(f'tensor "{name}": {len(value)} parts cannot be assigned to {len(rows)} rows')
        draft.assign_parts(name, rows, within, (lambda place: value[place]) if each else (lambda _: value))
    elif is_single(chosen):
        draft.assign_one(name, int(rows[0]), value)
    elif _is_one_sample(value, spec):
        draft.assign(name, rows, [value], repeat=True)
    else:
        draft.assign(name, rows, as_sequence(name, value, [name] * (spec.dtype.kind == "json")))


def _is_one_sample(value: Any, spec: TensorSpec) -> bool:
    """A list always has a sample for each row, as its depth says nothing when it holds files, dicts or `[]`."""
    if isinstance(value, str | bytes | bytearray | Mapping | os.PathLike) or not isinstance(value, Iterable):
        return not isinstance(value, pa.Array | pa.ChunkedArray)
    array = without_torch(value)
    return (
        isinstance(array, np.ndarray) and array.ndim <= (spec.rank or 0) and (array.dtype != object or not array.ndim)
    )


def _has_one_for_each_row(value: Any, spec: TensorSpec, within: tuple[Any, ...]) -> bool:
    """As in NumPy: it has if it has more axes than one sample's part."""
    axes = spec.rank or 0
    indexes = [
        np.asarray(item) for item in within if not isinstance(item, slice) and item is not None and item is not ...
    ]
    axes += sum(item is None for item in within) - sum(each.ndim if each.dtype == bool else 1 for each in indexes)
    axes += max((1 if each.dtype == bool else each.ndim for each in indexes), default=0)
    depth = 0
    while isinstance(value, list | tuple) and value:
        value, depth = value[0], depth + 1
    return depth + np.ndim(without_torch(value)) > axes
