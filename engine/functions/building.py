"""The small steps from which functions are composed."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from tql.engine.plan.expressions import Case, Constant, Expr, Map
from tql.storage.columns.types import BOOL, INT64, NULL, ColumnType, DataType, Shape, format_shape
from tql.storage.errors import BindError, UnsupportedError


def constant(value: Any, dtype: DataType = INT64) -> Constant:
    return Constant(ColumnType(dtype), value)


def null_of(column_type: ColumnType) -> Constant:
    return Constant(column_type, None)


def is_untyped_null(expr: Expr) -> bool:
    """NULL itself, or a tensor that has only ever held NULL: it stands for a value of any type and rank."""
    return expr.dtype == NULL and not expr.rank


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
    return ColumnType(dtype, tuple(shape), "bbox" if is_boxes else "generic")


def elementwise(name: str, body: Callable[..., Any], dtype: DataType, *args: Expr, fault: str | None = None) -> Expr:
    return Map(broadcast_type(dtype, args), name, body, fault, args=args)


def null_unless(condition: Expr, value: Expr) -> Expr:
    assert condition.dtype == BOOL
    return Case(value.type, args=(condition, value, null_of(value.type)))


def with_shape(column_type: ColumnType, shape: Shape) -> ColumnType:
    """The type of some of a tensor's elements. Labels stay labels; any other htype describes a whole sample."""
    htype = re.sub(r"link\[(\w+)\]", r"\1", column_type.htype)  # a part of a linked file is no link
    if len(shape) != column_type.rank or "polygon" in htype:
        htype = "class_label" if column_type.holds_labels else "generic"
    return replace(column_type, shape=shape, htype=htype)


def mismatch(expected: str, arg: Expr, hint: str | None = None) -> BindError:
    return BindError(f"expected {expected}, but this is {arg.type}", arg.span, hint)


def require_numbers(*args: Expr) -> None:
    for arg in args:
        if arg.dtype.kind in ("decimal", "complex") or arg.dtype.is_time:
            hint = "Convert it with CAST(... AS DOUBLE)." if arg.dtype.kind == "decimal" else None
            raise UnsupportedError(f"computing with {arg.dtype} is not supported", arg.span, hint)
        # A mask counts as 0 and 1, as in NumPy. A lone boolean does not, as in SQL.
        if not (arg.dtype.is_number or arg.dtype == NULL or (arg.dtype == BOOL and arg.rank)):
            raise mismatch("a number", arg, "Convert it with CAST, if that is what you mean.")


def require_comparable(arg: Expr, action: str) -> None:
    """Complex numbers have no order, and equal JSON values may differ in their text."""
    if arg.dtype.kind in ("complex", "json"):
        hint = "CAST(... AS TEXT) gives its text." if arg.dtype.kind == "json" else None
        raise UnsupportedError(f"{action} {arg.dtype} is not supported", arg.span, hint)


def require_tensor(arg: Expr) -> None:
    if not arg.rank:
        raise mismatch("a tensor", arg)


def integer_constant(arg: Expr, role: str) -> int:
    if not isinstance(arg, Constant) or not arg.dtype.is_integer or arg.rank or arg.value is None:
        raise BindError(f"{role} must be an integer that is the same for every row", arg.span)
    return int(arg.value)
