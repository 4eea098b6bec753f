"""Which rows each step gets: a pure function of the row count, the options and the epoch."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from xxhash import xxh3_64_intdigest

from tql.loader.options import LoaderOptions
from tql.storage.columns.column import Rows
from tql.storage.columns.types import Array


def permutation(rows: int, seed: int, epoch: int) -> Array:
    """The rows sorted by a hash of their positions. NumPy's generators may change between its releases."""
    keys = np.arange(rows, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    keys += np.uint64(xxh3_64_intdigest(f"{seed},{epoch}".encode()))
    # SplitMix64's mixing is a bijection, so there are no ties for the sort to break.
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        keys ^= keys >> np.uint64(shift)
        keys *= np.uint64(multiplier)
    return np.argsort(keys ^ (keys >> np.uint64(31)))


def step_count(rows: int, options: LoaderOptions) -> int:
    global_batch = options.batch_size * options.world_size
    return rows // global_batch if options.tail == "drop" else -(-rows // global_batch)


def steps(rows: int, options: LoaderOptions, epoch: int) -> Iterator[Rows]:
    """This rank's rows for each step. Rank r of R takes the positions r, r + R, ... of the epoch's order."""
    order = permutation(rows, options.seed, epoch) if options.shuffle else None
    ranks = options.world_size
    # Padding wraps around to the first positions, until every rank has as many as the others.
    end = rows + -rows % ranks if options.tail == "pad" else rows
    for step in range(step_count(rows, options)):
        start = step * options.batch_size * ranks
        stop = min(start + options.batch_size * ranks, end)
        if order is None and ranks == 1:
            yield range(start, stop)
        else:
            positions = np.arange(start + options.rank, stop, ranks) % rows
            yield positions if order is None else order[positions]
