"""Mathematical functions. Each applies to a scalar, and to every element of a tensor."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tql.engine.functions.arithmetic import arithmetic
from tql.engine.functions.building import constant, elementwise, integer_constant, require_numbers
from tql.engine.functions.casts import cast
from tql.engine.functions.primitives import checked_sub, select
from tql.engine.functions.promotion import common_type, float_type, unified
from tql.engine.functions.registry import function
from tql.engine.plan.expressions import Expr
from tql.storage.columns.types import BOOL, FLOAT64, INT64
from tql.storage.errors import BindError, UnsupportedError

_SPLITTER = 2.0**27 + 1


def _of_floats(body: Callable[..., Any], x: Expr, keeps_float32: bool = False) -> Expr:
    """Scalars are computed in float64, as in DuckDB, and tensors in their own float type."""
    require_numbers(x)
    dtype = float_type([x]) if x.rank or keeps_float32 else FLOAT64
    return elementwise(body.__name__.strip("_"), body, dtype, cast(x, dtype))


def _abs(x: Any) -> Any:
    return np.abs(x)


def _abs_integer(x: Any) -> tuple[Any, Any]:
    negated, overflowed = checked_sub(0, x)
    return select(x < 0, negated, x), overflowed


@function("ABS", example="ABS(score - 0.5)")
def absolute(x: Expr) -> Expr:
    """The absolute value."""
    require_numbers(x)
    if x.dtype.kind == "float":
        return _of_floats(_abs, x, keeps_float32=True)
    if x.dtype.kind == "uint":
        return x
    return elementwise("abs", _abs_integer, INT64, cast(x, INT64), fault="integer overflow in ABS({0})")


def _sqrt(x: Any) -> Any:
    return np.sqrt(x)


@function("SQRT", example="SQRT(boxes[:, 2] * boxes[:, 3])")
def square_root(x: Expr) -> Expr:
    """The square root; NaN for a negative number."""
    return _of_floats(_sqrt, x)


def _exp(x: Any) -> Any:
    return np.exp(x)


@function("EXP", example="EXP(score)")
def exponential(x: Expr) -> Expr:
    """e to the power of `x`."""
    return _of_floats(_exp, x)


def _ln(x: Any) -> Any:
    return np.log(x)


@function("LN", example="LN(score)")
def natural_logarithm(x: Expr) -> Expr:
    """The natural logarithm."""
    return _of_floats(_ln, x)


def _log10(x: Any) -> Any:
    return np.log10(x)


@function("LOG10", "LOG", example="LOG10(score)")
def decimal_logarithm(x: Expr) -> Expr:
    """The logarithm to base 10."""
    return _of_floats(_log10, x)


@function("POW", "POWER", example="POW(score, 2)")
def power(x: Expr, exponent: Expr) -> Expr:
    """`x` to a power, as a float. `**` and `^` mean the same."""
    return arithmetic("**", x, exponent)


def _floor(x: Any) -> Any:
    return np.floor(x)


@function("FLOOR", example="FLOOR(score * 10)")
def floor(x: Expr) -> Expr:
    """The nearest whole number that is not larger, as a float."""
    return _of_floats(_floor, x, keeps_float32=True)


def _ceil(x: Any) -> Any:
    return np.ceil(x)


@function("CEIL", "CEILING", example="CEIL(score * 10)")
def ceiling(x: Expr) -> Expr:
    """The nearest whole number that is not smaller, as a float."""
    return _of_floats(_ceil, x, keeps_float32=True)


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
    require_numbers(x)
    places = 0 if digits is None else integer_constant(digits, "the number of digits")
    if abs(places) > 308:
        raise BindError("the number of digits must be from -308 to 308", digits.span if digits else None)
    if x.dtype.kind != "float":
        if places < 0:
            raise UnsupportedError("ROUND of an integer to tens or more is not supported", hint="Cast it to DOUBLE.")
        return x
    scales = constant(10.0 ** max(places, 0), FLOAT64), constant(10.0 ** max(-places, 0), FLOAT64)
    return elementwise("round", _round, common_type([x]), cast(x, FLOAT64), *scales)


def _is_nan(x: Any) -> Any:
    return x != x


@function("ISNAN", example="ISNAN(score)")
def is_nan(x: Expr) -> Expr:
    """Whether the number is NaN."""
    require_numbers(x)
    return elementwise("isnan", _is_nan, BOOL, cast(x, float_type([x])))


def _clip(x: Any, low: Any, high: Any) -> Any:
    return np.fmin(np.maximum(x, low), high)


@function("CLIP", example="CLIP(boxes, 0, 100)")
def clip(x: Expr, low: Expr, high: Expr) -> Expr:
    """`x`, raised to `low` and then lowered to `high`. NaN is the largest number, so it becomes `high`."""
    require_numbers(x, low, high)
    args = unified([x, low, high])
    return elementwise("clip", _clip, args[0].dtype, *args)
