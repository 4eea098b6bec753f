"""A column chunk's statistics as a block's. A bound that is in any doubt is left out."""

from __future__ import annotations

import json
import math
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from tql.storage.columns.arrow import type_of_arrow
from tql.storage.columns.types import DataType
from tql.storage.index.statistics import Block

_UNITS = {"milliseconds": "ms", "microseconds": "us", "nanoseconds": "ns"}


def nulls_of(chunk: pq.ColumnChunkMetaData, rows: int, stored: pa.DataType) -> int:
    if pa.types.is_null(stored):
        return rows
    # The statistics of a list are about its elements.
    statistics = None if getattr(stored, "storage_type", stored).num_fields else chunk.statistics
    nulls = None if statistics is None else statistics.null_count
    return nulls if nulls is not None and 0 <= nulls <= rows else -1


def block_of(chunk: pq.ColumnChunkMetaData, rows: int, stored: pa.DataType, wanted: pa.DataType) -> Block:
    """`stored` is the column's type in this file, and `wanted` the one that it is read as."""
    own, dtype, nulls = type_of_arrow(stored), type_of_arrow(wanted).dtype, nulls_of(chunk, rows, stored)
    # Parquet leaves NaN out of the bounds, and does not count it.
    nans = -1 if own.dtype.kind == "float" else 0
    is_comparable = not own.rank and (own.dtype == dtype or (own.dtype.is_number and dtype.is_number))
    if not is_comparable or (statistics := chunk.statistics) is None or not statistics.has_min_max:
        return Block(rows, nulls, nans)
    low, high = (_bound(raw, own.dtype, statistics) for raw in (statistics.min_raw, statistics.max_raw))
    # Some writers let a NaN, or the wrong order of bytes, spoil both bounds.
    if low is None or high is None or low > high:
        return Block(rows, nulls, nans)
    return Block(rows, nulls, nans, low, high)


def _bound(raw: Any, dtype: DataType, statistics: pq.Statistics) -> Any:
    """In the stored form of a column: a date is a count of days, and a decimal a scaled integer."""
    match dtype.kind, raw:
        case ("bool", bool()) | ("int" | "date", int()):
            return raw
        case "uint", int():
            return raw % 2 ** (64 if statistics.physical_type == "INT64" else 32)
        case "float", float():
            return None if math.isnan(raw) else raw
        case "timestamp", int():
            unit = json.loads(statistics.logical_type.to_json()).get("timeUnit")
            return raw if _UNITS.get(unit) == dtype.unit else None
        case "decimal", int() | bytes() if not dtype.is_wide:
            return raw if isinstance(raw, int) else int.from_bytes(raw, "big", signed=True)
        case "text", bytes():
            try:
                return raw.decode()
            except UnicodeDecodeError:  # cut short within a character
                return None
    return None
