"""AND, OR, NOT and IS NULL. On masks, the first three are elementwise."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from tql.engine.functions.building import elementwise, mismatch
from tql.engine.functions.casts import cast
from tql.engine.functions.registry import function
from tql.engine.plan.expressions import Expr, IsNull, Logical
from tql.storage.columns.types import BOOL, JSON, TEXT, ColumnType
from tql.storage.errors import BindError


def _both(a: Any, b: Any) -> Any:
    return a & b


def _either(a: Any, b: Any) -> Any:
    return a | b


def _opposite(x: Any) -> Any:
    return np.logical_not(x)


def truth(x: Expr) -> Expr:
    """A number is true unless it is zero. JSON is what its value is."""
    if x.dtype == TEXT or not (x.dtype.is_basic or x.dtype.is_exact or x.dtype == JSON):
        raise mismatch("a condition", x, "Compare it with something, as in name = 'dog'.")
    return x if x.dtype == BOOL else cast(x, BOOL).at(x.span)


def condition(x: Expr) -> Expr:
    """One truth value for each row, as WHERE, HAVING and WHEN need."""
    if x.rank:
        raise BindError(
            f"a condition needs one value for each row, but this is a {x.type}",
            x.span,
            "Reduce it with ANY(...) or ALL(...), or test membership with CONTAINS(tensor, value).",
        )
    return truth(x)


def connect(operator: Literal["and", "or"], operands: Sequence[Expr]) -> Expr:
    args = tuple(map(truth, operands))
    if len(args) == 1:
        return args[0]
    if not any(arg.rank for arg in args):
        return Logical(ColumnType(BOOL), operator, args=args)
    halves = connect(operator, args[: len(args) // 2]), connect(operator, args[len(args) // 2 :])  # a shallow tree
    return elementwise(operator, _both if operator == "and" else _either, BOOL, *halves)


def negation(x: Expr) -> Expr:
    """NOT NOT x stays as it is, since NOT x may be a key of GROUP BY."""
    return elementwise("not", _opposite, BOOL, truth(x))


def is_truth(x: Expr, value: bool) -> Expr:
    """`x IS TRUE` or `x IS FALSE`, which is never NULL."""
    x = condition(x)
    return connect("and", [negation(is_null(x)), x if value else negation(x)])


def is_null(x: Expr) -> Expr:
    return IsNull(ColumnType(BOOL), args=(x,))


@function("LOGICAL_AND", example="LOGICAL_AND(t > 1, t < 4)")
def logical_and(a: Expr, b: Expr) -> Expr:
    """`a AND b`, which on masks is elementwise."""
    return connect("and", [a, b])


@function("LOGICAL_OR", example="LOGICAL_OR(t < 2, t > 3)")
def logical_or(a: Expr, b: Expr) -> Expr:
    """`a OR b`, which on masks is elementwise."""
    return connect("or", [a, b])


@function("LOGICAL_NOT", example="LOGICAL_NOT(t > 1)")
def logical_not(x: Expr) -> Expr:
    """`NOT x`, which on a mask is elementwise."""
    return negation(x)
