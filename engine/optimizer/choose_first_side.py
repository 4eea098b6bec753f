"""A join runs its left side first where that has few keys, which then filter a large right side."""

from __future__ import annotations

from dataclasses import replace

from tql.engine.execution.settings import settings
from tql.engine.operators.key_sets import filterable
from tql.engine.optimizer.estimates import Estimator
from tql.engine.plan import nodes
from tql.engine.plan.equalities import equality_pairs
from tql.engine.plan.nodes import Join, Plan

_FEW_KEYS = 0.5  # of those that there could be


def choose_first_side(plan: Plan) -> Plan:
    if not any(isinstance(node, Join) for node in nodes.walk_plan(plan)):
        return plan
    estimator = Estimator(plan)

    def chosen(node: Plan) -> Plan:
        new = nodes.with_changed_children(node, chosen)
        return replace(new, is_left_first=True) if isinstance(new, Join) and _is_left_better(node, estimator) else new

    return chosen(plan)


def _is_left_better(join: Plan, estimator: Estimator) -> bool:
    assert isinstance(join, Join)
    if join.kind == "full" or join.is_dependent or (work := _rows_read(join.right, estimator)) < settings.large_rows:
        return False
    rows = estimator.rows(join.left)
    if join.kind in ("inner", "semi") and _rows_read(join.left, estimator) > work / 2:
        return False  # the right side can filter the left instead
    for left, right in equality_pairs(join.conditions, join.left.column_ids):
        if filterable(right) and filterable(left) and rows < work:
            spreads = [each.values for each in map(estimator.spread, (left, right)) if each]
            if rows < _FEW_KEYS * min(spreads, default=work) or rows * 64 < work:
                return True
    return False


def _rows_read(plan: Plan, estimator: Estimator) -> float:
    return sum(estimator.rows(node) for node in nodes.walk_plan(plan) if not node.children)
