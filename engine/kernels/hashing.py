"""Numbers distinct integers in order of first appearance, with an open-addressing hash table."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tql.engine.kernels.compiler import frozen
from tql.engine.kernels.dispatching import compiled
from tql.storage.columns.types import Array
from tql.storage.errors import UnsupportedError

# Sorting is ten times slower than the kernel, but loading that takes as long as sorting millions of values.
_NEVER_HASHED, _ALWAYS_HASHED, _WORTH_LOADING = 2_000, 50_000, 4_000_000
_sorted_so_far = 0


def number_tuples(arrays: Sequence[Array]) -> tuple[Array, Array]:
    """As `number_values`, for the rows of several arrays. Arrays that span few values are hashed as one."""
    joined, span = arrays[0], None
    for array in arrays[1:] if len(joined) else ():
        if span is None:
            joined, span = _from_zero(joined)
        digits, base = _from_zero(array)
        if span * base >= 2**63:
            numbers, firsts = number_values(joined)
            joined, span = numbers.astype(np.int64), len(firsts)
        joined, span = joined * base + digits, span * base
    return number_values(joined)


def _from_zero(values: Array) -> tuple[Array, int]:
    """Other integers that are equal where these are, and a bound on them of at most 2**32."""
    low = values.min()
    if (span := int(values.max()) - int(low) + 1) <= 2**32:
        return values.astype(np.int64) - low.astype(np.int64), span  # wrapping is harmless: the difference fits
    numbers, firsts = number_values(values)
    return numbers.astype(np.int64), len(firsts)


def number_values(values: Array) -> tuple[Array, Array]:
    """For integers: each one's number, as int32, and the first row that has each number."""
    if len(values) >= 2**31:
        raise UnsupportedError("a query cannot have more than 2**31 groups")
    if _is_better_sorted(len(values)):
        return _number_by_sorting(values)
    numbers, firsts = np.empty(len(values), np.int32), np.empty(len(values), np.int32)
    # Equality is all that matters, so two kernels serve every integer type.
    bits = values.view(f"u{values.itemsize}") if values.itemsize >= 4 else values.astype(np.uint32)
    count = compiled(_number, *(a := (frozen(bits), numbers, firsts, np.empty(len(values) + 1, bits.dtype))))(*a)
    return numbers, firsts[:count].astype(np.int64)


def _is_better_sorted(rows: int) -> bool:
    global _sorted_so_far
    if not _NEVER_HASHED <= rows < _ALWAYS_HASHED:
        return rows < _NEVER_HASHED
    _sorted_so_far += rows
    return _sorted_so_far < _WORTH_LOADING


def _number_by_sorting(values: Array) -> tuple[Array, Array]:
    _, firsts, ranks = np.unique(values, return_index=True, return_inverse=True)
    order, numbers = np.argsort(firsts), np.empty(len(firsts), np.int32)
    numbers[order] = np.arange(len(firsts))
    return numbers[ranks], firsts[order]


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
