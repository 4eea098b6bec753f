"""Mergeable aggregates of far more rows than a piece has: of whole partitions, and of wide frames in a long one."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

import numpy as np

from tql.engine.execution.pool import parallel_map
from tql.engine.plan.accumulators import Mergeable
from tql.engine.sorting.digits import IntegerDigits, span_of
from tql.engine.sorting.pieces import built, for_each, piece_rows, slices_of
from tql.engine.windows.frames import Frames
from tql.engine.windows.layout import Layout, Piece, SortedRows, values_at
from tql.engine.windows.range_queries import merged_over
from tql.storage.columns.column import Column, offsets_of
from tql.storage.columns.rows import chosen_from
from tql.storage.columns.types import Array, ColumnType

_SMALLEST_BLOCK_BITS, _MOST_BLOCKS_BITS = 10, 13


def direct_numbers(keys: Sequence[Array], rows: int) -> tuple[Array, int] | None:
    """Each row's partition and a bound on those, if the keys span so few values that they need no sort."""
    digits = IntegerDigits(keys, list(map(span_of, keys)))
    if 1 << digits.bits > min(4 * rows, piece_rows()):
        return None
    cut = digits.next_cut(range(rows), 0, digits.bits)
    return built(lambda piece: digits.words(range(rows)[piece], cut).view(np.int64), rows), 1 << digits.bits


def partition_totals(
    accumulator: Mergeable, inputs: Sequence[Column], numbers: Array, count: int, state: ColumnType
) -> Array:
    def of_piece(piece: slice) -> Array:
        values = [column.take(range(piece.start, piece.stop)) for column in inputs]
        return accumulator.of_groups(values, numbers[piece] if count > 1 else None, count, state).values

    with np.errstate(all="ignore"):
        return reduce(accumulator.combine, parallel_map(of_piece, slices_of(len(numbers))))


class BlockTotals:
    """A block of places in which none of a piece's frames starts or ends is a single state to them."""

    def __init__(
        self,
        accumulator: Mergeable,
        inputs: Sequence[Column],
        state: ColumnType,
        whole: SortedRows,
        parts: Sequence[Piece],
    ) -> None:
        self._accumulator, self._inputs, self._state, self._rows = accumulator, inputs, state, whole.rows
        self._bits = bits = max(_SMALLEST_BLOCK_BITS, len(whole).bit_length() - _MOST_BLOCKS_BITS)
        self._nothing = self._of_groups(range(0), np.zeros(0, np.int64), 1)
        self._totals = np.repeat(self._nothing, (len(whole) >> bits) + 1, axis=0)

        def add_up(part: Piece) -> None:
            first, past = (-(-edge >> bits) for edge in (part.start, part.stop))
            places = range(len(whole))[first << bits : past << bits]
            self._totals[first:past] = self._of_groups(places, np.arange(len(places)) >> bits, past - first)

        for_each(add_up, parts)

    def _of_groups(self, places: range, groups: Array, count: int) -> Array:
        values = [values_at(column, chosen_from(self._rows, places)) for column in self._inputs]
        return self._accumulator.of_groups(values, groups, count, self._state).values

    def merged(self, layout: Layout, frames: Frames) -> Array:
        bits, frames = self._bits, frames.moved(lambda places: places + layout.start)
        is_touched = np.zeros(len(self._totals), bool)
        for edges in frames.edges():
            is_touched[edges >> bits] = True
        touched = np.flatnonzero(is_touched)
        offsets = offsets_of(np.where(is_touched, 1 << bits, 1))
        places = np.minimum((touched[:, None] << bits) + np.arange(1 << bits), len(self._rows) - 1).reshape(-1)
        rows = chosen_from(self._rows, places)
        singles, kept = self._accumulator.of_rows([values_at(column, rows) for column in self._inputs], self._state)
        if kept is not None:
            singles, present = np.repeat(self._nothing, len(places), axis=0), singles
            singles[kept] = present
        is_total = np.zeros(offsets[-1], bool)
        is_total[offsets[:-1][~is_touched]] = True
        states = np.empty((len(is_total), *singles.shape[1:]), singles.dtype)
        states[is_total], states[~is_total] = self._totals[~is_touched], singles
        shifts = offsets[:-1] - (np.arange(len(is_touched)) << bits)
        return merged_over(self._accumulator, states, frames.moved(lambda each: each + shifts.take(each >> bits)))
