"""Dates and times as people spell them, rewritten as ISO 8601, whose calendar Arrow then checks."""

from __future__ import annotations

import datetime as dt
import re
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tql.federation.text_arrays import first_of

_MONTHS = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
]
_MONTH_NUMBERS = {name: f"{number:02}" for number, full in enumerate(_MONTHS, 1) for name in (full, full[:3])} | {
    "sept": "09"
}

_DAY, _MONTH, _YEAR = r"(?P<day>[0-9]{1,2})", r"(?P<month>[0-9]{1,2})", r"(?P<year>[0-9]{4})"
_NAME = r"(?P<month>[A-Za-z]{3,9})\.?"
_CLOCK = (
    r"(?:(?:T|,? +)(?P<hour>[0-9]{1,2})(?P<rest>:[0-9]{2}(?::[0-9]{2}(?:\.[0-9]{1,9})?)?)"
    r" ?(?P<half>[AaPp][Mm])? ?(?P<zone>Z|UTC|[+-][0-9]{2}(?::?[0-9]{2})?)?)?"
)
SPELLINGS = {
    "y/m/d": f"{_YEAR}[-/]{_MONTH}[-/]{_DAY}{_CLOCK}",
    "y.m.d": rf"{_YEAR}\.(?P<month>[0-9]{{2}})\.(?P<day>[0-9]{{2}}){_CLOCK}",  # 2024.1.5 may be a version
    "d/m/y": f"{_DAY}[-/]{_MONTH}[-/]{_YEAR}{_CLOCK}",
    "m/d/y": f"{_MONTH}[-/]{_DAY}[-/]{_YEAR}{_CLOCK}",
    "d.m.y": rf"{_DAY}\.{_MONTH}\.{_YEAR}{_CLOCK}",
    "m.d.y": rf"{_MONTH}\.{_DAY}\.{_YEAR}{_CLOCK}",
    "d month y": f"{_DAY}[- ]{_NAME}[- ]{_YEAR}{_CLOCK}",
    "month d y": f"{_NAME} {_DAY},? {_YEAR}{_CLOCK}",
}
"""In the order of preference. Whoever writes points puts the day first, unless the values rule that out."""
SHORT_YEAR = f"[0-3]?[0-9](?:/[0-3]?[0-9]/|-[A-Z][a-z]{{2}}-)[0-9]{{2}}{_CLOCK}"

_WITH_CLOCK = re.compile(f"(?s:(?P<date>.*?)){_CLOCK}")


def as_iso(texts: pa.Array, spelling: str) -> pa.Array | None:
    """None unless all are so spelled."""
    if (first := first_of(texts)) is None:
        return texts
    if not re.fullmatch(SPELLINGS[spelling], first):
        return None
    coded = texts.dictionary_encode()
    found = pc.extract_regex(coded.dictionary.cast(pa.string()), f"^{SPELLINGS[spelling]}$")
    if found.null_count:
        return None
    day, month, hour = (found.field(name) for name in ("day", "month", "hour"))
    if "month" in spelling:
        month = pa.array(_MONTH_NUMBERS.values()).take(pc.index_in(pc.ascii_lower(month), pa.array(_MONTH_NUMBERS)))
    dates = pc.binary_join_element_wise(found.field("year"), _padded(month), _padded(day), "-")
    if pc.any(has_clock := pc.not_equal(hour, "")).as_py():
        hours = _hours(pc.if_else(has_clock, hour, "0"), pc.ascii_lower(found.field("half")))
        zones = pc.replace_substring(found.field("zone"), "UTC", "Z")
        dates = pc.if_else(
            has_clock, pc.binary_join_element_wise(dates, "T", hours, found.field("rest"), zones, ""), dates
        )
    return None if dates.null_count else dates.take(coded.indices)


def _padded(digits: pa.Array) -> pa.Array:
    return pc.ascii_lpad(digits, 2, "0")


def _hours(hours: pa.Array, halves: pa.Array) -> pa.Array:
    """NULL for one such as 13 PM."""
    if not pc.any(has_half := pc.not_equal(halves, "")).as_py():
        return _padded(hours)
    of_half = hours.cast(pa.int32()).to_numpy()
    of_day = pa.array(of_half % 12 + 12 * pc.equal(halves, "pm").to_numpy(zero_copy_only=False), mask=of_half > 12)
    return _padded(pc.if_else(has_half, of_day.cast(pa.string()), hours))


def as_iso_by_format(texts: pa.Array, format: str, keeps_others: bool = False) -> pa.Array | None:
    """A time of day may follow the format. Python parses, since Arrow's strptime makes March of 31 February."""
    coded, isos = texts.dictionary_encode(), []
    for text in coded.dictionary.to_pylist():
        if (iso := _by_format(text, format)) is None and not keeps_others:
            return None
        isos.append(iso or text)
    return pa.array(isos, pa.string()).take(coded.indices)


def _by_format(text: str, format: str) -> str | None:
    has_clock = bool(re.search("%[HIXcT]", format))
    parts: Any = {"date": text, "hour": None} if has_clock else _WITH_CLOCK.fullmatch(text)
    try:
        moment = dt.datetime.strptime(parts["date"], format)
    except (ValueError, re.error):
        return None
    if parts["hour"] is None:
        return moment.isoformat() if has_clock else moment.date().isoformat()
    hour, half = int(parts["hour"]), (parts["half"] or "").lower()
    if half and hour > 12:
        return None
    hour = hour % 12 + 12 * (half == "pm") if half else hour
    return f"{moment.date().isoformat()}T{hour:02}{parts['rest']}{(parts['zone'] or '').replace('UTC', 'Z')}"
