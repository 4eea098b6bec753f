"""Restates aggregates with DISTINCT as two plain ones: first by the keys and the value, and then by the keys."""

from __future__ import annotations

import itertools
from dataclasses import replace
from typing import cast

from tql.engine.functions.aggregate_states import EVERY_ROW
from tql.engine.plan import nodes
from tql.engine.plan.accumulators import Fold, Gathered, Mergeable
from tql.engine.plan.expressions import Accumulate, ColumnRef, Expr, columns_of, rewrite
from tql.engine.tables.relation import computed_column


def by_distinct_values(node: nodes.Aggregate) -> list[nodes.Aggregate]:
    """The same groups, with the states shared out so that each part has one kind of distinct value, or none."""
    parts: dict[tuple[Expr, ...], list[tuple[ColumnRef, Expr]]] = {}
    for ref, state in node.states:
        parts.setdefault(_distinct_values(state), []).append((ref, state))
    if len(parts) > 1 and all(_is_scalar_fold(state) for _, state in parts.get((), ())):
        others = parts.pop((), [])
        next(iter(parts.values())).extend(others)
    if len(parts) < 2:
        return [node]
    return [replace(node, states=tuple(states), is_ordered=True) for states in parts.values()]


def in_two_steps(node: nodes.Aggregate) -> tuple[nodes.Aggregate, nodes.Aggregate] | None:
    """For one of those parts. The second step reads the first one's rows."""
    if not (values := max((_distinct_values(state) for _, state in node.states), key=len, default=())):
        return None
    ids = itertools.count(-1, -1)  # no other column is there between the steps

    def column(expr: Expr) -> ColumnRef:
        return computed_column(next(ids), "distinct", expr.type, expr.nullable)

    keys: dict[Expr, Expr] = {expr: column(expr) for expr in (*(expr for _, expr in node.keys), *values)}
    firsts: list[tuple[ColumnRef, Expr]] = []
    seconds: list[tuple[ColumnRef, Expr]] = []
    for ref, state in node.states:
        assert isinstance(state, Accumulate)
        if isinstance(gathered := state.accumulator, Gathered):
            args = tuple(rewrite(arg, lambda same: same, dict(keys)) for arg in gathered.parts(state.args)[3])
            seconds.append((ref, replace(state, accumulator=cast(Mergeable, gathered.outcome), args=args)))
        else:
            firsts.append((column(state), state))
            seconds.append((ref, replace(state, args=(firsts[-1][0],))))
    first_keys = tuple((cast(ColumnRef, ref), expr) for expr, ref in keys.items())
    first = nodes.Aggregate(node.child, first_keys, tuple(firsts), is_ordered=False, expected_rows=node.expected_rows)
    return first, replace(node, keys=tuple((ref, keys[expr]) for ref, expr in node.keys), states=tuple(seconds))


def _is_scalar_fold(state: Expr) -> bool:
    return isinstance(state, Accumulate) and isinstance(state.accumulator, Fold) and not state.rank


def _distinct_values(state: Expr) -> tuple[Expr, ...]:
    if not isinstance(state, Accumulate) or not isinstance(gathered := state.accumulator, Gathered):
        return ()
    condition, distinct, order, args = gathered.parts(state.args)
    if condition != EVERY_ROW or order or not isinstance(gathered.outcome, Mergeable):
        return ()
    hidden = [rewrite(arg, lambda same: same, dict.fromkeys(distinct, EVERY_ROW)) for arg in args]
    return () if columns_of(hidden) or any(each.is_constant for each in distinct) else tuple(distinct)
