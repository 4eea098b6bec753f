"""Recognises the comparisons of vectors that an index can search by."""

from __future__ import annotations

from typing import NamedTuple

from tql.engine.functions.rescaling import same
from tql.engine.plan.accumulators import SUM
from tql.engine.plan.expressions import Constant, Expr, Map, Reduce


class Comparison(NamedTuple):
    metric: str
    sides: tuple[Expr, Expr]
    nearest_is_greatest: bool


def comparison_in(key: Expr) -> Comparison | None:
    match key:
        case Map(name="-", args=(Constant(), inner)) | Map(name="negate", args=(inner,)):
            found = comparison_in(inner)
            return found and found._replace(nearest_is_greatest=not found.nearest_is_greatest)
        case Map(name="cosine_similarity", args=(product, _, _)):
            found = comparison_in(product)
            return found and found._replace(metric="cosine")
        case Map(name="dot", args=(product, _, _)):
            return comparison_in(product)
        case Map(name="sqrt", args=(squares,)) if (found := comparison_in(squares)) and found.metric == "dot":
            difference, again = found.sides
            if difference == again and isinstance(difference, Map) and difference.name == "-":
                return _between("l2", *difference.args)
        case Reduce(args=(Map(name="*", args=(left, right)),)) if key.fold is SUM:
            return _between("dot", left, right)
    return None


def _between(metric: str, left: Expr, right: Expr) -> Comparison | None:
    is_of_vectors = left.rank == right.rank == 1
    return Comparison(metric, (_widened(left), _widened(right)), metric != "l2") if is_of_vectors else None


def _widened(vector: Expr) -> Expr:
    """Without the casts that only widen it."""
    while isinstance(vector, Map) and vector.body is same:
        vector = vector.args[0]
    return vector
