"""Choosing rows by how often their keys have occurred: DISTINCT, INTERSECT, EXCEPT, and a limit for each key."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tql.engine.execution.columns import read_column
from tql.engine.execution.memory import allocate, retained
from tql.engine.execution.pipeline import Pipeline
from tql.engine.execution.settings import settings
from tql.engine.functions.aggregate_states import ROW_COUNT
from tql.engine.kernels.positions import positions_of
from tql.engine.operators.aggregate import aggregate
from tql.engine.operators.grouping import group_numbers
from tql.engine.plan import nodes
from tql.engine.plan.accumulators import MIN
from tql.engine.plan.expressions import Accumulate, Expr
from tql.engine.tables.batch import Batch
from tql.engine.tables.fields import PositionField
from tql.engine.tables.relation import computed_column
from tql.storage.columns.column import Column, DenseColumn, concat, offsets_of, row_array
from tql.storage.columns.types import Array

_OWN_IDS = -(2**40)  # below any that a plan has


def first_rows(numbers: Array, count: int) -> Array:
    """The first row of each group, in order."""
    firsts = np.full(count, len(numbers))
    np.minimum.at(firsts, numbers, np.arange(len(numbers)))
    return np.sort(firsts[firsts < len(numbers)])


def distinct(rows: Batch, keys: Sequence[Expr]) -> Batch:
    if len(rows) < settings.large_rows or not keys:
        return rows.take(first_rows(*group_numbers(_key_columns(rows, keys))))
    place, *refs = (
        computed_column(_OWN_IDS - at, "key", each.type, each.nullable) for at, each in enumerate([ROW_COUNT, *keys])
    )
    first = Accumulate(place.type, MIN, args=(place,))
    groups = nodes.Aggregate(nodes.Plan(), tuple(zip(refs, keys, strict=True)), ((place, first),), is_ordered=False)
    firsts = aggregate(Pipeline(rows.with_source({place.id: PositionField()})), (), groups).read(place.id).values
    is_first = allocate(len(rows), bool)
    is_first[:], is_first[firsts] = False, True
    return rows.take(retained(positions_of(is_first)))


def set_operation(node: nodes.SetOperation, left: Batch, right: Batch) -> Batch:
    sides = [_key_columns(rows, [pair[at] for pair in node.keys]) for at, rows in enumerate((left, right))]
    numbers, count = group_numbers([concat(pair) for pair in zip(*sides, strict=True)])
    lefts = numbers[: len(left)]
    on_the_right = np.bincount(numbers[len(left) :], minlength=count)[lefts]
    if node.keeps_all:
        return left.take(np.flatnonzero((_earlier(lefts, count) < on_the_right) == (node.operator == "intersect")))
    firsts = first_rows(lefts, count)
    return left.take(firsts[(on_the_right[firsts] > 0) == (node.operator == "intersect")])


def limit_within(rows: Batch, key: Expr, count: int | None, offset: int) -> Batch:
    place = _earlier(*group_numbers([read_column(rows, key)])) - min(offset, len(rows))
    return rows.take(np.flatnonzero((place >= 0) & (place < (len(rows) if count is None else min(count, len(rows))))))


def _key_columns(rows: Batch, keys: Sequence[Expr]) -> list[Column]:
    return [read_column(rows, key) for key in keys] or [DenseColumn(row_array(rows.tables()[0].rows))]


def _earlier(numbers: Array, count: int) -> Array:
    """For each row, how many before it are in its group."""
    order, earlier = np.argsort(numbers, kind="stable"), np.empty(len(numbers), np.int64)
    earlier[order] = np.arange(len(numbers)) - offsets_of(np.bincount(numbers, minlength=count))[numbers[order]]
    return earlier
