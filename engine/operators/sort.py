"""Stable sorting."""

from __future__ import annotations

from collections.abc import Sequence

from tql.engine.execution.pipeline import Pipeline
from tql.engine.operators.top_k import candidates
from tql.engine.plan.nodes import SortKey
from tql.engine.sorting.whole_columns import whole_columns
from tql.engine.tables.batch import Batch, concat_batches
from tql.engine.vectorized.ordering import sort_arrays, sorted_rows
from tql.storage.columns.types import Array

_MOST_KEPT_APART = 1 << 18  # to find more first rows than this, sorting all takes about as long


def sort(pipeline: Pipeline, keys: Sequence[SortKey], keep: int | None) -> Batch:
    if keep is not None and keep <= _MOST_KEPT_APART:
        rows = candidates(pipeline, keys, keep)
    else:
        rows = concat_batches(list(pipeline.run(lambda batch: batch))) if pipeline.operators else pipeline.table
    if len(rows) < 2:
        return rows.take(range(len(rows))[:keep])

    def arrays_of(key: SortKey) -> list[Array]:
        return sort_arrays(whole_columns(rows, [key.column])[0], key.descending, key.nulls_first)

    order = sorted_rows([array for key in keys for array in arrays_of(key)])
    if keep is not None and keep < len(order) // 2:
        return rows.take(order[:keep].copy())
    return rows.as_table().take(order[:keep])
