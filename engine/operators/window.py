"""Adds the values of window functions to rows. Calls share their sort and their frames where they can."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from tql.engine.execution.pipeline import Pipeline
from tql.engine.operators.project import ProjectOperator
from tql.engine.plan.accumulators import Gathered
from tql.engine.plan.expressions import ColumnRef, Constant, Expr, Windowed
from tql.engine.plan.windows import OtherRow, Ranking, WindowCall, WindowParts
from tql.engine.tables.batch import Batch, Source
from tql.engine.vectorized.evaluator import constant_column
from tql.engine.windows.aggregation import aggregate_frames
from tql.engine.windows.frames import Frames, frames_of
from tql.engine.windows.layout import Layout
from tql.engine.windows.places import in_frames, neighbours, ranks
from tql.storage.columns.column import Column, DenseColumn, concat, null_column, with_null_rows
from tql.storage.columns.types import INT64, Array, ColumnType
from tql.storage.errors import ExecutionError


def window(rows: Batch, columns: Sequence[tuple[ColumnRef, Expr]]) -> Batch:
    """The same rows in the same order, with these columns."""
    if not len(rows):
        return rows.with_columns({ref.id: null_column(ref.type, 0).with_valid(None) for ref, _ in columns})
    rows = rows.as_table()
    by_window: dict[Hashable, list[tuple[ColumnRef, Windowed]]] = {}
    for ref, node in columns:
        assert isinstance(node, Windowed)
        key = _parts_of(node).partition, _parts_of(node).order, _call_of(node).order
        by_window.setdefault(key, []).append((ref, node))
    values = _Values(rows, (arg for _, node in columns for arg in node.args if not _stays_unread(arg)))
    for calls in by_window.values():
        sorted_window = _Window(values, calls[0][1])
        for ref, node in calls:
            try:
                rows = rows.beside(sorted_window.compute(ref, node))
            except ExecutionError as error:
                raise error.at(node.span or ref.span) from None
    return rows


def _call_of(node: Windowed) -> WindowCall:
    assert isinstance(node.call, WindowCall)
    return node.call


def _parts_of(node: Windowed) -> WindowParts[Expr]:
    return _call_of(node).parts(node.args)


def _stays_unread(expr: Expr) -> bool:
    """A tensor that only moves to other rows need not be read, so a column is left until its values are asked for."""
    return isinstance(expr, ColumnRef) and expr.rank > 0


class _Values:
    """The arguments, for every row."""

    def __init__(self, rows: Batch, exprs: Iterable[Expr]) -> None:
        self.rows, self._known = rows, dict[Expr, Column]()
        self._compute([expr for expr in dict.fromkeys(exprs) if not isinstance(expr, Constant)])

    def _compute(self, exprs: Sequence[Expr]) -> None:
        """A morsel at a time, since a small key may come from a large tensor."""
        if exprs:
            project = ProjectOperator(dict(enumerate(exprs)), len(self.rows))
            morsels = list(Pipeline(self.rows).run(project.compute, [project]))
            self._known |= {expr: concat([morsel[key] for morsel in morsels]) for key, expr in enumerate(exprs)}

    def of(self, expr: Expr, rows: Array | None = None) -> Column:
        if isinstance(expr, Constant):
            return constant_column(expr, len(self.rows if rows is None else rows))
        if expr not in self._known:
            self._compute([expr])
        return self._known[expr] if rows is None else self._known[expr].take(rows)

    def moved(self, ref: ColumnRef, expr: Expr, origins: Array) -> Batch:
        """A column in which each row has the value of another, or NULL for -1."""
        if isinstance(expr, ColumnRef) and _stays_unread(expr) and (source := self.rows.source_of(expr.id)):
            return Batch(len(origins), (Source({ref.id: source.fields[expr.id]}, source.rows).take_or_null(origins),))
        is_found = origins >= 0
        column = self.of(expr, origins[is_found])
        return Batch(len(origins), computed={ref.id: column if is_found.all() else with_null_rows(column, is_found)})


class _Window:
    """One partition and order."""

    def __init__(self, values: _Values, node: Windowed) -> None:
        partition, order = ([*map(values.of, keys)] for keys in (_parts_of(node).partition, _parts_of(node).order))
        self._values, self._layout = values, Layout(len(values.rows), partition, order, _call_of(node).order)
        self._frames: dict[Hashable, tuple[Frames, Array]] = {}

    def compute(self, ref: ColumnRef, node: Windowed) -> Batch:
        layout, function, inputs = self._layout, _call_of(node).function, _parts_of(node).inputs
        if isinstance(function, OtherRow):
            return self._moved(ref, inputs[0], self._other_places(function, node))
        if isinstance(function, Ranking):
            column = ranks(function, layout, self._sorted(inputs)).take(layout.place_of_row)
            return Batch(len(layout), computed={ref.id: column})
        frames, numbers = self._frames_of(node)
        if isinstance(function, Gathered) and isinstance(function.outcome, str):  # it picks a row
            arguments = [*self._sorted(inputs[:-1]), DenseColumn(layout.places)]
            places = aggregate_frames(function, arguments, frames, ColumnType(INT64))
            return self._moved(ref, inputs[-1], np.where(places.validity(), places.values, -1)[numbers])
        states = aggregate_frames(function, self._sorted(inputs), frames, node.type)
        return Batch(len(layout), computed={ref.id: states.take(numbers[layout.place_of_row])})

    def _other_places(self, which: OtherRow, node: Windowed) -> Array:
        distances, counts = self._sorted(node.args[1:3])
        if not which.uses_frame:
            return neighbours(which, self._layout, distances, counts.values)
        frames, numbers = self._frames_of(node)
        return in_frames(which, frames.take(numbers), distances, counts.values)

    def _moved(self, ref: ColumnRef, value: Expr, places: Array) -> Batch:
        origins = np.where(places < 0, -1, self._layout.rows[places])
        return self._values.moved(ref, value, origins[self._layout.place_of_row])

    def _frames_of(self, node: Windowed) -> tuple[Frames, Array]:
        """The different frames, and the one that each place has."""
        rule, edges = key = _call_of(node).frame, _parts_of(node).edges
        if key not in self._frames:
            self._frames[key] = frames_of(self._layout, rule, self._sorted(edges)).without_repeats()
        return self._frames[key]

    def _sorted(self, exprs: Sequence[Expr]) -> list[Column]:
        return [self._values.of(expr, self._layout.rows) for expr in exprs]
