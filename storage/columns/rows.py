"""Arithmetic on row positions."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from tql.storage.columns.column import Rows, pick
from tql.storage.columns.types import Array

NO_ROWS = np.zeros(0, np.int64)


def shifted(rows: Rows, by: int) -> Rows:
    if not by:
        return rows
    return range(rows.start + by, rows.stop + by) if isinstance(rows, range) else rows + by


def chosen_from(rows: Rows, places: Rows) -> Rows:
    """`rows[places]`, as a range where both are."""
    if not isinstance(rows, range):
        return pick(rows, places)
    return rows[places.start : places.stop] if isinstance(places, range) else shifted(places, rows.start)


def run_cuts(*parallel: Rows) -> Array:
    """Where the stretches start in which each of these equally long lists counts up by one, and then their length."""
    breaks = np.zeros(max(0, len(parallel[0]) - 1) * any(not isinstance(rows, range) for rows in parallel), bool)
    for rows in parallel:
        if not isinstance(rows, range):
            breaks |= np.diff(rows) != 1
    return (
        np.concatenate([[0], np.flatnonzero(breaks) + 1, [len(parallel[0])]]) if len(parallel[0]) else np.zeros(1, int)
    )


def runs_of(rows: Array) -> tuple[Array, Array]:
    """The starts and stops of the runs of consecutive rows."""
    cuts = run_cuts(rows)
    return rows[cuts[:-1]], rows[cuts[1:] - 1] + 1


def all_of(parts: Iterable[Array]) -> Array:
    return np.concatenate([NO_ROWS, *parts])


def in_steps(rows: Rows, step: int) -> Iterator[Rows]:
    return (rows[at : at + step] for at in range(0, len(rows), step))
