"""Exact sums of 64-bit integers.

The low and the high 32 bits of each value are summed apart, in plain int64 folds that cannot
overflow and that a loop can vectorize. The halves are joined once, at the end. A joined column
is int64 if every sum fits, and has two 64-bit limbs otherwise.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tql.engine.functions.limbs import narrowed
from tql.engine.vectorized.broadcasting import aligned
from tql.storage.columns.column import Column, DenseColumn
from tql.storage.columns.types import WIDE_INTEGER, Array
from tql.storage.errors import ExecutionError

MOST_TERMS = 2**31 - 1


def low_half(x: Any) -> Any:
    return x & 0xFFFFFFFF


def high_half(x: Any) -> Any:
    return x >> 32


def join_to_int64(low: Any, high: Any) -> tuple[Any, Any]:
    carried = high + (low >> 32)
    return (carried << 32) | (low & 0xFFFFFFFF), (carried < -(2**31)) | (carried >= 2**31)


def join_halves(lows: Column, highs: Column, counts: Column) -> Column:
    """Sums from the sums of their halves. A sum of no values is NULL."""
    low, high, terms = (column.values.astype(np.int64) for column in (lows, highs, counts))
    if (terms > MOST_TERMS).any():
        raise ExecutionError(f"an exact sum can have at most {MOST_TERMS} terms", hint="Sum CAST(x AS DOUBLE) instead.")
    values, overflowed = join_to_int64(low, high)
    if overflowed.any():
        wide = np.empty(len(values), WIDE_INTEGER)
        wide["low"], wide["high"] = values.view(np.uint64), (high + (low >> 32)) >> 32
        values = wide
    return DenseColumn(values, None if terms.all() else terms > 0)


def wide_order(left: Column, right: Column) -> Column:
    """-1, 0 or 1 as the left integer is less than, equal to or greater than the right one."""
    arrays, layout = aligned([left, right])
    a, b = map(narrowed, arrays)
    if np.can_cast(a.dtype, np.int64) and np.can_cast(b.dtype, np.int64):
        return layout.with_values((a > b).view(np.int8) - (a < b).view(np.int8))
    (left_high, left_low), (right_high, right_low) = map(_limbs, arrays)
    is_greater = np.where(left_high == right_high, left_low > right_low, left_high > right_high)
    return layout.with_values(np.where(is_greater, 1, -1) * ((left_high != right_high) | (left_low != right_low)))


def _limbs(values: Array) -> tuple[Array, Array]:
    if values.dtype == WIDE_INTEGER:
        return values["high"], values["low"]
    return -1 * (values < 0), values.astype(np.uint64)


def wide_to_int64(column: Column) -> Column:
    values = column.values
    if values.dtype != WIDE_INTEGER:
        return column
    low = values["low"].view(np.int64)
    if (beyond := values["high"] != low >> 63).any():
        number = values[np.argmax(beyond)]
        raise ExecutionError(
            f"the sum {int(number['high']) * 2**64 + int(number['low'])} is too large to compute with as an integer",
            hint="Convert it first, with CAST(... AS DOUBLE).",
        )
    return DenseColumn(low.copy())


def wide_to_float(column: Column) -> Column:
    values = column.values
    if values.dtype != WIDE_INTEGER:
        return column.astype(np.dtype(np.float64))
    # With a signed low limb, a small negative sum does not come out as the difference of two huge floats.
    low = values["low"].view(np.int64)
    return DenseColumn((values["high"] + (low < 0)) * 2.0**64 + low)
