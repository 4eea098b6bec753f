"""Ages such as 7d and dates such as 2024-01-31, as options give them."""

from __future__ import annotations

import re
from datetime import UTC, datetime, timedelta

import click

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_AGE = re.compile(r"([0-9]+(?:\.[0-9]+)?)([smhdw])")
_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}(?:[T ].*)?")

FORMS = "an age such as 7d, 12h or 0, or a date such as 2024-01-31 or 2024-01-31T12:00"


def parse_time(option: str, text: str) -> timedelta | datetime | None:
    """None if the text has the form of neither. A bare number is no age, since its unit would be a guess."""
    try:
        if age := _AGE.fullmatch("0s" if text == "0" else text):
            return timedelta(**{_UNITS[age[2]]: float(age[1])})
        return datetime.fromisoformat(text).astimezone(UTC) if _DATE.fullmatch(text) else None
    except (OverflowError, ValueError) as error:
        raise click.BadParameter(f"{text!r} is not a time: {error}", param_hint=option) from None
