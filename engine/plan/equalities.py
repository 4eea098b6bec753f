"""Recognises the conditions by which a join can look rows up."""

from __future__ import annotations

from collections.abc import Iterable, Set
from typing import NamedTuple

from tql.engine.plan.expressions import Columnwise, Constant, Expr, Map

MIRRORED = {"=": "=", "!=": "!=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}


class Comparison(NamedTuple):
    operator: str
    left: Expr
    right: Expr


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


def equality_pairs(conditions: Iterable[Expr], left_ids: Set[int]) -> list[tuple[Expr, Expr]]:
    return [pair for each in conditions if (pair := equality_sides(each, left_ids))]


def comparison_sides(condition: Expr, left_ids: Set[int]) -> Comparison | None:
    """The condition as a comparison of a scalar from the left rows alone with one that needs none of them."""
    if not isinstance(condition, Map | Columnwise) or condition.name not in MIRRORED or condition.rank:
        return None
    match condition.args:
        case (Columnwise(name="order", args=(a, b)), Constant(value=0)) | (a, b):
            for found in (Comparison(condition.name, a, b), Comparison(MIRRORED[condition.name], b, a)):
                is_left = all(c.id in left_ids for c in found.left.columns)
                if is_left and not any(c.id in left_ids for c in found.right.columns):
                    return found
    return None
