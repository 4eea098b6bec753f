"""Times cut down to a step of the calendar, and the steps between two times. An instant is taken in UTC."""

from __future__ import annotations

import numpy as np

from tql.engine.functions import calendars
from tql.engine.functions.arithmetic import arithmetic
from tql.engine.functions.building import broadcast_type, constant, is_null_constant, mismatch, null_of, of_arrays
from tql.engine.functions.casts import cast
from tql.engine.functions.date_parts import as_microseconds, as_time, extract, part_of, towards_zero
from tql.engine.functions.literals import read_beside
from tql.engine.functions.primitives import checked_mul, checked_sub
from tql.engine.functions.registry import function
from tql.engine.functions.units import DAYS_IN, MICROSECONDS_IN, MONTHS_IN
from tql.engine.plan.expressions import Expr
from tql.storage.columns.intervals import DAY, interval_array, interval_parts
from tql.storage.columns.types import DATE, DEFAULT_TIMESTAMP, INT64, INTERVAL, NULL, Array
from tql.storage.errors import BindError

_SAME_STEP = {"dow": "day", "isodow": "day", "doy": "day", "julian": "day", "yearweek": "week", "epoch": "second"}
_LENGTHS = MICROSECONDS_IN | {step: days * DAY for step, days in DAYS_IN.items()}
_FIRST_MONDAY_OF_2000 = 10_959 * DAY


def _step_of(part: Expr) -> str:
    step = _SAME_STEP.get(name := part_of(part), name)
    if step not in (*MONTHS_IN, *_LENGTHS, "isoyear"):
        raise BindError(f'time cannot be counted in steps of "{name}"', part.span)
    return step


def _whole_steps(months: Array, step: str) -> Array:
    """Decades and longer steps are counted outwards from the year 0, as in DuckDB."""
    return months // MONTHS_IN[step] if MONTHS_IN[step] <= 12 else towards_zero(months // 12, MONTHS_IN[step] // 12)


def _first_day_of_step(days: Array, step: str) -> Array:
    if step == "isoyear":
        return calendars.monday_of(days) - 7 * (calendars.iso_week_of(days) - 1)
    if step == "week":
        return calendars.monday_of(days)
    return calendars.first_day_of(_whole_steps(calendars.months_of(days), step) * MONTHS_IN[step])


def _truncated(times: Array, step: str) -> tuple[Array, Array]:
    if step in _LENGTHS and step != "week":
        return checked_sub(times, times % _LENGTHS[step])
    return checked_mul(calendars.for_each_day(lambda days: _first_day_of_step(days, step), times // DAY), DAY)


def _truncated_intervals(intervals: Array, step: str) -> Array:
    months, days, microseconds = interval_parts(intervals)
    if step in DAYS_IN:
        return interval_array(months, days - np.fmod(days, DAYS_IN[step]), 0)[0]
    if step in MICROSECONDS_IN:
        return interval_array(months, days, microseconds - np.fmod(microseconds, MICROSECONDS_IN[step]))[0]
    return interval_array(months - np.fmod(months, MONTHS_IN.get(step, 12)), 0, 0)[0]


@function("DATE_TRUNC", "DATETRUNC", example="DATE_TRUNC('month', DATE '2024-02-29')")
def date_trunc(part: Expr, x: Expr) -> Expr:
    """The timestamp at which the year, the week or another such step begins. Weeks begin on Monday. Of an interval,
    the interval without its smaller parts."""
    x = x if x.dtype == INTERVAL else as_microseconds(x)
    if is_null_constant(part):
        return null_of(x.type)
    if x.dtype == INTERVAL:
        return of_arrays("date_trunc", _truncated_intervals, INTERVAL, x, options=(_step_of(part),))
    fault = "the start of that step before {0} is outside the range of timestamps"
    return of_arrays("date_trunc", _truncated, x.dtype, x, options=(_step_of(part),), fault=fault)


def _boundaries_between(start: Array, end: Array, step: str, per_day: int) -> tuple[Array, Array]:
    if step in MICROSECONDS_IN:
        return checked_sub(end // MICROSECONDS_IN[step], start // MICROSECONDS_IN[step])

    def number_of(days: Array) -> Array:
        if step in DAYS_IN:
            return days
        return calendars.iso_year_of(days) if step == "isoyear" else _whole_steps(calendars.months_of(days), step)

    first, last = (calendars.for_each_day(number_of, times // per_day) for times in (start, end))
    return towards_zero(last - first, DAYS_IN.get(step, 1)), np.zeros(len(start), bool)


@function("DATE_DIFF", "DATEDIFF", example="DATE_DIFF('month', DATE '2024-01-31', DATE '2024-02-01')")
def date_diff(part: Expr, start: Expr, end: Expr) -> Expr:
    """How often a new day, month or other such step begins from `start` to `end`. Weeks are the days divided by 7."""
    if is_null_constant(part):
        return null_of(broadcast_type(INT64, [start, end]))
    step, ends, per_day = _step_of(part), [start, end], 1
    if step in MICROSECONDS_IN or not start.dtype == end.dtype == DATE:
        ends, per_day = list(map(as_microseconds, ends)), DAY
    fault = f"there are too many {step}s from {{0}} to {{1}}"
    return of_arrays("date_diff", _boundaries_between, INT64, *ends, options=(step, per_day), fault=fault)


def _months_and_rest(early: Array, late: Array) -> tuple[Array, Array]:
    """The whole months, and the microseconds left. A month that is borrowed is as long as the early time's."""
    (early_month, early_rest), (late_month, late_rest) = (
        (months := calendars.months_of(times // DAY), times - calendars.first_day_of(months) * DAY)
        for times in (early, late)
    )
    borrows, length = (
        late_rest < early_rest,
        calendars.first_day_of(early_month + 1) - calendars.first_day_of(early_month),
    )
    return late_month - early_month - borrows, late_rest - early_rest + borrows * length * DAY


def _steps_between(start: Array, end: Array, step: str) -> tuple[Array, Array]:
    if step in _LENGTHS:
        distance, overflowed = checked_sub(end, start)
        return towards_zero(distance, _LENGTHS[step]), overflowed
    early, late = np.minimum(start, end), np.maximum(start, end)
    # The last day of a month stands for the later days that it lacks.
    lacking = np.maximum(calendars.day_of(early // DAY) - calendars.day_of(late // DAY), 0)
    early = early - (calendars.last_day_of(late // DAY) == late // DAY) * lacking * DAY
    steps = _months_and_rest(early, late)[0] // MONTHS_IN.get(step, 12)
    return np.where(start > end, -steps, steps), np.zeros(len(start), bool)


@function("DATE_SUB", "DATESUB", example="DATE_SUB('month', DATE '2024-01-31', DATE '2024-02-29')")
def date_sub(part: Expr, start: Expr, end: Expr) -> Expr:
    """How many whole days, months or other such steps fit from `start` to `end`."""
    if is_null_constant(part):
        return null_of(broadcast_type(INT64, [start, end]))
    ends, fault = map(as_microseconds, (start, end)), "it is too long from {0} to {1}"
    return of_arrays("date_sub", _steps_between, INT64, *ends, options=(_step_of(part),), fault=fault)


@function("DATE_ADD", example="DATE_ADD(DATE '2024-01-31', INTERVAL 1 MONTH)")
def date_add(x: Expr, interval: Expr) -> Expr:
    """`x + interval`. A day that the new month lacks becomes its last."""
    return arithmetic("+", x if x.dtype == INTERVAL else as_time(x), interval)


def _ages(end: Array, start: Array) -> tuple[Array, Array]:
    months, rest = _months_and_rest(np.minimum(start, end), np.maximum(start, end))
    sign = np.where(start > end, -1, 1)
    return interval_array(sign * months, sign * (rest // DAY), sign * (rest % DAY))


@function("AGE", example="AGE(DATE '2024-03-01', DATE '2000-01-31')")
def age(end: Expr, start: Expr) -> Expr:
    """The interval from `start` to `end` in years, months, days and time. `end - start` has only days and time."""
    fault = "it is too long for an interval from {1} to {0}"
    return of_arrays("age", _ages, INTERVAL, as_microseconds(end), as_microseconds(start), fault=fault)


def _last_days(days: Array) -> tuple[Array, Array]:
    last = calendars.for_each_day(calendars.last_day_of, days)
    return last, last > DATE.limits[1]


@function("LAST_DAY", example="LAST_DAY(DATE '2024-02-01')")
def last_day(x: Expr) -> Expr:
    """The date of the last day of the month."""
    fault = "the month of {0} ends outside the range of dates"
    return of_arrays("last_day", _last_days, DATE, cast(as_time(x), DATE), fault=fault)


@function("DAYS_IN_MONTH", example="DAYS_IN_MONTH(DATE '2024-02-01')")
def days_in_month(x: Expr) -> Expr:
    """How many days the month has."""
    return extract("day", last_day(x))


def _buckets(widths: Array, times: Array, origins: Array) -> tuple[Array, Array]:
    months, days, microseconds = interval_parts(widths)
    length = days * DAY + microseconds
    is_valid = np.where(months == 0, length > 0, (months > 0) & (days == 0) & (microseconds == 0))
    length = np.maximum(length, 1)
    starts, overflowed = checked_sub(times, (times % length - origins % length) % length)
    if months.any():
        own, first = calendars.months_of(times // DAY), calendars.months_of(origins // DAY)
        by_month, too_early = checked_mul(calendars.first_day_of(own - (own - first) % np.maximum(months, 1)), DAY)
        starts, overflowed = np.where(months == 0, starts, by_month), overflowed | too_early
    return starts, overflowed | ~is_valid


@function("TIME_BUCKET", example="TIME_BUCKET(INTERVAL 15 MINUTE, TIMESTAMP '2024-02-29 13:50')")
def time_bucket(width: Expr, x: Expr, origin: Expr | None = None) -> Expr:
    """The start of the bucket of that width in which the time lies. Buckets are counted from the origin, by default
    Monday 2000-01-03, or from its month. An interval as the origin shifts them."""
    if (width := read_beside(width, INTERVAL)).dtype not in (INTERVAL, NULL):
        raise mismatch("an interval", width)
    is_of_dates = x.dtype == DATE and (origin is None or origin.dtype.kind != "timestamp")
    if origin is not None and origin.dtype == INTERVAL:
        result = arithmetic("+", time_bucket(width, arithmetic("-", as_time(x), origin)), origin)
    else:
        origin = constant(_FIRST_MONDAY_OF_2000, DEFAULT_TIMESTAMP) if origin is None else origin
        args = cast(width, INTERVAL), as_microseconds(x), as_microseconds(origin)
        fault = "{1} has no bucket of {0}: the width must be positive, and either months alone or without months"
        result = of_arrays("time_bucket", _buckets, args[1].dtype, *args, fault=fault)
    return cast(result, DATE) if is_of_dates else result
