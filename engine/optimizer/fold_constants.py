"""Computes once what is the same for every row."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from tql.engine.functions.literals import stored_constant
from tql.engine.plan.expressions import Constant, Expr
from tql.engine.plan.nodes import Plan, rewrite_plan
from tql.engine.tables.batch import Batch
from tql.engine.vectorized.evaluator import Evaluator
from tql.storage.columns.small_arrays import numpy_of
from tql.storage.errors import ExecutionError


def fold_constants(plan: Plan) -> Plan:
    fold = folding()
    return rewrite_plan(plan, lambda node: node.with_expressions(fold))


def folding() -> Callable[[Expr], Expr]:
    done: dict[Expr, Expr] = {}
    evaluator = Evaluator(Batch(1))

    def fold(expr: Expr) -> Expr:
        """From the top, so that a constant with many parts is evaluated once."""
        if expr.args and expr not in done:
            result = folded(expr, evaluator)
            done[expr] = expr.with_args(tuple(map(fold, expr.args))) if result is expr else result
        return done[expr] if expr.args else expr

    return lambda expr: fold(expr).at(expr.span)


def folded(expr: Expr, evaluator: Evaluator | None = None) -> Expr:
    """The expression's value, if it has one. One that fails is kept: no row may ever reach it."""
    if isinstance(expr, Constant) or not expr.is_constant:
        return expr
    try:
        column = (evaluator or Evaluator(Batch(1))).evaluate(expr)
    except ExecutionError:
        return expr
    if not column.validity()[0]:
        return Constant(expr.type, None, span=expr.span)
    if column.dictionary is not None:
        values = numpy_of(column.strings()).reshape(column.row(0).shape)
    else:
        values = column.astype(expr.dtype.numpy).row(0).copy()
    return replace(stored_constant(values, expr.dtype), type=replace(expr.type, shape=values.shape), span=expr.span)
