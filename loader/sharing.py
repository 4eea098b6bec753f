"""How an epoch's positions are shared among ranks and steps. Rank r of R takes every R-th, from the r-th on."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

import numpy as np

from tql.loader.options import LoaderOptions
from tql.loader.order import Order
from tql.storage.columns.column import Rows

_ROWS_AT_A_TIME = 1 << 14
_RAMP = 8  # longer tasks need more memory, whose first use a short epoch does not repay


def step_count(positions: int, options: LoaderOptions) -> int:
    return positions // options.global_batch if options.tail == "drop" else -(-positions // options.global_batch)


def steps(order: Order, start: int, options: LoaderOptions) -> Iterator[Rows]:
    """This rank's rows for each step, from a position on."""
    size, ranks, count = options.batch_size, options.world_size, step_count(order.length - start, options)
    # Padding wraps around to the first positions, until every rank has as many as the others.
    end = order.length + (start - order.length) % ranks * (options.tail == "pad")
    steps_at_a_time = max(1, _ROWS_AT_A_TIME // size)
    for first in range(0, count, steps_at_a_time):
        past = min(first + steps_at_a_time, count)
        own = range(start + first * size * ranks + options.rank, min(start + past * size * ranks, end), ranks)
        rows: Rows = own
        if order.rows_at or ranks > 1:
            rows = np.arange(own.start, own.stop, ranks) % order.length
            rows = order.rows_at(rows) if order.rows_at else rows
        yield from (rows[at * size : (at + 1) * size] for at in range(past - first))


def in_tasks(steps: Iterator[Rows], count: int, most: int, workers: int) -> Iterator[list[Rows]]:
    """Short at first, so that the first batches come soon, and at the end, so that the workers finish together."""
    done, share = 0, 2 * max(1, workers)
    while task := list(islice(steps, min(most, 1 + min(done // _RAMP, count - done) // share))):
        done += len(task)
        yield task
