"""Aggregation that needs more than one pass: grouping sets, and a group for each call of a subquery."""

from __future__ import annotations

from dataclasses import replace
from typing import cast

import numpy as np

from tql.engine.execution.pipeline import Pipeline
from tql.engine.functions.aggregate_states import ROW_COUNT
from tql.engine.operators.aggregate import aggregate
from tql.engine.operators.merging import merged
from tql.engine.operators.partials import Partial
from tql.engine.plan import nodes
from tql.engine.plan.accumulators import Mergeable
from tql.engine.plan.expressions import Accumulate
from tql.engine.tables.batch import Batch, concat_batches
from tql.engine.tables.relation import computed_column
from tql.storage.columns.column import DenseColumn, concat, null_column


def aggregate_sets(pipeline: Pipeline, node: nodes.Aggregate, calls: int) -> Batch:
    """Where states can be merged, the rows are read once, and each set merges the groups of all the keys."""
    accumulates = [state for _, state in node.states if isinstance(state, Accumulate)]
    finest = rows = None
    if node.for_each is None and all(isinstance(state.accumulator, Mergeable) for state in accumulates):
        counted = (*node.states, (computed_column(-1, "rows", ROW_COUNT.type), ROW_COUNT))
        finest = aggregate(pipeline, (), replace(node, states=counted, is_ordered=False))
        states = {cast(Accumulate, state): finest.read(ref.id).values for ref, state in counted}
    else:
        rows = pipeline.collected().as_table()
    keys = {} if finest is None else {ref.id: finest.read(ref.id) for ref, _ in node.keys}
    parts = []
    for number, ids in enumerate(node.sets):
        own = replace(node, keys=tuple(key for key in node.keys if key[0].id in ids))
        if finest is not None:
            groups = merged([Partial([keys[ref.id] for ref, _ in own.keys], states, {})], own)
        else:
            groups = aggregate_for_each(Pipeline(cast(Batch, rows)), own, calls)
        added = {ref.id: null_column(ref.type, len(groups)) for ref, _ in node.keys if ref.id not in ids}
        if node.set_number:
            added[node.set_number.id] = DenseColumn(np.full(len(groups), number))
        parts.append(
            Batch(len(groups), computed={ref.id: groups.read(ref.id) for ref, _ in own.keys + own.states} | added)
        )
    return concat_batches(parts)


def aggregate_for_each(pipeline: Pipeline, node: nodes.Aggregate, calls: int) -> Batch:
    """Without GROUP BY, each of a subquery's calls has one group, even if it has no rows."""
    groups = aggregate(pipeline, (), node)
    if node.for_each is None or len(node.keys) > 1 or len(groups) == calls:
        return groups
    call = node.keys[0][0].id
    places = np.full(calls, len(groups))
    places[groups.read(call).values] = np.arange(len(groups))
    empty = aggregate(Pipeline(Batch(0)), (), replace(node, keys=()))
    states = {ref.id: concat([groups.read(ref.id), empty.read(ref.id)]).take(places) for ref, _ in node.states}
    return Batch(calls, computed={call: DenseColumn(np.arange(calls)), **states})
