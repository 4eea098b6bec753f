"""Intervals: months, days and microseconds, which are kept apart because months differ in length.

An element holds the months, the days and the span: the whole length in microseconds, with 30 days to
a month. Intervals are equal, and are ordered, by their spans alone.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa

from tql.storage.columns.types import INTERVAL_PARTS, Array
from tql.storage.errors import ExecutionError

DAY = 86_400_000_000
"""In microseconds."""
DAYS_IN_MONTH = 30
_ARROW_PARTS = np.dtype([("months", "<i4"), ("days", "<i4"), ("nanoseconds", "<i8")])
_LONGEST = 9.2e18  # a little under 2**63, since it is tested in floats


def interval_array(months: Any, days: Any, microseconds: Any) -> tuple[Array, Array]:
    """Intervals from int64 parts, and a mask of those that are too long."""
    months, days, microseconds = np.broadcast_arrays(months, days, microseconds)
    values = np.empty(months.shape, INTERVAL_PARTS)
    values["months"], values["days"] = months, days
    values["span"] = (months * DAYS_IN_MONTH + days) * DAY + microseconds
    reach = (np.abs(months * float(DAYS_IN_MONTH)) + np.abs(days * 1.0)) * DAY + np.abs(microseconds * 1.0)
    return values, reach > _LONGEST


def interval_parts(values: Array) -> tuple[Array, Array, Array]:
    """The months, days and microseconds, as int64."""
    months, days = values["months"].astype(np.int64), values["days"].astype(np.int64)
    return months, days, values["span"] - (months * DAYS_IN_MONTH + days) * DAY


def interval_text(months: int, days: int, microseconds: int) -> str:
    years = int(months / 12)
    counts = {"year": years, "month": months - 12 * years, "day": days}
    words = [f"{count} {unit}{'s' * (abs(count) != 1)}" for unit, count in counts.items() if count]
    if microseconds or not words:
        seconds, fraction = divmod(abs(microseconds), 10**6)
        clock = f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
        words.append("-" * (microseconds < 0) + clock + f".{fraction:06}".rstrip("0").rstrip("."))
    return " ".join(words)


def intervals_to_arrow(values: Array, nulls: Array | None) -> pa.Array:
    parts = np.empty(len(values), _ARROW_PARTS)
    parts["months"], parts["days"], microseconds = interval_parts(values)
    too_long = np.abs(microseconds) > 2**63 // 1000
    if (too_long if nulls is None else too_long & ~nulls).any():
        raise ExecutionError("an interval has more hours than Arrow's type holds, which is 292 years of them")
    parts["nanoseconds"] = microseconds * 1000
    bitmap = None if nulls is None else pa.py_buffer(np.packbits(~nulls, bitorder="little"))
    return pa.Array.from_buffers(pa.month_day_nano_interval(), len(values), [bitmap, pa.py_buffer(parts.tobytes())])


def intervals_from_arrow(array: pa.Array) -> tuple[Array, Array]:
    """As `interval_array`, from an array without NULLs. Nanoseconds are cut off."""
    parts = np.frombuffer(array.buffers()[1] or b"", _ARROW_PARTS, len(array), array.offset * _ARROW_PARTS.itemsize)
    microseconds = (parts["nanoseconds"] - np.fmod(parts["nanoseconds"], 1000)) // 1000
    return interval_array(parts["months"].astype(np.int64), parts["days"].astype(np.int64), microseconds)
