"""Numbering rows by their keys: directly where the keys span few values, and by hashing otherwise."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tql.engine.kernels.hashing import number_tuples
from tql.engine.vectorized.ordering import sort_arrays
from tql.storage.columns.column import Column, DenseColumn
from tql.storage.columns.types import Array, narrowest_integer

_ALWAYS_DIRECT = 4096  # slots; beyond this, no more than there are rows


@dataclass(frozen=True)
class Groups:
    numbers: Array | None
    """Each row's group, below `count`. None means that there are no keys, and so one group."""
    count: int
    keys_of: Callable[[Array], list[Column]]
    """The key columns for some group numbers. Numbers that no row has may occur below `count`."""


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
    if math.prod(sizes) > min(max(_ALWAYS_DIRECT, len(keys[0])), 2**31 - 1):
        return None
    numbers, narrow = None, narrowest_integer(0, math.prod(sizes))
    for key, array, low, size in zip(keys, arrays, lows, sizes, strict=True):
        if low or key.valid is not None or len(keys) > 1 or array.dtype == np.uint64:
            # Wrapping is harmless: the difference is known to fit.
            array = array.astype(narrow) - np.array(low, array.dtype).astype(narrow)
        if key.valid is not None:
            array = np.where(key.valid, array, size - 1)
        numbers = array if numbers is None else numbers * size + array

    def keys_of(groups: Array) -> list[Column]:
        columns: list[Column] = []
        for key, array, low, size, slots in zip(
            keys, arrays, lows, sizes, np.unravel_index(groups, sizes), strict=True
        ):
            valid = None if key.valid is None else slots != size - 1
            values = (slots if valid is None else slots * valid).astype(array.dtype) + array.dtype.type(low)
            columns.append(DenseColumn(values.view(key.values.dtype), valid, key.dictionary))
        return columns

    return Groups(numbers, math.prod(sizes), keys_of)


def hashed_groups(keys: Sequence[Column]) -> Groups:
    numbers, firsts = number_tuples([array for key in keys for array in sort_arrays(key, ordered=False)])
    return Groups(numbers, len(firsts), lambda groups: [key.take(firsts[groups]) for key in keys])


def exact_groups(keys: Sequence[Column]) -> Groups:
    """Groups in which equal keys always meet."""
    keys = [_with_distinct_strings(key) for key in keys]
    return direct_groups(keys) or hashed_groups(keys)


def _with_distinct_strings(column: Column) -> Column:
    if column.dictionary is None:
        return column
    column = column.compact()
    assert column.dictionary is not None
    coded = column.dictionary.dictionary_encode()
    return column.with_values(coded.indices.to_numpy()[column.values], coded.dictionary)
