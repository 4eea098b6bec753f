"""A scalar that stands for a value where rows are told apart. Tensors are equal if their shapes and elements are."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
from xxhash import xxh3_128_digest

from tql.engine.functions.building import require_comparable
from tql.engine.plan.expressions import Columnwise, Expr
from tql.engine.vectorized.ordering import sort_arrays
from tql.storage.columns.column import Column, DenseColumn, offsets_of
from tql.storage.columns.types import BYTES, Array, ColumnType, DataType

_MOST_WORDS = 64


def equality_key(value: Expr) -> Expr:
    require_comparable(value, "comparing")
    if not value.rank:
        return value
    return Columnwise(ColumnType(BYTES), "digest", _digests, (value.dtype,), args=(value,), span=value.span)


def _digests(column: Column, dtype: DataType) -> Column:
    """A small tensor's own shape and elements, and a digest of those of a large one."""
    ragged = column.compact().as_ragged()
    elements = _comparable_elements(ragged, dtype).astype(np.int64)
    words, ends = elements.reshape(-1), ragged.offsets * elements.shape[1]
    sizes = np.diff(ends)
    if len(large := np.flatnonzero(is_large := sizes > _MOST_WORDS)):
        digests = b"".join(xxh3_128_digest(words[ends[row] : ends[row + 1]].data) for row in large.tolist())
        words, sizes = words[np.repeat(~is_large, sizes)], np.where(is_large, 0, sizes)
        words = np.insert(words, np.repeat(offsets_of(sizes)[large], 2), np.frombuffer(digests, np.int64))
        sizes[large] = 2
    words = np.insert(words, np.repeat(offsets_of(sizes)[:-1], ragged.rank), ragged.shapes.reshape(-1))
    buffers = [None, pa.py_buffer(offsets_of(8 * (sizes + ragged.rank))), pa.py_buffer(words)]
    keys = pa.Array.from_buffers(pa.large_binary(), len(column), buffers)
    return DenseColumn(np.arange(len(column), dtype=np.int32), None, keys)


def _comparable_elements(column: Column, dtype: DataType) -> Array:
    """The same bytes for equal elements, whatever their width in storage, their dictionary or their sign of zero."""
    if column.dictionary is not None:
        entries = column.dictionary.cast(pa.large_binary()).to_pylist()
        return np.frombuffer(b"".join(map(xxh3_128_digest, entries)), np.uint64).reshape(-1, 2)[column.values]
    return np.stack(sort_arrays(DenseColumn(column.values).astype(dtype.numpy), ordered=False), axis=1)
