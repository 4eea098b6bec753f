"""Sets of rows as runs of neighbours, so that work on them follows the runs and not the rows."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from tql.storage.columns.column import Rows, offsets_of
from tql.storage.columns.rows import runs_of
from tql.storage.columns.types import Array

_PAST_ALL = np.iinfo(np.int64).max


@dataclass(frozen=True, eq=False)
class Runs:
    """They ascend, and none is empty or overlaps another."""

    starts: Array
    stops: Array

    @staticmethod
    def of(rows: Array) -> Runs:
        return Runs(*runs_of(np.sort(rows)))

    @staticmethod
    def of_ranges(ranges: Iterable[range]) -> Runs:
        return Runs(*np.array([(each.start, each.stop) for each in ranges if each], np.int64).reshape(-1, 2).T)

    def __len__(self) -> int:
        """The number of rows."""
        return int(self.lengths.sum())

    @property
    def lengths(self) -> Array:
        return self.stops - self.starts

    @property
    def span(self) -> range:
        return range(int(self.starts[0]), int(self.stops[-1])) if len(self.starts) else range(0)

    def rows(self) -> Rows:
        return self.span if len(self) == len(self.span) else expanded(self.starts, self.lengths)

    def joined(self) -> Runs:
        """The same rows, with runs that touch as one."""
        apart = np.flatnonzero(self.starts[1:] > self.stops[:-1])
        return Runs(np.append(self.starts[:1], self.starts[apart + 1]), np.append(self.stops[apart], self.stops[-1:]))

    def overlaps(self, other: Runs) -> tuple[Runs, Array, Array]:
        """The rows of both, and for each of their runs the number of the run here and of that there which hold it."""
        first = np.searchsorted(other.stops, self.starts, "right")
        counts = np.searchsorted(other.starts, self.stops, "left") - first
        here, there = np.repeat(np.arange(len(counts)), counts), expanded(first, counts)
        starts = np.maximum(self.starts[here], other.starts[there])
        return Runs(starts, np.minimum(self.stops[here], other.stops[there])), here, there

    def __and__(self, other: Runs) -> Runs:
        return self.overlaps(other)[0]

    def __sub__(self, other: Runs) -> Runs:
        starts, stops = np.append(0, other.stops), np.append(other.starts, _PAST_ALL)
        return self & Runs(starts[starts < stops], stops[starts < stops])


def expanded(starts: Array, lengths: Array) -> Array:
    """Every row of these runs, which may come in any order."""
    offsets = offsets_of(lengths)
    rows = np.arange(offsets[-1])
    rows += starts[0] if len(starts) == 1 else np.repeat(starts - offsets[:-1], lengths)
    return rows
