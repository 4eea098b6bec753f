"""Adds to a plan the steps that some functions need below them."""

from __future__ import annotations

from collections.abc import Iterator

from tql.engine.functions.items import Unnested
from tql.engine.functions.randomness import Fixed, RowCounter
from tql.engine.plan import clauses, nodes
from tql.engine.plan.explain import describe
from tql.engine.plan.expressions import Expr, Planned, substituted
from tql.engine.plan.nodes import Plan
from tql.engine.tables.draws import DRAW
from tql.language.binder.context import Bound, Context
from tql.storage.errors import BindError


def with_step_for(value: Planned, plan: Plan, context: Context) -> tuple[Plan, Expr]:
    """The plan, and what stands for the value above it."""
    match value:
        case RowCounter():
            number = context.new_column("draw", value.type, nullable=False)
            return clauses.Counted(plan, number), number
        case Fixed(args=(call,)):
            column = context.new_column(describe(value), value.type)
            return nodes.Project(plan, ((column, call.at(value.span)),)), column
    assert isinstance(value, Unnested)
    hint = "Split the rows in FROM, as in FROM dataset, UNNEST(labels) AS u(label), and use the item's name here."
    raise BindError("UNNEST cannot stand here", value.span, hint)


def with_draws(bound: Bound, context: Context) -> Bound:
    """The whole query, with the column that its random augmentations draw from."""
    if context.ids.draws_at is None:
        return bound
    if any(DRAW in expr.columns for node in _every_step(bound.plan) for expr in node.expressions):
        message = "a random augmentation can stand only among the columns of the final SELECT"
        raise BindError(message, context.ids.draws_at, "It changes in each epoch, so nothing can be chosen by it.")
    draw = context.new_column(DRAW.name, DRAW.type, nullable=False)
    columns = [(name, substituted(expr, {DRAW.id: draw})) for name, expr in bound.columns]
    return Bound(clauses.Drawn(bound.plan, draw), columns)


def _every_step(plan: Plan) -> Iterator[Plan]:
    for node in nodes.walk_plan(plan):
        yield node
        if isinstance(node, nodes.Reference) and node.slot.definition:
            yield from _every_step(node.slot.definition)
