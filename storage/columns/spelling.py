"""Times, intervals, decimals, bytes, complex numbers and JSON as text. The first four are spelled as in DuckDB."""

from __future__ import annotations

import re
from datetime import date
from typing import Any

import numpy as np

from tql.storage.columns.column import Column
from tql.storage.columns.decimals import decimals_of
from tql.storage.columns.intervals import interval_parts, interval_text
from tql.storage.columns.scaled import as_integers
from tql.storage.columns.types import Array, DataType

_DAYS_IN_400_YEARS = 146_097
_EPOCH_DAY = date(1970, 1, 1).toordinal()
_ESCAPED = re.compile(rb"""[^ -~]|["'\\]""")


def spelled(column: Column, dtype: DataType) -> Column:
    """The column with a `str` for each element."""
    if dtype.is_coded:
        texts = column.strings().to_pylist()
        texts = list(map(bytes_text, texts)) if dtype.kind == "bytes" else texts
    else:
        texts = texts_of(column.values, dtype)
    return column.with_values(np.array(texts, object).reshape(column.values.shape))


def texts_of(values: Array, dtype: DataType) -> list[str]:
    """For a type that has no dictionary."""
    if dtype.kind == "decimal":
        return [f"{number:f}" for number in decimals_of(values, dtype).flat]
    if dtype.kind == "date":
        return [_date_text(days) for days in values.reshape(-1).tolist()]
    if dtype.kind == "timestamp":
        per_second, zone = dtype.step.denominator, "+00" if dtype.zone else ""
        return [_timestamp_text(count, per_second) + zone for count in values.reshape(-1).tolist()]
    if dtype.kind == "interval":
        return list(map(interval_text, *(part.tolist() for part in interval_parts(values.reshape(-1)))))
    return [str(number).strip("()") for number in (as_integers(values) if dtype.is_integer else values.flat)]


def text_of(element: Any, dtype: DataType) -> str:
    """One element of a column's array, for a message."""
    return texts_of(np.array([element]), dtype)[0]


def _date_text(days: int) -> str:
    # The calendar repeats, which reaches the years that Python's dates do not.
    cycles, day = divmod(days + _EPOCH_DAY - 1, _DAYS_IN_400_YEARS)
    within = date.fromordinal(day + 1)
    year = within.year + 400 * cycles
    return f"{year if year > 0 else 1 - year:04}-{within.month:02}-{within.day:02}{' (BC)' * (year <= 0)}"


def _timestamp_text(count: int, per_second: int) -> str:
    seconds, fraction = divmod(count, per_second)
    days, second = divmod(seconds, 86_400)
    places = f".{str(per_second + fraction)[1:].rstrip('0')}" if fraction else ""
    return f"{_date_text(days)} {second // 3600:02}:{second // 60 % 60:02}:{second % 60:02}{places}"


def bytes_text(data: bytes) -> str:
    return _ESCAPED.sub(lambda match: b"\\x%02X" % match[0][0], data).decode()
