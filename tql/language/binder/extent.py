"""Holds a statement to the limits while it is bound."""

from __future__ import annotations

import weakref
from dataclasses import dataclass

import numpy as np

from tql.engine.operators.union import Derived
from tql.engine.plan.costs import evaluations
from tql.engine.plan.expressions import MOST_DEPTH, Expr
from tql.engine.plan.nodes import Plan
from tql.engine.tables.batch import Batch
from tql.engine.tables.fields import unpadded
from tql.engine.tables.relation import Relation
from tql.language import limits
from tql.storage.errors import LimitError, Span, check_limit

_IN_PARTS = "Materialize a part of it, or make it a table, and query that."
_OPERATIONS_OF_A_STEP = 4  # reading through a union takes as much of the stack


@dataclass
class Extent:
    """How much of a statement has been bound, and how deep within it the binder is."""

    queries: int = 0
    expressions: int = 0
    open_queries: int = 0
    open_expressions: int = 0

    def enter_query(self, span: Span) -> None:
        self.queries, self.open_queries = self.queries + 1, self.open_queries + 1
        check_limit(self.queries, limits.MOST_QUERIES, "with its views written out, this is query {}", span, _IN_PARTS)
        self.check_nesting(span)

    def enter_expression(self, span: Span) -> None:
        self.open_expressions += 1
        self.add_expressions(1, span)
        self.check_nesting(span)

    def add_expressions(self, count: int, span: Span | None) -> None:
        self.expressions += count
        if self.expressions > limits.MOST_EXPRESSIONS:
            what = "with its tables, views and windows written out, this is expression {}"
            check_limit(self.expressions, limits.MOST_EXPRESSIONS, what, span, _IN_PARTS)

    def check_nesting(self, span: Span) -> None:
        """Queries and expressions take from one stack. The outermost query and a leaf are not nested."""
        queries, operations, most = self.open_queries - 1, self.open_expressions - 1, limits.MOST_NESTED_QUERIES
        if queries * MOST_DEPTH + max(0, operations) * most > most * MOST_DEPTH:
            counts = [f"{queries} queries"] * (queries > 0) + [f"{operations} operations"] * (operations > 0)
            limit = f"{most} queries, {MOST_DEPTH} operations, or a share of each"
            raise LimitError(f"this is nested {' and '.join(counts)} deep, and the limit is {limit}", span, _IN_PARTS)


def check_depth(depth: int, span: Span | None) -> None:
    what = "with its aliases and views written out, this is nested {} operations deep"
    check_limit(depth, MOST_DEPTH, what, span, _IN_PARTS)


def check_evaluations(expr: Expr, span: Span) -> None:
    if expr.written_out_size > (most := limits.MOST_EVALUATIONS):
        what = "its conditions repeat their parts, so that this takes {} operations or more for each row"
        check_limit(evaluations(expr, most), most, what, span, _IN_PARTS)


def check_plan(plan: Plan, span: Span | None) -> None:
    what = "with its joins, subqueries and set operations, the plan of this is {} steps deep"
    check_limit(plan.depth, limits.MOST_PLAN_DEPTH, what, span, _IN_PARTS)
    check_limit(plan.written_out_size, limits.MOST_PLAN_STEPS, "the plan of this has {} steps", span, _IN_PARTS)


def check_columns(count: int, span: Span) -> None:
    check_limit(count, limits.MOST_COLUMNS, "this has {} columns", span)


def check_view(view: Relation, span: Span | None) -> None:
    """A column of a union, a sequence or an item is read from other rows, whose columns may be such columns too."""
    if any(isinstance(unpadded(field), Derived) for source in view.rows.sources for field in source.fields.values()):
        depth, steps = _extent_of([(view.rows, expr) for expr in view.columns.values()])
        check_depth(depth, span)
        check_limit(steps, limits.MOST_PLAN_STEPS, "reading a column of this view takes {} steps", span, _IN_PARTS)


_extents: weakref.WeakKeyDictionary[Derived, tuple[int, int]] = weakref.WeakKeyDictionary()


def _extent_of(columns: list[tuple[Batch, Expr]]) -> tuple[int, int]:
    """The greatest depth among them, and the most steps."""
    depth = steps = 0
    for rows, expr in columns:
        sources = ((rows.source_of(column.id), column.id) for column in expr.columns)
        fields = (unpadded(source.fields[column_id]) for source, column_id in sources if source)
        below = [(0, 0), *(_extent_of_field(field) for field in fields if isinstance(field, Derived))]
        depth, steps = max(depth, expr.depth + max(below)[0]), max(steps, sum(count for _, count in below))
    return depth, steps


def _extent_of_field(field: Derived) -> tuple[int, int]:
    if field not in _extents:
        below = [_extent_of([(each.rows, each.expr)]) for each in field.made_from(np.zeros(0, np.int64))]
        _extents[field] = _OPERATIONS_OF_A_STEP - 1 + max(below, default=(0, 0))[0], sum(1 + n for _, n in below)
    return _extents[field]
