"""Stable sorting, and top-k: each morsel hands on only the rows that could be among the first k."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tql.engine.execution.pipeline import Pipeline
from tql.engine.plan.nodes import SortKey
from tql.engine.tables.batch import Batch, concat_batches
from tql.engine.vectorized.ordering import sort_arrays, sorted_rows
from tql.storage.columns.column import Column
from tql.storage.columns.types import WIDE_INTEGER, Array

_SMALLEST_SAMPLING_STEP = 16


def sort(pipeline: Pipeline, keys: Sequence[SortKey], keep: int | None) -> Batch:
    def arrays_of(batch: Batch) -> list[Array]:
        return [a for key in keys for a in sort_arrays(batch.read(key.column.id), key.descending, key.nulls_first)]

    def candidates(batch: Batch) -> Batch:
        if keep is None or len(batch) <= keep:
            return batch
        if (contenders := _contenders(batch.read(keys[0].column.id), keys[0], keep)) is not None:
            batch = batch.take(contenders)
        return batch.take(_first_rows(arrays_of(batch), keep))

    rows = concat_batches(list(pipeline.run(candidates)))
    return rows.take(sorted_rows(arrays_of(rows))[:keep] if len(rows) > 1 else range(len(rows))[:keep])


def _contenders(column: Column, key: SortKey, count: int) -> Array | None:
    """Rows that include the first `count`: those that a sample's row of that rank does not beat. One cheap pass."""
    if not count or column.dictionary is not None or column.values.dtype == WIDE_INTEGER:
        return None
    step = math.isqrt(len(column) // count)  # balances the sample against the rows that pass
    if step < _SMALLEST_SAMPLING_STEP:
        return None
    sample = column.take(np.arange(0, len(column), step))
    last = sorted_rows(sort_arrays(sample, key.descending, key.nulls_first))[count - 1]
    if not sample.validity()[last]:
        return None
    # A comparison with NaN is false, so NaN is never ruled out, and as the bound it rules out nothing.
    beaten = column.values < sample.values[last] if key.descending else column.values > sample.values[last]
    if column.valid is not None:
        beaten = beaten & column.valid if key.nulls_first else beaten | ~column.valid
    return np.flatnonzero(~beaten)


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
