"""Integers of up to 128 bits that count some step: a decimal's last place, a day or a fraction of a second."""

from __future__ import annotations

from typing import Any

import numpy as np

from tql.storage.columns.types import WIDE_INTEGER, Array, DataType


def as_wide(values: Array) -> Array:
    """Integers, also Python's in an array of objects, as two limbs."""
    if values.dtype == WIDE_INTEGER:
        return values
    flat, wide = values.reshape(-1), np.empty(values.size, WIDE_INTEGER)
    if flat.dtype == object:
        wide["low"], wide["high"] = flat & (2**64 - 1), flat >> 64
    else:
        wide["low"], wide["high"] = flat.astype(np.uint64), -1 * (flat < 0)
    return wide.reshape(values.shape)


def as_integers(values: Array) -> Array:
    """A flat array that NumPy can compute with: int64 if that holds every value, and otherwise objects."""
    flat = values.reshape(-1)
    if flat.dtype == WIDE_INTEGER:
        low = flat["low"].astype(np.int64)
        return low if (flat["high"] == low >> 63).all() else flat["high"].astype(object) * 2**64 + flat["low"]
    is_large = flat.dtype == object or (flat.dtype == np.uint64 and flat.max(initial=0) >= 2**63)
    return flat.astype(object if is_large else np.int64, copy=False)


def stored_array(values: Any, dtype: DataType) -> Array:
    """A Python scalar in stored form, or an array of them, as a column of this type holds it."""
    if dtype.numpy == WIDE_INTEGER:
        return (
            as_wide(values) if isinstance(values, np.ndarray) else np.array(divmod(values, 2**64)[::-1], WIDE_INTEGER)
        )
    return np.asarray(values, object if dtype.is_coded else dtype.numpy)


def rescaled(values: Array, source: DataType, target: DataType) -> tuple[Array, Array]:
    """The same quantities in the target's steps, and a mask of those that it cannot hold exactly."""
    up, down = (source.step / target.step).as_integer_ratio()
    low, high = target.limits
    if values.size == 1:  # as rows are appended, Python is the faster by far
        item = values.item()
        number, rest = divmod((item[0] + (item[1] << 64) if isinstance(item, tuple) else item) * up, down)
        fits = not rest and low <= number <= high
        return stored_array(number * fits, target).reshape(values.shape), np.full(values.shape, not fits)
    numbers = as_integers(values)
    if max(down, up, up * int(numbers.max(initial=0)), -up * int(numbers.min(initial=0))) >= 2**63:
        numbers = numbers.astype(object)
    numbers = numbers * up
    failed = np.zeros(len(numbers), bool)
    if down > 1:
        numbers, failed = numbers // down, numbers % down != 0
    failed |= (numbers < low) | (numbers > high)
    numbers[failed] = 0
    return stored_array(numbers, target).reshape(values.shape), failed.reshape(values.shape)
