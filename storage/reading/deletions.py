"""Between the numbers that users give rows, and their positions among the deleted ones."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tql.storage.columns.column import Rows, offsets_of
from tql.storage.columns.rows import NO_ROWS, runs_of
from tql.storage.columns.types import Array
from tql.storage.errors import CorruptionError
from tql.storage.index.runs import Runs

_MOST_RECENT = 4
_MOST_GAPS = 1024


class Deletions:
    """The bitmaps are read on first use, and kept as runs."""

    def __init__(self, read_runs: Callable[[], tuple[Array, Array]], count: int) -> None:
        self._read_runs, self.count = read_runs, count
        self._runs: tuple[Array, Array, Array, Array] | None = None
        self._recent: dict[range, tuple[range, Array]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Deletions, (self._read_runs, self.count)

    def _load(self) -> tuple[Array, Array, Array, Array]:
        """Each run's start and stop, the deleted rows before each and in all, and the live rows before each."""
        if self._runs is None:
            self._keep(*self._read_runs())
        assert self._runs is not None
        return self._runs

    def _keep(self, starts: Array, stops: Array) -> None:
        gone = offsets_of(stops - starts)
        if gone[-1] != self.count:
            raise CorruptionError(f"the version has {gone[-1]} rows marked as deleted, but counts {self.count}")
        self._runs = starts, stops, gone, starts - gone[:-1]

    def take_over(self, earlier: Deletions, more: Rows) -> None:
        """Spare reading the bitmaps, which are the earlier ones with these positions too."""
        known = earlier._load()[:2] if earlier.count else (NO_ROWS, NO_ROWS)
        added = (np.array([more.start]), np.array([more.stop])) if isinstance(more, range) else runs_of(more)
        self._keep(*(np.sort(np.concatenate(both), kind="stable") for both in zip(known, added, strict=True)))

    def positions_of(self, rows: Rows) -> Rows:
        if not self.count or not len(rows):
            return rows
        _, _, gone, live = self._load()
        if not isinstance(rows, range):
            return rows + gone[np.searchsorted(live, rows, "right")]
        first, last = np.searchsorted(live, [rows.start, rows.stop - 1], "right").tolist()
        if first == last:
            return range(rows.start + int(gone[first]), rows.stop + int(gone[first]))
        lengths = np.diff(live[first:last], prepend=rows.start, append=rows.stop)
        return np.arange(rows.start, rows.stop) + np.repeat(gone[first : last + 1], lengths)

    def among(self, rows: range) -> tuple[range, Array] | None:
        """The positions that these rows span, and their places there. None unless most but not all are live."""
        if not self.count or not rows:
            return None
        if (found := self._recent.get(rows)) is not None:
            return found
        starts, stops, gone, live = self._load()
        first, last = np.searchsorted(live, [rows.start, rows.stop - 1], "right").tolist()
        span = range(rows.start + int(gone[first]), rows.stop + int(gone[last]))
        if not len(rows) < len(span) <= 2 * len(rows):
            return None
        flips = np.zeros(len(span), bool)
        flips[0], flips[starts[first:last] - span.start] = True, True
        flips[stops[first:last] - span.start] ^= True  # one run may stop where the next starts
        found = span, np.flatnonzero(np.logical_xor.accumulate(flips))
        # Each tensor of a morsel asks for the same rows. Replaced whole, as threads share it.
        self._recent = dict([*self._recent.items(), (rows, found)][-_MOST_RECENT:])
        return found

    def gaps(self) -> Array:
        """The rows before which some are deleted, if those are few enough to cut a scan at."""
        live = self._load()[3] if self.count else NO_ROWS
        return live if len(live) <= _MOST_GAPS else NO_ROWS

    def rows_at(self, positions: Array) -> Array:
        """How many live rows lie before each position: a live row's number."""
        if not self.count:
            return positions
        starts, stops, gone, _ = self._load()
        passed = np.searchsorted(stops, positions, "right")
        within = np.where(passed < len(starts), positions - starts[np.minimum(passed, len(starts) - 1)], 0)
        return positions - gone[passed] - np.maximum(within, 0)

    def are_live(self, positions: Array) -> Array:
        if not self.count:
            return np.ones(len(positions), bool)
        starts, stops, _, _ = self._load()
        return np.searchsorted(starts, positions, "right") == np.searchsorted(stops, positions, "right")

    def rows_between(self, start: int, stop: int) -> range:
        return range(*self.rows_at(np.array([start, stop])).tolist())

    def live_among(self, positions: Runs) -> Runs:
        return positions - Runs(*self._load()[:2]) if self.count and len(positions) else positions

    def rows_of(self, live: Runs) -> Runs:
        """The numbers of the rows at these positions."""
        return Runs(self.rows_at(live.starts), self.rows_at(live.stops)).joined()


def _no_runs() -> tuple[Array, Array]:
    raise AssertionError("nothing is deleted")


NO_DELETIONS = Deletions(_no_runs, 0)
"""With these, a reader's rows are positions."""
