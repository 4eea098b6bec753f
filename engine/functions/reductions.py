"""Reductions within a row: of all of a tensor's elements, or along one axis."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tql.engine.functions import wide_integers
from tql.engine.functions.arithmetic import divide_floats, multiply_floats, subtract_floats
from tql.engine.functions.building import (
    constant,
    elementwise,
    integer_constant,
    is_untyped_null,
    null_unless,
    require_comparable,
    require_numbers,
    require_tensor,
    with_shape,
)
from tql.engine.functions.casts import cast
from tql.engine.functions.comparison import compare
from tql.engine.functions.logic import connect, truth
from tql.engine.functions.numeric import square_root
from tql.engine.functions.promotion import common_type
from tql.engine.functions.registry import function
from tql.engine.plan import accumulators as folds
from tql.engine.plan.accumulators import Fold
from tql.engine.plan.expressions import Columnwise, Expr, Reduce, Size
from tql.engine.vectorized.ordering import sort_arrays, sorted_rows
from tql.engine.vectorized.reductions import reduce_rows
from tql.storage.columns.column import Column, DenseColumn
from tql.storage.columns.types import BOOL, BYTES, FLOAT64, INT64, NULL, ColumnType, DataType
from tql.storage.errors import BindError

Axes = tuple[int, ...]


def _within_row(build: Callable[[Expr, Axes], Expr]) -> Callable[..., Expr]:
    """Give a reduction the signature `(tensor, [axis])`."""

    def reduction(tensor: Expr, axis: Expr | None = None) -> Expr:
        if is_untyped_null(tensor):
            return tensor
        require_tensor(tensor)
        if axis is None:
            return build(tensor, tuple(range(tensor.rank)))
        number = integer_constant(axis, "an axis")
        if not -tensor.rank <= number < tensor.rank:
            raise BindError(f"a {tensor.type} has no axis {number}", axis.span, "Axes are counted from 0.")
        return build(tensor, (number % tensor.rank,))

    reduction.__doc__ = build.__doc__
    return reduction


def fold_axes(fold: Fold, tensor: Expr, axes: Axes, dtype: DataType, keep_axes: bool = False) -> Reduce:
    lengths = enumerate(tensor.type.shape)
    shape = tuple(1 if axis in axes else length for axis, length in lengths if keep_axes or axis not in axes)
    return Reduce(ColumnType(dtype, shape), fold, axes, keep_axes, args=(tensor,))


def size_along(tensor: Expr, axes: Axes) -> Expr:
    return Size(ColumnType(INT64), axes, args=(tensor,))


def _has_more_than(count: int, tensor: Expr, axes: Axes) -> Expr:
    return compare(">", size_along(tensor, axes), constant(count))


def _half_sums(tensor: Expr, axes: Axes) -> list[Expr]:
    halves = (elementwise("half", half, INT64, tensor) for half in (wide_integers.low_half, wide_integers.high_half))
    return [fold_axes(folds.SUM, half, axes, INT64) for half in halves]


@function("ARRAY_SUM", example="ARRAY_SUM(images, 2)")
@_within_row
def row_sum(tensor: Expr, axes: Axes) -> Expr:
    """The sum within the row, as int64 or float64; 0 if the tensor is empty."""
    require_numbers(tensor)
    if tensor.dtype.kind == "float":
        return fold_axes(folds.SUM, tensor, axes, FLOAT64)
    if tensor.dtype.numpy.itemsize < 8:
        return fold_axes(folds.SUM, tensor, axes, INT64)
    fault = "integer overflow in the sum of a tensor"
    return elementwise("sum", wide_integers.join_to_int64, INT64, *_half_sums(tensor, axes), fault=fault)


def _mean(tensor: Expr, axes: Axes, keep_axes: bool = False) -> Expr:
    is_small = tensor.dtype.kind != "float" and tensor.dtype.numpy.itemsize < 8  # their sum is exact, and faster
    total = cast(fold_axes(folds.SUM, tensor, axes, INT64 if is_small else FLOAT64, keep_axes), FLOAT64)
    return elementwise("/", divide_floats, FLOAT64, total, cast(size_along(tensor, axes), FLOAT64))


@function("ARRAY_AVG", example="ARRAY_AVG(images)")
@_within_row
def row_mean(tensor: Expr, axes: Axes) -> Expr:
    """The mean within the row; NULL if there is nothing to average."""
    require_numbers(tensor)
    return null_unless(_has_more_than(0, tensor, axes), _mean(tensor, axes))


def _extreme(fold: Fold, tensor: Expr, axes: Axes) -> Expr:
    require_comparable(tensor, f"{fold.name.upper()} of")
    if tensor.dtype.is_wide or tensor.dtype == BYTES:
        ranked = fold_axes(fold, tensor, axes, INT64)
        found = Columnwise(replace(ranked.type, dtype=tensor.dtype), fold.name, _by_rank, (ranked,), args=(tensor,))
        return null_unless(_has_more_than(0, tensor, axes), found)
    if not tensor.dtype.is_scaled:
        require_numbers(tensor)
    dtype = INT64 if tensor.dtype == NULL else common_type([tensor])
    result = fold_axes(fold, cast(tensor, dtype), axes, dtype)
    result = replace(result, type=replace(with_shape(tensor.type, result.type.shape), dtype=dtype))
    return null_unless(_has_more_than(0, tensor, axes), result)


def _by_rank(column: Column, reduction: Reduce) -> Column:
    """The extremes of values that no ufunc compares, found among their positions in sorted order."""
    elements = column.values.reshape(-1) if column.values.size else np.zeros(1, column.values.dtype)
    order = sorted_rows(sort_arrays(DenseColumn(elements, None, column.dictionary)))
    ranks = np.argsort(order)[: column.values.size].reshape(column.values.shape)
    best = reduce_rows(reduction, column.with_values(ranks))
    # An empty row has no rank, and any value will do for it.
    return best.with_values(elements[order.take(best.values, mode="clip")], column.dictionary)


@function("ARRAY_MIN", "AMIN", example="ARRAY_MIN(boxes, 0)")
@_within_row
def row_min(tensor: Expr, axes: Axes) -> Expr:
    """The least element within the row; NULL if there is none."""
    return _extreme(folds.MIN, tensor, axes)


@function("ARRAY_MAX", "AMAX", example="ARRAY_MAX(boxes[:, 2])")
@_within_row
def row_max(tensor: Expr, axes: Axes) -> Expr:
    """The greatest element within the row; NULL if there is none."""
    return _extreme(folds.MAX, tensor, axes)


@_within_row
def row_product(tensor: Expr, axes: Axes) -> Expr:
    require_numbers(tensor)
    return fold_axes(folds.PRODUCT, tensor, axes, FLOAT64)


@_within_row
def row_deviation(tensor: Expr, axes: Axes) -> Expr:
    require_numbers(tensor)
    # Two passes: a sum of squares would lose every digit when the mean is large.
    mean = _mean(tensor, axes, keep_axes=len(axes) < tensor.rank)
    distance = elementwise("-", subtract_floats, FLOAT64, cast(tensor, FLOAT64), mean)
    squares = fold_axes(folds.SUM, elementwise("*", multiply_floats, FLOAT64, distance, distance), axes, FLOAT64)
    freedom = elementwise(
        "-", subtract_floats, FLOAT64, cast(size_along(tensor, axes), FLOAT64), constant(1.0, FLOAT64)
    )
    deviation = square_root(elementwise("/", divide_floats, FLOAT64, squares, freedom))
    return null_unless(_has_more_than(1, tensor, axes), deviation)


@function("ANY", example="ANY(boxes[:, 2] > 50)")
@_within_row
def row_any(tensor: Expr, axes: Axes) -> Expr:
    """Whether any element is true; false if the tensor is empty."""
    return fold_axes(folds.ANY, truth(tensor), axes, BOOL)


@function("ALL", example="ALL(boxes[:, 2] > 50)")
@_within_row
def row_all(tensor: Expr, axes: Axes) -> Expr:
    """Whether every element is true; true if the tensor is empty."""
    return fold_axes(folds.ALL, truth(tensor), axes, BOOL)


@function("ALL_STRICT", example="ALL_STRICT(boxes[:, 2] > 50)")
@_within_row
def row_all_strict(tensor: Expr, axes: Axes) -> Expr:
    """As ALL, but false if the tensor is empty."""
    return connect("and", [fold_axes(folds.ALL, truth(tensor), axes, BOOL), _has_more_than(0, tensor, axes)])


@function("COUNT_NONZERO", example="COUNT_NONZERO(boxes[:, 2] > 50)")
@_within_row
def row_count_nonzero(tensor: Expr, axes: Axes) -> Expr:
    """How many elements are true, or not zero."""
    return fold_axes(folds.SUM, truth(tensor), axes, INT64)
