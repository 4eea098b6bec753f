"""A scalar that stands for a value where rows are told apart. Tensors are equal if their shapes and elements are."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
from xxhash import xxh3_128, xxh3_128_digest

from tql.engine.functions.building import require_comparable
from tql.engine.plan.expressions import Columnwise, Expr
from tql.engine.vectorized.ordering import sort_arrays
from tql.storage.columns.column import Column, DenseColumn
from tql.storage.columns.types import BYTES, Array, ColumnType, DataType


def equality_key(value: Expr) -> Expr:
    require_comparable(value, "comparing")
    if not value.rank:
        return value
    return Columnwise(ColumnType(BYTES), "digest", _digests, (value.dtype,), args=(value,), span=value.span)


def _digests(column: Column, dtype: DataType) -> Column:
    ragged = column.compact().as_ragged()
    elements, ends, digests = _comparable_elements(ragged, dtype), ragged.offsets.tolist(), []
    for shape, start, stop in zip(np.ascontiguousarray(ragged.shapes, np.int64), ends, ends[1:], strict=False):
        digest = xxh3_128(shape)
        digest.update(elements[start:stop].reshape(-1).view(np.uint8).data)
        digests.append(digest.digest())
    return DenseColumn(np.arange(len(column), dtype=np.int32), None, pa.array(digests, pa.large_binary()))


def _comparable_elements(column: Column, dtype: DataType) -> Array:
    """The same bytes for equal elements, whatever their width in storage, their dictionary or their sign of zero."""
    if column.dictionary is not None:
        entries = column.dictionary.cast(pa.large_binary()).to_pylist()
        return np.frombuffer(b"".join(map(xxh3_128_digest, entries)), np.uint64).reshape(-1, 2)[column.values]
    return np.stack(sort_arrays(DenseColumn(column.values).astype(dtype.numpy), ordered=False), axis=1)
