"""Comparisons. NaN equals itself and is larger than every other number."""

from __future__ import annotations

from typing import Any

import numpy as np

from tql.engine.functions.building import elementwise
from tql.engine.functions.casts import cast
from tql.engine.functions.labels import comparable
from tql.engine.functions.promotion import unified
from tql.engine.functions.text import compare_text
from tql.engine.plan.expressions import Constant, Expr
from tql.storage.columns.types import BOOL, INT128, TEXT, UINT8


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
_MIRRORED = {"=": "=", "!=": "!=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}


def compare(operator: str, left: Expr, right: Expr) -> Expr:
    if isinstance(left, Constant) and not isinstance(right, Constant):
        operator, left, right = _MIRRORED[operator], right, left
    left, right = unified(comparable(left, right))
    assert left.dtype != INT128
    if left.dtype == TEXT:
        return compare_text(operator, left, right)
    if left.dtype.kind in ("bool", "null"):
        left, right = cast(left, UINT8), cast(right, UINT8)
    plain, with_nans = _BODIES[operator]
    if left.dtype.kind != "float" or _is_never_nan(right):
        return elementwise(operator, plain, BOOL, left, right)
    if with_nans is None:
        operator, left, right = _MIRRORED[operator], right, left
    return elementwise(operator, _BODIES[operator][1] or plain, BOOL, left, right)


def _is_never_nan(expr: Expr) -> bool:
    return isinstance(expr, Constant) and (expr.value is None or not np.isnan(expr.value).any())
