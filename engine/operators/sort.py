"""Stable sorting, and top-k: each morsel hands on only the rows that could be among the first k."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tql.engine.execution.pipeline import Pipeline
from tql.engine.plan.nodes import SortKey
from tql.engine.tables.batch import Batch, concat_batches
from tql.engine.vectorized.ordering import sort_arrays, sorted_rows
from tql.storage.columns.types import Array


def sort(pipeline: Pipeline, keys: Sequence[SortKey], keep: int | None) -> Batch:
    def arrays_of(batch: Batch) -> list[Array]:
        return [a for key in keys for a in sort_arrays(batch.read(key.column.id), key.descending, key.nulls_first)]

    def candidates(batch: Batch) -> Batch:
        return batch if keep is None or len(batch) <= keep else batch.take(_first_rows(arrays_of(batch), keep))

    rows = concat_batches(list(pipeline.run(candidates)))
    return rows.take(sorted_rows(arrays_of(rows))[:keep])


def _first_rows(arrays: Sequence[Array], count: int) -> Array:
    """The rows that a stable sort would put first, in their present order, in linear time."""
    chosen: list[Array] = []
    tied: Array | None = None
    for array in arrays:
        values = array if tied is None else array[tied]
        if not 0 < count < len(values):
            break
        last = np.partition(values, count - 1)[count - 1]
        before, equal = np.flatnonzero(values < last), np.flatnonzero(values == last)
        chosen.append(before if tied is None else tied[before])
        tied, count = equal if tied is None else tied[equal], count - len(before)
    return np.sort(np.concatenate([*chosen, np.arange(count) if tied is None else tied[:count]]))
