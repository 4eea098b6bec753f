"""Numbers distinct integers in order of first appearance, with an open-addressing hash table."""

from __future__ import annotations

import numpy as np

from tql.engine.kernels.compiler import frozen, run_function
from tql.storage.columns.types import Array


def number_values(values: Array) -> tuple[Array, Array]:
    """For int64 values: each one's number, and the first row that has each number."""
    numbers, firsts = np.empty(len(values), np.int64), np.empty(len(values), np.int64)
    count = run_function(_number, frozen(values), numbers, firsts) if len(values) else 0
    return numbers, firsts[:count]


def _number(values: Array, numbers: Array, firsts: Array) -> int:
    # The table starts small and is rebuilt larger, so that few distinct values stay in the cache.
    bits, count, row = 10, 0, 0
    while row < len(values):
        table = np.zeros((1 << bits, 2), np.int64)  # a value, and its number plus one
        mask, shift = (1 << bits) - 1, np.uint64(64 - bits)
        placed = 0
        while row < len(values) and 2 * count <= mask:
            value = values[firsts[placed] if placed < count else row]
            mixed = np.uint64(value) ^ (np.uint64(value) >> np.uint64(32))
            slot = np.int64((mixed * np.uint64(0x9E3779B97F4A7C15)) >> shift)
            while table[slot, 1] and table[slot, 0] != value:
                slot = (slot + 1) & mask
            if not table[slot, 1]:
                placed += 1
                table[slot, 0], table[slot, 1] = value, placed
                if placed <= count:
                    continue
                firsts[count] = row
                count += 1
            numbers[row] = table[slot, 1] - 1
            row += 1
        bits += 2
    return count
