"""The edges of frames that reach to a value of the order's key."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tql.engine.sorting.digits import IntegerDigits, span_of
from tql.engine.vectorized.ordering import sort_arrays, sorted_rows
from tql.engine.windows.layout import Layout
from tql.storage.columns.column import Column, concat
from tql.storage.columns.types import Array
from tql.storage.errors import ExecutionError

_SAMPLED_KEYS = 1 << 12


def range_edge(layout: Layout, keys: Column, reaches: Column, follows: bool, is_end: bool) -> Array:
    """Finds the reached values among the keys. A NULL or a NaN reaches just its peers, as it should."""
    rows, own, reaches = len(layout), layout.sorted(keys), layout.sorted(reaches)

    def beside_reaches(some: Column) -> list[Array]:
        return sort_arrays(concat([some, reaches]), *layout.whole.directions[0])

    arrays = beside_reaches(own)
    # A negative offset, of whatever type, reaches to the wrong side of the row's own key.
    is_onward = np.ones(rows, bool)
    for array in reversed(arrays):
        is_onward &= (is_equal := array[:rows] == array[rows:])
        is_onward |= ((array[:rows] < array[rows:]) == follows) & ~is_equal
    require_offsets(reaches.validity() | ~own.validity(), is_onward)
    if not layout.is_part:
        return _keys_before([np.tile(layout.partitions.numbers, 2), *arrays], rows, is_end)
    # A sample of the partition's keys tells which of them to read.
    first, past = layout.partitions.edges.tolist()
    sample = np.arange(first, past, step := max(1, (past - first) // _SAMPLED_KEYS))
    rough = _keys_before(beside_reaches(keys.take(layout.rows_at(sample))), len(sample), is_end)
    near = range(first + max(0, int(rough.min()) - 1) * step, min(past, first + int(rough.max()) * step + 1))
    return near.start + _keys_before(beside_reaches(keys.take(layout.rows_at(near))), len(near), is_end)


def _keys_before(arrays: Sequence[Array], keys: int, with_equals: bool) -> Array:
    """The arrays have the keys, which are in order, and then the values to find among them."""
    rows = len(arrays[0])
    if (digits := IntegerDigits(arrays, list(map(span_of, arrays)))).bits <= 64:
        words = digits.words(range(rows), digits.next_cut(range(rows), 0, 64))
        return words[:keys].searchsorted(words[keys:], "right" if with_equals else "left")
    order = sorted_rows([*arrays, (np.arange(rows) < keys) != with_equals])
    is_key, found = order < keys, np.empty(rows - keys, np.int64)
    found[order[~is_key] - keys] = np.cumsum(is_key)[~is_key]
    return found


def require_offsets(is_valid: Array, is_onward: Array) -> None:
    if not is_valid.all():
        raise ExecutionError("the offset of a frame cannot be NULL")
    if not is_onward.all():
        raise ExecutionError("the offset of a frame cannot be negative", hint="Swap PRECEDING and FOLLOWING.")
