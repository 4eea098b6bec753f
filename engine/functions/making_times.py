"""Dates and timestamps from numbers and as numbers, and the present."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator
from contextvars import ContextVar

import numpy as np

from tql.engine.functions import calendars
from tql.engine.functions.building import constant, of_arrays, require_numbers_or_decimals
from tql.engine.functions.casts import as_integer, cast
from tql.engine.functions.date_parts import as_time
from tql.engine.functions.intervals import span_of
from tql.engine.functions.primitives import checked_add, checked_mul
from tql.engine.functions.registry import function
from tql.engine.functions.rescaling import scale_by
from tql.engine.plan.expressions import Expr
from tql.engine.plan.reuse import forbid_reuse
from tql.storage.columns.intervals import DAY
from tql.storage.columns.types import DATE, DEFAULT_TIMESTAMP, FLOAT64, INSTANT, INT64, INTERVAL, Array
from tql.storage.errors import BindError

_stopped_at: ContextVar[int] = ContextVar("stopped_at")


@contextlib.contextmanager
def stopped_clock(at: int | None = None) -> Iterator[int]:
    """While a statement is bound, so that all of it sees one present. That is in microseconds since 1970."""
    token = _stopped_at.set(_present() if at is None else at)
    try:
        yield _present()
    finally:
        with contextlib.suppress(ValueError):  # after Ctrl-C, the collector may end this in another context
            _stopped_at.reset(token)


def _present() -> int:
    forbid_reuse()
    return _stopped_at.get(time.time_ns() // 1000)


@function("NOW", "CURRENT_TIMESTAMP", "GET_CURRENT_TIMESTAMP", example="NOW()")
def now() -> Expr:
    """The instant at which the statement began. `CURRENT_TIMESTAMP` needs no parentheses."""
    return constant(_present(), INSTANT)


@function("TODAY", "CURRENT_DATE", example="TODAY()")
def today() -> Expr:
    """The date of NOW in UTC. `CURRENT_DATE` needs no parentheses."""
    return constant(_present() // DAY, DATE)


@function("MAKE_DATE", example="MAKE_DATE(2024, 2, id + 1)")
def make_date(year: Expr, month: Expr | None = None, day: Expr | None = None) -> Expr:
    """The date with these parts. One argument is the days since 1970."""
    if month is None:
        return scale_by(as_integer(year), 1, 1, DATE, "down")
    if day is None:
        raise BindError("MAKE_DATE takes a year, a month and a day, or else the days since 1970")
    parts = map(as_integer, (year, month, day))
    return of_arrays("make_date", calendars.days_from, DATE, *parts, fault="there is no date {0}-{1}-{2}")


def _timestamps(*parts: Array) -> tuple[Array, Array]:
    year, month, day, hour, minute, second = parts
    days, failed = calendars.days_from(year, month, day)
    failed |= (hour < 0) | (hour > 24) | (minute < 0) | (minute > 59) | ~((second >= 0) & (second < 61))
    whole = np.trunc(second)
    microseconds = (whole * 10**6 + np.floor((second - whole) * 10**6 + 0.5)).astype(np.int64)
    midnight, too_far = checked_mul(days, DAY)
    times, overflowed = checked_add(midnight, clock := (hour * 60 + minute) * 60 * 10**6 + microseconds)
    return times, failed | too_far | overflowed | ((hour == 24) & (clock > DAY))


@function("MAKE_TIMESTAMP", example="MAKE_TIMESTAMP(2024, 2, 29, 13, 45, 30.5)")
def make_timestamp(year: Expr, *others: Expr) -> Expr:
    """The timestamp of a year, month, day, hour, minute and second. One argument is the microseconds since 1970."""
    if not others:
        return scale_by(as_integer(year), 1, 1, DEFAULT_TIMESTAMP, "down")
    if len(others) != 5:
        raise BindError("MAKE_TIMESTAMP takes six parts, from the year to the second, or else microseconds since 1970")
    require_numbers_or_decimals(others[-1])
    parts = *map(as_integer, (year, *others[:-1])), cast(others[-1], FLOAT64)
    fault = "there is no timestamp {0}-{1}-{2} {3}:{4}:{5}"
    return of_arrays("make_timestamp", _timestamps, DEFAULT_TIMESTAMP, *parts, fault=fault)


def _instants(seconds: Array) -> tuple[Array, Array]:
    microseconds = np.rint(seconds * 10**6)
    return microseconds, ~(np.abs(microseconds) < 2.0**63)


@function("TO_TIMESTAMP", example="TO_TIMESTAMP(1709214330.5)")
def to_timestamp(seconds: Expr) -> Expr:
    """The instant so many seconds after the start of 1970."""
    require_numbers_or_decimals(seconds)
    fault = "{0} seconds are outside the range of timestamps"
    return of_arrays("to_timestamp", _instants, INSTANT, cast(seconds, FLOAT64), fault=fault)


def _counted_in(per_second: int, x: Expr) -> Expr:
    if x.dtype == INTERVAL:
        return scale_by(span_of(x), max(per_second // 10**6, 1), max(10**6 // per_second, 1), INT64, "towards zero")
    x = as_time(x)
    return scale_by(x, *(x.dtype.step * per_second).as_integer_ratio(), INT64, "nearest")


@function("EPOCH_MS", example="EPOCH_MS(TIMESTAMP '2024-02-29 13:45:30.5')")
def epoch_milliseconds(x: Expr) -> Expr:
    """The milliseconds since 1970, or in an interval. Of an integer, the timestamp that it stands for."""
    if x.dtype.is_integer:
        return scale_by(as_integer(x), 1000, 1, DEFAULT_TIMESTAMP, "down")
    return _counted_in(10**3, x)


@function("EPOCH_US", example="EPOCH_US(TIMESTAMP '2024-02-29 13:45:30.5')")
def epoch_microseconds(x: Expr) -> Expr:
    """The microseconds since 1970, or in an interval."""
    return _counted_in(10**6, x)


@function("EPOCH_NS", example="EPOCH_NS(TIMESTAMP '2024-02-29 13:45:30.5')")
def epoch_nanoseconds(x: Expr) -> Expr:
    """The nanoseconds since 1970, or in an interval."""
    return _counted_in(10**9, x)
