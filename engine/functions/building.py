"""The small steps from which functions are composed."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tql.engine.functions.box_formats import format_of_elementwise
from tql.engine.plan.expressions import Case, Columnwise, Constant, Expr, Map
from tql.engine.vectorized.broadcasting import aligned
from tql.storage.columns.column import Column, as_dictionary
from tql.storage.columns.spelling import text_of
from tql.storage.columns.types import BOOL, INT64, NULL, ColumnType, DataType, Shape, format_shape
from tql.storage.errors import BindError, ExecutionError, UnsupportedError

LABEL_HINT = "CLASS_NAME(...) gives a label's name."
JSON_HINT = "Say what it holds: meta['n']::DOUBLE for numbers, or meta->>'name' for text."


def constant(value: Any, dtype: DataType = INT64) -> Constant:
    return Constant(ColumnType(dtype), value)


def null_of(column_type: ColumnType) -> Constant:
    return Constant(column_type, None)


def is_untyped_null(expr: Expr) -> bool:
    """NULL itself, or a tensor that has only ever held NULL: it stands for a value of any type and rank."""
    return expr.dtype == NULL and not expr.rank


def is_null_constant(expr: Expr) -> bool:
    return isinstance(expr, Constant) and expr.value is None


def broadcast_type(dtype: DataType, args: Sequence[Expr]) -> ColumnType:
    rank = max(arg.rank for arg in args)
    shape: list[int | None] = []
    for axis in range(-rank, 0):
        lengths = {arg.type.shape[axis] for arg in args if arg.rank >= -axis} - {1}
        if len(lengths - {None}) > 1:
            listed = " and ".join(format_shape(arg.type.shape) for arg in args if arg.rank)
            raise BindError(f"the shapes {listed} do not broadcast")
        shape.append(next(iter(lengths - {None} or lengths), 1))
    # Scaled or shifted boxes are still boxes, and are still batched as a list.
    is_boxes = rank == 2 and dtype.is_number and any(arg.type.htype == "bbox" for arg in args)
    box_format = format_of_elementwise(args, tuple(shape)) if dtype.is_number else None
    return ColumnType(dtype, tuple(shape), "bbox" if is_boxes else "generic", box_format=box_format)


def elementwise(name: str, body: Callable[..., Any], dtype: DataType, *args: Expr, fault: str | None = None) -> Expr:
    """Beside a NULL constant it is NULL, and the other arguments are never evaluated, as in DuckDB."""
    result = broadcast_type(dtype, args)
    return null_of(result) if any(map(is_null_constant, args)) else Map(result, name, body, fault, args=args)


def columnwise(
    name: str,
    function: Callable[..., Column],
    dtype: DataType,
    *args: Expr,
    parameters: tuple[Any, ...] = (),
    may_fail: bool = False,
) -> Expr:
    """As `elementwise`, for what a fused loop cannot do."""
    result = broadcast_type(dtype, args)
    if any(map(is_null_constant, args)):
        return null_of(result)
    return Columnwise(result, name, function, parameters, may_fail=may_fail or may_not_broadcast(args), args=args)


def may_not_broadcast(args: Sequence[Expr]) -> bool:
    tensors = [arg for arg in args if arg.rank]
    return len(tensors) > 1 and any(None in tensor.type.shape for tensor in tensors)


def of_arrays(
    name: str,
    compute: Callable[..., Any],
    dtype: DataType,
    *args: Expr,
    options: tuple[Any, ...] = (),
    fault: str | None = None,
) -> Expr:
    """As `elementwise`, but `compute(*flat arrays, *options)` may use all of NumPy, and gives text as Arrow's."""
    parameters = (compute, tuple(arg.dtype for arg in args), dtype, options, fault)
    return columnwise(name, _on_arrays, dtype, *args, parameters=parameters, may_fail=fault is not None)


def _on_arrays(*arguments: Any) -> Column:
    *columns, compute, sources, dtype, options, fault = arguments
    shaped, layout = aligned([column.astype(source.numpy) for column, source in zip(columns, sources, strict=True)])
    arrays = [array.reshape(-1) for array in shaped]
    values = compute(*arrays, *options)
    if fault is not None:
        values, failed = values
        if failed.any():
            raise ExecutionError(fault.format(*map(text_of, (array[np.argmax(failed)] for array in arrays), sources)))
    return with_elements(layout, values, dtype)


def with_elements(layout: Column, flat: Any, dtype: DataType) -> Column:
    """A column of the layout's shapes, from a flat array: Arrow's for text and bytes, and otherwise NumPy's."""
    if dtype.is_coded:
        return layout.with_values(
            np.arange(len(flat), dtype=np.int32).reshape(layout.values.shape), as_dictionary(flat)
        )
    return layout.with_values(np.asarray(flat).astype(dtype.numpy, copy=False).reshape(layout.values.shape))


def null_unless(condition: Expr, value: Expr) -> Expr:
    assert condition.dtype == BOOL
    return Case(value.type, args=(condition, value, null_of(value.type)))


def with_shape(column_type: ColumnType, shape: Shape) -> ColumnType:
    """The type of some of a tensor's elements. Labels and whole boxes stay so; other htypes describe a whole sample."""
    htype = re.sub(r"link\[(\w+)\]", r"\1", column_type.htype)  # a part of a linked file is no link
    if len(shape) != column_type.rank or "polygon" in htype:
        htype = "class_label" if column_type.holds_labels else "generic"
    box_format = column_type.box_format if shape[-1:] == column_type.shape[-1:] else None
    if box_format and htype == "generic" and len(shape) == 2 and column_type.rank != 2:
        htype = "bbox"
    return replace(column_type, shape=shape, htype=htype, box_format=box_format)


def mismatch(expected: str, arg: Expr, hint: str | None = None) -> BindError:
    hint = JSON_HINT if arg.dtype.kind == "json" and not arg.rank else hint
    return BindError(f"expected {expected}, but this is {arg.type}", arg.span, hint)


def require_numbers(*args: Expr) -> None:
    for arg in args:
        if arg.dtype.kind in ("decimal", "complex", "interval") or arg.dtype.is_time:
            hint = "Convert it with CAST(... AS DOUBLE)." if arg.dtype.kind == "decimal" else None
            raise UnsupportedError(f"computing with {arg.dtype} is not supported", arg.span, hint)
        # A mask counts as 0 and 1, as in NumPy. A lone boolean does not, as in SQL.
        if not (arg.dtype.is_number or arg.dtype == NULL or (arg.dtype == BOOL and arg.rank)):
            raise mismatch("a number", arg, "Convert it with CAST, if that is what you mean.")


def require_numbers_or_decimals(*args: Expr) -> None:
    require_numbers(*(arg for arg in args if arg.dtype.kind != "decimal"))


def text_constant(arg: Expr, role: str) -> str:
    if not isinstance(arg, Constant) or not isinstance(arg.value, str):
        raise BindError(f"{role} must be text that is the same for every row", arg.span)
    return arg.value


def require_comparable(arg: Expr, action: str) -> None:
    """Complex numbers have no order, and equal JSON values may differ in their text."""
    if arg.dtype.kind in ("complex", "json"):
        hint = JSON_HINT if arg.dtype.kind == "json" else None
        raise UnsupportedError(f"{action} {arg.dtype} is not supported", arg.span, hint)


def require_tensor(arg: Expr) -> None:
    if not arg.rank:
        raise mismatch("a tensor", arg)


def integer_constant(arg: Expr, role: str) -> int:
    if not isinstance(arg, Constant) or not arg.dtype.is_integer or arg.rank or arg.value is None:
        raise BindError(f"{role} must be an integer that is the same for every row", arg.span)
    return int(arg.value)
