"""Tries conditions on a few rows of a table, to see how many they keep."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tql.engine.operators.filter import kept_rows
from tql.engine.plan import nodes
from tql.engine.plan.expressions import Expr
from tql.engine.tables.fields import ArrowField, Field, MemoryField
from tql.storage.errors import Error
from tql.storage.reading.tensor_reader import TensorReader

_SAMPLED_ROWS = 1000
_STRETCHES, _STRETCH_ROWS = 16, 1 << 17  # a larger table is sampled in so many stretches of this length
_GOLDEN_RATIO = (5**0.5 - 1) / 2  # whose multiples fall in step with no pattern in the rows


def can_be_sampled(plan: nodes.Plan, condition: Expr) -> bool:
    """A condition on small columns of a table at hand, which has no effects."""
    if not isinstance(plan, nodes.Scan) or condition.calls_user or condition.has_parameter or not condition.columns:
        return False
    sources = [(column, plan.table.source_of(column.id)) for column in condition.columns]
    return all(s and not (column.rank or column.is_wide) and _is_at_hand(s.fields[column.id]) for column, s in sources)


def _is_at_hand(field: Field) -> bool:
    return (
        not field.store.provider.is_remote
        if isinstance(field, TensorReader)
        else isinstance(field, MemoryField | ArrowField)
    )


def sampled_share(plan: nodes.Plan, conditions: Sequence[Expr]) -> tuple[float, float] | None:
    """The share that they keep, and that of half a row of the sample."""
    assert isinstance(plan, nodes.Scan)
    memo, key = conditions[0].memo, (sampled_share, len(plan.table), *conditions)
    if key not in memo and len(plan.table):
        count = min(_SAMPLED_ROWS, len(plan.table))
        places = np.sort(np.arange(count) * _GOLDEN_RATIO % 1)
        if len(plan.table) > _STRETCHES * _STRETCH_ROWS:
            stretch = np.floor(places * _STRETCHES) / _STRETCHES
            places = stretch + (places - stretch) * _STRETCHES * _STRETCH_ROWS / len(plan.table)
        rows = range(count) if count == len(plan.table) else (places * len(plan.table)).astype(np.int64)
        try:
            memo[key] = len(kept_rows(plan.table.take(rows), conditions)) / count, 0.5 / count
        except Error:  # for the query itself to raise, if it comes to that row
            memo[key] = None
    return memo.get(key)
