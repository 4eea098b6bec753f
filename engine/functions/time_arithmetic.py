"""The arithmetic operators on dates, timestamps and intervals."""

from __future__ import annotations

from typing import Any

import numpy as np

from tql.engine.functions import calendars, intervals
from tql.engine.functions.building import broadcast_type, constant, elementwise, null_of, of_arrays
from tql.engine.functions.casts import cast
from tql.engine.functions.literals import read_beside
from tql.engine.functions.primitives import checked_add, checked_mul, checked_sub
from tql.engine.plan.expressions import Expr
from tql.storage.columns.intervals import DAY, interval_array, interval_parts
from tql.storage.columns.types import DATE, DEFAULT_TIMESTAMP, INT64, INTERVAL, NULL, Array, DataType, timestamp_type
from tql.storage.errors import BindError

_FARTHEST_DAY = 2**31 - 1


def time_arithmetic(operator: str, left: Expr, right: Expr) -> Expr:
    if NULL in (left.dtype, right.dtype):
        return null_of(broadcast_type(right.dtype if left.dtype == NULL else left.dtype, [left, right]))
    if operator == "+":
        left, right = read_beside(left, INTERVAL), read_beside(right, INTERVAL)
    a, b = left, right
    if (operator == "+" and b.dtype.is_time) or (operator == "*" and b.dtype == INTERVAL):
        a, b = b, a
    if operator in ("+", "-"):
        if a.dtype == DATE and b.dtype.is_integer:
            fault = f"{{0}} {operator} {{1}} is outside the range of dates"
            return elementwise(operator, _later if operator == "+" else _earlier, DATE, a, cast(b, INT64), fault=fault)
        if a.dtype.is_time and b.dtype == INTERVAL:
            return _shift(operator, a, b)
        if a.dtype == b.dtype == INTERVAL:
            return intervals.combine(operator, a, b)
        if operator == "-" and a.dtype.is_time and b.dtype.is_time:
            return _difference(a, b)
    elif operator in ("*", "/") and a.dtype == INTERVAL and (b.dtype.is_number or b.dtype.kind == "decimal"):
        return intervals.scale(operator, a, b)
    hint = "To move a time, add an interval such as INTERVAL 1 DAY." if operator in ("+", "-") else None
    raise BindError(f"there is no {left.dtype} {operator} {right.dtype}", hint=hint)


def negate_interval(x: Expr) -> Expr:
    return intervals.scale("*", x, constant(-1))


def _later(day: Any, count: Any) -> tuple[Any, Any]:
    result = day + count  # one that wraps is far outside too
    return result, (result > _FARTHEST_DAY) | (result < -_FARTHEST_DAY)


def _earlier(day: Any, count: Any) -> tuple[Any, Any]:
    result = day - count
    return result, (result > _FARTHEST_DAY) | (result < -_FARTHEST_DAY)


def _days_between(a: Any, b: Any) -> Any:
    return np.int64(a) - b


def in_microseconds(dtype: DataType) -> DataType:
    return timestamp_type("us", dtype.zone)


def _shift(operator: str, time: Expr, interval: Expr) -> Expr:
    dtype = time.dtype if time.dtype.unit == "ns" else in_microseconds(time.dtype)
    options = (1 if operator == "+" else -1, 1000 if dtype.unit == "ns" else 1)
    fault = f"{{0}} {operator} {{1}} is outside the range of {dtype}"
    return of_arrays(operator, shifted, dtype, cast(time, dtype), interval, options=options, fault=fault)


def shifted(times: Array, by: Array, sign: int = 1, per_microsecond: int = 1) -> tuple[Array, Array]:
    """Months come first, then days, then time."""
    months, days, microseconds = (part * sign for part in interval_parts(by))
    if months.any():
        old_days = times // (DAY * per_microsecond)
        days = days + calendars.with_months_added(old_days, months) - old_days
    whole_days, too_many = checked_mul(days, DAY)
    distance, too_long = checked_add(whole_days, microseconds)
    distance, too_fine = checked_mul(distance, per_microsecond)
    result, overflowed = checked_add(times, distance)
    return result, too_many | too_long | too_fine | overflowed | (result == -(2**63))


def _difference(a: Expr, b: Expr) -> Expr:
    if a.dtype == b.dtype == DATE:
        return elementwise("-", _days_between, INT64, a, b)
    ends = cast(a, DEFAULT_TIMESTAMP), cast(b, DEFAULT_TIMESTAMP)
    return of_arrays("-", _time_between, INTERVAL, *ends, fault="{0} - {1} is too long for an interval")


def _time_between(a: Array, b: Array) -> tuple[Array, Array]:
    distance, overflowed = checked_sub(a, b)
    rest = np.fmod(distance, DAY)
    values, too_long = interval_array(0, (distance - rest) // DAY, rest)
    return values, overflowed | too_long
