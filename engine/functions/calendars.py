"""The proleptic Gregorian calendar, on int64 arrays of days since 1970. The year before 1 is 0."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tql.engine.kernels.gathering import looked_up
from tql.storage.columns.types import Array

MONTH_NAMES = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)
DAY_NAMES = ("Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday")
LAST_YEAR = 5_881_579
"""The last that a date holds in full."""


def months_of(days: Array) -> Array:
    """Counted from January of the year 0."""
    return days.view("M8[D]").astype("M8[M]").view(np.int64) + 1970 * 12


def first_day_of(months: Any) -> Array:
    """The inverse of `months_of`."""
    return np.asarray(months - 1970 * 12, np.int64).view("M8[M]").astype("M8[D]").view(np.int64)


def year_of(days: Array) -> Array:
    return months_of(days) // 12


def month_of(days: Array) -> Array:
    return months_of(days) % 12 + 1


def day_of(days: Array) -> Array:
    return days - first_day_of(months_of(days)) + 1


def day_of_year(days: Array) -> Array:
    return days - first_day_of(year_of(days) * 12) + 1


def weekday_of(days: Array) -> Array:
    """Sunday is 0."""
    return (days + 4) % 7


def monday_of(days: Array) -> Array:
    return days - (days + 3) % 7


def iso_year_of(days: Array) -> Array:
    """A week belongs to the year of its Thursday."""
    return year_of(monday_of(days) + 3)


def iso_week_of(days: Array) -> Array:
    return (day_of_year(monday_of(days) + 3) + 6) // 7


def last_day_of(days: Array) -> Array:
    return first_day_of(months_of(days) + 1) - 1


def days_from(year: Array, month: Array, day: Array) -> tuple[Array, Array]:
    """The days, and a mask of the dates that do not exist."""
    failed = (year < -LAST_YEAR + 4000) | (year > LAST_YEAR) | (month < 1) | (month > 12) | (day < 1) | (day > 31)
    months = np.where(failed, 0, year * 12 + month - 1)
    days = first_day_of(months) + day - 1
    return days, failed | (days >= first_day_of(months + 1))


def with_months_added(days: Array, months: Array) -> Array:
    """A day that the new month lacks becomes its last."""
    old = months_of(days)
    return np.minimum(first_day_of(old + months) + days - first_day_of(old), first_day_of(old + months + 1) - 1)


def for_each_day(function: Callable[[Array], Array], days: Array) -> Array:
    """Many rows span few days, so the function is worked out once for each day and looked up."""
    if days.size > 256 and (last := int(days.max())) - (first := int(days.min())) < days.size // 2:
        places = np.subtract(days, first, dtype=np.int32 if days.itemsize < 4 else days.dtype)
        return looked_up(function(np.arange(first, last + 1)), places)
    return function(days.astype(np.int64, copy=False))
