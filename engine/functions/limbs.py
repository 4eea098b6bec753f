"""Arithmetic on arrays of integers of up to 128 bits.

An array is int64 while every value fits, which is the fast and the usual case, and has two limbs
otherwise. Arguments may be of either form, and broadcast. What can overflow also returns a mask.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tql.engine.functions.primitives import checked_add, checked_mul, checked_sub
from tql.storage.columns.scaled import as_integers, as_wide
from tql.storage.columns.types import WIDE_INTEGER, Array

_HALF, _HALF_MASK = np.uint64(32), np.uint64(0xFFFFFFFF)
_LEAST, _GREATEST = -(2**63), 2**63 - 1


def of_number(number: int) -> Array:
    return np.array([number], np.int64) if _LEAST <= number <= _GREATEST else as_wide(np.array([number], object))


def narrowed(values: Array) -> Array:
    """Integers of any width in one of the two forms."""
    if values.dtype != WIDE_INTEGER:
        is_large = values.dtype == np.uint64 and values.max(initial=0) > _GREATEST
        return as_wide(values) if is_large else values.astype(np.int64, copy=False)
    if values.size > 1 and not any(values.strides):  # a constant
        return np.broadcast_to(narrowed(values.flat[:1]), values.shape)
    low = values["low"].view(np.int64)
    return low if (values["high"] == low >> 63).all() else values


def _are_narrow(*arrays: Array) -> bool:
    return all(array.dtype != WIDE_INTEGER for array in arrays)


def _split(values: Array) -> tuple[Array, Array]:
    """The signed high limb and the unsigned low one."""
    return (values >> 63, values.astype(np.uint64)) if _are_narrow(values) else (values["high"], values["low"])


def _joined(high: Array, low: Array) -> Array:
    values = np.empty(high.shape, WIDE_INTEGER)
    values["high"], values["low"] = high, low
    return narrowed(values)


def is_negative(values: Array) -> Array:
    return (values if _are_narrow(values) else values["high"]) < 0


def is_less(a: Array, b: Array) -> Array:
    if _are_narrow(a, b):
        return a < b
    (a_high, a_low), (b_high, b_low) = _split(a), _split(b)
    return np.where(a_high == b_high, a_low < b_low, a_high < b_high)


def is_outside(values: Array, low: int, high: int) -> Array:
    if _are_narrow(values):
        return (values < max(low, _LEAST)) | (values > min(high, _GREATEST))
    return is_less(values, of_number(low)) | is_less(of_number(high), values)


def signs(values: Array) -> Array:
    return is_less(of_number(0), values).astype(np.int64) - is_negative(values)


def bitwise(operation: Callable[[Array, Array], Array], a: Array, b: Array) -> tuple[Array, Array]:
    (a_high, a_low), (b_high, b_low) = _split(a), _split(b)
    values = _joined(operation(a_high, b_high), operation(a_low, b_low))
    return values, np.zeros(values.shape, bool)


def add(a: Array, b: Array) -> tuple[Array, Array]:
    if _are_narrow(a, b) and not (result := checked_add(a, b))[1].any():
        return result
    (a_high, a_low), (b_high, b_low) = _split(a), _split(b)
    low = a_low + b_low
    high = a_high + b_high + (low < a_low)
    return _joined(high, low), ((a_high ^ high) & (b_high ^ high)) < 0


def subtract(a: Array, b: Array) -> tuple[Array, Array]:
    if _are_narrow(a, b) and not (result := checked_sub(a, b))[1].any():
        return result
    (a_high, a_low), (b_high, b_low) = _split(a), _split(b)
    high = a_high - b_high - (a_low < b_low)
    return _joined(high, a_low - b_low), ((a_high ^ b_high) & (a_high ^ high)) < 0


def multiply(a: Array, b: Array) -> tuple[Array, Array]:
    if _are_narrow(a, b) and not (result := checked_mul(a, b))[1].any():
        return result
    (a_high, a_low), (b_high, b_low) = _split(a), _split(b)
    high = _high_product(a_low, b_low) + a_low * b_high.view(np.uint64) + a_high.view(np.uint64) * b_low
    product = _joined(high.view(np.int64), a_low * b_low)
    # A product that wrapped is off by a multiple of 2**128, far more than a float's rounding.
    return product, np.abs(to_floats(a) * to_floats(b) - to_floats(product)) > 2.0**126


def _high_product(a: Array, b: Array) -> Array:
    a_high, a_low, b_high, b_low = a >> _HALF, a & _HALF_MASK, b >> _HALF, b & _HALF_MASK
    middle = a_high * b_low + ((a_low * b_low) >> _HALF)
    return a_high * b_high + (middle >> _HALF) + ((a_low * b_high + (middle & _HALF_MASK)) >> _HALF)


def _negated_where(mask: Array, high: Array, low: Array) -> tuple[Array, Array]:
    return np.where(mask, ~high + (low == 0), high), np.where(mask, -low, low)


def absolute(values: Array) -> tuple[Array, Array]:
    high, low = _negated_where(is_negative(values), *_split(values))
    return _joined(high, low), high < 0


def split_digits(values: Array, count: int) -> tuple[Array, Array]:
    """The quotient by 10**count, rounded towards zero, and the remainder."""
    if _are_narrow(values):
        rest = np.fmod(values, 10**count) if count <= 18 else values
        return (values - rest) // 10 ** min(count, 18), rest
    negative = is_negative(values)
    high, low = _negated_where(negative, *_split(values))
    quarters = [half for limb in (high.view(np.uint64), low) for half in (limb >> _HALF, limb & _HALF_MASK)]
    for left in range(count, 0, -9):  # long division, by divisors of under 32 bits
        divisor, carry = np.uint64(10 ** min(left, 9)), np.zeros(values.shape, np.uint64)
        for place, quarter in enumerate(quarters):
            dividend = (carry << _HALF) | quarter
            quarters[place] = dividend // divisor
            carry = dividend - quarters[place] * divisor
    high, low = ((quarters[place] << _HALF) | quarters[place + 1] for place in (0, 2))
    quotient = _joined(*_negated_where(negative, high.view(np.int64), low))
    return quotient, subtract(values, multiply(quotient, of_number(10**count))[0])[0]


def quotient(a: Array, b: Array) -> tuple[Array, Array]:
    """Rounded towards zero. The mask also marks divisions by zero."""
    dividends, divisors, by_zero = _for_division(a, b)
    whole = abs(dividends) // abs(divisors) * (np.sign(dividends) * np.sign(divisors))
    failed = by_zero | (whole >= 2**127) if whole.dtype == object else by_zero
    return _from_division(np.where(failed, 0, whole), a.shape), failed.reshape(a.shape)


def remainder(a: Array, b: Array) -> tuple[Array, Array]:
    """With the sign of `a`. The mask marks divisions by zero."""
    dividends, divisors, by_zero = _for_division(a, b)
    return _from_division(abs(dividends) % abs(divisors) * np.sign(dividends), a.shape), by_zero.reshape(a.shape)


def _for_division(a: Array, b: Array) -> tuple[Array, Array, Array]:
    """Flat arrays. Only here are values beyond 63 bits left to Python's integers."""
    dividends, divisors = as_integers(a), as_integers(b)
    if any(each.dtype == object or each.min(initial=0) == _LEAST for each in (dividends, divisors)):
        dividends, divisors = dividends.astype(object), divisors.astype(object)
    by_zero = divisors == 0
    return dividends, np.where(by_zero, 1, divisors), by_zero


def _from_division(numbers: Array, shape: tuple[int, ...]) -> Array:
    return (narrowed(as_wide(numbers)) if numbers.dtype == object else numbers).reshape(shape)


def to_floats(values: Array) -> Array:
    if _are_narrow(values):
        return values.astype(np.float64)
    # With a signed low limb, a small negative value does not come out as the difference of two huge floats.
    low = values["low"].view(np.int64)
    return (values["high"] * 1.0 + (low < 0)) * 2.0**64 + low


def from_floats(whole: Array) -> Array:
    """From whole numbers of less than 2**127 in size."""
    size = np.abs(whole)
    high = np.floor(size / 2.0**64)
    return _joined(*_negated_where(whole < 0, high.astype(np.int64), (size - high * 2.0**64).astype(np.uint64)))
