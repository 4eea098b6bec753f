"""Aggregates across a group's rows. Each is an expression over the states of a few accumulators.

Given a tensor, the same names reduce within the row instead: the argument's rank decides.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from tql.engine.functions import reductions, wide_integers
from tql.engine.functions.arithmetic import arithmetic
from tql.engine.functions.building import (
    constant,
    elementwise,
    mismatch,
    null_unless,
    require_comparable,
    require_numbers,
)
from tql.engine.functions.casts import cast
from tql.engine.functions.comparison import compare
from tql.engine.functions.indexing import subscript
from tql.engine.functions.logic import is_null, negation
from tql.engine.functions.numeric import square_root
from tql.engine.functions.promotion import common_type
from tql.engine.functions.registry import function
from tql.engine.plan import accumulators as folds
from tql.engine.plan.accumulators import Accumulator, Fold
from tql.engine.plan.expressions import Accumulate, Columnwise, Expr
from tql.engine.vectorized.ordering import sort_arrays
from tql.storage.columns.column import Column, DenseColumn
from tql.storage.columns.types import BOOL, FLOAT64, INT64, INT128, NULL, Array, ColumnType, DataType
from tql.storage.errors import BindError

ROW_COUNT = Accumulate(ColumnType(INT64), folds.SUM, args=(constant(1),))
REDUCES_TENSORS = frozenset({"SUM", "AVG", "MEAN", "MIN", "MAX", "PROD", "PRODUCT", "STDDEV", "STDDEV_SAMP"})
"""The names that mean an aggregate for a scalar and a reduction for a tensor."""
AGGREGATES = REDUCES_TENSORS | {"COUNT", "ELEMENTWISE_AVG"}


def _accumulate(accumulator: Accumulator, x: Expr, dtype: DataType) -> Expr:
    if x.has_aggregate:
        raise BindError(
            "an aggregate cannot be inside another", x.span, "Query the first result again: view.query(...)."
        )
    return Accumulate(ColumnType(dtype, x.type.shape), accumulator, args=(x,))


def _unless_fewer(least: int, x: Expr, result: Expr) -> Expr:
    return null_unless(compare(">=", count(x), constant(least)), result)


def _as_number(x: Expr) -> Expr:
    require_numbers(x)
    return cast(x, INT64) if x.dtype in (NULL, INT128) else x


@function("COUNT", example="COUNT(*)")
def count(x: Expr | None = None) -> Expr:
    """The number of rows, or of rows in which `x` is not NULL."""
    if x is None or not (x.nullable or x.has_aggregate):
        return ROW_COUNT
    return _accumulate(folds.SUM, negation(is_null(x)), INT64)


def _half_sums(x: Expr) -> tuple[Expr, Expr]:
    if x.dtype.numpy.itemsize <= 4:
        return _accumulate(folds.SUM, x, INT64), constant(0)
    low, high = (elementwise("half", half, INT64, x) for half in (wide_integers.low_half, wide_integers.high_half))
    return _accumulate(folds.SUM, low, INT64), _accumulate(folds.SUM, high, INT64)


def _exact_sum(x: Expr) -> Expr:
    args = (*_half_sums(x), count(x))
    return Columnwise(ColumnType(INT128), "sum", wide_integers.join_halves, makes_nulls=True, args=args)


@function("SUM", example="SUM(score)")
def total(x: Expr, axis: Expr | None = None) -> Expr:
    """Of a scalar, the sum over the group: exact for integers, and the number of trues for booleans.
    Of a tensor, ARRAY_SUM."""
    if x.rank or axis:
        return reductions.row_sum(x, axis)
    if x.dtype.kind == "float":
        return _unless_fewer(1, x, _accumulate(folds.SUM, cast(x, FLOAT64), FLOAT64))
    return _exact_sum(x if x.dtype == BOOL else _as_number(x))


@function("AVG", "MEAN", example="AVG(score)")
def mean(x: Expr, axis: Expr | None = None) -> Expr:
    """Of a scalar, the mean over the group; of a boolean, the share that is true. Of a tensor, ARRAY_AVG."""
    if x.rank or axis:
        return reductions.row_mean(x, axis)
    return arithmetic("/", cast(total(x), FLOAT64), count(x))


def _extreme(fold: Fold, x: Expr) -> Expr:
    require_comparable(x, f"{fold.name.upper()} of")
    if x.dtype.is_coded or (x.dtype.is_wide and x.dtype != INT128):
        return _unless_fewer(1, x, _accumulate(_SortedExtreme(fold.name), x, x.dtype))
    dtype = INT64 if x.dtype == NULL else common_type([x])
    state = _accumulate(fold, cast(x, dtype), dtype)
    return _unless_fewer(1, x, replace(state, type=replace(x.type, dtype=dtype)))


@function("MIN", example="MIN(score)")
def least(x: Expr, axis: Expr | None = None) -> Expr:
    """Of a scalar, the least value in the group. Of a tensor, ARRAY_MIN."""
    if x.rank or axis:
        return reductions.row_min(x, axis)
    return _extreme(folds.MIN, x)


@function("MAX", example="MAX(score)")
def greatest(x: Expr, axis: Expr | None = None) -> Expr:
    """Of a scalar, the greatest value in the group. Of a tensor, ARRAY_MAX."""
    if x.rank or axis:
        return reductions.row_max(x, axis)
    return _extreme(folds.MAX, x)


@function("PROD", "PRODUCT", example="PROD(score)")
def product(x: Expr, axis: Expr | None = None) -> Expr:
    """The product as a float64: of a scalar over the group, and of a tensor within the row."""
    if x.rank or axis:
        return reductions.row_product(x, axis)
    return _unless_fewer(1, x, _accumulate(folds.PRODUCT, cast(_as_number(x), FLOAT64), FLOAT64))


@function("STDDEV", "STDDEV_SAMP", example="STDDEV(score)")
def deviation(x: Expr, axis: Expr | None = None) -> Expr:
    """The sample standard deviation (NumPy's `ddof=1`): of a scalar over the group, and of a tensor
    within the row. NULL for fewer than two values."""
    if x.rank or axis:
        return reductions.row_deviation(x, axis)
    state = _accumulate(_Moments(), cast(_as_number(x), FLOAT64), FLOAT64)
    squares = subscript(replace(state, type=ColumnType(FLOAT64, (3,))), [constant(2)])
    return _unless_fewer(2, x, square_root(arithmetic("/", squares, arithmetic("-", count(x), constant(1)))))


def _same_shape_numbers(tensor: Expr) -> Expr:
    require_numbers(tensor)
    if not tensor.rank or tensor.type.fixed_shape is None:
        raise mismatch("a tensor that has the same shape in every row of its dataset", tensor)
    return tensor


@function("ELEMENTWISE_AVG", example="ELEMENTWISE_AVG(embedding)")
def elementwise_mean(tensor: Expr) -> Expr:
    """The mean of each element over the group, as float64. The tensor must have a fixed shape."""
    totals = _accumulate(folds.SUM, cast(_same_shape_numbers(tensor), FLOAT64), FLOAT64)
    return _unless_fewer(1, tensor, arithmetic("/", totals, count(tensor)))


@dataclass(frozen=True)
class _SortedExtreme(Accumulator):
    """For values that no ufunc compares."""

    name: str

    def update(self, values: Column, groups: Array | None, count: int) -> Column:
        keys = sort_arrays(values, descending=self.name == "max")
        groups = np.zeros(len(values), np.int64) if groups is None else groups
        order = np.lexsort((*keys[::-1], groups))
        present, firsts = np.unique(groups[order], return_index=True)
        return values.take(order[firsts]).compact().spread(np.isin(np.arange(count), present))


@dataclass(frozen=True)
class _Moments(Accumulator):
    """The state is the count, the mean, and the sum of squared distances from that mean."""

    name: str = "moments"

    def update(self, values: Column, groups: Array | None, count: int) -> Column:
        singles = np.stack([np.ones(len(values)), values.values, np.zeros(len(values))], axis=1)
        return self.merge(DenseColumn(singles), groups, count)

    def merge(self, states: Column, groups: Array | None, count: int) -> Column:
        counts, means, squares = states.values.T
        groups = np.zeros(len(states), np.int64) if groups is None else groups
        new_counts = np.bincount(groups, counts, count)
        new_means = np.bincount(groups, counts * means, count) / np.maximum(new_counts, 1)
        new_squares = np.bincount(groups, squares + counts * (means - new_means[groups]) ** 2, count)
        return DenseColumn(np.stack([new_counts, new_means, new_squares], axis=1))
