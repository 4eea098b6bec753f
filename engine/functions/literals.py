"""A literal takes the type of the value beside it, as in DuckDB."""

from __future__ import annotations

import functools
import re
from dataclasses import replace
from decimal import Decimal
from typing import Any

import numpy as np

from tql.engine.functions.from_text import from_text
from tql.engine.plan.expressions import Constant, Expr
from tql.storage.columns.decimals import decimal_array
from tql.storage.columns.python import column_of_array
from tql.storage.columns.scaled import as_integers
from tql.storage.columns.types import TEXT, WIDE_INTEGER, Array, ColumnType, DataType, timestamp_type
from tql.storage.errors import BindError, SampleError

_HAS_OFFSET = re.compile(r":[\d.]+[+-][0:]*[1-9][\d:]*\s*$")
_TIME_HINT = "Write it as '2024-01-31' or '2024-01-31 23:59:59.5'."
_HINTS = {
    "bytes": r"Write a backslash, and each byte that is not ASCII, as an escape such as \xFF.",
    "date": _TIME_HINT,
    "timestamp": _TIME_HINT,
    "interval": "Write it as '3 days' or '1 year 2 months 04:05:06'.",
}


def stored_constant(values: Array, dtype: DataType) -> Constant:
    """A constant from an array in stored form."""
    if values.ndim:
        return Constant(ColumnType(dtype, values.shape), values)
    return Constant(ColumnType(dtype), as_integers(values).item() if values.dtype == WIDE_INTEGER else values.item())


def is_decimal_literal(expr: Expr) -> bool:
    return isinstance(expr, Constant) and expr.adapts == "always" and expr.dtype.kind == "decimal"


def written_number(expr: Expr) -> Any:
    """The exact value of a literal such as 3 or 0.1, or an array of such values. None for anything else."""
    if not isinstance(expr, Constant) or expr.adapts != "always" or expr.value is None:
        return None
    if expr.dtype.is_exact:
        return expr.value.astype(object) if expr.rank else Decimal(f"{expr.value}e-{expr.dtype.scale}")
    return expr.written


def as_written_decimals(literal: Expr) -> Expr:
    """A list such as [0.1, 0.2] holds floats, but has kept its digits for when it meets a decimal."""
    if not isinstance(literal, Constant) or literal.written is None:
        return literal
    try:
        values, dtype = decimal_array(list(np.asarray(literal.written, object).flat))
    except SampleError:
        return literal  # no decimal has room for it
    return stored_constant(values.reshape(np.shape(literal.written)), dtype).at(literal.span)


def read_beside(literal: Expr, dtype: DataType) -> Expr:
    """Constant text as a value of the type. Anything else as it is."""
    if not isinstance(literal, Constant) or literal.value is None or literal.dtype != TEXT:
        return literal
    if dtype.kind in ("text", "null", "complex"):
        return literal
    if dtype.zone and dtype.unit != "ns":
        dtype = timestamp_type("us", dtype.zone)
    try:
        texts = np.asarray(literal.value, object)
        return replace(_read(tuple(texts.flat), texts.shape, dtype), span=literal.span)
    except BindError as error:
        raise error.at(literal.span) from None


@functools.lru_cache(maxsize=64)
def _read(texts: tuple[str, ...], shape: tuple[int, ...], dtype: DataType) -> Constant:
    with np.errstate(all="ignore"):
        column, failed = from_text(column_of_array(np.array(texts, object), TEXT), TEXT, dtype)
    if failed is not None and failed.any():
        raise BindError(f"the text {texts[np.argmax(failed)]!r} cannot be read as {dtype}", hint=_HINTS.get(dtype.kind))
    if dtype.is_time and not dtype.zone and (zoned := next(filter(_HAS_OFFSET.search, texts), None)):
        raise BindError(f"{zoned!r} has a time zone, but {dtype} has none", hint="Leave the offset out.")
    values = column.strings().to_numpy(zero_copy_only=False) if dtype.is_coded else column.astype(dtype.numpy).values
    return stored_constant(values.reshape(shape), dtype)
