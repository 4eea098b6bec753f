"""Numbers distinct integers in order of first appearance, with an open-addressing hash table."""

from __future__ import annotations

import numpy as np

from tql.engine.kernels.compiler import frozen, run_function
from tql.storage.columns.types import Array
from tql.storage.errors import UnsupportedError


def number_values(values: Array) -> tuple[Array, Array]:
    """For integers: each one's number, as int32, and the first row that has each number."""
    if len(values) >= 2**31:
        raise UnsupportedError("a query cannot have more than 2**31 groups")
    numbers, firsts = np.empty(len(values), np.int32), np.empty(len(values), np.int32)
    if not len(values):
        return numbers, firsts
    # Equality is all that matters, so two kernels serve every integer type.
    bits = values.view(f"u{values.itemsize}") if values.itemsize >= 4 else values.astype(np.uint32)
    count = run_function(_number, frozen(bits), numbers, firsts, np.empty(len(values) + 1, bits.dtype))
    return numbers, firsts[:count].astype(np.int64)


def _number(values: Array, numbers: Array, firsts: Array, distinct: Array) -> int:
    # A slot holds a number plus one, and `distinct` the value under it. Slots this small allow a
    # table that is at most a quarter full, where nearly every probe ends at once, to fit the cache.
    def home(value: np.uint64, bits: int) -> np.uint64:
        return ((value ^ (value >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(64 - bits)

    bits, count, row = 13, 0, 0
    while row < len(values):
        table, mask = np.zeros(1 << bits, np.uint32), np.uint64((1 << bits) - 1)
        for entry in range(1, count + 1):
            slot = home(np.uint64(distinct[entry]), bits)
            while table[slot]:
                slot = (slot + np.uint64(1)) & mask
            table[slot] = entry
        while row < len(values) and count < 1 << (bits - 2):
            value = values[np.uint64(row)]
            slot = home(np.uint64(value), bits)
            while table[slot] and distinct[table[slot]] != value:
                slot = (slot + np.uint64(1)) & mask
            if not table[slot]:
                firsts[count] = row
                count += 1
                distinct[count], table[slot] = value, count
            numbers[np.uint64(row)] = table[slot] - 1
            row += 1
        bits += 2 if 4 * count <= len(values) else 1
    return count
