"""Between instants and what a clock shows in some zone. The rules are those of Python's `zoneinfo`."""

from __future__ import annotations

import functools
from datetime import UTC, datetime, timedelta, tzinfo

import numpy as np

from tql.engine.functions.date_parts import as_microseconds
from tql.engine.functions.entries import as_text, check_constants, with_settings
from tql.engine.functions.primitives import checked_add
from tql.engine.functions.registry import function
from tql.engine.plan.expressions import Expr
from tql.storage.columns.types import DEFAULT_TIMESTAMP, INSTANT, Array
from tql.storage.errors import ExecutionError, suggest

_EPOCH, _SECOND, _DAY = datetime(1970, 1, 1), timedelta(seconds=1), 86_400
_CYCLE = 146_097 * _DAY  # the calendar repeats after 400 years


@functools.lru_cache(maxsize=64)
def _zone_named(name: str) -> tzinfo:
    import zoneinfo

    if name.upper() == "UTC":
        return UTC
    try:
        return zoneinfo.ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        known = {each.lower(): each for each in zoneinfo.available_timezones()}
    if name.lower() not in known:
        raise ExecutionError(f'no time zone named "{name}"', hint=suggest(name, known.values(), "zones"))
    return zoneinfo.ZoneInfo(known[name.lower()])


def _offset(zone: tzinfo, second: int, is_instant: bool) -> int:
    """In seconds. A clock time that is skipped or repeated is taken with the lesser offset, as in DuckDB."""
    second = max(second, -_CYCLE) if second < 2 * _CYCLE else _CYCLE + second % _CYCLE  # Python's years end with 9999
    clock = _EPOCH + second * _SECOND
    if is_instant:
        readings = [clock.replace(tzinfo=UTC).astimezone(zone)]
    else:
        readings = [clock.replace(tzinfo=zone, fold=fold) for fold in (0, 1)]
    return min((reading.utcoffset() or timedelta()) // _SECOND for reading in readings)


def _converted(times: Array, name: str, is_instant: bool) -> Array:
    """The offset is looked up for each day, and for each second only on a day when it changes."""

    def offsets_at(seconds: Array) -> Array:
        return np.array([_offset(_zone_named(name), second, is_instant) for second in seconds.tolist()], np.int64)

    days, day_codes = np.unique(times // (_DAY * 10**6), return_inverse=True)
    at_start, at_end = offsets_at(days * _DAY), offsets_at((days + 1) * _DAY)
    offsets, changes = at_start[day_codes], (at_start != at_end)[day_codes]
    seconds, second_codes = np.unique(times[changes] // 10**6, return_inverse=True)
    offsets[changes] = offsets_at(seconds)[second_codes]
    results, overflowed = checked_add(times, offsets * (10**6 if is_instant else -(10**6)))
    if overflowed.any():
        raise ExecutionError(f"a time is outside the range of timestamps in the zone {name}")
    return results


@function("TIMEZONE", example="TIMEZONE('Europe/Paris', TIMESTAMP '2024-07-01 12:00')")
def at_time_zone(zone: Expr, x: Expr) -> Expr:
    """`x AT TIME ZONE zone`. Of an instant, what a clock in the zone shows then. Of a timestamp without a zone, the
    instant at which it shows that."""
    zone, x = as_text(zone), as_microseconds(x)
    check_constants(_zone_named, zone)
    dtype = DEFAULT_TIMESTAMP if x.dtype.zone else INSTANT
    return with_settings("timezone", _converted, dtype, x, zone, options=(bool(x.dtype.zone),), may_fail=True)
