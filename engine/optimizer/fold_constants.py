"""Computes once what is the same for every row."""

from __future__ import annotations

from dataclasses import replace
from operator import is_

from tql.engine.functions.literals import stored_constant
from tql.engine.plan.expressions import Constant, Expr
from tql.engine.plan.nodes import Plan, rewrite_plan
from tql.engine.tables.batch import Batch
from tql.engine.vectorized.evaluator import Evaluator
from tql.storage.errors import ExecutionError


def fold_constants(plan: Plan) -> Plan:
    done: dict[Expr, Expr] = {}

    def fold(expr: Expr) -> Expr:
        """From the top, so that a constant with many parts is evaluated once."""
        if expr.args and expr not in done:
            result = folded(expr)
            if result is expr and not all(map(is_, args := tuple(map(fold, expr.args)), expr.args)):
                result = replace(expr, args=args)
            done[expr] = result
        return done[expr] if expr.args else expr

    return rewrite_plan(plan, lambda node: node.with_expressions(lambda expr: fold(expr).at(expr.span)))


def folded(expr: Expr) -> Expr:
    """The expression's value, if it has one. One that fails is kept: no row may ever reach it."""
    if isinstance(expr, Constant) or not expr.is_constant:
        return expr
    try:
        column = Evaluator(Batch(1)).evaluate(expr)
    except ExecutionError:
        return expr
    if not column.validity()[0]:
        return Constant(expr.type, None, span=expr.span)
    if column.dictionary is not None:
        values = column.strings().to_numpy(zero_copy_only=False).reshape(column.row(0).shape)
    else:
        values = column.astype(expr.dtype.numpy).row(0).copy()
    return replace(stored_constant(values, expr.dtype), type=replace(expr.type, shape=values.shape), span=expr.span)
