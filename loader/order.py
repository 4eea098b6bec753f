"""Which row each position of an epoch has: a pure function of the row count, the seed, the epoch and the plan.

Any position can be worked out alone, so an epoch starts or resumes at once, and no order is held in memory.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from tql.engine.tables.draws import derived_seed, mixed
from tql.storage.columns.types import Array

_LANES = 192  # 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64 or 96 ranks each have lanes of their own
_BLOCK_BYTES = 384 << 10
_MOST_BLOCK_ROWS = 256
_FEWEST_BLOCKS_IN_A_LANE = 4
_ROUNDS = 4
_ORDER_STREAM = 1  # apart from the seeds of augmentations


class Plan(NamedTuple):
    name: str
    """"stored", "permutation", "lanes", "weights" or "sampler"."""
    lanes: int = 1
    block_rows: int = 1


class Order(NamedTuple):
    length: int
    rows_at: Callable[[Array], Array] | None = None
    """None for the view's own order."""
    digest: str = ""
    """Of whatever else the order depends on."""

    def among(self, rows: Array) -> Order:
        """With its row numbers taken as places in this list."""
        own = self.rows_at
        return self._replace(rows_at=lambda positions: rows[own(positions) if own else positions])


def lanes_for(rows: int, row_bytes: int, global_batch: int) -> Plan:
    """No batch has two rows of one lane, and a block is about as long as makes a request worth its cost."""
    lanes = _LANES * -(-global_batch // _LANES)
    block_rows = min(_BLOCK_BYTES // max(1, row_bytes), _MOST_BLOCK_ROWS, rows // (_FEWEST_BLOCKS_IN_A_LANE * lanes))
    return Plan("lanes", lanes, max(1, block_rows))


def order_seed(seed: int, epoch: int) -> int:
    return derived_seed(seed, epoch, _ORDER_STREAM)


def shuffled(rows: int, plan: Plan, seed: int, epoch: int) -> Order:
    key = order_seed(seed, epoch)
    if plan.name == "permutation":
        return Order(rows, partial(_permuted, count=rows, key=key))
    return Order(rows, partial(_dealt, rows, plan, key))


def _dealt(rows: int, plan: Plan, key: int, positions: Array) -> Array:
    """Blocks of neighbouring rows are shuffled, laid end to end and cut into lanes. Position p is from lane p mod L."""
    (length, longer), (turn, lane) = divmod(rows, plan.lanes), np.divmod(positions, plan.lanes)
    places, size = lane * length + np.minimum(lane, longer) + turn, plan.block_rows
    is_in_block = places < rows - rows % size
    blocks, within = np.divmod(places[is_in_block], size)
    # A block is read from its start to its end, so that any stretch of the epoch needs one run of it.
    places[is_in_block] = _permuted(blocks, rows // size, key) * size + within
    # Blocks start elsewhere in each epoch, so that no two rows always travel together.
    return (places + derived_seed(key) % rows) % rows


def _permuted(numbers: Array, count: int, key: int) -> Array:
    """A Feistel network on a grid of at least `count` cells. A result beyond the count goes through it again."""
    if count == 1:
        return numbers
    width = np.uint64(max(4, math.isqrt(count)))
    height = np.uint64(max(4, -(-count // int(width))))
    results, own, open_places = numbers.astype(np.uint64), np.uint64(key), np.arange(len(numbers))
    while len(open_places):
        row, column = np.divmod(results[open_places], width)
        for turn in range(_ROUNDS):
            row = (row + (mixed(own, column + np.uint64(2 * turn << 40)) >> np.uint64(1))) % height
            column = (column + (mixed(own, row + np.uint64(2 * turn + 1 << 40)) >> np.uint64(1))) % width
        results[open_places] = cells = row * width + column
        open_places = open_places[cells >= count]
    return results.astype(np.int64)
