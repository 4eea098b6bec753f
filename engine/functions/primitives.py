"""What a function's body cannot write in ufunc syntax. These are the first tier's forms, on arrays.

`kernels/scalar_primitives.py` has the second tier's. The checked ones take int64 and return the
wrapped result and whether it overflowed.
"""

from __future__ import annotations

from typing import Any

import numpy as np


def select(condition: Any, if_true: Any, if_false: Any) -> Any:
    """The result has the type of `if_false`, so a literal belongs in `if_true`."""
    return np.where(condition, if_true, if_false)


def truncated_remainder(a: Any, b: Any) -> Any:
    """With the sign of `a`, on int64. Numba's `np.fmod` takes integers to be unsigned."""
    return np.fmod(a, b)


def checked_add(a: Any, b: Any) -> tuple[Any, Any]:
    total = a + b
    return total, ((a ^ total) & (b ^ total)) < 0


def checked_sub(a: Any, b: Any) -> tuple[Any, Any]:
    difference = a - b
    return difference, ((a ^ b) & (a ^ difference)) < 0


def checked_mul(a: Any, b: Any) -> tuple[Any, Any]:
    # A product that wrapped is off by a multiple of 2**64, far more than a float's rounding.
    product = a * b
    return product, np.abs(np.multiply(a, b, dtype=np.float64) - product) > 2.0**62
