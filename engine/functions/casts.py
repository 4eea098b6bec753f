"""Conversions between types. One that would change a value by more than rounding is an error."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from tql.engine.functions.building import constant, elementwise, null_of
from tql.engine.functions.primitives import select
from tql.engine.functions.special_casts import special_cast
from tql.engine.functions.wide_integers import wide_to_float, wide_to_int64
from tql.engine.plan.expressions import Columnwise, Constant, Expr, Map
from tql.storage.columns.column import Column, as_dictionary, typed_if_empty
from tql.storage.columns.python import for_user
from tql.storage.columns.types import BOOL, FLOAT32, FLOAT64, INT64, INT128, NULL, TEXT, ColumnType, DataType
from tql.storage.errors import ExecutionError

_TRUTH = dict.fromkeys(["true", "t", "1", "yes", "y"], True) | dict.fromkeys(["false", "f", "0", "no", "n"], False)


def cast(expr: Expr, target: DataType) -> Expr:
    source, result = expr.dtype, ColumnType(target, expr.type.shape)
    if source == target:
        return expr
    if isinstance(expr, Constant) and (known := _cast_constant(expr, target)) is not None:
        return known
    if source == NULL:
        return Columnwise(result, "cast", typed_if_empty, (target,), args=(expr,)) if expr.rank else null_of(result)
    if not (source.is_basic and target.is_basic):
        return special_cast(expr, target)
    if target == TEXT:
        return Columnwise(result, "cast", _to_text, (source,), args=(expr,))
    if source == TEXT:
        return Columnwise(result, "cast", _from_text, (target,), args=(expr,))
    if source == INT128:
        via, convert = (INT64, wide_to_int64) if target.is_integer else (FLOAT64, wide_to_float)
        return cast(Columnwise(ColumnType(via), "cast", convert, args=(expr,)), target)
    if target == BOOL:
        return elementwise("cast", _is_nonzero, BOOL, expr)
    if _always_fits(source, target):
        return elementwise("cast", _same, target, expr)
    fault = f"the value {{0}} does not fit in {target}"
    if target.kind == "float":
        largest = constant(float(np.finfo(target.numpy).max), FLOAT64)
        return elementwise("cast", _finite_within, target, cast(expr, FLOAT64), largest, fault=fault)
    limits = np.iinfo(target.numpy)
    if source.kind == "float":
        bounds = constant(float(limits.min), FLOAT64), constant(float(limits.max + 1), FLOAT64)
        return elementwise("cast", _rounded_within, target, cast(expr, FLOAT64), *bounds, fault=fault)
    own = np.iinfo(source.numpy)
    bounds = constant(max(limits.min, own.min), source), constant(min(limits.max, own.max), source)
    return elementwise("cast", _within, target, expr, *bounds, fault=fault)


def without_meaning(expr: Expr) -> Expr:
    """Class labels as plain numbers, which no longer compare by name."""
    return elementwise("cast", _same, expr.dtype, expr) if expr.type.holds_labels else expr


def without_lossless_casts(expr: Expr) -> Expr:
    while isinstance(expr, Map) and expr.body is _same and _is_lossless(expr.args[0].dtype, expr.dtype):
        expr = expr.args[0]
    return expr


def _is_lossless(source: DataType, target: DataType) -> bool:
    rounds = source.is_integer and target.kind == "float" and source.numpy.itemsize >= target.numpy.itemsize
    return bool(np.can_cast(source.numpy, target.numpy)) and not rounds


def _always_fits(source: DataType, target: DataType) -> bool:
    return bool(np.can_cast(source.numpy, target.numpy)) or (source.is_integer and target in (FLOAT32, FLOAT64))


def holds(dtype: DataType, value: Any) -> bool:
    """Whether a number type has room for a constant's value. Floats may be rounded."""
    array = np.asarray(value)
    if not array.size or value is None:
        return True
    if dtype.kind == "float":
        return bool((np.abs(array[np.isfinite(array)].astype(float)) <= float(np.finfo(dtype.numpy).max)).all())
    limits = np.iinfo(dtype.numpy)
    return array.dtype.kind != "f" and limits.min <= int(array.min()) and int(array.max()) <= limits.max


def _cast_constant(expr: Constant, target: DataType) -> Constant | None:
    result = ColumnType(target, expr.type.shape)
    if expr.value is None:
        return replace(expr, type=result, adapts="never")
    if not (expr.dtype.is_basic and expr.dtype != TEXT and target.is_number and holds(target, expr.value)):
        return None
    value = np.asarray(expr.value).astype(target.numpy)
    return Constant(result, value if expr.rank else value.item(), span=expr.span)


def _same(x: Any) -> Any:
    return x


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


def _to_text(column: Column, source: DataType) -> Column:
    values = for_user(column, source).values
    # Python spells floats as DuckDB does, and Arrow does not.
    flat, is_float = values.reshape(-1), source.kind == "float"
    bits = flat.view(f"u{flat.itemsize}") if is_float else flat  # keeps -0.0 apart from 0.0
    _, firsts, codes = np.unique(bits, return_index=True, return_inverse=True)
    texts = [repr(float(str(value))) if is_float else str(value).lower() for value in flat[firsts]]
    return column.with_values(codes.astype(np.int32).reshape(values.shape), as_dictionary(pa.array(texts, pa.string())))


def _from_text(column: Column, target: DataType) -> Column:
    coded = column.strings().dictionary_encode()
    numbers = np.array([_parse(text, target) for text in coded.dictionary.to_pylist()], target.numpy)
    return column.with_values(numbers[coded.indices.to_numpy()].reshape(column.values.shape))


def _parse(text: str, target: DataType) -> Any:
    from decimal import ROUND_HALF_UP, Decimal

    try:
        if target == BOOL:
            return _TRUTH[text.strip().lower()]
        if text.isascii() and target.kind == "float":
            if holds(target, number := float(text)) and (math.isfinite(number) or "n" in text.lower()):
                return number
        elif text.isascii() and abs(exact := Decimal(text)) < 2**64:
            whole = int(exact.to_integral_value(ROUND_HALF_UP))
            if np.iinfo(target.numpy).min <= whole <= np.iinfo(target.numpy).max:
                return whole
    except (KeyError, ValueError, ArithmeticError):
        pass
    raise ExecutionError(f"the text {text!r} cannot be converted to {target}")
