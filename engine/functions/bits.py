"""The bits of integers."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from tql.engine.functions import limbs
from tql.engine.functions.building import elementwise, mismatch, of_arrays
from tql.engine.functions.casts import cast
from tql.engine.functions.exact_arithmetic import on_limbs
from tql.engine.functions.primitives import select
from tql.engine.functions.promotion import common_type
from tql.engine.functions.registry import function
from tql.engine.plan.expressions import Expr
from tql.storage.columns.types import BOOL, INT8, INT64, INT128, NULL, UINT64, Array, DataType


def _and(a: Any, b: Any) -> Any:
    return a & b


def _or(a: Any, b: Any) -> Any:
    return a | b


def _xor(a: Any, b: Any) -> Any:
    return a ^ b


def _invert(x: Any) -> Any:
    return ~x


def _shift_left(x: Any, count: Any) -> tuple[Any, Any]:
    result = x << (count & 63)
    overflowed = (x != 0) & ((count > 62) | (result < 0) | (result >> (count & 63) != x))
    return result, (x < 0) | (count < 0) | overflowed


def _shift_right(x: Any, count: Any) -> Any:
    return select((count < 0) | (count > 63), 0, x >> (count & 63))


def _shift_unsigned_right(x: Any, count: Any) -> Any:
    return select((count < 0) | (count > 63), 0, x >> np.uint64(count & 63))


_BODIES = {"&": _and, "|": _or, "xor": _xor}
_ON_LIMBS = {operator: partial(limbs.bitwise, body) for operator, body in _BODIES.items()}
OPERATORS = frozenset({"&", "|", "<<", ">>"})


def _integer_type(*args: Expr) -> DataType:
    for arg in args:
        if not (arg.dtype.is_integer or arg.dtype == NULL or (arg.dtype == BOOL and arg.rank)):
            raise mismatch("an integer", arg, "For truth values, use AND, OR and NOT." if arg.dtype == BOOL else None)
    dtype = common_type(args)
    return INT64 if dtype in (NULL, INT128) else dtype


def bitwise(operator: str, left: Expr, right: Expr) -> Expr:
    dtype = _integer_type(left, right)
    if operator in _BODIES and common_type([left, right]) == INT128:
        return on_limbs(operator, _ON_LIMBS[operator], INT128, cast(left, INT128), cast(right, INT128), fault="")
    if operator in _BODIES:
        return elementwise(operator, _BODIES[operator], dtype, cast(left, dtype), cast(right, dtype))
    count = cast(right, INT64)
    if operator == "<<":
        fault = "{0} << {1} is undefined: a negative number, or an overflow"
        return elementwise(operator, _shift_left, INT64, cast(left, INT64), count, fault=fault)
    if left.dtype == UINT64:
        return elementwise(operator, _shift_unsigned_right, UINT64, left, count)
    return elementwise(operator, _shift_right, INT64, cast(left, INT64), count)


def inverted(x: Expr) -> Expr:
    dtype = _integer_type(x)
    return elementwise("~", _invert, dtype, cast(x, dtype))


@function("XOR", example="XOR(id, 5)")
def exclusive_or(a: Expr, b: Expr) -> Expr:
    """The bits that are set in just one of two integers."""
    return bitwise("xor", a, b)


@function("BIT_COUNT", example="BIT_COUNT(id)")
def bit_count(x: Expr) -> Expr:
    """The number of bits that are set, at the width of the integer's type."""
    return of_arrays("bit_count", _set_bits, INT8, cast(x, _integer_type(x)))


def _set_bits(values: Array) -> Array:
    return np.bitwise_count(values.view(f"u{values.itemsize}"))
