"""Choosing and ordering the rows of numbered groups, for aggregates that need the rows themselves."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tql.engine.kernels.hashing import number_tuples
from tql.engine.kernels.strings import extreme_strings
from tql.engine.plan.accumulators import Gathered, Mergeable
from tql.engine.vectorized.ordering import order_arrays, sort_arrays, sorted_rows
from tql.storage.columns.column import Column, with_null_rows
from tql.storage.columns.types import Array, ColumnType


def outcome_of(
    accumulator: Gathered, columns: Sequence[Column], groups: Array, count: int, result: ColumnType
) -> Column:
    """A value for each group. The columns are the arguments after the condition, in the rows that meet it."""
    _, distinct, order, values = accumulator.parts([columns[0], *columns])
    outcome = accumulator.outcome
    if not distinct and not isinstance(outcome, str) and outcome.sorts_itself:
        return outcome.of_groups(values, groups, count, result)
    rows = needed_rows(accumulator, distinct, order, groups, count)
    if isinstance(outcome, str):
        if distinct:
            arrays = order_arrays([key.take(rows) for key in order], accumulator.order)
            rows = rows[extreme_rows(arrays, groups[rows], count, last=outcome == "last")]
        return one_for_each_group(values[0].take(rows).compact(), groups[rows], count)
    if not isinstance(outcome, Mergeable):
        rows = rows[sorted_rows([groups[rows], *order_arrays([key.take(rows) for key in order], accumulator.order)])]
    return outcome.of_groups([column.take(rows) for column in values], groups[rows], count, result)


def needed_rows(
    accumulator: Gathered, distinct: Sequence[Column], order: Sequence[Column], groups: Array, count: int
) -> Array:
    """The rows that can affect the outcome, whatever others are added to them, in their present order."""
    if distinct:
        return distinct_numbers(groups, distinct)[1]
    if accumulator.outcome == "first" and len(order) == 1 and (text := order[0]).dictionary is not None:
        is_whole, descends = text.valid is None or text.valid.all(), accumulator.order[0].descending
        if is_whole and (best := extreme_strings(text.dictionary, text.values, groups, count, descends)) is not None:
            return np.sort(best[best >= 0])
    if isinstance(accumulator.outcome, str):
        return extreme_rows(order_arrays(order, accumulator.order), groups, count, last=accumulator.outcome == "last")
    return np.arange(len(groups))


def distinct_numbers(groups: Array, keys: Sequence[Column]) -> tuple[Array, Array]:
    """A number for each row that it shares with the equal rows of its group, and each number's first row."""
    return number_tuples([groups, *(array for key in keys for array in sort_arrays(key, ordered=False))])


def extreme_rows(arrays: Sequence[Array], groups: Array, count: int, last: bool = False) -> Array:
    """The row of each group that a stable sort would put first, or last, in their present order. In linear time."""
    better, rows = np.maximum if last else np.minimum, np.arange(len(groups))
    for array in [*arrays, rows]:
        values = array if len(rows) == len(array) else array[rows]
        best = np.zeros(count, values.dtype)
        best[groups] = values
        better.at(best, groups, values)
        is_best = values == best[groups]
        rows, groups = rows[is_best], groups[is_best]
    return rows


def one_for_each_group(values: Column, groups: Array, count: int) -> Column:
    """Values of different groups, each in its group's place. The other groups get NULL."""
    present = np.zeros(count, bool)
    present[groups] = True
    values = values.take(sorted_rows([groups]))
    return values if len(groups) == count else with_null_rows(values, present)
