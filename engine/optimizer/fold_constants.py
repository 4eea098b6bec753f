"""Computes once what is the same for every row."""

from __future__ import annotations

from dataclasses import replace

from tql.engine.plan.expressions import Constant, Expr, rewrite
from tql.engine.plan.nodes import Plan, rewrite_plan, with_expressions
from tql.engine.tables.batch import Batch
from tql.engine.vectorized.evaluator import Evaluator
from tql.storage.columns.python import for_user, samples_of
from tql.storage.errors import ExecutionError


def fold_constants(plan: Plan) -> Plan:
    return rewrite_plan(plan, lambda node: with_expressions(node, lambda expr: rewrite(expr, folded)))


def folded(expr: Expr) -> Expr:
    """The expression's value, if it has one. One that fails is kept: no row may ever reach it."""
    if isinstance(expr, Constant) or not expr.is_constant:
        return expr
    try:
        (value,) = samples_of(for_user(Evaluator(Batch(1)).evaluate(expr), expr.dtype))
    except ExecutionError:
        return expr
    if value is not None and expr.rank:
        return Constant(replace(expr.type, shape=value.shape), value, span=expr.span)
    return Constant(expr.type, value.item() if hasattr(value, "item") else value, span=expr.span)
