"""Keeps the rows for which every condition is true."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tql.engine.fused.loops import FilterLoop
from tql.engine.plan.expressions import Expr, columns_of, user_batch
from tql.engine.tables.batch import Batch
from tql.engine.vectorized.evaluator import Evaluator
from tql.storage.columns.types import Array


class FilterOperator:
    def __init__(self, conditions: Sequence[Expr], expected_rows: int) -> None:
        self._conditions = conditions
        self._loop = FilterLoop(conditions)
        self.inputs, self.user_batch = columns_of(conditions), user_batch(conditions)
        self.is_fused = self._loop.choose(expected_rows)

    def __call__(self, batch: Batch) -> Batch:
        if self.is_fused and (rows := self._loop.run(batch)) is not None:
            return batch if len(rows) == len(batch) else batch.take(rows)
        rows = kept_rows(batch, self._conditions)
        return batch if len(rows) == len(batch) else batch.take(rows)


def kept_rows(batch: Batch, conditions: Sequence[Expr]) -> Array:
    evaluator, rows, mask = Evaluator(batch), None, None
    for condition in conditions:
        # Gathering the survivors costs more than a plain condition does on every row.
        if mask is not None and not condition.is_plain:
            kept = np.flatnonzero(mask)
            evaluator, rows, mask = evaluator.subset(kept), kept if rows is None else rows[kept], None
        holds = evaluator.is_true(condition)
        mask = holds if mask is None else mask & holds
    assert mask is not None
    return np.flatnonzero(mask) if rows is None else rows[mask]
