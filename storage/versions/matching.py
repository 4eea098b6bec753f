"""Which rows of two versions are the same row, by their ids, and which of those differ in a tensor."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from tql.storage.columns.column import Rows, row_array
from tql.storage.columns.rows import NO_ROWS, all_of, in_steps
from tql.storage.columns.types import Array
from tql.storage.commits.version import TensorVersion, Version
from tql.storage.index import tree
from tql.storage.reading.snapshot import deletions_of
from tql.storage.reading.tensor_reader import TensorReader
from tql.storage.schema import DELETED, ROW_ID
from tql.storage.store import Store
from tql.storage.versions.samples import differ

_POSITIONS_AT_ONCE = 1 << 20


class Side:
    """A version, read by position."""

    def __init__(self, store: Store, version: Version) -> None:
        self.store, self.version, self.deletions = store, version, deletions_of(store, version)

    def reader(self, tensor: TensorVersion) -> TensorReader:
        return TensorReader(self.store, tensor)

    def ids(self, positions: Rows) -> Array:
        column = self.reader(self.version.tensors[ROW_ID]).read(positions)
        return column.values.reshape(-1, 2).astype(np.int64)


class Matching:
    """Versions mostly share their first positions, and then only the rows after those are matched one by one.

    Nothing is read until it is asked for.
    """

    def __init__(self, a: Side, b: Side) -> None:
        self.a, self.b = a, b

    def _differing(self, a: TensorVersion, b: TensorVersion, stop: int) -> list[range]:
        if a.spec.id != b.spec.id:
            return [range(stop)]
        merged: list[range] = []
        for rows in tree.differing(self.a.store.pages_of(a.spec.id), a.index, b.index, stop):
            merged.append(range(merged.pop().start, rows.stop) if merged and merged[-1].stop == rows.start else rows)
        return merged

    @cached_property
    def _shared(self) -> int:
        a, b = self.a.version, self.b.version
        stop = min(a.positions, b.positions)
        for rows in self._differing(a.tensors[ROW_ID], b.tensors[ROW_ID], stop):
            for batch in in_steps(rows, _POSITIONS_AT_ONCE):
                if (unequal := (self.a.ids(batch) != self.b.ids(batch)).any(axis=1)).any():
                    return int(batch[np.argmax(unequal)])
        return stop

    @cached_property
    def _unshared(self) -> tuple[Rows, Rows]:
        """Each side's live rows that are not live at the same position of the other."""
        marks = (side.version.tensors[DELETED] for side in (self.a, self.b))
        doubtful = all_of(map(row_array, self._differing(next(marks), next(marks), self._shared)))
        live = [side.deletions.are_live(doubtful) if len(doubtful) else doubtful > 0 for side in (self.a, self.b)]
        found = []
        for side, alone in ((self.a, doubtful[live[0] & ~live[1]]), (self.b, doubtful[live[1] & ~live[0]])):
            rest = side.deletions.live_between(self._shared, side.version.positions)
            found.append(all_of([alone, row_array(rest)]) if len(alone) else rest)
        return found[0], found[1]

    @cached_property
    def _moved(self) -> tuple[Array, Array]:
        return same_rows(self.a, self._unshared[0], self.b, self._unshared[1])

    @cached_property
    def removed(self) -> Rows:
        """The positions in a of the rows that b lacks."""
        return without(self._unshared[0], self._moved[0])

    @cached_property
    def added(self) -> Rows:
        """The positions in b of the rows that a lacks."""
        return without(self._unshared[1], self._moved[1])

    def in_b(self, positions: Array) -> Array:
        """Where live rows of a are in b, with -1 for those that it lacks."""
        if not len(positions):
            return positions
        result = np.where((positions >= self._shared) | ~self.b.deletions.are_live(positions), -1, positions)
        moved, targets = self._moved
        if len(moved):
            places = np.minimum(np.searchsorted(moved, positions), len(moved) - 1)
            result = np.where(moved[places] == positions, targets[places], result)
        return result

    def changed(self, a: TensorVersion, b: TensorVersion) -> tuple[Array, Array]:
        """The positions, in a and in b, of the rows that both have and whose samples differ."""
        shared = all_of(map(row_array, self._differing(a, b, self._shared)))
        if len(shared):
            shared = shared[self.a.deletions.are_live(shared) & self.b.deletions.are_live(shared)]
        in_a, in_b = (all_of([shared, moved]) for moved in self._moved)
        mask = differ(self.a.reader(a), in_a, self.b.reader(b), in_b)
        return in_a[mask], in_b[mask]


def same_rows(a: Side, in_a: Rows, b: Side, in_b: Rows) -> tuple[Array, Array]:
    """The pairs among these positions that have the same id, in the order of a's."""
    if not len(in_a) or not len(in_b):
        return NO_ROWS, NO_ROWS
    writers, counters = np.concatenate([a.ids(in_a), b.ids(in_b)]).T
    known = np.unique(writers[np.flatnonzero(np.diff(writers, prepend=-1))])
    keys = np.searchsorted(known, writers) * (counters.max() + 1) + counters
    _, from_a, from_b = np.intersect1d(keys[: len(in_a)], keys[len(in_a) :], assume_unique=True, return_indices=True)
    order = np.argsort(from_a, kind="stable")
    return row_array(in_a)[from_a[order]], row_array(in_b)[from_b[order]]


def without(positions: Rows, some: Array) -> Rows:
    return np.setdiff1d(row_array(positions), some, assume_unique=True) if len(some) else positions
