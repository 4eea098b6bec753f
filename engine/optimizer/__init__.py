"""The optimizer: an ordered list of rules, each a function from a plan to a plan that gives the same rows."""

from __future__ import annotations

from tql.engine.execution.settings import settings
from tql.engine.optimizer.choose_first_side import choose_first_side
from tql.engine.optimizer.drop_unnested_rows import drop_unnested_rows
from tql.engine.optimizer.fetch_late import fetch_late
from tql.engine.optimizer.fold_constants import fold_constants
from tql.engine.optimizer.order_joins import order_joins
from tql.engine.optimizer.push_filters import push_filters
from tql.engine.optimizer.push_semi_joins import push_semi_joins
from tql.engine.optimizer.row_order import leave_groups_unsorted
from tql.engine.optimizer.skip_blocks import skip_blocks
from tql.engine.optimizer.split_conditions import split_conditions
from tql.engine.optimizer.top_k import top_k
from tql.engine.optimizer.use_hidden_shapes import use_hidden_shapes
from tql.engine.optimizer.use_indexes import use_indexes
from tql.engine.plan.nodes import Output, Plan

RULES = (
    fold_constants,
    use_hidden_shapes,
    split_conditions,
    push_filters,
    push_semi_joins,
    order_joins,
    fetch_late,
    skip_blocks,
    use_indexes,
    top_k,
    drop_unnested_rows,
    leave_groups_unsorted,
    choose_first_side,
)


def optimize(output: Output) -> Output:
    plan: Plan = output
    for rule in RULES if settings.optimize else ():
        plan = rule(plan)
    assert isinstance(plan, Output)
    return plan
