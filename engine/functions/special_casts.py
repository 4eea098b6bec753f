"""Conversions from and to the types that are not basic: dates, timestamps, decimals, bytes, JSON and complex."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from tql.engine.plan.expressions import Columnwise, Expr
from tql.storage.columns.column import Column, as_dictionary
from tql.storage.columns.scaled import as_integers, rescaled
from tql.storage.columns.spelling import spelled, texts_of
from tql.storage.columns.types import COMPLEX128, FLOAT32, FLOAT64, TEXT, ColumnType, DataType
from tql.storage.errors import ExecutionError, UnsupportedError


def special_cast(expr: Expr, target: DataType) -> Expr:
    """Between scaled types, this is asked only for a target whose step is no coarser."""
    source = expr.dtype
    convert: Callable[[Column, DataType, DataType], Column]
    if target == TEXT and source.kind != "complex":
        convert = _to_text
    elif source.kind == "decimal" and target in (FLOAT32, FLOAT64):
        convert = _to_float
    elif target.is_scaled and (source.is_scaled or source.is_integer) and source.is_time == target.is_time:
        convert = _to_finer_steps
    elif source.kind == "complex" and target == COMPLEX128:
        convert = _to_complex
    else:
        hint = "A decimal converts to DOUBLE, FLOAT or text." if source.kind == "decimal" else None
        raise UnsupportedError(f"converting {source} to {target} is not supported", hint=hint)
    return Columnwise(ColumnType(target, expr.type.shape), "cast", convert, (source, target), args=(expr,))


def _to_text(column: Column, source: DataType, _target: DataType) -> Column:
    if source.kind == "json":
        return column
    texts = spelled(column, source).values.reshape(-1).tolist()
    if source.kind == "decimal" and source.precision == source.scale:  # DuckDB writes only the type's own digits
        texts = [text.replace("0.", ".") for text in texts]
    codes = np.arange(len(texts), dtype=np.int32).reshape(column.values.shape)
    return column.with_values(codes, as_dictionary(pa.array(texts, pa.large_string())))


def _to_float(column: Column, source: DataType, target: DataType) -> Column:
    """In DuckDB's steps, so that the last bit agrees: large values have their whole part converted apart."""
    numbers, power = as_integers(column.values), 10**source.scale
    divisor, exact = target.numpy.type(power), 2 ** (np.finfo(target.numpy).nmant + 1)
    floats = numbers.astype(target.numpy) / divisor
    if source.scale and (is_large := (numbers > exact) | (numbers < -exact)).any():
        large = numbers[is_large].astype(object if source.is_wide else np.int64)
        whole, rest = (part.astype(target.numpy) for part in (abs(large) // power, abs(large) % power))
        floats[is_large] = np.copysign(whole + rest / divisor, floats[is_large])
    return column.with_values(floats.reshape(column.values.shape))


def _to_finer_steps(column: Column, source: DataType, target: DataType) -> Column:
    if source.step == target.step and not source.is_wide and source.limits[1] <= target.limits[1]:
        return column.astype(target.numpy)
    values, failed = rescaled(column.values, source, target)
    if failed.any():
        first = column.values[failed][:1]
        shown = texts_of(first, source)[0] if source.is_scaled else as_integers(first)[0]
        raise ExecutionError(f"the value {shown} does not fit in {target}")
    return column.with_values(values)


def _to_complex(column: Column, _source: DataType, target: DataType) -> Column:
    return column.astype(target.numpy)
