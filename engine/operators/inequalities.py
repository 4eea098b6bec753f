"""Spares a join the test of every pair on an inequality, such as `a.t BETWEEN b.start AND b.stop`."""

from __future__ import annotations

from collections.abc import Sequence, Set

import numpy as np

from tql.engine.execution.columns import read_column
from tql.engine.operators.grouping import group_numbers
from tql.engine.plan.equalities import Comparison, comparison_sides
from tql.engine.plan.expressions import Expr
from tql.engine.tables.batch import Batch
from tql.engine.vectorized.evaluator import Evaluator
from tql.engine.vectorized.ordering import sort_arrays, sorted_rows
from tql.storage.columns.column import Column
from tql.storage.columns.types import Array


def extreme_rows(right: Batch, keys: Sequence[Expr], value: Expr) -> Batch:
    """For each key, the rows with the least and the greatest value. If any row passes a test, one of these does."""
    column = read_column(right, value)
    rows = np.flatnonzero(column.validity())
    if not len(rows):
        return right.take(rows)
    groups = group_numbers([read_column(right, key) for key in keys])[0][rows] if keys else np.zeros(len(rows), bool)
    order = sorted_rows([groups, *sort_arrays(column.take(rows).with_valid(None))])
    is_first = np.append(True, groups[order][1:] != groups[order][:-1])
    return right.take(np.sort(rows[order[is_first | np.roll(is_first, -1)]]))


def bounds_among(conditions: Sequence[Expr], left_ids: Set[int]) -> tuple[Comparison | None, Comparison | None]:
    """A comparison that a right row passes only if its value is low enough, and one only if it is high enough."""
    found: dict[str, Comparison] = {}
    has_guard = False
    for condition in conditions:
        sides = comparison_sides(condition, left_ids)
        if sides and sides.left.dtype == sides.right.dtype and sides.left.dtype.numpy.kind in "iuf":
            if sides.left.dtype.kind not in ("text", "bytes") and not (has_guard and condition.rejects_values):
                found.setdefault(sides.operator[0], sides)
        else:
            has_guard = True
    return found.get(">"), found.get("<")


class RangeIndex:
    """The right rows in the order of their starts. A left row's partners lie in one run of them."""

    def __init__(self, right: Batch, start: Comparison | None, stop: Comparison | None) -> None:
        self._start, self._stop = start, stop
        columns = [(read_column(right, each.right), each.right) for each in (start, stop) if each]
        rows = np.flatnonzero(np.logical_and.reduce([column.validity() for column, _ in columns]))
        values = [_numbers(column, expr)[rows] for column, expr in columns]
        order = np.argsort(values[0], kind="stable")  # NumPy too sorts NaN last
        self.rows: Array = rows[order]
        self._starts, self._farthest_stops = values[0][order], np.maximum.accumulate(values[-1][order])

    def runs(self, left: Batch) -> tuple[Array, Array]:
        """Where each left row's run begins in `rows`, and its length."""
        evaluator, firsts, ends = Evaluator(left), np.zeros(len(left), np.int64), np.full(len(left), len(self.rows))
        if self._start:
            column = evaluator.evaluate(self._start.left)
            ends = self._starts.searchsorted(_numbers(column, self._start.left), "right") * column.validity()
        if self._stop:
            column = evaluator.evaluate(self._stop.left)
            firsts = self._farthest_stops.searchsorted(_numbers(column, self._stop.left), "left")
            ends = ends * column.validity()
        return firsts, np.maximum(ends - firsts, 0)


def _numbers(column: Column, expr: Expr) -> Array:
    return column.values.astype(expr.dtype.numpy, copy=False)
