"""The names of the parts of dates and intervals."""

from __future__ import annotations

from tql.storage.columns.intervals import DAY
from tql.storage.errors import BindError, suggest

_SPELLINGS = """
    year years yr yrs y, month months mon mons, day days d dayofmonth, decade decades dec decs,
    century centuries cent c, millennium millennia millenniums millenium mil mils, quarter quarters,
    week weeks w weekofyear, hour hours hr hrs h, minute minutes min mins m, second seconds sec secs s,
    millisecond milliseconds ms msec msecs msecond mseconds, microsecond microseconds us usec usecs usecond useconds,
    nanosecond nanoseconds ns, dow dayofweek weekday, isodow, doy dayofyear, isoyear, yearweek, era, epoch, julian jd,
    timezone, timezone_hour, timezone_minute
"""
PARTS = {spelling: group.split()[0] for group in _SPELLINGS.split(",") for spelling in group.split()}

MONTHS_IN = {"millennium": 12_000, "century": 1200, "decade": 120, "year": 12, "quarter": 3, "month": 1}
DAYS_IN = {"week": 7, "day": 1}
MICROSECONDS_IN = {"hour": DAY // 24, "minute": 60_000_000, "second": 1_000_000, "millisecond": 1000, "microsecond": 1}


def part_named(name: str) -> str:
    if (part := PARTS.get(name.lower())) is None:
        raise BindError(f'no part of a date is named "{name}"', hint=suggest(name, set(PARTS.values()), "parts"))
    return part
