"""Tells a scan about the conditions that block statistics can rule out."""

from __future__ import annotations

from dataclasses import replace

from tql.engine.operators.skipping import can_skip_by
from tql.engine.plan.nodes import Filter, Plan, Scan, rewrite_plan

_MOST_NODES = 20_000  # each comparison is tried on every block


def skip_blocks(plan: Plan) -> Plan:
    return rewrite_plan(plan, _skip)


def _skip(node: Plan) -> Plan:
    if isinstance(node, Filter) and isinstance(node.child, Scan):
        usable = tuple(each for each in node.conditions if each.written_out_size <= _MOST_NODES and can_skip_by(each))
        return replace(node, child=replace(node.child, skip_by=usable))
    return node
