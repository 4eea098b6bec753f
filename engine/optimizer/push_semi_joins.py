"""`x IN (subquery)` filters the table that has x, before that is joined with others."""

from __future__ import annotations

from dataclasses import replace

from tql.engine.optimizer.push_filters import needs_guard
from tql.engine.plan.equalities import equality_sides
from tql.engine.plan.expressions import columns_of
from tql.engine.plan.nodes import Join, Plan, rewrite_plan


def push_semi_joins(plan: Plan) -> Plan:
    return rewrite_plan(plan, _push)


def _push(node: Plan) -> Plan:
    if not isinstance(node, Join) or node.kind != "semi" or node.is_dependent:
        return node
    below = node.left
    if not isinstance(below, Join) or below.kind != "inner" or below.is_dependent:
        return node
    # A condition that must be tested pair by pair costs least where the rows are fewest.
    if not all(equality_sides(each, below.column_ids) and not needs_guard(each) for each in node.conditions):
        return node
    needed = {column.id for column in columns_of(node.conditions)} & below.column_ids
    if needed <= below.left.column_ids:
        return replace(below, left=_push(replace(node, left=below.left)))
    if needed <= below.right.column_ids:
        return replace(below, right=_push(replace(node, left=below.right)))
    return node
