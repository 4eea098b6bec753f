"""Pieces of a tensor as one column."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tql.storage.columns.buffers import result_array
from tql.storage.columns.column import Column, DenseColumn, concat
from tql.storage.columns.encoded import EncodedColumn, Stored
from tql.storage.columns.types import Array

_LONG_ROW = 1024  # bytes


def joined_columns(columns: Sequence[Stored], order: Array | None = None) -> Stored:
    """One after the other, and then in this order, which has each row once."""
    joined: Stored
    if isinstance(columns[0], EncodedColumn):
        joined = EncodedColumn.concat([column for column in columns if isinstance(column, EncodedColumn)])
    elif len(columns) > 1 and (arrays := _long_plain_rows(columns)):
        return DenseColumn(_each_in_its_place(arrays, order))
    else:
        joined = concat([column for column in columns if isinstance(column, Column)])
    return joined if order is None else joined.take(order)


def _long_plain_rows(columns: Sequence[Stored]) -> list[Array] | None:
    arrays = [c.values for c in columns if isinstance(c, DenseColumn) and c.valid is None and c.dictionary is None]
    are_alike = len(arrays) == len(columns) and len({(array.shape[1:], array.dtype) for array in arrays}) == 1
    return arrays if are_alike and arrays[0][:1].nbytes >= _LONG_ROW else None


def _each_in_its_place(arrays: Sequence[Array], order: Array | None) -> Array:
    """With one copy."""
    rows, first = sum(map(len, arrays)), arrays[0]
    result, done = result_array(rows * first[0].size, first.dtype).reshape(rows, *first.shape[1:]), 0
    if order is None:
        return np.concatenate(arrays, out=result)
    places = np.argsort(order)
    for array in arrays:
        result[places[done : done + len(array)]] = array
        done += len(array)
    return result
