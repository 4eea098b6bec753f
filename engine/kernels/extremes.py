"""The position of the first greatest or least number in each run. NaN is the largest number."""

from __future__ import annotations

import numpy as np

from tql.engine.functions.primitives import select
from tql.engine.kernels.compiler import contiguous, run_function
from tql.storage.columns.types import Array


def extreme_positions(values: Array, offsets: Array, is_max: bool) -> Array:
    """0 for an empty run."""
    positions = np.zeros(len(offsets) - 1, np.int64)
    run_function(_positions, contiguous(values), contiguous(offsets), is_max, positions, callees=(select,))
    return positions


def _positions(values: Array, offsets: Array, is_max: bool, positions: Array) -> None:
    # Numbers first, without a branch that depends on them. A row with a NaN is then gone through again.
    for row in range(len(positions)):
        start, count = offsets[row], offsets[row + 1] - offsets[row]
        if not count:
            continue
        best, place, has_nan = values[np.uint64(start)], 0, False
        for at in range(count):
            value = values[np.uint64(start + at)]
            place = select(value > best if is_max else value < best, at, place)
            best = select(value > best, value, best) if is_max else select(value < best, value, best)
            has_nan |= value != value
        if has_nan:
            place = 0
            for at in range(count):
                value, best = values[start + at], values[start + place]
                if (value != value and best == best) if is_max else (value < best or (best != best and value == value)):
                    place = at
        positions[row] = place
