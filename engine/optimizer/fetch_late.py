"""Runs conditions on narrow columns first, and reads wide tensors only for the rows that they keep."""

from __future__ import annotations

from dataclasses import replace

from tql.engine.plan.expressions import Expr, columns_of, reads_wide
from tql.engine.plan.nodes import Aggregate, Fetch, Filter, Join, Plan, Project, rewrite_plan


def fetch_late(plan: Plan) -> Plan:
    return rewrite_plan(rewrite_plan(plan, _narrow_conditions_first), _fetch_after_filter)


def _narrow_conditions_first(node: Plan) -> Plan:
    if isinstance(node, Filter):
        early: list[Expr] = []
        late: list[Expr] = []
        for condition in node.conditions:
            is_late = reads_wide([condition]) or (late and condition.rejects_values)
            (late if is_late else early).append(condition)
        if early and late:
            return Filter(Filter(node.child, tuple(early)), tuple(late))
    return node


def _fetch_after_filter(node: Plan) -> Plan:
    if isinstance(node, Filter | Project | Aggregate) and isinstance(node.child, Filter | Join):
        # A join may multiply rows, beyond what its morsels were sized for.
        unread = columns_of(node.expressions) - columns_of(node.child.conditions * isinstance(node.child, Filter))
        if wide := sorted((column for column in unread if column.is_wide), key=lambda column: column.id):
            return replace(node, child=Fetch(node.child, tuple(wide)))
    return node
