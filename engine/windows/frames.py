"""Each row's frame, as ranges of places in the sorted order."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np

from tql.engine.plan.windows import Edge, FrameRule, Unit
from tql.engine.windows.layout import Layout, Runs, changes, is_uniform
from tql.engine.windows.reaches import range_edge, require_offsets
from tql.storage.columns.column import Column, offsets_of
from tql.storage.columns.types import Array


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
        return reduce(np.add, (ends - starts for starts, ends in self.stretches))

    def edges(self) -> list[Array]:
        return [array for stretch in self.stretches for array in stretch]

    def moved(self, move: Callable[[Array], Array]) -> Frames:
        return Frames([Stretch(move(starts), move(ends)) for starts, ends in self.stretches])

    def without_repeats(self) -> tuple[Frames, Array | None]:
        """Neighbours often have the same frame. Gives each such frame once, and the one that each row has."""
        runs = Runs(changes(self.edges(), len(self)))
        return (self, None) if runs.is_first.all() else (self.take(runs.edges[:-1]), runs.numbers)

    def among(self, counts: Array) -> Frames:
        """The same frames, with places numbered among only the rows that count."""
        if counts.all():
            return self
        return self.moved(offsets_of(counts).take)

    def members(self) -> tuple[Array, Array]:
        """Every frame's places, one frame after the other, and the frame that each is listed for."""
        starts, ends = (np.stack(arrays, axis=1).reshape(-1) for arrays in zip(*self.stretches, strict=True))
        lengths = ends - starts
        places = np.repeat(ends - np.cumsum(lengths), lengths) + np.arange(lengths.sum())
        return places, np.repeat(np.arange(len(self)), self.sizes())


def frames_of(layout: Layout, rule: FrameRule, arguments: Sequence[Column]) -> Frames:
    """The arguments have a value for each of the input's rows."""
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
        return range_edge(layout, next(arguments), next(arguments), edge == "following", is_end)
    offsets = next(arguments)
    offsets = offsets.take(range(1)) if is_uniform(offsets) else layout.sorted(offsets)
    require_offsets(offsets.validity(), offsets.values >= 0)
    steps = np.minimum(offsets.values.astype(np.int64), len(layout.whole)) * (-1 if edge == "preceding" else 1) + is_end
    if unit == "rows":
        places = layout.places + steps
    else:
        places = layout.peers.edges.take(layout.peers.numbers + steps, mode="clip")
    return np.minimum(np.maximum(places, partitions.starts, out=places), partitions.ends, out=places)
