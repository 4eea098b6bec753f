"""Numbers distinct integers in order of first appearance, with an open-addressing hash table."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from tql.engine.kernels.compiler import contiguous, try_function
from tql.engine.kernels.instructions import prefetch
from tql.engine.kernels.packing import append_digit, scrambled
from tql.storage.columns.small_arrays import arrow_numbers, numpy_of
from tql.storage.columns.types import Array
from tql.storage.errors import UnsupportedError

_MOST_SORTED = 8192


def number_tuples(arrays: Sequence[Array]) -> tuple[Array, Array]:
    """As `number_values`, for the rows of several arrays. Arrays that span few values are hashed as one."""
    if len(arrays) == 1 or not len(arrays[0]):
        return number_values(arrays[0])
    joined, span = np.zeros(len(arrays[0]), np.int64), 1
    numbered: tuple[Array, Array] | None = None
    for array in arrays:
        low = int(array.min())
        base = int(array.max()) - low + 1
        if numbered is None and span > 1 and span * min(base, 2**32) >= 2**63:
            numbered = number_values(joined)
        if numbered is not None:
            if follows_from(array, *numbered):
                continue
            joined, span, numbered = numbered[0], len(numbered[1]), None
        if span * base >= 2**63:
            array, firsts = number_values(array)
            low, base = 0, len(firsts)
        append_digit(joined, array, low, base)
        span *= base
    return numbered or number_values(joined)


def follows_from(values: Array, numbers: Array, firsts: Array) -> bool:
    """Whether rows with equal numbers have equal values, as a name has with an id."""
    if len(firsts) == len(numbers):
        return True
    few = slice(-1024, None)
    return all(np.array_equal(values[rows], values[firsts[numbers[rows]]]) for rows in (few, slice(None)))


def number_values(values: Array) -> tuple[Array, Array]:
    """For integers: each one's number, and the first row that has each number."""
    if len(values) >= 2**31:
        raise UnsupportedError("a query cannot have more than 2**31 groups")
    # Equality is all that matters, so two kernels serve every integer type.
    bits = contiguous(values).view(f"u{values.itemsize}") if values.itemsize >= 4 else values.astype(np.uint32)
    numbers, firsts = np.empty(len(values), np.int64), np.empty(len(values), np.int64)
    scratch = np.empty(len(values) + 1, bits.dtype), np.empty(max(1 << 13, 8 * len(values)), np.uint32)
    count = (
        try_function(_number, bits, numbers, firsts, *scratch, callees=(scrambled, prefetch))
        if len(values) > 256
        else None
    )
    if count is not None:
        return numbers, firsts[:count]
    return _number_by_sorting(values) if len(values) <= _MOST_SORTED else number_by_arrow(arrow_numbers(bits))


def number_runs(values: Array) -> tuple[Array, Array] | None:
    """As `number_values`, if there are many and they never fall."""
    if len(values) < _MOST_SORTED or ((sample := values[:: len(values) // 64])[1:] < sample[:-1]).any():
        return None
    numbers, firsts = np.empty(len(values), np.int64), np.empty(len(values) + 1, np.int64)
    count = try_function(_number_runs, contiguous(values), numbers, firsts)
    return (numbers, firsts[:count]) if count else None


def _number_runs(values: Array, numbers: Array, firsts: Array) -> np.int64:
    count, falls, last = np.uint64(1), False, values[0]
    firsts[0] = 0
    for row in range(len(values)):
        firsts[count] = row
        count += np.uint64(values[row] != last)
        falls |= values[row] < last
        numbers[row], last = count - np.uint64(1), values[row]
    return np.int64(0 if falls else np.int64(count))


def _number_by_sorting(values: Array) -> tuple[Array, Array]:
    _, firsts, ranks = np.unique(values, return_index=True, return_inverse=True)
    order, numbers = np.argsort(firsts), np.empty(len(firsts), np.int64)
    numbers[order] = np.arange(len(firsts))
    return numbers[ranks], firsts[order]


def number_by_arrow(values: pa.Array) -> tuple[Array, Array]:
    """Stands in for a kernel, at a third of its speed."""
    numbers = numpy_of(values.dictionary_encode().indices).astype(np.int64)
    return numbers, np.flatnonzero(np.diff(np.maximum.accumulate(numbers), prepend=-1))


def _number(values: Array, numbers: Array, firsts: Array, distinct: Array, table: Array) -> int:
    # A slot holds a number plus one, and `distinct` the value under it. Slots this small allow a
    # table that is at most a quarter full, where nearly every probe ends at once, to fit the cache.
    bits, count, row = 13, 0, 0
    while row < len(values):
        shift, mask = np.uint64(64 - bits), np.uint64((1 << bits) - 1)
        for slot in range(1 << bits):
            table[slot] = 0
        for entry in range(1, count + 1):
            place = scrambled(distinct[entry]) >> shift
            while table[place]:
                place = (place + np.uint64(1)) & mask
            table[place] = entry
        while row < len(values) and count < 1 << (bits - 2):
            if bits > 16:
                prefetch(table, scrambled(values[np.uint64(min(row + 16, len(values) - 1))]) >> shift)
            value = values[np.uint64(row)]
            place = scrambled(value) >> shift
            while table[place] and distinct[table[place]] != value:
                place = (place + np.uint64(1)) & mask
            if not table[place]:
                firsts[count] = row
                count += 1
                distinct[count], table[place] = value, count
            numbers[np.uint64(row)] = table[place] - 1
            row += 1
        bits += 1
        while 4 << bits <= 4 * len(values) and 10 * count > 9 * row and 1 << bits < 64 * count:  # nearly all are new
            bits += 1
    return count
