"""Counts, sums and extremes across a group's rows. Each is an expression over the states of a few accumulators.

Given a tensor, some of the names reduce within the row instead: the argument's rank decides.
"""

from __future__ import annotations

from dataclasses import replace

from tql.engine.functions import reductions, wide_integers
from tql.engine.functions.aggregate_states import (
    ROW_COUNT,
    Ordering,
    as_float,
    count_of,
    gathered,
    merged,
    require_scalar,
    unless_fewer,
    with_distinct,
)
from tql.engine.functions.arithmetic import arithmetic
from tql.engine.functions.building import elementwise, mismatch, require_comparable, require_numbers
from tql.engine.functions.casts import cast
from tql.engine.functions.exact_sums import exact_mean, exact_sum, mean_interval, mean_time
from tql.engine.functions.json_access import require_typed
from tql.engine.functions.logic import condition
from tql.engine.functions.promotion import common_type
from tql.engine.functions.registry import function
from tql.engine.functions.reshaping import rearranged_type
from tql.engine.plan import accumulators as folds
from tql.engine.plan.accumulators import Fold
from tql.engine.plan.expressions import Expr
from tql.storage.columns.types import BOOL, DATE, DEFAULT_TIMESTAMP, FLOAT64, INT64, INT128, INTERVAL, JSON, NULL

REDUCES_TENSORS = frozenset({"SUM", "AVG", "MEAN", "MIN", "MAX", "PROD", "PRODUCT", "STDDEV", "STDDEV_SAMP"})
"""The names that mean an aggregate for a scalar and a reduction for a tensor."""

_TENSOR_SUM = replace(folds.SUM, name="tensor sum")  # a window takes the states of an integer SUM to be scalars


@function("COUNT", example="COUNT(*)")
def count(x: Expr | None = None) -> Expr:
    """The number of rows, or of rows in which `x` is not NULL."""
    return ROW_COUNT if x is None else count_of(x)


@function("COUNT_IF", "COUNTIF", example="COUNT_IF(score > 0.3)")
def count_if(test: Expr) -> Expr:
    """The number of rows in which the test is true. NULL if it is NULL in all, or there are none."""
    return unless_fewer(1, test, merged(folds.SUM, condition(test), INT64))


@function("APPROX_COUNT_DISTINCT", example="APPROX_COUNT_DISTINCT(caption)")
def distinct_count(x: Expr) -> Expr:
    """`COUNT(DISTINCT x)`, which is exact."""
    return with_distinct(count_of(x), [x])


def _exact_number(x: Expr) -> Expr:
    if x.dtype != BOOL and x.dtype.kind != "decimal" and not x.dtype.is_integer:
        as_float(x)  # refuses all but NULL
        return cast(x, INT64)
    return x


@function("SUM", example="SUM(score)")
def total(x: Expr, axis: Expr | None = None) -> Expr:
    """Of a scalar, the sum over the group: exact for integers and decimals, and the number of trues for booleans.
    JSON numbers are summed as float64. Of a tensor, ARRAY_SUM."""
    if x.rank or axis:
        return reductions.row_sum(x, axis)
    if x.dtype.kind in ("float", "json"):
        return unless_fewer(1, x, merged(folds.SUM, cast(x, FLOAT64), FLOAT64))
    return exact_sum(_exact_number(x))


@function("AVG", "MEAN", example="AVG(score)")
def mean(x: Expr, axis: Expr | None = None) -> Expr:
    """Of a scalar, the mean over the group: a float64 for numbers, and the share that is true for booleans. Times
    and intervals have a mean too. Of a tensor, ARRAY_AVG."""
    if x.rank or axis:
        return reductions.row_mean(x, axis)
    if x.dtype == INTERVAL:
        return mean_interval(x)
    if x.dtype.is_time:
        return mean_time(cast(x, DEFAULT_TIMESTAMP) if x.dtype == DATE else x)
    if x.dtype == JSON:
        x = cast(x, FLOAT64)  # its nulls do not count
    if x.dtype.kind == "float":
        return arithmetic("/", total(x), count(x))
    return exact_mean(_exact_number(x))


def _extreme(fold: Fold, x: Expr) -> Expr:
    require_typed(x, f"{fold.name.upper()} of")
    require_comparable(x, f"{fold.name.upper()} of")
    if x.dtype.is_coded or x.dtype.is_wide:  # no ufunc compares these
        return gathered(fold.name, "first", x, x.type, not_null=[x], order=[Ordering(x, fold is folds.MAX)])
    dtype = INT64 if x.dtype == NULL else common_type([x])
    state = merged(fold, cast(x, dtype), dtype)
    return unless_fewer(1, x, replace(state, type=replace(x.type, dtype=dtype)))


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
    return unless_fewer(1, x, merged(folds.PRODUCT, as_float(x), FLOAT64))


@function("BOOL_AND", example="BOOL_AND(score > 0)")
def always(test: Expr) -> Expr:
    """Whether the test is true in every row."""
    return unless_fewer(1, test, merged(folds.ALL, condition(test), BOOL))


@function("BOOL_OR", example="BOOL_OR(score > 0.5)")
def ever(test: Expr) -> Expr:
    """Whether the test is true in any row."""
    return unless_fewer(1, test, merged(folds.ANY, condition(test), BOOL))


def _bitwise(fold: Fold, x: Expr) -> Expr:
    require_scalar(x)
    if not (x.dtype.is_integer or x.dtype == NULL):
        raise mismatch("an integer", x)
    dtype = INT64 if x.dtype in (NULL, INT128) else x.dtype
    return unless_fewer(1, x, merged(fold, cast(x, dtype), dtype))


@function("BIT_AND", example="BIT_AND(id)")
def common_bits(x: Expr) -> Expr:
    """The bits that are set in every integer."""
    return _bitwise(folds.BIT_AND, x)


@function("BIT_OR", example="BIT_OR(id)")
def all_bits(x: Expr) -> Expr:
    """The bits that are set in any integer."""
    return _bitwise(folds.BIT_OR, x)


@function("BIT_XOR", example="BIT_XOR(id)")
def odd_bits(x: Expr) -> Expr:
    """The bits that are set in an odd number of the integers."""
    return _bitwise(folds.BIT_XOR, x)


def _require_fixed_shape(tensor: Expr) -> None:
    require_numbers(tensor)
    if not tensor.rank or tensor.type.fixed_shape is None:
        raise mismatch("a tensor that has the same shape in every row of its dataset", tensor)


@function("ELEMENTWISE_AVG", example="ELEMENTWISE_AVG(embedding)")
def elementwise_mean(tensor: Expr) -> Expr:
    """The mean of each element over the group, as float64. The tensor must have a fixed shape."""
    _require_fixed_shape(tensor)
    totals = merged(folds.SUM, cast(tensor, FLOAT64), FLOAT64)
    return unless_fewer(1, tensor, arithmetic("/", totals, count(tensor)))


@function("ELEMENTWISE_SUM", example="ELEMENTWISE_SUM(t)")
def elementwise_total(tensor: Expr) -> Expr:
    """The sum of each element over the group, as int64 or float64. The tensor must have a fixed shape."""
    _require_fixed_shape(tensor)
    if tensor.dtype.kind == "float" or tensor.dtype.numpy.itemsize < 8:
        dtype = FLOAT64 if tensor.dtype.kind == "float" else INT64
        return unless_fewer(1, tensor, merged(_TENSOR_SUM, cast(tensor, dtype), dtype))
    halves = (elementwise("half", half, INT64, tensor) for half in (wide_integers.low_half, wide_integers.high_half))
    sums = (merged(_TENSOR_SUM, half, INT64) for half in halves)
    fault = "integer overflow in ELEMENTWISE_SUM"
    return unless_fewer(1, tensor, elementwise("sum", wide_integers.join_to_int64, INT64, *sums, fault=fault))


def _elementwise_extreme(fold: Fold, tensor: Expr) -> Expr:
    _require_fixed_shape(tensor)
    dtype = INT64 if tensor.dtype == NULL else common_type([tensor])
    result = replace(rearranged_type(tensor.type, tensor.type.shape), dtype=dtype)
    return unless_fewer(1, tensor, replace(merged(fold, cast(tensor, dtype), dtype), type=result))


@function("ELEMENTWISE_MIN", example="ELEMENTWISE_MIN(embedding)")
def elementwise_least(tensor: Expr) -> Expr:
    """The least value of each element over the group. The tensor must have a fixed shape."""
    return _elementwise_extreme(folds.MIN, tensor)


@function("ELEMENTWISE_MAX", example="ELEMENTWISE_MAX(embedding)")
def elementwise_greatest(tensor: Expr) -> Expr:
    """The greatest value of each element over the group. The tensor must have a fixed shape."""
    return _elementwise_extreme(folds.MAX, tensor)
