"""A sort under a limit need only find the first rows."""

from __future__ import annotations

from dataclasses import replace

from tql.engine.plan.nodes import Limit, Plan, Sort, rewrite_plan


def top_k(plan: Plan) -> Plan:
    return rewrite_plan(plan, _bound_sort)


def _bound_sort(node: Plan) -> Plan:
    if isinstance(node, Limit) and node.count is not None and not node.within and isinstance(node.child, Sort):
        first = replace(node.child, keep=node.count + node.offset)
        return replace(node, child=first) if node.offset else first
    return node
