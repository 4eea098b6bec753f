"""Lists the rows of each number one after the other, and pairs rows with such lists."""

from __future__ import annotations

import numpy as np

from tql.engine.execution.memory import allocate
from tql.engine.kernels.compiler import contiguous, try_function
from tql.engine.kernels.instructions import prefetch
from tql.engine.vectorized.ordering import sorted_rows
from tql.storage.columns.types import Array


def rows_by_number(numbers: Array, count: int) -> tuple[Array, Array]:
    """A stable sort of int64 below `count`: the rows, and where each number's start and the last one's end."""
    rows, starts = allocate(len(numbers), np.int64), allocate(count + 2, np.int64)
    starts[:] = 0
    if not len(numbers) or try_function(_list_rows, contiguous(numbers), starts, rows, callees=(prefetch,)) is not None:
        return rows, starts[:-1]
    np.cumsum(np.bincount(numbers, minlength=count), out=starts[1:-1])
    return sorted_rows([numbers]), starts[:-1]


def pairs_in_runs(rows: Array, starts: Array, counts: Array, first: int, total: int) -> tuple[Array, Array]:
    """Each left row, counted from `first`, beside each of its run of the `rows`."""
    lefts, rights = np.empty(total, np.int64), np.empty(total, np.int64)
    if (
        try_function(_pair, *map(contiguous, (rows, starts, counts)), first, lefts, rights, callees=(prefetch,))
        is not None
    ):
        return lefts, rights
    places = (starts - (np.cumsum(counts) - counts)).repeat(counts) + np.arange(total)
    return np.arange(first, first + len(counts)).repeat(counts), rows[places]


def _list_rows(numbers: Array, starts: Array, rows: Array) -> None:
    # Numbers are loaded ahead of the stores, as a processor may start no load while a store's address is unknown.
    last = len(numbers) - 1
    own, second, third = numbers[0], numbers[min(1, last)], numbers[min(2, last)]
    for row in range(len(numbers)):
        fourth = numbers[np.uint64(min(row + 3, last))]
        starts[np.uint64(own + 2)] += 1
        own, second, third = second, third, fourth
    for number in range(2, len(starts)):
        starts[number] += starts[number - 1]
    is_scattered = len(starts) > 1024
    for row in range(0, last, 2):
        if is_scattered and row + 34 < len(numbers):
            for ahead in range(row + 16, row + 18):
                prefetch(starts, np.uint64(numbers[np.uint64(ahead + 16)] + 1))
                prefetch(rows, np.uint64(starts[np.uint64(numbers[np.uint64(ahead)] + 1)]))
        one, other = np.uint64(numbers[row] + 1), np.uint64(numbers[np.uint64(row + 1)] + 1)
        place, next_place = starts[one], starts[other] + (one == other)
        starts[one] = place + 1
        starts[other] = next_place + 1
        rows[np.uint64(place)], rows[np.uint64(next_place)] = row, row + 1
    if len(numbers) % 2:
        rows[starts[numbers[last] + 1]] = last
        starts[numbers[last] + 1] += 1


def _pair(rows: Array, starts: Array, counts: Array, first: int, lefts: Array, rights: Array) -> None:
    written = np.uint64(0)
    for row in range(len(counts)):
        prefetch(rows, np.uint64(starts[np.uint64(min(row + 8, len(counts) - 1))]))
        for at in range(starts[row], starts[row] + counts[row]):
            lefts[written], rights[written] = first + row, rows[np.uint64(at)]
            written += np.uint64(1)
