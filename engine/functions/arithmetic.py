"""The arithmetic operators. Integers widen to 64 bits first, and an overflow there is an error."""

from __future__ import annotations

from typing import Any

import numpy as np

from tql.engine.functions.building import constant, elementwise, require_numbers_or_decimals
from tql.engine.functions.casts import cast
from tql.engine.functions.exact_arithmetic import decimal_arithmetic, wide_arithmetic
from tql.engine.functions.literals import read_beside
from tql.engine.functions.primitives import checked_add, checked_mul, checked_sub, select, truncated_remainder
from tql.engine.functions.promotion import common_type, float_type, with_literals_read
from tql.engine.functions.time_arithmetic import negate_interval, time_arithmetic
from tql.engine.plan.expressions import Expr
from tql.storage.columns.types import BOOL, FLOAT64, INT64, INT128, INTERVAL, TEXT, UINT8, UINT64


def add_floats(a: Any, b: Any) -> Any:
    return a + b


def subtract_floats(a: Any, b: Any) -> Any:
    return a - b


def multiply_floats(a: Any, b: Any) -> Any:
    return a * b


def divide_floats(a: Any, b: Any) -> Any:
    return a / b


def _divide_floats_strictly(a: Any, b: Any) -> tuple[Any, Any]:
    return a / b, b == 0


def _float_remainder(a: Any, b: Any) -> Any:
    return np.fmod(a, b)


def _power(a: Any, b: Any) -> Any:
    return np.power(a, b)


def _negate(x: Any) -> Any:
    return -x


def _quotient(a: Any, b: Any) -> tuple[Any, Any]:
    # The processor traps on a divisor of 0, and of -1 under the least integer.
    divisor = select((b == 0) | (b == -1), 1, b)
    negated, overflowed = checked_sub(0, a)
    quotient = (a - truncated_remainder(a, divisor)) // divisor
    return select(b == -1, negated, quotient), (b == 0) | ((b == -1) & overflowed)


def _remainder(a: Any, b: Any) -> tuple[Any, Any]:
    return truncated_remainder(a, select((b == 0) | (b == -1), 1, b)), b == 0


def _unsigned_quotient(a: Any, b: Any) -> tuple[Any, Any]:
    return a // select(b == 0, 1, b), b == 0


def _unsigned_remainder(a: Any, b: Any) -> tuple[Any, Any]:
    return a % select(b == 0, 1, b), b == 0


_ON_FLOATS = {"+": add_floats, "-": subtract_floats, "*": multiply_floats, "/": divide_floats, "%": _float_remainder}
_ON_INTEGERS = {"+": checked_add, "-": checked_sub, "*": checked_mul, "//": _quotient, "%": _remainder}
_ON_UNSIGNED = {"//": _unsigned_quotient, "%": _unsigned_remainder}


def arithmetic(operator: str, left: Expr, right: Expr) -> Expr:
    if any(side.dtype.is_time or side.dtype == INTERVAL for side in (left, right)):
        return time_arithmetic(operator, left, right)
    left, right = operands = _operands(operator, left, right)
    body: Any
    dtype, fault = common_type(operands), None
    if dtype.kind == "decimal":
        if operator in ("+", "-", "*", "%"):
            return decimal_arithmetic(operator, left, right)
        dtype = FLOAT64
    undefined = f"{{0}} {operator} {{1}} is undefined: a division by zero, or an overflow"
    if operator == "**":
        dtype, body = float_type(operands) if left.rank or right.rank else FLOAT64, _power
    elif dtype.kind == "float" and operator == "//":
        body, fault = _divide_floats_strictly, undefined
    elif dtype.kind == "float" or operator == "/":
        dtype, body = float_type(operands), _ON_FLOATS[operator]
    elif dtype == UINT64 and operator in _ON_UNSIGNED:
        body, fault = _ON_UNSIGNED[operator], undefined
    elif dtype in (INT128, UINT64) and not (left.rank or right.rank):
        return wide_arithmetic(operator, INT128, left, right)
    else:
        dtype, body = INT64, _ON_INTEGERS[operator]
        fault = undefined if operator in _ON_UNSIGNED else f"integer overflow in {{0}} {operator} {{1}}"
    return elementwise(operator, body, dtype, cast(left, dtype), cast(right, dtype), fault=fault)


def _operands(operator: str, left: Expr, right: Expr) -> list[Expr]:
    sides = [left, right]
    kinds = {side.dtype.kind for side in sides}
    if TEXT in (left.dtype, right.dtype) and (operator in ("/", "**") or kinds & {"float", "decimal"}):
        sides = [read_beside(side, FLOAT64) for side in sides]
    require_numbers_or_decimals(*sides)
    if "decimal" not in kinds:
        return sides
    sides = with_literals_read(sides)
    if any(side.rank and side.dtype.kind == "decimal" for side in sides):
        return [cast(side, UINT8) if side.dtype == BOOL else side for side in sides]
    # Pixels times a decimal are floats, which a model can take.
    has_tensor = any(side.rank for side in sides)
    return [cast(side, FLOAT64) if has_tensor and side.dtype.kind == "decimal" else side for side in sides]


def negate(x: Expr) -> Expr:
    if x.dtype == INTERVAL:
        return negate_interval(x)
    require_numbers_or_decimals(x)
    if x.dtype.kind not in ("float", "decimal"):
        return arithmetic("-", constant(0), x)
    if x.dtype.is_wide:
        return wide_arithmetic("-", x.dtype, constant(0), x)
    dtype = common_type([x])
    return elementwise("negate", _negate, dtype, cast(x, dtype))
