"""Recognises the conditions by which a join can look rows up."""

from __future__ import annotations

from collections.abc import Set

from tql.engine.plan.expressions import Columnwise, Constant, Expr, Map


def equated(condition: Expr) -> tuple[Expr, Expr] | None:
    """The two scalars that the condition needs to be equal."""
    if not isinstance(condition, Map | Columnwise) or condition.name != "=" or condition.rank:
        return None
    match condition.args:
        case (Columnwise(name="order", args=(left, right)), Constant(value=0)):
            is_unsigned = "uint64" in (left.dtype.name, right.dtype.name)  # which two signed limbs would misread
            return None if is_unsigned or left.dtype.scale != right.dtype.scale else (left, right)
        case (left, right) if left.dtype == right.dtype:
            return left, right
    return None


def equality_sides(condition: Expr, left_ids: Set[int]) -> tuple[Expr, Expr] | None:
    """As `equated`, if the first can be computed from the left rows alone and the second without them."""
    if (pair := equated(condition)) is None or not (pair[0].columns and pair[1].columns):
        return None
    for left, right in (pair, pair[::-1]):
        if all(c.id in left_ids for c in left.columns) and not any(c.id in left_ids for c in right.columns):
            return left, right
    return None
