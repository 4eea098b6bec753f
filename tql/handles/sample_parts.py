"""`tensor[rows, ...]`: indexing within samples, reading as little of each as its storage allows."""

from __future__ import annotations

from typing import Any

import numpy as np

from tql.engine.execution.reading import list_depth, naming_place, read_samples, read_shapes, read_values
from tql.engine.plan.expressions import Expr
from tql.engine.tables.batch import Batch
from tql.engine.tables.relation import stored_tensor
from tql.storage.columns.python import for_user, samples_of, stacked
from tql.storage.reading.tiles import is_basic_index


def read_indexed(rows: Batch, expr: Expr, within: tuple[Any, ...], single: bool) -> Any:
    """A bad index raises NumPy's or Python's own error."""
    is_basic = is_basic_index(within)
    if depth := list_depth(rows, expr):
        if within and is_basic and depth == 1 and _reads_parts(rows, expr):
            samples = [_read_items(row, expr, within) for row in _each_row(rows)]
        else:
            samples = [_indexed_lists(sample, within) for sample in read_samples(rows, expr)]
        return samples[0] if single else samples
    if within and is_basic and (single or (len(rows) and _reads_parts(rows, expr))):
        samples = [_read_part(row, expr, within) for row in _each_row(rows)]
        return samples[0] if single else _stacked_if_equal(samples, None)
    column = read_values(rows, expr)
    if not single and is_basic and (array := stacked(column)) is not None:
        return array[:, *within].copy() if within else array
    samples = samples_of(column)
    if within:
        samples = [None if sample is None else sample[within] for sample in samples]
    return samples[0] if single else _stacked_if_equal(samples, column.values.dtype) if within else samples


def _each_row(rows: Batch) -> list[Batch]:
    return [rows.take(range(at, at + 1)) for at in range(len(rows))]


def _reads_parts(rows: Batch, expr: Expr) -> bool:
    stored = stored_tensor(rows, expr)
    return stored is not None and stored[0].reads_parts


def _read_part(row: Batch, expr: Expr, within: tuple[Any, ...]) -> Any:
    if (stored := stored_tensor(row, expr)) is not None:
        reader, positions = stored
        with naming_place(reader, positions[0]):
            part = reader.read_part(int(positions[0]), within)
        if part is not None:
            return samples_of(for_user(part, expr.dtype))[0]
    (sample,) = samples_of(read_values(row, expr))
    return None if sample is None else sample[within]


def _read_items(row: Batch, expr: Expr, within: tuple[Any, ...]) -> Any:
    """Items of a sequence, each on its own, as they may differ in shape."""
    count = read_shapes(row, expr)[0, 0]
    if count < 0:
        return None
    chosen, rest = _chosen_items(int(count), within)
    if isinstance(chosen, int):
        return _read_part(row, expr, (chosen, *rest))
    return [_read_part(row, expr, (at, *rest)) for at in chosen]


def _indexed_lists(sample: Any, within: tuple[Any, ...]) -> Any:
    if sample is None or not within:
        return sample
    if not isinstance(sample, list):
        return sample[within]
    chosen, rest = _chosen_items(len(sample), within)
    return (
        _indexed_lists(sample[chosen], rest)
        if isinstance(chosen, int)
        else [_indexed_lists(sample[at], rest) for at in chosen]
    )


def _chosen_items(count: int, within: tuple[Any, ...]) -> tuple[int | list[int], tuple[Any, ...]]:
    """The positions that an index takes from a list, and the index for each of those items."""
    if within[0] is Ellipsis:
        return list(range(count)), within
    if within[0] is None:
        raise IndexError("a list of items cannot get a new axis")
    return np.arange(count)[within[0]].tolist(), within[1:]


def _stacked_if_equal(samples: list[Any], dtype: np.dtype[Any] | None) -> Any:
    equal = all(sample is not None for sample in samples) and len({np.shape(sample) for sample in samples}) == 1
    return np.array(samples, dtype) if equal else samples
