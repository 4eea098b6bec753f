"""Functions of vectors. Sums are taken in float64, so large and tiny components neither overflow nor vanish."""

from __future__ import annotations

from typing import Any

import numpy as np

from tql.engine.functions.arithmetic import multiply_floats
from tql.engine.functions.building import elementwise, is_untyped_null, mismatch, null_of, require_numbers
from tql.engine.functions.casts import cast
from tql.engine.functions.numeric import absolute, square_root
from tql.engine.functions.primitives import select
from tql.engine.functions.reductions import fold_axes, size_along
from tql.engine.functions.registry import function
from tql.engine.plan.accumulators import SUM
from tql.engine.plan.expressions import Expr
from tql.storage.columns.types import FLOAT64, ColumnType
from tql.storage.errors import BindError

_UNEQUAL_LENGTHS = "the vectors differ in length: {1} and {2}"


def _vector(x: Expr) -> Expr:
    if is_untyped_null(x):
        return null_of(ColumnType(FLOAT64, (None,)))
    require_numbers(x)
    if x.rank != 1:
        raise mismatch("a vector, which has one axis", x)
    return cast(x, FLOAT64)


def _sum_of_products(a: Expr, b: Expr) -> Expr:
    return fold_axes(SUM, elementwise("*", multiply_floats, FLOAT64, a, b), (0,), FLOAT64)


def _if_equal_lengths(value: Any, length: Any, other_length: Any) -> tuple[Any, Any]:
    return value, length != other_length


@function("DOT", example="DOT(embedding, [1, 0, 0])")
def dot(a: Expr, b: Expr) -> Expr:
    """The inner product of two vectors of one length."""
    a, b = _vector(a), _vector(b)
    lengths = a.type.shape + b.type.shape
    if None in lengths:  # broadcasting alone would let a length of 1 pass
        sizes = size_along(a, (0,)), size_along(b, (0,))
        return elementwise("dot", _if_equal_lengths, FLOAT64, _sum_of_products(a, b), *sizes, fault=_UNEQUAL_LENGTHS)
    if lengths[0] != lengths[1]:
        raise BindError(_UNEQUAL_LENGTHS.format(None, *lengths))
    return _sum_of_products(a, b)


def _cosine(product: Any, a_squared: Any, b_squared: Any) -> Any:
    norms = np.sqrt(a_squared) * np.sqrt(b_squared)
    cosine = product / norms
    return select(norms == 0, 0.0, select(np.abs(cosine) > 1, np.sign(cosine), cosine))


@function("COSINE_SIMILARITY", example="COSINE_SIMILARITY(embedding, [1, 0, 0])")
def cosine_similarity(a: Expr, b: Expr) -> Expr:
    """The cosine of the angle between two vectors, from -1 to 1; 0 if either is all zeros."""
    product, a, b = dot(a, b), _vector(a), _vector(b)
    return elementwise("cosine_similarity", _cosine, FLOAT64, product, _sum_of_products(a, a), _sum_of_products(b, b))


@function("L1_NORM", example="L1_NORM(embedding)")
def l1_norm(vector: Expr) -> Expr:
    """The sum of the absolute values."""
    return fold_axes(SUM, absolute(_vector(vector)), (0,), FLOAT64)


@function("L2_NORM", example="L2_NORM(embedding - [1, 0, 0])")
def l2_norm(vector: Expr) -> Expr:
    """The Euclidean length."""
    return square_root(_sum_of_products(_vector(vector), _vector(vector)))
