"""Mathematical functions. Each applies to a scalar, and to every element of a tensor."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tql.engine.functions import limbs
from tql.engine.functions.arithmetic import arithmetic
from tql.engine.functions.building import elementwise, of_arrays, require_numbers_or_decimals
from tql.engine.functions.casts import as_integer, cast
from tql.engine.functions.exact_arithmetic import on_limbs
from tql.engine.functions.primitives import checked_mul, checked_sub, select
from tql.engine.functions.promotion import float_type, unified
from tql.engine.functions.registry import function
from tql.engine.plan.expressions import Expr
from tql.storage.columns.scaled import as_wide
from tql.storage.columns.types import BOOL, FLOAT64, INT8, INT64, INT128, Array

_FACTORIALS = as_wide(np.array([math.factorial(n) for n in range(34)], object))  # all that 128 bits hold


def of_floats(body: Callable[..., Any], *args: Expr, keeps_float32: bool = False) -> Expr:
    """Scalars are computed in float64, as in DuckDB, and tensors in their own float type."""
    require_numbers_or_decimals(*args)
    dtype = float_type(args) if keeps_float32 or any(arg.rank for arg in args) else FLOAT64
    return elementwise(body.__name__.strip("_"), body, dtype, *(cast(arg, dtype) for arg in args))


def _abs(x: Any) -> Any:
    return np.abs(x)


def _abs_integer(x: Any) -> tuple[Any, Any]:
    negated, overflowed = checked_sub(0, x)
    return select(x < 0, negated, x), overflowed


@function("ABS", example="ABS(score - 0.5)")
def absolute(x: Expr) -> Expr:
    """The absolute value."""
    require_numbers_or_decimals(x)
    if x.dtype.is_wide:
        return on_limbs("abs", limbs.absolute, x.dtype, x, fault="integer overflow in ABS({0})")
    if x.dtype.kind == "decimal":
        return elementwise("abs", _abs, x.dtype, x)
    if x.dtype.kind == "float":
        return of_floats(_abs, x, keeps_float32=True)
    if x.dtype.kind == "uint":
        return x
    return elementwise("abs", _abs_integer, INT64, cast(x, INT64), fault="integer overflow in ABS({0})")


def _sqrt(x: Any) -> Any:
    return np.sqrt(x)


@function("SQRT", example="SQRT(boxes[:, 2] * boxes[:, 3])")
def square_root(x: Expr) -> Expr:
    """The square root; NaN for a negative number."""
    return of_floats(_sqrt, x)


def _exp(x: Any) -> Any:
    return np.exp(x)


@function("EXP", example="EXP(score)")
def exponential(x: Expr) -> Expr:
    """e to the power of `x`."""
    return of_floats(_exp, x)


def _ln(x: Any) -> Any:
    return np.log(x)


@function("LN", example="LN(score)")
def natural_logarithm(x: Expr) -> Expr:
    """The natural logarithm."""
    return of_floats(_ln, x)


def _log10(x: Any) -> Any:
    return np.log10(x)


@function("LOG10", example="LOG10(score)")
def decimal_logarithm(x: Expr) -> Expr:
    """The logarithm to base 10."""
    return of_floats(_log10, x)


def _log2(x: Any) -> Any:
    return np.log2(x)


@function("LOG2", example="LOG2(score)")
def binary_logarithm(x: Expr) -> Expr:
    """The logarithm to base 2."""
    return of_floats(_log2, x)


def _log(base: Any, x: Any) -> Any:
    return np.log10(x) / np.log10(base)


@function("LOG", example="LOG(2, score)")
def logarithm(base: Expr, x: Expr | None = None) -> Expr:
    """The logarithm of `x` to the base. With one argument, LOG10."""
    return decimal_logarithm(base) if x is None else of_floats(_log, base, x)


def _cbrt(x: Any) -> Any:
    return np.cbrt(x)


@function("CBRT", example="CBRT(score)")
def cube_root(x: Expr) -> Expr:
    """The cube root."""
    return of_floats(_cbrt, x)


@function("POW", "POWER", example="POW(score, 2)")
def power(x: Expr, exponent: Expr) -> Expr:
    """`x` to a power, as a float. `**` and `^` mean the same."""
    return arithmetic("**", x, exponent)


@function("MOD", example="MOD(id, 2)")
def modulo(x: Expr, divisor: Expr) -> Expr:
    """`x % divisor`, which has the sign of `x`."""
    return arithmetic("%", x, divisor)


def _signbit(x: Any) -> Any:
    return np.signbit(x)


@function("SIGNBIT", example="SIGNBIT(-score)")
def sign_bit(x: Expr) -> Expr:
    """Whether the float's sign is negative, as that of -0.0 is."""
    return _float_test("signbit", _signbit, x)


def _sign(x: Any) -> Any:
    return 1 * (x > 0) - 1 * (x < 0)


def _sign_of_limbs(values: Array) -> Array:
    return limbs.signs(limbs.narrowed(values))


@function("SIGN", example="SIGN(score - 0.5)")
def sign(x: Expr) -> Expr:
    """-1, 0 or 1; 0 for NaN."""
    require_numbers_or_decimals(x)
    if x.dtype.is_wide:
        return of_arrays("sign", _sign_of_limbs, INT8, x)
    return elementwise("sign", _sign, INT8, x if x.dtype.is_exact else cast(x, float_type([x])))


def _gcd(a: Array, b: Array) -> tuple[Array, Array]:
    return (divisor := np.gcd(a, b)), divisor < 0


@function("GCD", "GREATEST_COMMON_DIVISOR", example="GCD(id, 6)")
def greatest_common_divisor(a: Expr, b: Expr) -> Expr:
    """The greatest common divisor."""
    return of_arrays("gcd", _gcd, INT64, as_integer(a), as_integer(b), fault="integer overflow in GCD({0}, {1})")


def _lcm(a: Array, b: Array) -> tuple[Array, Array]:
    multiple, overflowed = checked_mul(a, b // np.maximum(np.gcd(a, b), 1))
    return np.abs(multiple), overflowed | (multiple == -(2**63))


@function("LCM", "LEAST_COMMON_MULTIPLE", example="LCM(id, 6)")
def least_common_multiple(a: Expr, b: Expr) -> Expr:
    """The least common multiple."""
    return of_arrays("lcm", _lcm, INT64, as_integer(a), as_integer(b), fault="integer overflow in LCM({0}, {1})")


def _factorial(counts: Array) -> tuple[Array, Array]:
    return _FACTORIALS.take(counts, mode="clip"), (counts < 0) | (counts >= len(_FACTORIALS))


@function("FACTORIAL", example="FACTORIAL(id)")
def factorial(n: Expr) -> Expr:
    """The product of the integers from 1 to `n`, which is at most 33."""
    result = of_arrays("factorial", _factorial, INT128, as_integer(n), fault="FACTORIAL takes 0 to 33, not {0}")
    return cast(result, INT64) if n.rank else result


def _for_each_float(values: Array, of_one: Callable[[float], float]) -> Array:
    distinct, codes = np.unique(values.astype(np.float64).view(np.int64), return_inverse=True)
    return np.array(list(map(of_one, distinct.view(np.float64).tolist()))).take(codes)


def _gamma(x: float) -> float:
    try:
        return math.gamma(x)
    except (ValueError, OverflowError):
        return math.nan if x <= -1 else math.copysign(math.inf, x)


@function("GAMMA", example="GAMMA(score + 1)")
def gamma(x: Expr) -> Expr:
    """The gamma function, which is the factorial of `x - 1`."""
    require_numbers_or_decimals(x)
    return of_arrays("gamma", _for_each_float, FLOAT64, cast(x, FLOAT64), options=(_gamma,))


def _log_gamma(x: float) -> float:
    try:
        return math.lgamma(x)
    except (ValueError, OverflowError):
        return math.inf


@function("LGAMMA", example="LGAMMA(score + 1)")
def log_gamma(x: Expr) -> Expr:
    """The natural logarithm of the size of GAMMA."""
    require_numbers_or_decimals(x)
    return of_arrays("lgamma", _for_each_float, FLOAT64, cast(x, FLOAT64), options=(_log_gamma,))


def _is_nan(x: Any) -> Any:
    return x != x


def _is_infinite(x: Any) -> Any:
    return np.isinf(x)


def _is_finite(x: Any) -> Any:
    return np.isfinite(x)


def _float_test(name: str, body: Callable[..., Any], x: Expr) -> Expr:
    require_numbers_or_decimals(x)
    return elementwise(name, body, BOOL, cast(x, float_type([x])))


@function("ISNAN", example="ISNAN(score)")
def is_nan(x: Expr) -> Expr:
    """Whether the number is NaN."""
    return _float_test("isnan", _is_nan, x)


@function("ISINF", example="ISINF(score)")
def is_infinite(x: Expr) -> Expr:
    """Whether the number is infinite."""
    return _float_test("isinf", _is_infinite, x)


@function("ISFINITE", example="ISFINITE(score)")
def is_finite(x: Expr) -> Expr:
    """Whether the number is neither infinite nor NaN."""
    return _float_test("isfinite", _is_finite, x)


def _clip(x: Any, low: Any, high: Any) -> Any:
    return np.fmin(np.maximum(x, low), high)


def _clip_limbs(x: Array, low: Array, high: Array) -> tuple[Array, Array]:
    raised = np.where(limbs.is_less(x, low), as_wide(low), as_wide(x))
    return np.where(limbs.is_less(high, raised), as_wide(high), raised), np.zeros(x.shape, bool)


@function("CLIP", example="CLIP(boxes, 0, 100)")
def clip(x: Expr, low: Expr, high: Expr) -> Expr:
    """`x`, raised to `low` and then lowered to `high`. NaN is the largest number, so it becomes `high`."""
    require_numbers_or_decimals(x, low, high)
    args = unified([x, low, high])
    if args[0].dtype.is_wide:
        return on_limbs("clip", _clip_limbs, args[0].dtype, *args, fault="")
    return elementwise("clip", _clip, args[0].dtype, *args)
