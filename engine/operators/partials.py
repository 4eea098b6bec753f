"""What is left of a morsel's groups, and how many of them are dealt into partitions that are merged apart."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from tql.engine.execution.memory import retained, retained_column, working_bytes
from tql.engine.execution.pool import parallel_map
from tql.engine.execution.settings import settings, thread_count
from tql.engine.functions.aggregate_states import ROW_COUNT
from tql.engine.kernels.gathering import compacted, looked_up, picked, picked_rows, strings_at
from tql.engine.kernels.listing import rows_by_number
from tql.engine.kernels.packing import mix_in
from tql.engine.kernels.strings import string_hashes
from tql.engine.plan.expressions import Accumulate, Expr
from tql.engine.vectorized.ordering import sort_arrays
from tql.storage.columns.column import Column, DenseColumn, Rows
from tql.storage.columns.types import Array

GatheredRows = tuple[Array, dict[Expr, Column]]
"""The place of each row's group, and the arguments."""

_CACHED_ROWS = 1 << 17
_MOST_PARTITIONS = 1024
_TEMPORARY_BYTES = 512  # for a row that is being merged, at a guess
_SAMPLES_FOR_A_CUT = 32


@dataclass(frozen=True)
class Partial:
    """Keys and states have a row for each group. A key may occur more than once."""

    keys: list[Column]
    states: dict[Accumulate, Array]
    rows: dict[Accumulate, GatheredRows]
    """For a gathered state, the rows that it needs."""
    is_sorted: bool = False
    """Then the keys are integers, and none occurs twice."""

    def __len__(self) -> int:
        return len(self.states[ROW_COUNT])

    @property
    def size(self) -> int:
        return len(self) + sum(len(places) for places, _ in self.rows.values())

    def retained(self) -> Partial:
        rows = {state: _retained_rows(*each) for state, each in self.rows.items()}
        states = {state: retained(array) for state, array in self.states.items()}
        return Partial(list(map(retained_column, self.keys)), states, rows, self.is_sorted)

    def groups(self, rows: Rows, gathered: dict[Accumulate, GatheredRows]) -> Partial:
        states = {state: picked(array, rows) for state, array in self.states.items()}
        return Partial([picked_rows(key, rows) for key in self.keys], states, gathered)


def _retained_rows(places: Array, arguments: dict[Expr, Column]) -> GatheredRows:
    return retained(places), {arg: retained_column(column) for arg, column in arguments.items()}


def partitioned(partials: list[Partial], keys: Sequence[Expr]) -> tuple[list[Sequence[Partial]], bool]:
    """Partitions that share no key, and whether they are in the order of the keys. The list is used up."""
    total = sum(partial.size for partial in partials)
    if not keys or total < 2 * settings.large_rows:
        return [partials], True
    most_rows = min(_CACHED_ROWS, max(settings.large_rows, working_bytes() // _TEMPORARY_BYTES))
    wanted = min(_MOST_PARTITIONS, max(thread_count(), -(-total // most_rows)), 8 * settings.large_rows)
    wanted = 1 << (wanted - 1).bit_length()
    cuts = _cuts_of_first_key(partials, wanted)
    if wanted == 1 or (cuts is None and all(key.dtype.is_wide for key in keys)):
        return [partials], True

    def split(at: int) -> list[Partial]:
        partial, partials[at] = partials[at], partials[at].groups(range(0), {})
        if cuts is not None:
            return _split(partial, None, _edges_at(partial.keys[0], cuts))
        return _split(partial, *rows_by_number(_hashed_partitions(partial.keys, keys, wanted), wanted))

    return list(zip(*parallel_map(split, range(len(partials))), strict=True)), cuts is not None


def _cuts_of_first_key(partials: Sequence[Partial], wanted: int) -> list[int] | None:
    """Sorted groups need not be moved."""
    if not all(partial.is_sorted or not len(partial) for partial in partials):
        return None
    step = 1 + sum(map(len, partials)) // (_SAMPLES_FOR_A_CUT * wanted + 8 * len(partials))
    starts = (at * 7919 % step for at in range(len(partials)))  # since partials may well have the same keys
    sample = sorted(v for p, at in zip(partials, starts, strict=True) for v in _present(p.keys[0])[at::step].tolist())
    cuts = sorted({sample[len(sample) * part // wanted] for part in range(1, wanted)}) if sample else []
    return cuts if 4 * (len(cuts) + 1) >= 3 * wanted else None


def _present(key: Column) -> Array:
    return key.values if key.valid is None else key.values[: np.count_nonzero(key.valid)]  # NULL comes last


def _edges_at(key: Column, cuts: Sequence[int]) -> Array:
    values = np.ascontiguousarray(_present(key)).data
    return np.array([0, *(bisect_left(values, cut) for cut in cuts), len(key)])


def _hashed_partitions(columns: Sequence[Column], keys: Sequence[Expr], count: int) -> Array:
    """The same for equal keys, whatever their width or dictionary, and unrelated to their slots in a hash table."""
    state = np.zeros(len(columns[0]), np.uint64)
    for column, key in zip(columns, keys, strict=True):
        if key.dtype.is_wide or not len(column):
            continue
        if column.dictionary is None:
            (words,) = sort_arrays(DenseColumn(column.values), ordered=False)
        else:
            column = compacted(column)
            words = looked_up(string_hashes(column.dictionary), column.values)
        mix_in(state, words if column.valid is None else words * column.valid)
    state >>= np.uint64(65 - count.bit_length())
    return state.view(np.int64)


def _split(partial: Partial, order: Array | None, edges: Array) -> list[Partial]:
    """The groups, in this order, cut at the edges."""
    spans = [range(*span) for span in pairwise(edges.tolist())]
    gathered: list[dict[Accumulate, GatheredRows]] = [{} for _ in spans]
    if partial.rows:
        owners, places = np.repeat(np.arange(len(spans)), np.diff(edges)), np.arange(len(partial))
        places -= edges[owners]
        if order is not None:
            owners[order], places[order] = owners.copy(), places.copy()
        for state, (groups, arguments) in partial.rows.items():
            rows, ends = rows_by_number(owners.take(groups), len(spans))
            groups, arguments = _retained_rows(places.take(groups.take(rows)), _taken(arguments, rows))
            for own, (start, stop) in zip(gathered, pairwise(ends.tolist()), strict=True):
                own[state] = groups[start:stop], _taken(arguments, range(start, stop))
    whole = partial if order is None else partial.groups(order, {}).retained()
    keys = [_in_spans(key, spans) for key in whole.keys]
    states = [{state: array[span.start : span.stop] for state, array in whole.states.items()} for span in spans]
    return [Partial([key[at] for key in keys], states[at], gathered[at], whole.is_sorted) for at in range(len(spans))]


def _in_spans(key: Column, spans: Sequence[range]) -> list[Column]:
    """The strings of a large dictionary are copied in one go, and each span gets only its own."""
    if key.dictionary is None or len(key.dictionary) * len(spans) <= len(key) or not len(key):
        return [key.take(span) for span in spans]
    strings, codes = strings_at(key.dictionary, key.values), np.arange(max(map(len, spans)), dtype=np.int32)
    return [
        key.take(span).with_values(codes[: len(span)], strings[span.start : span.stop] if span else strings[:1])
        for span in spans
    ]


def _taken(arguments: dict[Expr, Column], rows: Rows) -> dict[Expr, Column]:
    return {arg: picked_rows(column, rows) for arg, column in arguments.items()}
