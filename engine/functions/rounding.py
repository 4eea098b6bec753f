"""Rounding. Decimals and integers are rounded exactly, and keep their kind."""

from __future__ import annotations

from typing import Any

import numpy as np

from tql.engine.functions.building import (
    constant,
    elementwise,
    integer_constant,
    is_null_constant,
    null_of,
    of_arrays,
    require_numbers_or_decimals,
)
from tql.engine.functions.casts import as_integer, cast
from tql.engine.functions.numeric import of_floats
from tql.engine.functions.primitives import select
from tql.engine.functions.promotion import common_type
from tql.engine.functions.registry import function
from tql.engine.functions.rescaling import Rounding, scale_by
from tql.engine.plan.expressions import Constant, Expr
from tql.storage.columns.types import FLOAT64, INT64, INT128, MOST_DIGITS, UINT64, Array, decimal_type
from tql.storage.errors import BindError

_SPLITTER = 2.0**27 + 1
_MOST_PLACES = 308
_POWERS_OF_TEN = np.array([float(10**exponent) for exponent in range(_MOST_PLACES + 1)])


def _floor(x: Any) -> Any:
    return np.floor(x)


@function("FLOOR", example="FLOOR(score * 10)")
def floor(x: Expr) -> Expr:
    """The nearest whole number that is not larger: a decimal of a decimal, and otherwise a float."""
    return _exactly(x, 0, "down") if x.dtype.kind == "decimal" else of_floats(_floor, x, keeps_float32=True)


def _ceil(x: Any) -> Any:
    return np.ceil(x)


@function("CEIL", "CEILING", example="CEIL(score * 10)")
def ceiling(x: Expr) -> Expr:
    """The nearest whole number that is not smaller: a decimal of a decimal, and otherwise a float."""
    return _exactly(x, 0, "up") if x.dtype.kind == "decimal" else of_floats(_ceil, x, keeps_float32=True)


def _round(x: Any, multiplier: Any, divisor: Any) -> Any:
    size = np.abs(x)
    scaled = size * multiplier / divisor
    # 1.15 is stored as 1.1499..., yet scales to exactly 11.5. The scaling's own rounding error tells
    # such a number from a true half: it is found by splitting both factors into 26-bit parts.
    a, b = select(divisor > 1, scaled, size), multiplier * divisor
    a_high, b_high = a * _SPLITTER - (a * _SPLITTER - a), b * _SPLITTER - (b * _SPLITTER - b)
    error = a_high * b_high - a * b + a_high * (b - b_high) + (a - a_high) * b_high + (a - a_high) * (b - b_high)
    falls_short = select(divisor > 1, size - a * b < error, error < 0)
    whole = np.trunc(scaled)
    goes_up = (scaled - whole > 0.5) | ((scaled - whole == 0.5) & ~falls_short)
    rounded = np.copysign((whole + goes_up) / multiplier * divisor, x)
    return select(np.isfinite(rounded) & (scaled < 2.0**53), rounded, x)


@function("ROUND", example="ROUND(score, 2)")
def round_to(x: Expr, digits: Expr | None = None) -> Expr:
    """The nearest number with that many decimal places, 0 by default. Halves go away from zero."""
    return _to_places(x, digits, "nearest")


def _truncate(x: Any, multiplier: Any, divisor: Any) -> Any:
    cut = np.trunc(x * multiplier / divisor) / multiplier * divisor
    return select(np.isfinite(cut), cut, x)


@function("TRUNC", example="TRUNC(score, 1)")
def truncate(x: Expr, digits: Expr | None = None) -> Expr:
    """The number with only that many decimal places, 0 by default."""
    return _to_places(x, digits, "towards zero")


def _even(x: Any) -> Any:
    return np.copysign(np.ceil(np.ceil(np.abs(x)) / 2) * 2, x)


@function("EVEN", example="EVEN(score * 10)")
def even(x: Expr) -> Expr:
    """The next even number away from zero, as a float."""
    return of_floats(_even, x)


def _to_places(x: Expr, digits: Expr | None, rounding: Rounding) -> Expr:
    require_numbers_or_decimals(x)
    digits = constant(0) if digits is None else as_integer(digits)
    if is_null_constant(digits):
        return null_of(x.type)
    if isinstance(digits, Constant) and not digits.rank and abs(digits.value) > _MOST_PLACES:
        raise BindError(f"the number of digits must be from -{_MOST_PLACES} to {_MOST_PLACES}", digits.span)
    if x.dtype.is_exact:
        return _exactly(x, integer_constant(digits, "the number of digits"), rounding)
    if x.dtype.kind != "float":
        return x
    scales = (of_arrays("power_of_ten", _power_of_ten, FLOAT64, digits, options=(sign,)) for sign in (1, -1))
    name, body = ("round", _round) if rounding == "nearest" else ("trunc", _truncate)
    return elementwise(name, body, common_type([x]), cast(x, FLOAT64), *scales)


def _power_of_ten(digits: Array, sign: int) -> Array:
    return _POWERS_OF_TEN.take(digits * sign, mode="clip")


def _exactly(x: Expr, places: int, rounding: Rounding) -> Expr:
    if places >= x.dtype.scale:
        return x
    dtype = INT128 if x.dtype in (INT128, UINT64) and not x.rank else INT64
    if x.dtype.kind == "decimal":
        dtype = decimal_type(x.dtype.precision, max(places, 0))
    if (dropped := x.dtype.scale - places) > MOST_DIGITS:
        return scale_by(scale_by(x, 1, 10**MOST_DIGITS, dtype, "towards zero"), 1, 10, dtype, rounding)
    rounded = scale_by(x, 1, 10**dropped, dtype, rounding)
    return rounded if places >= 0 else scale_by(rounded, 10**-places, 1, dtype, rounding)
