"""A literal beside a date, a timestamp, a decimal or bytes is read as one of them, as in DuckDB."""

from __future__ import annotations

import re
from datetime import date
from decimal import Decimal
from typing import Any

import numpy as np

from tql.engine.plan.expressions import Constant, Expr
from tql.storage.columns.decimals import decimal_array
from tql.storage.columns.scaled import as_integers, stored_array
from tql.storage.columns.types import TEXT, Array, ColumnType, DataType, timestamp_type
from tql.storage.errors import BindError, SampleError

_TIME = re.compile(
    r"\s*(\d{4})([-/])(\d\d?)\2(\d\d?)"
    r"(?:[T ](\d\d?):(\d\d)(?::(\d\d)(?:\.(\d+))?)?(?:Z| UTC|([+-])(\d\d)(?::?([0-5]\d))?)?)?\s*",
    re.ASCII,
)
_ESCAPE = re.compile(rb"\\x([0-9a-fA-F]{2})")
_EPOCH_DAY = date(1970, 1, 1).toordinal()


def stored_constant(values: Array, dtype: DataType) -> Constant:
    """A constant from an array in stored form."""
    if values.ndim:
        return Constant(ColumnType(dtype, values.shape), values)
    return Constant(ColumnType(dtype), as_integers(values).item() if dtype.is_wide else values.item())


def written_number(expr: Expr) -> Any:
    """The exact value of a literal such as 3 or 0.1, or an array of such values. None for anything else."""
    if not isinstance(expr, Constant) or expr.adapts != "always" or expr.value is None:
        return None
    if expr.dtype.is_integer:
        return expr.value.astype(object) if expr.rank else Decimal(expr.value)
    return expr.written


def read_beside(literal: Expr, dtype: DataType) -> Expr:
    """The literal as a value of the same kind as `dtype`. Anything else as it is."""
    if not isinstance(literal, Constant) or literal.value is None:
        return literal
    if dtype.kind == "decimal" and (written := written_number(literal)) is not None:
        try:
            values, dtype = decimal_array(list(np.asarray(written, object).flat))
        except SampleError:
            return literal  # a float, since no decimal has room for it
    elif literal.dtype == TEXT and (dtype.is_time or dtype.kind == "bytes"):
        if dtype.zone and dtype.unit != "ns":
            dtype = timestamp_type("us", dtype.zone)
        try:
            parsed = [_parsed(text, dtype) for text in np.asarray(literal.value, object).flat]
        except BindError as error:
            raise error.at(literal.span) from None
        values = stored_array(np.fromiter(parsed, object, len(parsed)), dtype)
    else:
        return literal
    return stored_constant(values.reshape(np.shape(literal.value) if literal.rank else ()), dtype).at(literal.span)


def _parsed(text: str, dtype: DataType) -> int | bytes:
    if dtype.is_time:
        return _parsed_time(text, dtype)
    if not text.isascii() or b"\\" in _ESCAPE.sub(b"", text.encode()):
        hint = r"Write a backslash, and each byte that is not ASCII, as an escape such as \xFF."
        raise BindError(f"the text {text!r} cannot be read as bytes", hint=hint)
    return _ESCAPE.sub(lambda match: bytes([int(match[1], 16)]), text.encode())


def _parsed_time(text: str, dtype: DataType) -> int:
    hint = "Write it as '2024-01-31' or '2024-01-31 23:59:59.5'."
    unreadable = BindError(f"the text {text!r} cannot be read as {dtype}", hint=hint)
    if not (match := _TIME.fullmatch(text)):
        raise unreadable
    year, month, day, hour, minute, second, zone_hours, zone_minutes = (
        int(match[group] or 0) for group in (1, 3, 4, 5, 6, 7, 10, 11)
    )
    try:
        days = date(year, month, day).toordinal() - _EPOCH_DAY
    except ValueError:
        raise unreadable from None
    if max(hour, zone_hours) > 23 or max(minute, second) > 59:
        raise unreadable
    offset = (zone_hours * 60 + zone_minutes) * (-60 if match[9] == "-" else 60)
    if offset and not dtype.zone:
        raise BindError(f"{text!r} has a time zone, but {dtype} has none", hint="Leave the offset out.")
    if dtype.kind == "date":
        return days
    # Digits past microseconds, or nanoseconds, are cut off. What is left rounds away from 1970 to a coarser unit.
    places = 9 if dtype.unit == "ns" else 6
    seconds = days * 86_400 + hour * 3600 + minute * 60 + second - offset
    count: int = seconds * 10**places + int((match[8] or "")[:places].ljust(places, "0"))
    per_unit = int(dtype.step * 10**places)
    count = (abs(count) + per_unit // 2) // per_unit * (-1 if count < 0 else 1)
    if not dtype.limits[0] <= count <= dtype.limits[1]:
        raise BindError(f"{text!r} is outside the range of {dtype}")
    return count
