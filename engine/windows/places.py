"""Functions of a row's place: its rank, and the other row from which it takes a value."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tql.engine.plan.windows import OtherRow, Ranking
from tql.engine.windows.frames import Frames
from tql.engine.windows.layout import Layout, is_uniform
from tql.storage.columns.column import Column, DenseColumn
from tql.storage.columns.types import Array
from tql.storage.errors import ExecutionError


def ranks(ranking: Ranking, layout: Layout, inputs: Sequence[Column]) -> Column:
    starts = layout.partitions.starts
    match ranking.name:
        case "row_number":
            return DenseColumn(layout.places - starts + 1)
        case "rank":
            return DenseColumn(layout.peers.starts - starts + 1)
        case "dense_rank":
            numbers = layout.peers.numbers
            return DenseColumn(numbers + (layout.peers_before + 1 if layout.is_part else 1 - numbers[starts]))
        case "percent_rank":
            return DenseColumn((layout.peers.starts - starts) / np.maximum(layout.partitions.ends - starts - 1, 1))
        case "cume_dist":
            return DenseColumn((layout.peers.ends - starts) / (layout.partitions.ends - starts))
        case "ntile":
            return _buckets(layout.places - starts, layout.partitions.ends - starts, inputs[0])


def _buckets(places: Array, sizes: Array, wanted: Column) -> Column:
    buckets = np.where(wanted.validity(), wanted.values.astype(np.int64), 1)
    if (buckets < 1).any():
        raise ExecutionError(f"NTILE needs at least one bucket, not {buckets.min()}")
    small, large_buckets = np.divmod(sizes, np.minimum(buckets, sizes))  # the large ones come first
    return DenseColumn(np.maximum(places // (small + 1), (places - large_buckets) // small) + 1, wanted.valid)


class Found(NamedTuple):
    places: Array
    exists: Array
    """Where it is false, the place means nothing."""


def neighbours(which: OtherRow, layout: Layout, distances: Column, counts: Array) -> Found:
    """The place that LAG or LEAD reads, among the rows that count."""
    steps = _steps(distances, layout) * (-1 if which.name == "lag" else 1)
    if counts.all():
        found = layout.places + steps
    else:
        before = np.cumsum(counts) - counts
        found = _place_of(np.where(steps > 0, before + counts - 1, before) + steps, counts)
        found = np.where(steps == 0, layout.places, found)
    return Found(found, (found >= layout.partitions.starts) & (found < layout.partitions.ends) & distances.validity())


def in_frames(which: OtherRow, layout: Layout, frames: Frames, distances: Column, counts: Array) -> Found:
    """The place that FIRST_VALUE, LAST_VALUE or NTH_VALUE reads."""
    frames, found, exists = frames.among(counts), np.zeros(len(frames), np.int64), np.zeros(len(frames), bool)
    skipped = (frames.sizes() if which.name == "last_value" else _steps(distances, layout)) - 1
    for starts, ends in frames.stretches:
        is_here = (skipped >= 0) & (skipped < ends - starts)
        found, exists, skipped = np.where(is_here, starts + skipped, found), exists | is_here, skipped - (ends - starts)
    return Found(found if counts.all() else _place_of(found, counts), exists & distances.validity())


def _steps(distances: Column, layout: Layout) -> Array:
    values, rows = distances.values[:1] if is_uniform(distances) else distances.values, len(layout.whole)
    return np.maximum(np.minimum(values.astype(np.int64), rows + 1), -rows - 1)


def _place_of(numbers: Array, counts: Array) -> Array:
    """The places of rows that are numbered among those that count, or -1 where there is no such row."""
    return np.concatenate([[-1], np.flatnonzero(counts), [-1]]).take(numbers + 1, mode="clip")
