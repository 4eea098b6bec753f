"""An open-addressing hash table of int64 values, which all threads fill together and then probe."""

from __future__ import annotations

from functools import partial

import numpy as np

from tql.engine.execution.memory import allocate
from tql.engine.execution.pool import in_blocks
from tql.engine.kernels.compiler import contiguous, run_function
from tql.engine.kernels.instructions import claim, prefetch
from tql.engine.kernels.packing import scrambled
from tql.storage.columns.types import Array

_CALLEES = (scrambled, claim, prefetch)


class HashTable:
    """A value's number is one of its places. A slot holds part of a hash, and under it that place plus one."""

    def __init__(self, values: Array, numbers: Array) -> None:
        """Writes the values' own numbers."""
        bits = max(14, (2 * len(values)).bit_length())
        self._values, self._shift, self._slots = (
            contiguous(values),
            np.uint64(64 - bits),
            allocate(1 << bits, np.uint64),
        )
        in_blocks(lambda part: self._slots[part].fill(0), len(self._slots), 1 << 21)
        self.repeats = sum(in_blocks(partial(self._insert, numbers), len(values)))

    def _insert(self, numbers: Array, part: slice) -> int:
        arguments = self._values, part.start, part.stop, self._shift, self._slots, numbers
        return run_function(_insert, *arguments, callees=_CALLEES)

    def find(self, values: Array, found: Array) -> int:
        """Writes each one's number, or -1. Returns how many are not in the table."""
        return run_function(_find, self._values, self._shift, self._slots, contiguous(values), found, callees=_CALLEES)


def _insert(values: Array, start: int, stop: int, shift: np.uint64, slots: Array, numbers: Array) -> int:
    mask, half, places, repeats = np.uint64(len(slots) - 1), np.uint64(32), np.uint64(0xFFFFFFFF), 0
    for row in range(start, stop):
        prefetch(slots, scrambled(values[np.uint64(min(row + 16, stop - 1))]) >> shift)
        value = values[np.uint64(row)]
        hashed, number = scrambled(value), np.int64(row)
        slot, tag = hashed >> shift, hashed << half
        while entry := slots[slot] or claim(slots, slot, tag | np.uint64(row + 1)):
            if entry & ~places == tag and values[(entry & places) - np.uint64(1)] == value:
                number, repeats = np.int64(entry & places) - 1, repeats + 1
                break
            slot = (slot + np.uint64(1)) & mask
        numbers[np.uint64(row)] = number
    return repeats


def _find(held: Array, shift: np.uint64, slots: Array, values: Array, found: Array) -> int:
    # The held values are compared in a second pass over a few rows, so that their cache misses overlap too.
    mask, half, places, misses = np.uint64(len(slots) - 1), np.uint64(32), np.uint64(0xFFFFFFFF), 0
    for start in range(0, len(values), 128):
        for row in range(start, min(start + 128, len(values))):
            prefetch(slots, scrambled(values[np.uint64(min(row + 16, len(values) - 1))]) >> shift)
            hashed = scrambled(values[np.uint64(row)])
            slot = hashed >> shift
            while slots[slot] and slots[slot] & ~places != hashed << half:
                slot = (slot + np.uint64(1)) & mask
            found[np.uint64(row)] = np.int64(slots[slot] & places) - 1
            prefetch(held, (slots[slot] & places) - np.uint64(1))
        for row in range(start, min(start + 128, len(values))):
            value, number = values[np.uint64(row)], found[np.uint64(row)]
            if number >= 0 and held[np.uint64(number)] != value:
                slot = scrambled(value) >> shift
                while slots[slot] and held[(slots[slot] & places) - np.uint64(1)] != value:
                    slot = (slot + np.uint64(1)) & mask
                found[np.uint64(row)] = number = np.int64(slots[slot] & places) - 1
            misses += number < 0
    return misses
