"""Exact sums of integers and decimals. Each 32 bits of the values are summed apart, in int64 folds."""

from __future__ import annotations

from typing import Any

import numpy as np

from tql.engine.functions import wide_integers
from tql.engine.functions.aggregate_states import count_of, merged
from tql.engine.functions.building import constant, elementwise
from tql.engine.plan import accumulators as folds
from tql.engine.plan.expressions import Columnwise, Expr
from tql.storage.columns.column import Column, DenseColumn
from tql.storage.columns.intervals import DAY, DAYS_IN_MONTH, interval_array, interval_parts
from tql.storage.columns.scaled import as_integers, as_wide
from tql.storage.columns.types import (
    FLOAT64,
    INT64,
    INT128,
    MOST_DIGITS,
    WIDE_INTEGER,
    ColumnType,
    DataType,
    decimal_type,
)
from tql.storage.errors import ExecutionError

_DIGITS_IN_32_BITS = 9
_LOW_BITS = 0xFFFFFFFF


def exact_sum(x: Expr) -> Expr:
    """An int128, or a decimal of 38 digits. NULL if there are no values."""
    dtype = decimal_type(MOST_DIGITS, x.dtype.scale) if x.dtype.kind == "decimal" else INT128
    args = (count_of(x), *(merged(folds.SUM, part, INT64) if part else constant(0) for part in _parts(x)))
    return Columnwise(ColumnType(dtype), "sum", _joined, (dtype,), makes_nulls=True, args=args)


def exact_mean(x: Expr) -> Expr:
    args = (exact_sum(x), count_of(x))
    return Columnwise(ColumnType(FLOAT64), "avg", _quotient, (x.dtype.scale,), args=args)


def mean_time(x: Expr) -> Expr:
    """Of timestamps, rounded to their unit."""
    return Columnwise(ColumnType(x.dtype), "avg", _rounded_quotient, args=(exact_sum(x), count_of(x)))


def mean_interval(x: Expr) -> Expr:
    parts = (Columnwise(ColumnType(INT64), "part", _interval_part, (index,), args=(x,)) for index in range(3))
    return Columnwise(x.type, "avg", _interval_quotient, args=(count_of(x), *map(exact_sum, parts)))


def _parts(x: Expr) -> list[Expr | None]:
    if x.dtype.is_wide:
        return [Columnwise(ColumnType(INT64), "quarter", _quarter, (index,), args=(x,)) for index in range(4)]
    if x.dtype.numpy.itemsize <= 4 or 0 < x.dtype.precision <= _DIGITS_IN_32_BITS:
        return [x, None]
    return [elementwise("half", half, INT64, x) for half in (wide_integers.low_half, wide_integers.high_half)]


def _quarter(column: Column, index: int) -> Column:
    limb = as_wide(column.values)["low" if index < 2 else "high"]
    return DenseColumn((limb >> 32 if index % 2 else limb & _LOW_BITS).astype(np.int64))


def _joined(counts: Column, *arguments: Any) -> Column:
    """The arguments are the sums of two or four parts, lowest first, and the type of the result."""
    *parts, dtype = arguments
    sums = wide_integers.join_halves(parts[0], parts[1], counts)
    if len(parts) == 4:
        sums = _with_upper_parts(sums, parts[2], parts[3], dtype)
    return sums if dtype == INT128 else sums.astype(WIDE_INTEGER)


def _with_upper_parts(lower: Column, third: Column, fourth: Column, dtype: DataType) -> Column:
    wide = as_wide(lower.values).copy()
    wide["high"], overflowed = wide_integers.join_to_int64(third.values + wide["high"], fourth.values.astype(np.int64))
    low, high = dtype.limits
    near_limits = as_integers(wide[(wide["high"] <= low >> 64) | (wide["high"] >= high >> 64)])
    if overflowed.any() or ((near_limits < low) | (near_limits > high)).any():
        raise ExecutionError(f"the sum does not fit in {dtype}", hint="Sum CAST(x AS DOUBLE) instead.")
    narrow = wide["low"].astype(np.int64)
    return lower.with_values(narrow if (wide["high"] == narrow >> 63).all() else wide)


def _quotient(sums: Column, counts: Column, scale: int) -> Column:
    """In extended precision where the processor has it, as in DuckDB, so that the last bit agrees."""
    wide = as_wide(sums.values)
    low = wide["low"].astype(np.int64)  # signed, or a small negative sum would be the difference of huge floats
    totals = (wide["high"].astype(np.longdouble) + (low < 0)) * 2.0**64 + low.astype(np.longdouble)
    return DenseColumn((totals / (counts.values.astype(np.longdouble) * float(10**scale))).astype(np.float64))


def _rounded_quotient(sums: Column, counts: Column) -> Column:
    totals, terms = as_integers(sums.values), counts.values.astype(np.int64)
    return DenseColumn((totals // terms + (2 * (totals % terms) > terms)).astype(np.int64))


def _interval_part(column: Column, index: int) -> Column:
    return DenseColumn(interval_parts(column.values)[index].copy())


def _interval_quotient(counts: Column, *sums: Column) -> Column:
    """What is left of the months spills into days, and of the days into microseconds."""
    terms, parts, spilled = counts.values.astype(object), [], np.zeros(len(counts), object)
    for column, next_units in zip(sums, (DAYS_IN_MONTH, DAY, 0), strict=True):
        totals = as_integers(column.values) + spilled
        parts.append(np.sign(totals) * (abs(totals) // terms))
        spilled = (totals - parts[-1] * terms) * next_units
    return DenseColumn(interval_array(*(part.astype(np.int64) for part in parts))[0])
