"""What a function's body cannot write in ufunc syntax. These are the first tier's forms, on arrays.

`kernels/scalar_primitives.py` has the second tier's. The checked ones take int64 and return the
wrapped result and whether it overflowed.
"""

from __future__ import annotations

from typing import Any

import numpy as np

_FEW = 4096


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
    product = a * b
    if np.size(product) > _FEW and _magnitude(a) * _magnitude(b) < 2**63:
        return product, np.zeros(product.shape, bool)
    # A product that wrapped is off by a multiple of 2**64, far more than a float's rounding.
    return product, np.abs(np.multiply(a, b, dtype=np.float64) - product) > 2.0**62


def _magnitude(values: Any) -> int:
    values = np.asarray(values)
    values = values if any(values.strides) else values.flat[:1]  # a constant
    return max(int(values.max()), -int(values.min()))


RUN_PADDING = 32
"""The elements that must follow a run in its array. The second tier loads them, and leaves them out."""


def run_sum(values: Any, start: int, stop: int, identity: Any) -> Any:
    """In the identity's type: int64 for integers and booleans, and float64 for floats."""
    return np.add.reduce(values[start:stop], dtype=identity.dtype, initial=identity)


def run_max(values: Any, start: int, stop: int, identity: Any) -> Any:
    return np.maximum.reduce(values[start:stop], initial=identity)


def run_min(values: Any, start: int, stop: int, identity: Any) -> Any:
    return np.fmin.reduce(values[start:stop], initial=identity)


def read_ahead(values: Any, position: int, lines: int) -> None:
    """Asks the processor for so many cache lines, a page after an element. Its own prefetching stops at each page."""
