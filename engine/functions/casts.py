"""Conversions between types. One that would change a value by more than rounding is an error."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from tql.engine.functions import limbs, rescaling
from tql.engine.functions.building import constant, elementwise, mismatch, null_of
from tql.engine.functions.conversions import Converted, by_column, by_element
from tql.engine.functions.from_json import from_json
from tql.engine.functions.from_text import from_text
from tql.engine.functions.primitives import select
from tql.engine.functions.rescaling import same
from tql.engine.functions.to_text import to_text
from tql.engine.plan.expressions import Columnwise, Constant, Expr, Map
from tql.storage.columns.column import Column, typed_if_empty
from tql.storage.columns.types import (
    BOOL,
    COMPLEX128,
    DATE,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT8,
    INT64,
    JSON,
    NULL,
    TEXT,
    ColumnType,
    DataType,
)
from tql.storage.errors import UnsupportedError


def cast(expr: Expr, target: DataType, is_try: bool = False) -> Expr:
    """With `is_try`, a value that cannot be converted gives NULL."""
    source, result = expr.dtype, ColumnType(target, expr.type.shape, box_format=expr.type.box_format)
    if source == target:
        return expr
    if isinstance(expr, Constant) and (known := _cast_constant(expr, target)) is not None:
        return known
    if source == NULL:
        return Columnwise(result, "cast", typed_if_empty, (target,), args=(expr,)) if expr.rank else null_of(result)
    if source.kind == "complex" and target == COMPLEX128:
        return by_column(expr, target, _widened, is_try=False)
    if TEXT in (source, target) and "complex" not in (source.kind, target.kind):
        return by_column(expr, target, to_text if target == TEXT else from_text, is_try=is_try and source == TEXT)
    if source == JSON and target.kind not in ("bytes", "complex"):
        return cast(from_json(expr, FLOAT64 if target.kind == "float" else target, is_try), target, is_try)
    if source.is_time and target.is_time:
        return rescaling.rescale(expr, target, "down" if target == DATE else "nearest", is_try)
    if not all(dtype.is_exact or dtype.kind in ("float", "bool") for dtype in (source, target)):
        raise UnsupportedError(f"converting {source} to {target} is not supported")
    if any(dtype.kind == "decimal" or dtype.is_wide for dtype in (source, target)):
        return _cast_decimal(expr, target, is_try)
    return _cast_number(expr, target, is_try)


def as_integer(arg: Expr) -> Expr:
    """An argument that counts something, as int64."""
    if not (arg.dtype.is_integer or arg.dtype == NULL or (isinstance(arg, Constant) and arg.dtype == TEXT)):
        raise mismatch("an integer", arg, "Convert it with CAST(... AS BIGINT).")
    return cast(arg, INT64)


def _cast_decimal(expr: Expr, target: DataType, is_try: bool) -> Expr:
    """From or to a decimal or an int128."""
    if target == BOOL:
        if expr.dtype.is_wide:
            return by_column(expr, BOOL, _nonzero_limbs, is_try=False)
        return elementwise("cast", _is_nonzero, BOOL, expr)
    if target.kind == "float":
        return cast(rescaling.to_float(expr, FLOAT64 if target == FLOAT16 else target), target, is_try)
    if expr.dtype.kind == "float":
        return rescaling.from_float(cast(expr, FLOAT64), target, is_try)
    return rescaling.rescale(cast(expr, INT8) if expr.dtype == BOOL else expr, target, is_try=is_try)


def _cast_number(expr: Expr, target: DataType, is_try: bool) -> Expr:
    source = expr.dtype
    if target == BOOL:
        return elementwise("cast", _is_nonzero, BOOL, expr)
    if _always_fits(source, target):
        return elementwise("cast", same, target, expr)
    if target.kind == "float":
        largest = constant(float(np.finfo(target.numpy).max), FLOAT64)
        return by_element(cast(expr, FLOAT64), target, _finite_within, largest, is_try=is_try)
    low, high = target.limits
    if source.kind == "float":
        bounds = constant(float(low), FLOAT64), constant(float(high + 1), FLOAT64)
        return by_element(cast(expr, FLOAT64), target, _rounded_within, *bounds, is_try=is_try)
    bounds = constant(max(low, source.limits[0]), source), constant(min(high, source.limits[1]), source)
    return by_element(expr, target, _within, *bounds, is_try=is_try)


def without_meaning(expr: Expr) -> Expr:
    """Class labels as plain numbers, which no longer compare by name."""
    return elementwise("cast", same, expr.dtype, expr) if expr.type.holds_labels else expr


def without_lossless_casts(expr: Expr) -> Expr:
    while isinstance(expr, Map) and expr.body is same and _is_lossless(expr.args[0].dtype, expr.dtype):
        expr = expr.args[0]
    return expr


def _is_lossless(source: DataType, target: DataType) -> bool:
    rounds = source.is_integer and target.kind == "float" and source.numpy.itemsize >= target.numpy.itemsize
    return bool(np.can_cast(source.numpy, target.numpy)) and not rounds


def _always_fits(source: DataType, target: DataType) -> bool:
    return bool(np.can_cast(source.numpy, target.numpy)) or (source.is_integer and target in (FLOAT32, FLOAT64))


def holds(dtype: DataType, value: Any) -> bool:
    """Whether a number type has room for a constant's value. Floats may be rounded."""
    if type(value) is int and dtype.is_integer:
        return dtype.limits[0] <= value <= dtype.limits[1]
    array = np.asarray(value)
    if not array.size or value is None:
        return True
    if dtype.kind == "float":
        return bool((np.abs(array[np.isfinite(array)].astype(float)) <= float(np.finfo(dtype.numpy).max)).all())
    return array.dtype.kind != "f" and dtype.limits[0] <= int(array.min()) and int(array.max()) <= dtype.limits[1]


def _cast_constant(expr: Constant, target: DataType) -> Constant | None:
    """The cases that need no evaluation, which keeps binding cheap."""
    source, result = expr.dtype, ColumnType(target, expr.type.shape, box_format=expr.type.box_format)
    if expr.value is None:
        return replace(expr, type=result, adapts="never")
    if source.is_exact and target.is_exact and not expr.rank and source.scale <= target.scale:
        value = expr.value * 10 ** (target.scale - source.scale)
        return Constant(result, value, span=expr.span) if target.limits[0] <= value <= target.limits[1] else None
    if source.kind == "decimal" and expr.adapts == "always" and target.kind == "float":
        expr, source = as_float_literal(expr), FLOAT64
    is_plain = (source.is_number or source == BOOL) and target.is_number and not (source.is_wide or target.is_wide)
    if not (is_plain and holds(target, expr.value)):
        return None
    value = np.asarray(expr.value).astype(target.numpy)
    return Constant(result, value if expr.rank else value.item(), span=expr.span)


def as_float_literal(literal: Constant) -> Constant:
    """A literal such as 0.1 as the nearest float, which still adapts to a narrower one."""
    value = None if literal.value is None else literal.value / 10**literal.dtype.scale
    return Constant(ColumnType(FLOAT64), value, "always", span=literal.span)


def _is_nonzero(x: Any) -> Any:
    return x != 0


def _within(x: Any, low: Any, high: Any) -> tuple[Any, Any]:
    return x, (x < low) | (x > high)


def _rounded_within(x: Any, low: Any, past_high: Any) -> tuple[Any, Any]:
    rounded = np.rint(x)
    failed = ~((rounded >= low) & (rounded < past_high))
    return select(failed, 0.0, rounded), failed


def _finite_within(x: Any, largest: Any) -> tuple[Any, Any]:
    return x, (np.abs(x) > largest) & np.isfinite(x)


def _nonzero_limbs(column: Column, _source: DataType, _target: DataType) -> Converted:
    return column.with_values(limbs.signs(limbs.narrowed(column.values)) != 0), None


def _widened(column: Column, _source: DataType, target: DataType) -> Converted:
    return column.astype(target.numpy), None
