"""Checks of arguments that several calls share."""

from __future__ import annotations

import math
from datetime import UTC, datetime, timedelta
from numbers import Real

import numpy as np

from tql.storage.errors import ArgumentError


def check_flags(**flags: object) -> None:
    """A string such as "no" would count as true, and some of these flags destroy data."""
    for name, value in flags.items():
        if not isinstance(value, bool | np.bool_):
            raise ArgumentError(f"{name} is True or False, not {value!r}")


def seconds_of(name: str, age: object) -> float:
    seconds = age.total_seconds() if isinstance(age, timedelta) else age
    if isinstance(seconds, bool) or not isinstance(seconds, Real) or not 0 <= float(seconds) < math.inf:
        raise ArgumentError(f"{name} is a timedelta or a number of seconds, and not negative, not {age!r}")
    return float(seconds)


def moment_of(name: str, when: datetime | timedelta) -> float:
    """In seconds since 1970. A timedelta counts back from now, and a datetime without a zone is local."""
    if isinstance(when, timedelta):
        return datetime.now(UTC).timestamp() - seconds_of(name, when)
    try:
        return when.timestamp()
    except (OverflowError, ValueError):  # datetime.min and datetime.max have no local time
        return when.replace(tzinfo=UTC).timestamp()
