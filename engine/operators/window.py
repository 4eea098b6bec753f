"""Adds the values of window functions to rows. Calls share their sort and their frames where they can."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from tql.engine.execution.pipeline import Pipeline
from tql.engine.operators.project import ProjectOperator
from tql.engine.plan.expressions import ColumnRef, Constant, Expr, Windowed
from tql.engine.plan.windows import OtherRow, Ranking, WindowCall
from tql.engine.tables.batch import Batch
from tql.engine.vectorized.evaluator import constant_column
from tql.engine.windows.aggregation import aggregate_frames
from tql.engine.windows.frames import Frames, frames_of
from tql.engine.windows.layout import Layout
from tql.engine.windows.places import in_frames, neighbours, ranks
from tql.storage.columns.column import Column, concat, null_column, with_null_rows
from tql.storage.columns.types import Array
from tql.storage.errors import ExecutionError


def window(rows: Batch, columns: Sequence[tuple[ColumnRef, Windowed]]) -> Batch:
    """The same rows in the same order, with these columns."""
    if not len(rows):
        return rows.with_columns({ref.id: null_column(ref.type, 0).with_valid(None) for ref, _ in columns})
    by_window: dict[Hashable, list[tuple[ColumnRef, Windowed]]] = {}
    for ref, node in columns:
        parts = _call_of(node).parts(node.args)
        by_window.setdefault((parts.partition, parts.order, _call_of(node).order), []).append((ref, node))
    values = _evaluated(rows, (arg for _, node in columns for arg in node.args))
    for calls in by_window.values():
        sorted_window = _Window(len(rows), values, calls[0][1])
        for ref, node in calls:
            try:
                rows = sorted_window.add(rows, ref, node)
            except ExecutionError as error:
                raise error.at(node.span or ref.span) from None
    return rows


def _call_of(node: Windowed) -> WindowCall:
    assert isinstance(node.call, WindowCall)
    return node.call


def _evaluated(rows: Batch, exprs: Iterable[Expr]) -> dict[Expr, Column]:
    """Inputs are read a morsel at a time, since a small key may come from a large tensor."""
    computed = dict(enumerate(expr for expr in dict.fromkeys(exprs) if not isinstance(expr, Constant)))
    if not computed:
        return {}
    project = ProjectOperator(computed, len(rows))
    morsels = list(Pipeline(rows.as_table()).run(project.compute, [project]))
    return {expr: concat([morsel[key] for morsel in morsels]) for key, expr in computed.items()}


class _Window:
    """One partition and order."""

    def __init__(self, rows: int, values: dict[Expr, Column], node: Windowed) -> None:
        self._values = values
        parts = _call_of(node).parts(node.args)
        partition, order = (
            [constant_column(key, rows) if isinstance(key, Constant) else values[key] for key in keys]
            for keys in (parts.partition, parts.order)
        )
        self._layout = Layout(rows, partition, order, _call_of(node).order)
        self._frames: dict[Hashable, tuple[Frames, Array]] = {}

    def add(self, rows: Batch, ref: ColumnRef, node: Windowed) -> Batch:
        layout, function, inputs = self._layout, _call_of(node).function, _call_of(node).parts(node.args).inputs
        if isinstance(function, OtherRow):
            return self._with_values_of(rows, ref, inputs[0], self._other_rows(function, node))
        if isinstance(function, Ranking):
            column = ranks(function, layout, self._sorted(inputs)).take(layout.place_of_row)
        else:
            frames, numbers = self._frames_of(node)
            column = aggregate_frames(function, self._sorted(inputs), frames, node.type)
            column = column.take(numbers[layout.place_of_row])
        return rows.with_columns({ref.id: column})

    def _other_rows(self, which: OtherRow, node: Windowed) -> Array:
        """For each row of the input, the row whose value it gets, or -1."""
        layout, (distances, counts) = self._layout, self._sorted(node.args[1:3])
        if which.uses_frame:
            frames, numbers = self._frames_of(node)
            places = in_frames(which, frames.take(numbers), distances, counts.values)
        else:
            places = neighbours(which, layout, distances, counts.values)
        return np.where(places < 0, -1, layout.rows[places])[layout.place_of_row]

    def _with_values_of(self, rows: Batch, ref: ColumnRef, value: Expr, others: Array) -> Batch:
        found = others[others >= 0]
        column = constant_column(value, len(found)) if isinstance(value, Constant) else self._values[value].take(found)
        return rows.with_columns({ref.id: column if len(found) == len(rows) else with_null_rows(column, others >= 0)})

    def _frames_of(self, node: Windowed) -> tuple[Frames, Array]:
        rule, edges = key = _call_of(node).frame, _call_of(node).parts(node.args).edges
        if key not in self._frames:
            self._frames[key] = frames_of(self._layout, rule, self._sorted(edges)).without_repeats()
        return self._frames[key]

    def _sorted(self, exprs: Sequence[Expr]) -> list[Column]:
        rows = self._layout.rows
        return [constant_column(e, len(rows)) if isinstance(e, Constant) else self._values[e].take(rows) for e in exprs]
