"""Grouped aggregation: each morsel is reduced to states by group, and the states are then merged."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tql.engine.execution.pipeline import Pipeline
from tql.engine.functions.aggregate_states import ROW_COUNT
from tql.engine.fused.aggregate_loop import AggregateLoop
from tql.engine.fused.loops import ProjectLoop
from tql.engine.operators.filter import FilterOperator
from tql.engine.operators.grouping import Groups, direct_groups, exact_groups, hashed_groups
from tql.engine.plan import nodes
from tql.engine.plan.accumulators import Gathered, Mergeable
from tql.engine.plan.expressions import Accumulate, Expr, columns_of, user_batch
from tql.engine.tables.batch import Batch
from tql.engine.vectorized.evaluator import Evaluator
from tql.engine.vectorized.group_rows import needed_rows, outcome_of
from tql.engine.vectorized.ordering import sort_arrays, sorted_rows
from tql.storage.columns.column import Column, DenseColumn, concat, offsets_of
from tql.storage.columns.types import Array
from tql.storage.errors import ExecutionError


@dataclass(frozen=True)
class _Partial:
    """What is left of one morsel. Keys and states have a row for each of its groups."""

    keys: list[Column]
    states: dict[Accumulate, Array]
    rows: dict[Accumulate, tuple[Array, dict[Expr, Column]]]
    """For a gathered state, the rows that it needs: the place of each one's group, and the arguments."""


def aggregate(pipeline: Pipeline, conditions: Sequence[Expr], node: nodes.Aggregate) -> Batch:
    """Aggregate the pipeline's rows that meet the conditions, which a fused loop tests as it goes."""
    # The row count tells which of the directly numbered groups exist.
    states = list(dict.fromkeys([ROW_COUNT, *(state for _, state in node.states if isinstance(state, Accumulate))]))
    sink = _MorselAggregator(conditions, [key for _, key in node.keys], states, len(pipeline.table))
    partials = list(pipeline.run(sink, [sink]))
    groups = exact_groups([concat(parts) for parts in zip(*(partial.keys for partial in partials), strict=True)])
    merged: dict[Expr, Column] = {state: _merge(state, partials, groups) for state in states}
    present = _present(groups, merged[ROW_COUNT].values)
    keys = groups.keys_of(present)
    order = sorted_rows([array for key in keys for array in sort_arrays(key)]) if keys else present
    columns = {ref.id: key.take(order) for (ref, _), key in zip(node.keys, keys, strict=True)}
    present = present[order]
    columns |= {ref.id: merged[state].take(present) for ref, state in node.states}
    return Batch(len(present), computed=columns)


def _merge(state: Accumulate, partials: Sequence[_Partial], groups: Groups) -> Column:
    accumulator = state.accumulator
    if isinstance(accumulator, Mergeable):
        states = np.concatenate([partial.states[state] for partial in partials])
        with np.errstate(all="ignore"):
            return DenseColumn(accumulator.merge(states, groups.numbers, groups.count))
    assert isinstance(accumulator, Gathered)
    starts = offsets_of(np.array([len(partial.states[ROW_COUNT]) for partial in partials]))
    parts = [partial.rows.pop(state) for partial in partials]
    places = np.concatenate([start + places for start, (places, _) in zip(starts, parts, strict=False)])
    numbers = np.zeros(len(places), np.int64) if groups.numbers is None else groups.numbers.astype(np.int64)[places]
    columns = {arg: concat([arguments[arg] for _, arguments in parts]) for arg in set(state.args[1:])}
    try:
        return outcome_of(accumulator, [columns[arg] for arg in state.args[1:]], numbers, groups.count, state.type)
    except ExecutionError as error:
        raise error.at(state.span or state.args[-1].span) from None


class _MorselAggregator:
    def __init__(self, conditions: Sequence[Expr], keys: list[Expr], states: list[Accumulate], rows: int) -> None:
        self._keys, self._states = keys, states
        self.inputs, self.user_batch = columns_of(exprs := [*conditions, *keys, *states]), user_batch(exprs)
        folds = [state for state in states if AggregateLoop.can_compute(state)]
        only_folds = len(folds) == len(states)
        self._loop = AggregateLoop((), folds, keys)
        self._filtering_loop = AggregateLoop(conditions, folds, keys)
        # Numbering groups before filtering must cost little, and must not fail for a row that is left out.
        self._filters_in_loop = (
            bool(conditions) and only_folds and all(key.is_plain for key in keys) and self._filtering_loop.choose(rows)
        )
        self._filter = FilterOperator(conditions, rows) if conditions else None
        self._key_loop = ProjectLoop(keys)
        self._key_loop.choose(rows)
        has_loop = (only_folds or len(folds) > 1) and self._loop.choose(rows)
        self.is_fused = only_folds and (has_loop or self._filters_in_loop)

    def __call__(self, batch: Batch) -> _Partial:
        if self._filters_in_loop:
            evaluator = Evaluator(batch)
            groups = direct_groups(self._key_columns(evaluator))
            if groups and (states := self._filtering_loop.run(evaluator, groups.numbers, groups.count)):
                return self._partial(evaluator, groups, states)
        evaluator = Evaluator(self._filter(batch) if self._filter else batch)
        keys = self._key_columns(evaluator)
        groups = direct_groups(keys) or hashed_groups(keys)
        return self._partial(evaluator, groups, self._loop.run(evaluator, groups.numbers, groups.count) or {})

    def _key_columns(self, evaluator: Evaluator) -> list[Column]:
        self._key_loop.run(evaluator)
        return [evaluator.evaluate(key) for key in self._keys]

    def _partial(self, evaluator: Evaluator, groups: Groups, states: dict[Accumulate, Array]) -> _Partial:
        """The first tier computes the states that no loop has."""
        missing = [state for state in self._states if state not in states]
        if missing and groups.numbers is not None:  # NumPy would widen narrow numbers again for each state
            groups = replace(groups, numbers=groups.numbers.astype(np.intp))
        for state in missing:
            if isinstance(state.accumulator, Mergeable):
                values = [evaluator.evaluate(arg) for arg in state.args]
                states[state] = state.accumulator.of_groups(values, groups.numbers, groups.count, state.type).values
        present = _present(groups, states[ROW_COUNT])
        rows = {}
        if gathered := [state for state in missing if state not in states]:
            places = np.zeros(len(evaluator.batch), np.int64)
            if groups.numbers is not None:
                places = (np.cumsum(states[ROW_COUNT] > 0) - 1)[groups.numbers]
            rows = {state: _gather(state, evaluator, places, len(present)) for state in gathered}
        return _Partial(groups.keys_of(present), {state: array[present] for state, array in states.items()}, rows)


def _gather(state: Accumulate, evaluator: Evaluator, groups: Array, count: int) -> tuple[Array, dict[Expr, Column]]:
    """The values are read last, and only for the rows that are needed: they may be images."""
    assert isinstance(state.accumulator, Gathered)
    condition, distinct, order, _ = state.accumulator.parts(state.args)
    rows = np.flatnonzero(evaluator.is_true(condition))
    evaluator, groups = evaluator.subset(rows), groups[rows]
    distinct_keys, order_keys = ([evaluator.evaluate(key) for key in keys] for keys in (distinct, order))
    rows = needed_rows(state.accumulator, distinct_keys, order_keys, groups, count)
    evaluator = evaluator.subset(rows)
    return groups[rows], {arg: evaluator.evaluate(arg) for arg in state.args[1:]}


def _present(groups: Groups, row_counts: Array) -> Array:
    return np.zeros(1, np.int64) if groups.numbers is None else np.flatnonzero(row_counts)
