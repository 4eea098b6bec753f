"""An aggregate of nothing but items need not know which row each item is from."""

from __future__ import annotations

from dataclasses import replace

from tql.engine.plan.clauses import Unnest
from tql.engine.plan.expressions import columns_of
from tql.engine.plan.nodes import Aggregate, Fetch, Filter, Plan, Project, rewrite_plan


def drop_unnested_rows(plan: Plan) -> Plan:
    return rewrite_plan(plan, lambda node: _reading(node, set()) if isinstance(node, Aggregate) else node)


def _reading(node: Aggregate | Filter | Project | Fetch, read_above: set[int]) -> Plan:
    child = node.child
    if not isinstance(child, Filter | Project | Fetch | Unnest):
        return node
    read = read_above | {column.id for column in columns_of(node.expressions)}
    if isinstance(child, Unnest):
        return replace(node, child=replace(child, keeps_columns=not read.isdisjoint(child.child.column_ids)))
    return replace(node, child=_reading(child, read))
