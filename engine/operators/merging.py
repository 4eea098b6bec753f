"""Merges the morsels' groups into one row for each key."""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

import numpy as np

from tql.engine.execution.memory import retained_column
from tql.engine.execution.pool import parallel_map
from tql.engine.execution.settings import settings
from tql.engine.functions.aggregate_states import ROW_COUNT
from tql.engine.kernels.gathering import picked_rows
from tql.engine.operators.grouping import Groups, exact_groups
from tql.engine.operators.partials import Partial, partitioned
from tql.engine.plan import nodes
from tql.engine.plan.accumulators import Gathered, Mergeable
from tql.engine.plan.expressions import Accumulate
from tql.engine.tables.batch import Batch, concat_columns
from tql.engine.vectorized.group_rows import outcome_of
from tql.engine.vectorized.ordering import sort_arrays, sorted_rows
from tql.storage.columns.column import Column, DenseColumn, concat, offsets_of
from tql.storage.columns.types import Array
from tql.storage.errors import ExecutionError


def merged(partials: list[Partial], node: nodes.Aggregate) -> Batch:
    """The list is used up."""
    partitions, are_in_order = partitioned(partials, [ref for ref, _ in node.keys])
    sorts_each = node.is_ordered and are_in_order

    def merge(at: int) -> list[Column]:
        own, partitions[at] = partitions[at], ()
        return list(map(retained_column, _merged_partition(own, node, sorts_each)))

    columns = [concat_columns(parts) for parts in zip(*parallel_map(merge, range(len(partitions))), strict=True)]
    ids = [ref.id for ref, _ in node.keys + node.states]
    groups = Batch(len(columns[0]) if columns else 1, computed=dict(zip(ids, columns, strict=True)))
    return in_order(groups, node) if node.is_ordered and not are_in_order else groups


def in_order(groups: Batch, node: nodes.Aggregate) -> Batch:
    order, columns = _order_of([groups.read(ref.id) for ref, _ in node.keys]), list(groups.computed.values())
    each = parallel_map if len(groups) >= settings.large_rows else map
    ordered = each(lambda column: retained_column(picked_rows(column, order)), columns)
    return Batch(len(groups), groups.sources).take(order).with_columns(dict(zip(groups.computed, ordered, strict=True)))


def _merged_partition(partials: Sequence[Partial], node: nodes.Aggregate, sorts: bool) -> list[Column]:
    filled = [partial for partial in partials if len(partial)]
    if len(filled) == 1 and filled[0].is_sorted and not filled[0].rows:
        return [*filled[0].keys, *(DenseColumn(filled[0].states[cast(Accumulate, state)]) for _, state in node.states)]
    groups = exact_groups([concat(parts) for parts in zip(*(partial.keys for partial in partials), strict=True)])
    wanted = dict.fromkeys([ROW_COUNT] * groups.has_gaps + [state for _, state in node.states])
    states = {state: _merge(state, partials, groups) for state in wanted if isinstance(state, Accumulate)}
    present = groups.present(states[ROW_COUNT].values if groups.has_gaps else None)
    keys = groups.keys_of(present)
    if sorts and keys and not groups.are_in_order:
        order = _order_of(keys)
        keys, present = [key.take(order) for key in keys], order if isinstance(present, range) else present[order]
    return [*keys, *(states[state].take(present) for _, state in node.states if isinstance(state, Accumulate))]


def _order_of(keys: Sequence[Column]) -> Array:
    return sorted_rows([array for key in keys for array in sort_arrays(key)])


def _merge(state: Accumulate, partials: Sequence[Partial], groups: Groups) -> Column:
    accumulator = state.accumulator
    if isinstance(accumulator, Mergeable):
        states = np.concatenate([partial.states[state] for partial in partials])
        with np.errstate(all="ignore"):
            return DenseColumn(accumulator.merge(states, groups.wide_numbers, groups.count))
    assert isinstance(accumulator, Gathered)
    starts = offsets_of(np.array([len(partial) for partial in partials]))
    parts = [partial.rows.pop(state) for partial in partials]
    if (numbers := groups.wide_numbers) is None:
        numbers = np.zeros(sum(len(places) for places, _ in parts), np.int64)
    else:
        numbers = np.concatenate([numbers[at:].take(places) for at, (places, _) in zip(starts, parts, strict=False)])
    columns = {arg: concat_columns([arguments[arg] for _, arguments in parts]) for arg in set(state.args[1:])}
    try:
        return outcome_of(accumulator, [columns[arg] for arg in state.args[1:]], numbers, groups.count, state.type)
    except ExecutionError as error:
        raise error.at(state.span or state.args[-1].span) from None
