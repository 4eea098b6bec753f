"""Notes what joins are expected to give: which side should filter the other, and how many rows reach an aggregate."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Literal

from tql.engine.execution.settings import settings
from tql.engine.operators.key_sets import filterable
from tql.engine.optimizer.estimates import Estimator
from tql.engine.plan import nodes
from tql.engine.plan.equalities import equality_pairs
from tql.engine.plan.nodes import Join, Plan

_FEW_KEYS = 0.5  # of those that there could be
_MOST_LEFT_WORK = {"inner": 0.5, "semi": 2}
"""For each row that the right side reads. In these joins, the right side can filter the left instead."""


def prepare_joins(plan: Plan) -> Plan:
    if not any(isinstance(node, Join) for node in nodes.walk_plan(plan)):
        return plan
    estimator = Estimator(plan)

    def chosen(node: Plan) -> Plan:
        new = nodes.with_changed_children(node, chosen)
        if isinstance(node, Join) and isinstance(new, Join):
            return replace(new, first_side=_first_side(node, estimator))
        if isinstance(new, nodes.Aggregate) and new.keys and isinstance(new.child, Join | nodes.Filter | nodes.Project):
            return replace(new, expected_rows=estimator.rows(node.children[0]))
        return new

    return chosen(plan)


def _first_side(join: Join, estimator: Estimator) -> Literal["right", "left", "filtered"]:
    if join.kind == "full" or join.is_dependent or (work := _rows_read(join.right, estimator)) < settings.large_rows:
        return "right"
    pairs = [pair for pair in equality_pairs(join.conditions, join.left.column_ids) if all(map(filterable, pair))]
    if not pairs or _rows_read(join.left, estimator) > work * _MOST_LEFT_WORK.get(join.kind, math.inf):
        return "right"
    rows = estimator.rows(join.left)
    for pair in pairs:
        values = min((each.values for each in map(estimator.spread, pair) if each), default=work)
        if rows < work and (rows < _FEW_KEYS * values or rows * 64 < work):
            return "left"
    return "filtered"


def _rows_read(plan: Plan, estimator: Estimator) -> float:
    return sum(estimator.rows(node) for node in nodes.walk_plan(plan) if not node.children)
