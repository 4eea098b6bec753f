"""Parquet's logical types that Arrow hands over as plain bytes or text."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tql.storage.columns.types import Array

_HEX_PAIRS = np.frombuffer(bytes(range(256)).hex().encode(), np.uint8).reshape(256, 2)
_INTERVAL = np.dtype([("months", "<i4"), ("days", "<i4"), ("nanoseconds", "<i8")])


class Annotation(NamedTuple):
    type: pa.DataType
    convert: Callable[[pa.Array], pa.Array]


def _bytes_by_row(array: pa.Array) -> Array:
    width = array.type.byte_width
    return np.frombuffer(array.buffers()[1], np.uint8, len(array) * width, array.offset * width).reshape(-1, width)


def _like(array: pa.Array, arrow_type: pa.DataType, values: Array) -> pa.Array:
    """Other values of a fixed width, with the array's NULLs."""
    return pa.Array.from_buffers(
        arrow_type, len(array), [array.is_valid().buffers()[1], pa.py_buffer(values.tobytes())]
    )


def _uuid_texts(array: pa.Array) -> pa.Array:
    digits = _HEX_PAIRS[_bytes_by_row(array)].reshape(-1, 32)
    dashed = np.insert(digits, [8, 12, 16, 20], ord("-"), axis=1)
    return _like(array, pa.binary(36), dashed).cast(pa.large_binary()).view(pa.large_string())


def _intervals(array: pa.Array) -> pa.Array:
    counts, values = _bytes_by_row(array).view("<u4"), np.empty(len(array), _INTERVAL)
    values["months"], values["days"], values["nanoseconds"] = counts[:, 0], counts[:, 1], counts[:, 2] * np.int64(10**6)
    return _like(array, pa.month_day_nano_interval(), values)


def _json(array: pa.Array) -> pa.Array:
    return pa.ExtensionArray.from_storage(pa.json_(pa.large_string()), array.cast(pa.large_string()))


_ANNOTATIONS = {
    "UUID": Annotation(pa.large_string(), _uuid_texts),
    "INTERVAL": Annotation(pa.month_day_nano_interval(), _intervals),
    "JSON": Annotation(pa.json_(pa.large_string()), _json),
}


def annotation_of(column: pq.ColumnSchema) -> Annotation | None:
    return _ANNOTATIONS.get(column.logical_type.type) or _ANNOTATIONS.get(column.converted_type)


def annotated(values: pa.ChunkedArray, annotation: Annotation) -> pa.ChunkedArray:
    plain = (getattr(chunk, "storage", chunk) for chunk in values.chunks if len(chunk))
    return pa.chunked_array(map(annotation.convert, plain), annotation.type)
