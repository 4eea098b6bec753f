"""Aggregation that needs more than one pass: grouping sets, and a group for each call of a subquery."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tql.engine.execution.pipeline import Pipeline
from tql.engine.operators.aggregate import aggregate
from tql.engine.plan import nodes
from tql.engine.tables.batch import Batch, concat_batches
from tql.storage.columns.column import DenseColumn, concat, null_column


def aggregate_sets(rows: Batch, node: nodes.Aggregate, calls: int) -> Batch:
    parts = []
    for number, ids in enumerate(node.sets):
        keys = tuple(key for key in node.keys if key[0].id in ids)
        groups = aggregate_for_each(Pipeline(rows), replace(node, keys=keys), calls)
        added = {ref.id: null_column(ref.type, len(groups)) for ref, _ in node.keys if ref.id not in ids}
        if node.set_number:
            added[node.set_number.id] = DenseColumn(np.full(len(groups), number))
        parts.append(groups.with_columns(added))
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
