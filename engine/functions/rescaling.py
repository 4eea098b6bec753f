"""Between the types that count some step, which are integers, decimals and times, and from and to floats."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np

from tql.engine.functions import limbs
from tql.engine.functions.building import constant, elementwise
from tql.engine.functions.conversions import Converted, by_column, by_element
from tql.engine.functions.primitives import select
from tql.engine.plan.expressions import Expr
from tql.storage.columns.column import Column
from tql.storage.columns.types import FLOAT64, UINT64, Array, DataType

Rounding = Literal["nearest", "down", "up", "towards zero"]
"""To the nearest, halves go away from zero."""

_EXACT_DIGITS = 15  # of a float64


def same(x: Any) -> Any:
    return x


def _times(x: Any, factor: Any) -> Any:
    return x * factor


def _times_within(x: Any, factor: Any, low: Any, high: Any) -> tuple[Any, Any]:
    return x * factor, (x < low) | (x > high)


def _divided(x: Any, divisor: Any, if_negative: Any, if_positive: Any) -> Any:
    """The quotient goes up by one from the floor once the remainder reaches a threshold."""
    floor = x // divisor
    return floor + (x - floor * divisor >= select(x < 0, if_negative, if_positive))


def _divided_within(x: Any, divisor: Any, if_negative: Any, if_positive: Any, low: Any, high: Any) -> tuple[Any, Any]:
    floor = x // divisor
    result = floor + (x - floor * divisor >= select(x < 0, if_negative, if_positive))
    return result, (result < low) | (result > high)


def _thresholds(divisor: int, rounding: Rounding) -> tuple[int, int]:
    if rounding == "nearest":
        return divisor // 2 + 1, divisor // 2
    return (divisor if rounding == "down" else 1), (1 if rounding == "up" else divisor)


def rescale(x: Expr, target: DataType, rounding: Rounding = "nearest", is_try: bool = False) -> Expr:
    """The same quantity in the target's steps."""
    return scale_by(x, *(x.dtype.step / target.step).as_integer_ratio(), target, rounding, is_try)


def scale_by(x: Expr, up: int, down: int, target: DataType, rounding: Rounding, is_try: bool = False) -> Expr:
    """The stored integers times `up` or divided by `down`, one of which is 1, as those of another type."""
    if any(dtype.is_wide or dtype == UINT64 for dtype in (x.dtype, target)) or max(up, down) >= 2**63:
        return by_column(x, target, _scaled_limbs, up, down, rounding, is_try=is_try)
    (own_low, own_high), (low, high) = x.dtype.limits, target.limits
    if down > 1:
        steps = (down, *_thresholds(down, rounding))
        if low <= own_low // down and own_high // down < high:
            return elementwise("cast", _divided, target, x, *map(constant, steps))
        return by_element(x, target, _divided_within, *steps, low, high, is_try=is_try)
    if own_low * up < low or own_high * up > high:
        return by_element(x, target, _times_within, up, -(-low // up), high // up, is_try=is_try)
    return elementwise("cast", same, target, x) if up == 1 else elementwise("cast", _times, target, x, constant(up))


def _scaled_limbs(column: Column, _: DataType, target: DataType, up: int, down: int, rounding: Rounding) -> Converted:
    values, failed = limbs.narrowed(column.values), np.zeros(column.values.shape, bool)
    if up > 1:
        values, failed = limbs.multiply(values, limbs.of_number(up))
    elif down > 1:
        values = without_digits(values, len(str(down)) - 1, rounding)
    values, outside = stored_as(values, target)
    return column.with_values(values), failed | outside


def without_digits(values: Array, count: int, rounding: Rounding) -> Array:
    whole, rest = limbs.split_digits(values, count)
    if rounding == "nearest":
        largest_dropped = 10**count // 2 - 1
        step = limbs.signs(rest) * limbs.is_outside(rest, -largest_dropped, largest_dropped)
    else:
        step = np.clip(limbs.signs(rest), -(rounding == "down"), +(rounding == "up"))
    return limbs.add(whole, step)[0]


def stored_as(values: Array, target: DataType) -> tuple[Array, Array]:
    """Integers from `limbs` as an array for the type, and a mask of those that it cannot hold."""
    outside = limbs.is_outside(values, *target.limits)
    if not target.is_wide:
        values = (values["low"] if values.dtype.names else values).astype(target.numpy, copy=False)
    return values, outside


def _over(x: Any, power: Any) -> Any:
    return x / power


def to_float(x: Expr, target: DataType) -> Expr:
    """From a decimal or an int128, to float32 or float64."""
    if target == FLOAT64 and not x.dtype.is_wide and (x.dtype.precision <= _EXACT_DIGITS or not x.dtype.scale):
        return elementwise("cast", _over, target, x, constant(10.0**x.dtype.scale, FLOAT64))
    return by_column(x, target, _to_floats, is_try=False)


def _to_floats(column: Column, source: DataType, target: DataType) -> Converted:
    """In DuckDB's steps, so that the last bit agrees: large values have their whole part converted apart."""
    numbers, exact = limbs.narrowed(column.values), 2 ** (np.finfo(target.numpy).nmant + 1)
    divisor = target.numpy.type(float(10**source.scale))
    floats = limbs.to_floats(numbers).astype(target.numpy, copy=False) / divisor
    if source.scale and (is_large := limbs.is_outside(numbers, -exact, exact)).any():
        whole, rest = (
            limbs.to_floats(part).astype(target.numpy) for part in limbs.split_digits(numbers[is_large], source.scale)
        )
        floats[is_large] = whole + rest / divisor
    return column.with_values(floats), None


def _float_in_steps(x: Any, power: Any, limit: Any) -> tuple[Any, Any]:
    scaled = x * power
    whole = np.trunc(scaled)
    rounded = whole + np.sign(scaled) * (np.abs(scaled - whole) >= 0.5)
    failed = ~(np.abs(rounded) < limit)
    return select(failed, 0.0, rounded), failed


def from_float(x: Expr, target: DataType, is_try: bool) -> Expr:
    """From a float64, to a decimal or an int128."""
    if target.is_wide:
        return by_column(x, target, _floats_to_limbs, is_try=is_try)
    power, limit = constant(10.0**target.scale, FLOAT64), constant(10.0**target.precision, FLOAT64)
    return by_element(x, target, _float_in_steps, power, limit, is_try=is_try)


def _floats_to_limbs(column: Column, _source: DataType, target: DataType) -> Converted:
    floats = np.rint(column.values) if target.is_integer else column.values  # an integer takes the even neighbour
    whole, failed = _float_in_steps(floats, float(10**target.scale), float(target.limits[1] + 1))
    return column.with_values(limbs.from_floats(whole)), failed
