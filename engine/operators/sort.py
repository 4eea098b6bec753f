"""Stable sorting, and top-k: each morsel hands on only the rows that could be among the first k."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tql.engine.execution.pipeline import Pipeline
from tql.engine.plan.nodes import SortKey
from tql.engine.tables.batch import Batch, concat_batches
from tql.engine.vectorized.ordering import sort_arrays, sorted_rows
from tql.storage.columns.column import Column
from tql.storage.columns.types import Array

_SMALLEST_SAMPLING_STEP = 16
_FEW_ROWS = 64


def sort(pipeline: Pipeline, keys: Sequence[SortKey], keep: int | None) -> Batch:
    def arrays_of(batch: Batch) -> list[Array]:
        return [a for key in keys for a in sort_arrays(batch.read(key.column.id), key.descending, key.nulls_first)]

    bound: Any = None  # no row that this value of the first key beats is needed; any morsel's will do

    def candidates(batch: Batch) -> Batch:
        nonlocal bound
        if keep is None or len(batch) <= max(keep, _FEW_ROWS):
            return batch
        first = batch.read(keys[0].column.id)
        can_bound = keep and first.dictionary is None and first.values.dtype.kind in "biuf"
        if can_bound and (last := _sampled_bound(first, keys[0], keep) if bound is None else bound) is not None:
            batch = batch.take(_contenders(first, keys[0], last))
        if len(batch) > keep:
            batch = batch.take(_first_rows(arrays_of(batch), keep))
            bound = _last_of(batch.read(keys[0].column.id), keys[0], keep) if can_bound else None
        return batch

    rows = concat_batches(list(pipeline.run(candidates)))
    return rows.take(sorted_rows(arrays_of(rows))[:keep] if len(rows) > 1 else range(len(rows))[:keep])


def _sampled_bound(column: Column, key: SortKey, count: int) -> Any:
    step = math.isqrt(len(column) // count)  # balances the sample against the rows that pass
    return (
        _last_of(column.take(np.arange(0, len(column), step)), key, count) if step >= _SMALLEST_SAMPLING_STEP else None
    )


def _last_of(column: Column, key: SortKey, count: int) -> Any:
    """The value of the last among the first `count` rows in order, or None if it is NULL."""
    last = sorted_rows(sort_arrays(column, key.descending, key.nulls_first))[count - 1]
    return column.values[last] if column.validity()[last] else None


def _contenders(column: Column, key: SortKey, bound: Any) -> Array:
    """The rows that the bound does not beat. One cheap pass."""
    # A comparison with NaN is false, so NaN is never ruled out, and as the bound it rules out nothing.
    beaten = column.values < bound if key.descending else column.values > bound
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
