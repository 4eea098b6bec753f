"""The optimizer: an ordered list of rules, each a function from a plan to a plan that gives the same rows."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from tql.engine.execution.settings import settings
from tql.engine.optimizer.drop_unnested_rows import drop_unnested_rows
from tql.engine.optimizer.fetch_late import fetch_late
from tql.engine.optimizer.fold_constants import fold_constants
from tql.engine.optimizer.order_joins import order_joins
from tql.engine.optimizer.prepare_joins import prepare_joins
from tql.engine.optimizer.push_filters import push_filters
from tql.engine.optimizer.push_semi_joins import push_semi_joins
from tql.engine.optimizer.row_order import drop_needless_sorts
from tql.engine.optimizer.shared_tables import Rules, with_shared_tables
from tql.engine.optimizer.skip_blocks import skip_blocks
from tql.engine.optimizer.split_conditions import split_conditions
from tql.engine.optimizer.top_k import top_k
from tql.engine.optimizer.use_hidden_shapes import use_hidden_shapes
from tql.engine.optimizer.use_indexes import use_indexes
from tql.engine.plan.nodes import Output, Plan

_MOVING_CONDITIONS = (fold_constants, use_hidden_shapes, split_conditions, push_filters)
_OTHERS = (
    push_semi_joins,
    order_joins,
    fetch_late,
    skip_blocks,
    use_indexes,
    top_k,
    drop_unnested_rows,
    drop_needless_sorts,
    prepare_joins,
)


def optimize(output: Output) -> Output:
    if not settings.optimize:
        return output
    plan = with_shared_tables(output, partial(_applied, _MOVING_CONDITIONS), partial(_applied, _OTHERS))
    assert isinstance(plan, Output)
    return plan


def _applied(rules: Sequence[Rules], plan: Plan) -> Plan:
    for rule in rules:
        plan = rule(plan)
    return plan
