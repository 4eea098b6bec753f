"""Each row's frame, as ranges of places in the sorted order."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tql.engine.plan.windows import Edge, FrameRule, Unit
from tql.engine.vectorized.ordering import sort_arrays, sorted_rows
from tql.engine.windows.layout import Layout, Runs, changes
from tql.storage.columns.column import Column, concat
from tql.storage.columns.types import Array
from tql.storage.errors import ExecutionError


class Stretch(NamedTuple):
    """A range of places for each frame. The end is excluded, and is never before the start."""

    starts: Array
    ends: Array


@dataclass(frozen=True, eq=False)
class Frames:
    stretches: Sequence[Stretch]
    """In order. There are several where EXCLUDE cuts rows out."""

    def __len__(self) -> int:
        return len(self.stretches[0].starts)

    def take(self, frames: Array | slice) -> Frames:
        return Frames([Stretch(starts[frames], ends[frames]) for starts, ends in self.stretches])

    def sizes(self) -> Array:
        return np.asarray(np.sum([ends - starts for starts, ends in self.stretches], axis=0))

    def without_repeats(self) -> tuple[Frames, Array]:
        """Neighbours often have the same frame. Gives each such frame once, and the one that each row has."""
        runs = Runs(changes([array for stretch in self.stretches for array in stretch], len(self)))
        return self.take(runs.edges[:-1]), runs.numbers

    def among(self, counts: Array) -> Frames:
        """The same frames, with places numbered among only the rows that count."""
        if counts.all():
            return self
        before = np.append(0, np.cumsum(counts))
        return Frames([Stretch(before[starts], before[ends]) for starts, ends in self.stretches])

    def members(self) -> tuple[Array, Array]:
        """Every frame's places, one frame after the other, and the frame that each is listed for."""
        starts, ends = (np.stack(arrays, axis=1).reshape(-1) for arrays in zip(*self.stretches, strict=True))
        lengths = ends - starts
        places = np.repeat(ends - np.cumsum(lengths), lengths) + np.arange(lengths.sum())
        return places, np.repeat(np.arange(len(self)), self.sizes())


def frames_of(layout: Layout, rule: FrameRule, arguments: Sequence[Column]) -> Frames:
    remaining = iter(arguments)
    starts = _edge(layout, rule.unit, rule.start, remaining, is_end=False)
    ends = np.maximum(starts, _edge(layout, rule.unit, rule.end, remaining, is_end=True))
    if rule.exclude == "no others":
        return Frames([Stretch(starts, ends)])
    own = layout.places, layout.places + 1
    cut_start, cut_end = own if rule.exclude == "current row" else (layout.peers.starts, layout.peers.ends)
    kept = [(starts, cut_start), *([own] if rule.exclude == "ties" else []), (cut_end, ends)]
    return Frames([Stretch(np.clip(start, starts, ends), np.clip(end, starts, ends)) for start, end in kept])


def _edge(layout: Layout, unit: Unit, edge: Edge, arguments: Iterator[Column], is_end: bool) -> Array:
    partitions = layout.partitions
    if edge == "unbounded":
        return partitions.ends if is_end else partitions.starts
    if edge == "current" and unit == "rows":
        return layout.places + is_end
    if edge == "current":
        return layout.peers.ends if is_end else layout.peers.starts
    if unit == "range":
        return _range_edge(layout, next(arguments), next(arguments), edge, is_end)
    offsets = next(arguments)
    _require_offsets(offsets.validity(), offsets.values >= 0)
    steps = np.minimum(offsets.values.astype(np.int64), len(layout)) * (-1 if edge == "preceding" else 1) + is_end
    if unit == "rows":
        places = layout.places + steps
    else:
        places = layout.peers.edges.take(layout.peers.numbers + steps, mode="clip")
    return np.asarray(np.clip(places, partitions.starts, partitions.ends))


def _range_edge(layout: Layout, keys: Column, reaches: Column, edge: Edge, is_end: bool) -> Array:
    """Sorts the reached values in among the keys. A NULL or a NaN reaches just its peers, as it should."""
    rows, numbers = len(layout), layout.partitions.numbers
    # The sort is stable, so a start comes before the keys that equal it, and an end after them.
    arrays = sort_arrays(concat([keys, reaches] if is_end else [reaches, keys]), *layout.directions[0])
    order = sorted_rows([np.concatenate([numbers, numbers]), *arrays])
    is_key = (order < rows) == is_end
    places = np.empty(rows, np.int64)
    places[order[~is_key] - rows * is_end] = np.cumsum(is_key)[~is_key]
    # A negative offset, of whatever type, reaches to the wrong side of the row's own key.
    is_onward = np.ones(rows, bool)
    for array in reversed(arrays):
        key, reach = (array[:rows], array[rows:]) if is_end else (array[rows:], array[:rows])
        is_onward = np.where(key == reach, is_onward, (key < reach) == (edge == "following"))
    _require_offsets(reaches.validity() | ~keys.validity(), is_onward)
    return places


def _require_offsets(is_valid: Array, is_onward: Array) -> None:
    if not is_valid.all():
        raise ExecutionError("the offset of a frame cannot be NULL")
    if not is_onward.all():
        raise ExecutionError("the offset of a frame cannot be negative", hint="Swap PRECEDING and FOLLOWING.")
