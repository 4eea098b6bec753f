"""Rows sorted by partition and order, and the runs of them that share a partition or tie."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tql.engine.plan.accumulators import Direction
from tql.engine.vectorized.ordering import order_arrays, sort_arrays, sorted_rows
from tql.storage.columns.column import Column
from tql.storage.columns.types import Array


@dataclass(frozen=True, eq=False)
class Runs:
    """Consecutive rows that belong together. Each array but `edges` has an item for each row."""

    is_first: Array

    @cached_property
    def edges(self) -> Array:
        """Where each run starts, and where the last one ends."""
        return np.append(np.flatnonzero(self.is_first), len(self.is_first))

    @cached_property
    def numbers(self) -> Array:
        return np.cumsum(self.is_first) - 1

    @cached_property
    def starts(self) -> Array:
        return np.repeat(self.edges[:-1], np.diff(self.edges))

    @cached_property
    def ends(self) -> Array:
        return np.repeat(self.edges[1:], np.diff(self.edges))


def changes(arrays: Sequence[Array], rows: int) -> Array:
    """Whether each row differs from the one before it."""
    differs = np.zeros(rows, bool)
    differs[:1] = True
    for array in arrays:
        differs[1:] |= array[1:] != array[:-1]
    return differs


class Layout:
    def __init__(
        self, rows: int, partition: Sequence[Column], order: Sequence[Column], directions: Sequence[Direction]
    ) -> None:
        self.directions, self.places = directions, np.arange(rows)
        outer = [array for key in partition for array in sort_arrays(key, ordered=False)]
        inner = order_arrays(order, directions)
        self.rows = sorted_rows([*outer, *inner]) if outer or inner else self.places
        """The input's row at each place."""
        self.partitions = Runs(changes([array[self.rows] for array in outer], rows))
        self._inner = inner

    def __len__(self) -> int:
        return len(self.places)

    @cached_property
    def peers(self) -> Runs:
        return Runs(self.partitions.is_first | changes([array[self.rows] for array in self._inner], len(self)))

    @cached_property
    def place_of_row(self) -> Array:
        places = np.empty(len(self), np.int64)
        places[self.rows] = self.places
        return places
