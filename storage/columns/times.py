"""Python's, NumPy's and pandas' dates and times as counts of days, or of a unit, since 1970."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import UTC, date, datetime, timedelta, tzinfo
from typing import Any

import numpy as np
import pyarrow as pa

from tql.storage.columns.types import DATE, Array, DataType, timestamp_type, type_of_numpy
from tql.storage.errors import SampleError

_EPOCH = datetime(1970, 1, 1)
_UTC_EPOCH, _EPOCH_DAY = _EPOCH.replace(tzinfo=UTC), _EPOCH.toordinal()
_MICROSECOND = timedelta(microseconds=1)
_MAY_BE_NAT = (datetime, np.datetime64)
_NANOSECONDS = {"D": 86_400 * 10**9, "s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}


def is_not_a_time(value: Any) -> bool:
    """NumPy's and pandas' NaT, which is NULL."""
    return isinstance(value, _MAY_BE_NAT) and value != value


def from_datetime64(array: Array) -> tuple[Array, DataType]:
    if np.isnat(array).any():
        raise SampleError("an element is NaT, but only a whole sample can be NULL")
    dtype = type_of_numpy(array.dtype)
    try:
        converted = array.astype(f"M8[{dtype.unit}]")
        changed = converted.astype(array.dtype) != array
    except OverflowError:
        raise SampleError(f"{dtype} cannot hold these values of {array.dtype}") from None
    counts, (low, high) = converted.view(np.int64), dtype.limits
    if (changed := changed | (counts < low) | (counts > high)).any():
        raise SampleError(f"{dtype} cannot hold the value {array[changed].flat[0]}")
    return counts.astype(dtype.numpy, copy=False), dtype


def time_array(times: Sequence[Any]) -> tuple[Array, DataType]:
    """Dates and times in the finest unit among them, and in the zone of the first."""
    counted = [_count_of(time) for time in times]
    unit = min({unit for _, unit in counted}, key=_NANOSECONDS.__getitem__)
    zones = [getattr(time, "tzinfo", None) for time in times]
    if len({zone is None for zone in zones}) > 1:
        raise SampleError("some of the times have a time zone, and some have none")
    dtype = DATE if unit == "D" else timestamp_type(unit, None if zones[0] is None else _name_of(zones[0]))
    counts = [count * (_NANOSECONDS[own] // _NANOSECONDS[unit]) for count, own in counted]
    low, high = dtype.limits
    for time, count in zip(times, counts, strict=True):
        if not low <= count <= high:
            raise SampleError(f"{dtype}, which the values beside it need, cannot hold the value {time}")
    return np.array(counts, dtype.numpy), dtype


def _count_of(time: Any) -> tuple[int, str]:
    if is_not_a_time(time):
        raise SampleError("an element is NaT, but only a whole sample can be NULL")
    if isinstance(time, np.datetime64):
        counts, dtype = from_datetime64(np.array([time]))
        return int(counts[0]), dtype.unit
    if not isinstance(time, date):
        raise SampleError(f"{time!r} is not a date or a time, but the values beside it are")
    if not isinstance(time, datetime):
        return time.toordinal() - _EPOCH_DAY, "D"
    if (instant := getattr(time, "asm8", None)) is not None:  # pandas keeps nanoseconds beside the datetime
        unit = np.datetime_data(instant.dtype)[0]
        count = int(instant.view(np.int64))
        return (count, "ns") if unit == "ns" else (count * (_NANOSECONDS[unit] // 1000), "us")
    return (time - (_EPOCH if time.utcoffset() is None else _UTC_EPOCH)) // _MICROSECOND, "us"


def _name_of(zone: tzinfo) -> str:
    """Arrow's name for it. The instant is kept even if it has none."""
    if zone is UTC:
        return "UTC"
    if isinstance(key := getattr(zone, "key", None), str):
        return key
    try:
        name: str = pa.scalar(_EPOCH.replace(tzinfo=zone)).type.tz or "UTC"
    except (pa.ArrowException, ValueError, TypeError):
        return "UTC"
    return name if name[0] in "+-" or "/" in name else "UTC"
