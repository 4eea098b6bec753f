"""The positions of the rows that a filter keeps, found 64 rows at a time."""

from __future__ import annotations

import numpy as np

from tql.engine.kernels.compiler import frozen, try_function
from tql.storage.columns.types import Array

_GROUP = 64
_DE_BRUIJN = 0x03F79D71B4CB0A89
"""Times a power of two, its top six bits tell which."""
_BIT_NUMBERS = frozen(np.argsort([(_DE_BRUIJN << bit) % 2**64 >> 58 for bit in range(_GROUP)]).astype(np.int64))


def cleared_flags(rows: int) -> Array:
    """With room up to the end of the last group."""
    return np.zeros(-(-rows // _GROUP) * _GROUP, bool)


def positions_of(flags: Array) -> Array:
    """`np.flatnonzero`, of what `cleared_flags` gave."""
    count = np.count_nonzero(flags)
    if count > len(flags) // 3:  # where NumPy's loop over every flag is faster
        return np.flatnonzero(flags)
    positions = np.empty(count, np.int64)
    if count and try_function(_find, frozen(flags.view("<u8")), _BIT_NUMBERS, np.uint64(_DE_BRUIJN), positions) is None:
        return np.flatnonzero(flags)
    return positions


def _find(words: Array, bit_numbers: Array, de_bruijn: np.uint64, positions: Array) -> None:
    one, found = np.uint64(1), np.uint64(0)
    for group in range(len(words) // 8):
        bits = np.uint64(0)
        for word in range(8):  # the product gathers a word's eight flags in its top byte
            gathered = words[np.uint64(8 * group + word)] * np.uint64(0x0102040810204080)
            bits |= gathered >> np.uint64(56) << np.uint64(8 * word)
        while bits:
            rest = bits & (bits - one)
            positions[found] = 64 * group + bit_numbers[(bits ^ rest) * de_bruijn >> np.uint64(58)]
            bits, found = rest, found + one
