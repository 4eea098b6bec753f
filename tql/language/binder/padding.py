"""The columns of a side that an outer join may leave without a row."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tql.engine.functions.building import constant, null_unless
from tql.engine.plan import nodes
from tql.engine.plan.explain import describe
from tql.engine.plan.expressions import ColumnRef, Expr, reads_wide
from tql.language.binder.context import Context
from tql.storage.columns.types import BOOL


def null_padded(plan: nodes.Plan, exprs: Sequence[Expr], context: Context) -> tuple[nodes.Plan, list[Expr]]:
    """A value such as `COALESCE(x, 0)` must be NULL where the row is missing, so it cannot wait until it is read."""
    projected: dict[Expr, ColumnRef] = {}

    def project(expr: Expr) -> ColumnRef:
        if expr not in projected:
            projected[expr] = context.new_column(describe(expr), expr.type)
        return projected[expr]

    def padded(expr: Expr) -> Expr:
        if isinstance(expr, ColumnRef) and expr.id in plan.column_ids:
            return replace(expr, has_nulls=True, shapes=expr.shapes and replace(expr.shapes, has_nulls=True))
        if expr.rank or reads_wide([expr]):
            return null_unless(project(constant(True, BOOL)), expr)
        return project(expr)

    results = [padded(expr) for expr in exprs]
    columns = tuple((ref, expr) for expr, ref in projected.items())
    return nodes.Project(plan, columns) if columns else plan, results
