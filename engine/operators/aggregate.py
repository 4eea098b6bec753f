"""Grouped aggregation: each morsel is reduced to states by group, and the states are then merged."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from tql.engine.execution.pipeline import Pipeline
from tql.engine.functions.aggregates import ROW_COUNT
from tql.engine.fused.loops import AggregateLoop, ProjectLoop
from tql.engine.operators.filter import FilterOperator
from tql.engine.operators.grouping import Groups, direct_groups, exact_groups, hashed_groups
from tql.engine.plan import nodes
from tql.engine.plan.expressions import Accumulate, Expr, columns_of
from tql.engine.tables.batch import Batch
from tql.engine.vectorized.evaluator import Evaluator
from tql.engine.vectorized.ordering import sort_arrays, sorted_rows
from tql.storage.columns.column import Column, concat, null_column
from tql.storage.columns.types import Array

Partial = tuple[list[Column], list[Column]]
"""One morsel's keys and states, with a row for each of its groups."""


def aggregate(pipeline: Pipeline, conditions: Sequence[Expr], node: nodes.Aggregate) -> Batch:
    """Aggregate the pipeline's rows that meet the conditions, which a fused loop tests as it goes."""
    # The row count comes first: it tells which of the directly numbered groups exist.
    states = list(dict.fromkeys([ROW_COUNT, *(state for _, state in node.states if isinstance(state, Accumulate))]))
    sink = _MorselAggregator(conditions, [key for _, key in node.keys], states, len(pipeline.table))
    partials = list(pipeline.run(sink, [sink]))
    keys = [concat(parts) for parts in zip(*(keys for keys, _ in partials), strict=True)]
    groups = exact_groups(keys)
    merged = [
        _skipping_nulls(state.accumulator.merge, concat(parts), groups)
        for state, parts in zip(states, zip(*(states for _, states in partials), strict=True), strict=True)
    ]
    present = _present(groups, merged)
    keys = groups.keys_of(present)
    order = sorted_rows([array for key in keys for array in sort_arrays(key)]) if keys else present
    columns = {ref.id: key.take(order) for (ref, _), key in zip(node.keys, keys, strict=True)}
    by_state: dict[Expr, Column] = dict(zip(states, merged, strict=True))
    columns |= {ref.id: by_state[state].take(present[order]) for ref, state in node.states}
    return Batch(len(present), computed=columns)


class _MorselAggregator:
    def __init__(self, conditions: Sequence[Expr], keys: list[Expr], states: list[Accumulate], rows: int) -> None:
        self._keys, self._states = keys, states
        self.inputs = columns_of([*conditions, *keys, *states])
        self._loop = AggregateLoop((), states, keys)
        self._filtering_loop = AggregateLoop(conditions, states, keys)
        # Numbering groups before filtering must cost little, and must not fail for a row that is left out.
        self._filters_in_loop = (
            bool(conditions) and all(key.is_plain for key in keys) and self._filtering_loop.choose(rows)
        )
        self._filter = FilterOperator(conditions, rows) if conditions else None
        self._key_loop = ProjectLoop(keys)
        self._key_loop.choose(rows)
        self.is_fused = self._loop.choose(rows) or self._filters_in_loop

    def __call__(self, batch: Batch) -> Partial:
        if self._filters_in_loop:
            evaluator = Evaluator(batch)
            groups = direct_groups(self._key_columns(evaluator))
            if groups and (states := self._filtering_loop.run(evaluator, groups.numbers, groups.count)):
                return _partial(groups, states)
        evaluator = Evaluator(self._filter(batch) if self._filter else batch)
        keys = self._key_columns(evaluator)
        groups = direct_groups(keys) or hashed_groups(keys)
        states = self._loop.run(evaluator, groups.numbers, groups.count) if self.is_fused else None
        if states is None:
            if groups.numbers is not None:  # NumPy would widen narrow numbers again for each state
                groups = replace(groups, numbers=groups.numbers.astype(np.intp))
            states = [self._update(evaluator, state, groups) for state in self._states]
        return _partial(groups, states)

    def _key_columns(self, evaluator: Evaluator) -> list[Column]:
        self._key_loop.run(evaluator)
        return [evaluator.evaluate(key) for key in self._keys]

    def _update(self, evaluator: Evaluator, state: Accumulate, groups: Groups) -> Column:
        values = evaluator.evaluate(state.args[0])
        if values.rank and not values.validity().any():  # no row is there to give the state its shape
            values = null_column(state.type, len(values))
        if values.dictionary is None:
            values = values.astype(state.dtype.numpy)
        return _skipping_nulls(state.accumulator.update, values, groups)


def _partial(groups: Groups, states: list[Column]) -> Partial:
    present = _present(groups, states)
    return groups.keys_of(present), [state.take(present) for state in states]


def _present(groups: Groups, states: list[Column]) -> Array:
    return np.zeros(1, np.int64) if groups.numbers is None else np.flatnonzero(states[0].values)


def _skipping_nulls(step: Callable[[Column, Array | None, int], Column], values: Column, groups: Groups) -> Column:
    numbers = groups.numbers
    if values.valid is not None:
        rows = np.flatnonzero(values.valid)
        values, numbers = values.take(rows).with_valid(None), None if numbers is None else numbers[rows]
    with np.errstate(all="ignore"):
        return step(values, numbers, groups.count)
