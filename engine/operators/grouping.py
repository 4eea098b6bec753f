"""Numbering rows by their keys: directly where the keys span few values, and by hashing otherwise."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from tql.engine.execution.settings import settings
from tql.engine.kernels.gathering import compacted, looked_up, strings_at
from tql.engine.kernels.hashing import follows_from, number_runs, number_tuples
from tql.engine.kernels.positions import positions_of
from tql.engine.kernels.strings import number_strings
from tql.engine.plan.caching import cached_property
from tql.engine.vectorized.ordering import sort_arrays
from tql.storage.columns.column import Column, DenseColumn, Rows, pick, row_array
from tql.storage.columns.rows import NO_ROWS
from tql.storage.columns.types import Array, narrowest_integer

_ALWAYS_DIRECT = 4096  # slots
_SLOTS_FOR_A_ROW = 2
_ROWS_FOR_A_GROUP = 4  # with fewer, grouping a morsel spares the merge less than it costs
_SAMPLED_ROWS, _SAMPLED_ENTRIES = 4096, 512


@dataclass(frozen=True)
class Groups:
    numbers: Array | None
    """Each row's group, below `count`. None means that there are no keys, and so one group."""
    count: int
    keys_of: Callable[[Rows], list[Column]]
    """The key columns for some group numbers."""
    has_gaps: bool = False
    """Numbers that no row has may occur below `count`."""
    are_in_order: bool = False
    """Of keys that are integers."""

    @cached_property
    def wide_numbers(self) -> Array | None:
        """NumPy would widen narrow ones again at each use."""
        return None if self.numbers is None else self.numbers.astype(np.intp, copy=False)

    def present(self, row_counts: Array | None) -> Rows:
        if not self.has_gaps or row_counts is None or row_counts.all():
            return range(self.count)
        return positions_of(row_counts != 0)


def direct_groups(keys: Sequence[Column]) -> Groups | None:
    """Groups numbered by arithmetic on the keys. Equal strings with different codes stay apart."""
    if not keys:
        return Groups(None, 1, lambda _: [])
    if not len(keys[0]) or any(key.values.dtype.kind not in "biu" for key in keys):
        return None
    arrays = [np.ascontiguousarray(k.values.view(np.uint8) if k.values.dtype == bool else k.values) for k in keys]
    lows = [int(array.min()) for array in arrays]
    lows = [0 if 0 <= low < 16 else low for low in lows]  # then the values serve as they are
    # A key that has NULLs gets one more slot, its last.
    sizes = [int(a.max()) - low + 1 + (k.valid is not None) for a, low, k in zip(arrays, lows, keys, strict=True)]
    if math.prod(sizes) > min(max(_ALWAYS_DIRECT, _SLOTS_FOR_A_ROW * len(keys[0])), 2**31 - 1):
        return None
    numbers, narrow = None, narrowest_integer(0, math.prod(sizes))
    for key, array, low, size in zip(keys, arrays, lows, sizes, strict=True):
        if low or key.valid is not None or len(keys) > 1 or array.dtype == np.uint64:
            # Wrapping is harmless: the difference is known to fit.
            array = array.astype(narrow) - np.array(low, array.dtype).astype(narrow)
        if key.valid is not None:
            array = np.where(key.valid, array, size - 1)
        numbers = array if numbers is None else numbers * size + array

    def keys_of(groups: Rows) -> list[Column]:
        columns: list[Column] = []
        digits = np.unravel_index(row_array(groups), sizes) if len(keys) > 1 else [row_array(groups)]
        for key, array, low, size, slots in zip(keys, arrays, lows, sizes, digits, strict=True):
            valid = None if key.valid is None else slots != size - 1
            values = (slots if valid is None else slots * valid).astype(array.dtype) + array.dtype.type(low)
            columns.append(DenseColumn(values.view(key.values.dtype), valid, key.dictionary))
        return columns

    return Groups(numbers, math.prod(sizes), keys_of, True, all(key.dictionary is None for key in keys))


def exact_groups(keys: Sequence[Column]) -> Groups:
    """Groups in which equal keys always meet."""
    keys = [_with_distinct_strings(key) for key in keys]
    return _groups_in_runs(keys) or direct_groups(keys) or _hashed_groups(keys)


def morsel_groups(keys: Sequence[Column]) -> Groups:
    """Groups that will be merged again, so that equal keys need meet only where that pays."""
    keys = [_with_distinct_strings(key) if _repeats_entries(key) else key for key in keys]
    if groups := _groups_in_runs(keys) or direct_groups(keys):
        return groups
    sampled = min(_SAMPLED_ROWS, settings.large_rows)
    if (rows := len(keys[0])) >= 4 * sampled and _ROWS_FOR_A_GROUP * _guessed_groups(keys, sampled) > rows:
        return Groups(np.arange(rows), rows, lambda groups: [key.take(groups) for key in keys])
    return _hashed_groups(keys)


def _guessed_groups(keys: Sequence[Column], sampled: int) -> float:
    """By Chao's rule, from the keys that a sample has once and twice."""
    sample = _sample_of(len(keys[0]), sampled)
    counts = np.bincount(cast(Array, _hashed_groups([key.take(sample) for key in keys]).numbers))
    once, twice = int(np.count_nonzero(counts == 1)), int(np.count_nonzero(counts == 2))
    return len(counts) + min(once**2 / (2 * twice + 1), once * len(keys[0]) / sampled)


@functools.lru_cache(16)
def _sample_of(rows: int, count: int) -> Array:
    return np.sort(np.random.default_rng(0).choice(rows, count, replace=False, shuffle=False))


def numbered_rows(keys: Iterable[Column]) -> tuple[Array, Array]:
    """As `number_values`. No more keys are read once all rows differ."""
    numbered = None
    for key in keys:
        key = _with_distinct_strings(key)
        arrays = sort_arrays(DenseColumn(key.values, key.valid), ordered=False)
        if numbered is None or not all(follows_from(array, *numbered) for array in arrays):
            numbered = number_tuples(arrays if numbered is None else [numbered[0], *arrays])
        if len(numbered[1]) == len(key):
            break
    assert numbered is not None
    return numbered


def _groups_in_runs(keys: Sequence[Column]) -> Groups | None:
    if len(keys) != 1 or (key := keys[0]).valid is not None or key.dictionary is not None:
        return None
    if key.values.dtype.kind not in "iu" or key.values.itemsize < 4 or not (runs := number_runs(key.values)):
        return None
    numbers, firsts = runs
    return Groups(numbers, len(firsts), lambda groups: [key.take(pick(firsts, groups))], are_in_order=True)


def _hashed_groups(keys: Sequence[Column]) -> Groups:
    """Text goes by its codes."""
    plain = [DenseColumn(key.values, key.valid) for key in keys]
    numbers, firsts = number_tuples([array for key in plain for array in sort_arrays(key, ordered=False)])
    return Groups(numbers, len(firsts), lambda groups: [key.take(pick(firsts, groups)) for key in keys])


def _repeats_entries(column: Column) -> bool:
    """As the result of a function of text may."""
    if column.dictionary is None or len(column.dictionary) <= max(_SAMPLED_ENTRIES, len(column) // 16):
        return False
    return 8 * len(column.dictionary[:_SAMPLED_ENTRIES].unique()) < 7 * _SAMPLED_ENTRIES


def _with_distinct_strings(column: Column) -> Column:
    if column.dictionary is None:
        return column
    column = compacted(column)
    assert column.dictionary is not None
    numbers, firsts = number_strings(column.dictionary)
    if len(firsts) == len(numbers):
        return column
    return column.with_values(looked_up(numbers.astype(np.int32), column.values), strings_at(column.dictionary, firsts))


def group_numbers(keys: Sequence[Column]) -> tuple[Array, int]:
    """Each row's group, and a number above all of them. NULL equals NULL."""
    if not len(keys[0]):
        return NO_ROWS, 0
    groups = exact_groups(keys)
    assert groups.numbers is not None
    return groups.numbers, groups.count
