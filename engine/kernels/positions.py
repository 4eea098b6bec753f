"""The positions of the rows that a filter keeps, found 64 rows at a time."""

from __future__ import annotations

import numpy as np

from tql.engine.kernels.compiler import contiguous, try_function
from tql.engine.kernels.instructions import bit_count, equal_bytes, lowest_bit
from tql.storage.columns.types import Array

_FEWEST_FLAGS = 1 << 13
_UNROLLED = 4
_CALLEES = (bit_count, equal_bytes, lowest_bit)


def positions_of(flags: Array) -> Array:
    """`np.flatnonzero`."""
    if len(flags) >= _FEWEST_FLAGS:
        positions = np.empty(np.count_nonzero(flags) + _UNROLLED, np.int64)
        if try_function(_find, contiguous(flags).view(np.uint8), positions, callees=_CALLEES) is not None:
            return positions[:-_UNROLLED]
    return np.flatnonzero(flags)


def _find(flags: Array, positions: Array) -> None:
    found, whole = np.uint64(0), len(flags) // 64 * 64
    for start in range(0, whole, 64):
        bits = ~(equal_bytes(flags, start, np.uint8(0)) | equal_bytes(flags, start + 32, np.uint8(0)) << np.uint64(32))
        place, found = found, found + bit_count(bits)
        while bits:  # four at a time, since the end of this loop is hard to predict
            for step in range(4):
                positions[place + np.uint64(step)] = start + lowest_bit(bits | np.uint64(1) << np.uint64(63))
                bits &= bits - np.uint64(1)
            place += np.uint64(4)
    for row in range(whole, len(flags)):
        if flags[row]:
            positions[found] = row
            found += np.uint64(1)
