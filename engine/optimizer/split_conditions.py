"""Turns `a AND b` in a filter into two conditions, which later rules can place apart."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tql.engine.plan.expressions import Constant, Expr, Logical
from tql.engine.plan.nodes import Filter, Plan, rewrite_plan


def split_conditions(plan: Plan) -> Plan:
    return rewrite_plan(plan, _split)


def _split(node: Plan) -> Plan:
    if not isinstance(node, Filter):
        return node
    seen: set[Expr] = set()
    conditions = tuple(part for condition in node.conditions for part in _parts(condition, seen))
    return replace(node, conditions=conditions) if conditions else node.child


def _parts(condition: Expr, seen: set[Expr]) -> Iterator[Expr]:
    if condition in seen:
        return
    seen.add(condition)
    match condition:
        case Logical(operator="and"):
            for arg in condition.args:
                yield from _parts(arg if arg.span else arg.at(condition.span), seen)
        case Constant(value=True):
            pass
        case _:
            yield condition
