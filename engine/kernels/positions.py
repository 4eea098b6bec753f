"""The positions of the rows that a filter keeps, found 32 rows at a time."""

from __future__ import annotations

import numpy as np

from tql.engine.kernels.compiler import frozen, try_function
from tql.engine.kernels.instructions import equal_bytes, lowest_bit
from tql.storage.columns.types import Array

_FEWEST_FLAGS = 1 << 13


def positions_of(flags: Array) -> Array:
    """`np.flatnonzero`."""
    if len(flags) >= _FEWEST_FLAGS:
        positions, callees = np.empty(np.count_nonzero(flags), np.int64), (equal_bytes, lowest_bit)
        if try_function(_find, frozen(flags).view(np.uint8), positions, callees=callees) is not None:
            return positions
    return np.flatnonzero(flags)


def _find(flags: Array, positions: Array) -> None:
    found, whole = np.uint64(0), len(flags) // 64 * 64
    for start in range(0, whole, 64):
        bits = ~(equal_bytes(flags, start, np.uint8(0)) | equal_bytes(flags, start + 32, np.uint8(0)) << np.uint64(32))
        while bits:
            positions[found] = start + lowest_bit(bits)
            bits, found = bits & (bits - np.uint64(1)), found + np.uint64(1)
    for row in range(whole, len(flags)):
        if flags[row]:
            positions[found] = row
            found += np.uint64(1)
