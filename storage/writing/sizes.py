"""What rows count against a chunk's upper bound: their bytes before integers are narrowed and strings shared."""

from __future__ import annotations

import math

import numpy as np

from tql.storage.columns.column import Column, DenseColumn, offsets_of, typed_if_empty
from tql.storage.columns.encoded import EncodedColumn, Tiles
from tql.storage.columns.small_arrays import buffers_of
from tql.storage.columns.types import Array
from tql.storage.index.entries import HeldEntry
from tql.storage.index.statistics import Summary
from tql.storage.schema import TensorSpec

ENTRY_COST = 24 << 10
"""The bytes that are worth rewriting to be rid of one entry of an index."""

_STRING_OFFSET_BYTES = 8


def held(spec: TensorSpec, column: Column | EncodedColumn) -> HeldEntry:
    if isinstance(column, Column):
        column = typed_if_empty(column, spec.dtype).compact()
    if isinstance(column, DenseColumn) and column.dictionary is None:
        return HeldEntry(len(column), column, len(column) * _dense_row_size(spec, column))
    if isinstance(column, Column) and column.dictionary is not None:
        return HeldEntry(len(column), column, int(_string_sizes(column).sum()) + len(column))
    return HeldEntry(len(column), column, int(byte_offsets(spec, column)[-1]))


def summary_of(spec: TensorSpec, entry: HeldEntry) -> Summary:
    """NULL rows take room in a chunk, but do not count here: among many, a sample would seem to be huge."""
    valid, size = entry.column.valid, entry.raw_size
    if valid is not None:
        size = int(np.diff(byte_offsets(spec, entry.column))[valid].sum())
    return Summary.of(entry.column, spec.dtype, size)


def byte_offsets(spec: TensorSpec, column: Column | EncodedColumn) -> Array:
    """Where each row would start in a chunk, and where the last would end."""
    if isinstance(column, EncodedColumn):
        # A tiled sample counts as too large for a chunk, however well its tiles compress.
        sizes = np.fromiter(map(len, column.files), np.int64, len(column))
        if Tiles in set(map(type, column.files)):
            sizes = np.maximum(sizes, [spec.max_chunk_size * isinstance(file, Tiles) for file in column.files])
        offsets = offsets_of(sizes)
    elif isinstance(column, DenseColumn) and column.dictionary is None:
        return np.arange(len(column) + 1) * _dense_row_size(spec, column)
    elif column.dictionary is None:
        offsets = column.as_ragged().offsets * spec.dtype.numpy.itemsize
    elif not column.rank and isinstance(column, DenseColumn):
        return offsets_of(_string_sizes(column) + 1)
    else:
        offsets = offsets_of(_string_sizes(column))[column.as_ragged().offsets]
    return offsets + np.arange(len(offsets))  # a byte a row, so that empty rows fill a chunk too


def _string_sizes(column: Column) -> Array:
    """Of each element."""
    assert column.dictionary is not None
    return np.diff(buffers_of(column.dictionary)[0]).take(column.values.reshape(-1)) + _STRING_OFFSET_BYTES


def _dense_row_size(spec: TensorSpec, column: DenseColumn) -> int:
    return max(1, math.prod(column.values.shape[1:]) * spec.dtype.numpy.itemsize)
