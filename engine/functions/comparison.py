"""Comparisons. NaN equals itself and is larger than every other number."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tql.engine.functions.building import columnwise, constant, elementwise, require_comparable
from tql.engine.functions.casts import cast, holds
from tql.engine.functions.intervals import span_of
from tql.engine.functions.json_access import require_typed, string_of
from tql.engine.functions.labels import comparable, require_one_order
from tql.engine.functions.logic import connect, negation
from tql.engine.functions.primitives import select
from tql.engine.functions.promotion import as_decimal_type, common_type, unified, with_literals_read, with_scale
from tql.engine.functions.text import compare_bytes, compare_text
from tql.engine.functions.wide_integers import wide_order
from tql.engine.plan.equalities import MIRRORED
from tql.engine.plan.expressions import Constant, Expr
from tql.storage.columns.types import BOOL, FLOAT64, INT64, INT128, INTERVAL, JSON, NULL, TEXT, UINT8, UINT64, DataType
from tql.storage.errors import BindError


def _equal(a: Any, b: Any) -> Any:
    return a == b


def _unequal(a: Any, b: Any) -> Any:
    return a != b


def _less(a: Any, b: Any) -> Any:
    return a < b


def _at_most(a: Any, b: Any) -> Any:
    return a <= b


def _greater(a: Any, b: Any) -> Any:
    return ~(a <= b)


def _at_least(a: Any, b: Any) -> Any:
    return ~(a < b)


def _equal_floats(a: Any, b: Any) -> Any:
    return (a == b) | ((a != a) & (b != b))


def _unequal_floats(a: Any, b: Any) -> Any:
    return (a != b) & ((a == a) | (b == b))


def _less_floats(a: Any, b: Any) -> Any:
    return (a < b) | ((a == a) & (b != b))


def _at_most_floats(a: Any, b: Any) -> Any:
    return (a <= b) | (b != b)


# The first of each pair is right whenever the right operand is not NaN.
_BODIES = {
    "=": (_equal, _equal_floats),
    "!=": (_unequal, _unequal_floats),
    "<": (_less, _less_floats),
    "<=": (_at_most, _at_most_floats),
    ">": (_greater, None),
    ">=": (_at_least, None),
}
COMPARISONS = frozenset(_BODIES)


def compare(operator: str, left: Expr, right: Expr) -> Expr:
    if isinstance(left, Constant) and not isinstance(right, Constant):
        operator, left, right = MIRRORED[operator], right, left
    if JSON in (left.dtype, right.dtype):
        return _compare_json(*((operator, left, right) if left.dtype == JSON else (MIRRORED[operator], right, left)))
    for side in (left, right):
        require_comparable(side, "comparing")
    if MIRRORED[operator] != operator:
        require_one_order(left, right)
    left, right = with_literals_read(comparable(left, right))
    if BOOL in (left.dtype, right.dtype) and any(side.dtype.is_exact for side in (left, right)):
        left, right = (cast(side, UINT8) if side.dtype == BOOL else side for side in (left, right))
    if not (left.dtype.is_basic and right.dtype.is_basic):
        return _compare_special(operator, left, right)
    # Where no 64-bit type holds both sides, the sign of their difference is compared with zero.
    if INT128 in (left.dtype, right.dtype) and all(side.dtype.is_integer for side in (left, right)):
        left, right = columnwise("order", wide_order, INT64, left, right), constant(0)
    elif left.dtype == UINT64 and _may_be_negative(right):
        left, right = _unsigned_order(left, right), constant(0)
    elif right.dtype == UINT64 and _may_be_negative(left):
        operator, left, right = MIRRORED[operator], _unsigned_order(right, left), constant(0)
    left, right = unified([left, right])
    if left.dtype == INT128:  # beside NULL
        left, right = columnwise("order", wide_order, INT64, left, right), constant(0)
    if left.dtype == TEXT:
        return compare_text(operator, left, right)
    if left.dtype.kind in ("bool", "null"):
        left, right = cast(left, UINT8), cast(right, UINT8)
    plain, with_nans = _BODIES[operator]
    if left.dtype.kind != "float" or _is_never_nan(right):
        return elementwise(operator, plain, BOOL, left, right)
    if with_nans is None:
        operator, left, right = MIRRORED[operator], right, left
    return elementwise(operator, _BODIES[operator][1] or plain, BOOL, left, right)


def json_beside(json: Expr, other: Expr) -> Expr:
    """A JSON value in the type in which it meets another value. Any number is a float64, so 2.5 is not rounded."""
    require_typed(other, "comparing json with")
    require_comparable(other, "comparing")
    if other.dtype in (TEXT, NULL):
        text = other.value if isinstance(other, Constant) else None
        if isinstance(text, str) and len(text) > 1 and text[0] == text[-1] == '"':
            hint = "Leave the double quotes out. If they are part of the string, take it with ->>."
            raise BindError("a JSON string is compared by what is inside its quotes", other.span, hint)
        return string_of(json)
    return cast(json, FLOAT64 if other.dtype.is_number or other.dtype.is_exact else other.dtype).at(json.span)


def may_round_as_float(x: Expr) -> bool:
    """Whether an integer may be too large for a float64 to tell it from its neighbours."""
    if isinstance(x, Constant) and x.dtype.is_integer and not x.rank:
        return x.value is not None and abs(x.value) >= 2**53
    return x.dtype.is_integer and x.dtype.numpy.itemsize >= 8


def _compare_json(operator: str, json: Expr, other: Expr) -> Expr:
    typed = json_beside(json, other)
    result = compare(operator, typed, other)
    if not may_round_as_float(other):
        return result
    # Ids and hashes that are equal as floats are compared again, as integers.
    is_tie, exact = compare("=", typed, other), compare(operator, cast(json, INT128, is_try=not result.rank), other)
    decided = connect("and", [is_tie, exact])
    if operator == "=":  # in this form it is still a key for a join
        return decided
    return connect("or", [connect("and", [negation(is_tie), result]), decided])


def _compare_special(operator: str, left: Expr, right: Expr) -> Expr:
    dtype = common_type([left, right])
    is_bound = isinstance(right, Constant) and not right.rank and right.value is not None and left.dtype != NULL
    if dtype.is_scaled and is_bound and isinstance(right, Constant):
        operator, right = _in_steps_of(left.dtype, operator, right)
    else:
        if dtype.kind == "decimal":  # no place may be rounded away
            dtype = with_scale(
                [as_decimal_type(left), as_decimal_type(right)], max(left.dtype.scale, right.dtype.scale)
            )
        left, right = cast(left, dtype), cast(right, dtype)
    if dtype.kind == "float":
        return compare(operator, left, right)
    if dtype.kind == "bytes":
        return compare_bytes(operator, left, right)
    if dtype == INTERVAL:
        left, right = span_of(left), span_of(right)
    elif left.dtype.is_wide:
        left, right = columnwise("order", wide_order, INT64, left, right), constant(0)
    return elementwise(operator, _BODIES[operator][0], BOOL, left, right)


def _in_steps_of(dtype: DataType, operator: str, bound: Constant) -> tuple[str, Constant]:
    """The same test with a bound of the other side's type, so that its stored integers and statistics serve."""
    exact, (low, high) = bound.value * bound.dtype.step / dtype.step, dtype.limits
    value = math.ceil(exact) if operator in ("<", ">=") else math.floor(exact)
    if low <= value <= high and (value == exact or operator not in ("=", "!=")):
        return operator, constant(value, dtype).at(bound.span)
    # No value is equal to the bound, or all lie on one side of it. NULL must still give NULL.
    always = operator == "!=" or (operator != "=" and (value > high) == (operator in ("<", "<=")))
    return ">=" if always else "<", constant(low, dtype).at(bound.span)


def _may_be_negative(x: Expr) -> bool:
    return x.dtype.kind == "int" and not (isinstance(x, Constant) and x.adapts == "always" and holds(UINT64, x.value))


def _unsigned_order(unsigned: Expr, signed: Expr) -> Expr:
    wrapped = elementwise("wrap", _as_bits, INT64, unsigned)
    return elementwise("order", _order_of_wrapped, INT64, wrapped, cast(signed, INT64))


def _as_bits(x: Any) -> Any:
    return x


def _order_of_wrapped(a: Any, b: Any) -> Any:
    """A negative `a` stands for a uint64 above every int64."""
    return select(a < 0, 1, 1 * (a > b) - 1 * (a < b))


def _is_never_nan(expr: Expr) -> bool:
    return isinstance(expr, Constant) and (expr.value is None or not np.isnan(expr.value).any())
