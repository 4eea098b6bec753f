"""Aggregates of a group's sorted values: quantiles and the mode."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from tql.engine.functions.aggregate_states import Ordering, as_float, gathered, require_key, require_scalar
from tql.engine.functions.arithmetic import negate
from tql.engine.functions.building import constant, with_shape
from tql.engine.functions.casts import cast
from tql.engine.functions.registry import function
from tql.engine.plan.accumulators import Summary
from tql.engine.plan.expressions import Expr
from tql.engine.sorting.selection import Selector
from tql.engine.tables.batch import Batch
from tql.engine.vectorized.evaluator import Evaluator
from tql.engine.vectorized.group_rows import distinct_numbers, extreme_rows, one_for_each_group
from tql.storage.columns.column import Column, DenseColumn
from tql.storage.columns.intervals import DAY, interval_array
from tql.storage.columns.scaled import as_integers, stored_array
from tql.storage.columns.types import (
    DATE,
    DEFAULT_TIMESTAMP,
    FLOAT32,
    FLOAT64,
    INT64,
    INT128,
    INTERVAL,
    NULL,
    Array,
    ColumnType,
    DataType,
)
from tql.storage.errors import BindError

_WITHIN_GROUP = frozenset({"PERCENTILE_CONT", "PERCENTILE_DISC"})
_TAKE_FRACTIONS = _WITHIN_GROUP | {"QUANTILE_CONT", "QUANTILE_DISC", "QUANTILE"}
_EXACT_IN_FLOATS = 2**53


@dataclass(frozen=True)
class Quantiles(Summary):
    fractions: tuple[float, ...]
    interpolates: bool
    descending: bool
    sorts_itself = True

    def of_groups(self, values: Sequence[Column], groups: Array, count: int, result: ColumnType) -> Column:
        selector = Selector(values[0], self.descending, groups, count, len(self.fractions))
        is_filled = selector.sizes > 0
        return self.of_sorted(selector.sizes[is_filled], selector.values_at, result).spread(is_filled)

    def of_sorted(self, sizes: Array, value_at: Callable[[Array], Column], result: ColumnType) -> Column:
        """For groups that are not empty. `value_at` gives each one's value at a place in its sorted order."""
        arrays = []
        for fraction in self.fractions:
            if self.interpolates:
                exact = (sizes - 1) * fraction
                column, above = (value_at(rounded(exact).astype(np.int64)) for rounded in (np.floor, np.ceil))
                arrays.append(_between(column.values, above.values, exact % 1, result.dtype))
            else:
                column = value_at(_discrete_places(sizes, fraction))
                arrays.append(column.values)
        return DenseColumn(np.stack(arrays, axis=1) if result.rank else arrays[0], None, column.dictionary)


def _discrete_places(sizes: Array, fraction: float) -> Array:
    written = Fraction(repr(fraction))  # 0.07 of 100 is 7, though the floats' product is above that
    if written.denominator < 2**31:
        reached = -(-sizes * written.numerator // written.denominator)
    else:
        reached = sizes - np.floor(sizes - sizes * fraction).astype(np.int64)
    return np.maximum(reached, 1) - 1


def _between(below: Array, above: Array, share: Array, dtype: DataType) -> Array:
    """In DuckDB's steps: a decimal's further digits are cut off, and a time is rounded."""
    if dtype.kind == "float":
        with np.errstate(all="ignore"):
            return np.where(below == above, below, below * (1 - share) + above * share).astype(dtype.numpy)
    if dtype == INTERVAL:
        spans = _between(below["span"], above["span"], share, DEFAULT_TIMESTAMP)
        microseconds = np.fmod(spans, DAY)
        return np.where(share == 0, below, interval_array(0, (spans - microseconds) // DAY, microseconds)[0])
    low, high = as_integers(below), as_integers(above)
    is_large = (abs(low.astype(float)) >= _EXACT_IN_FLOATS) | (abs(high.astype(float)) >= _EXACT_IN_FLOATS)
    mixed = np.where(is_large, 0, low.astype(float) * (1 - share) + high.astype(float) * share)
    numbers = np.where(low == high, low, (mixed + np.copysign(0.5 * dtype.is_time, mixed)).astype(np.int64))
    if is_large.any():
        numbers, steps = numbers.astype(object), (share[is_large] * 2**62).astype(np.int64).astype(object)
        scaled = low[is_large].astype(object) * (2**62 - steps) + high[is_large].astype(object) * steps
        numbers[is_large] = np.where(scaled < 0, -(-scaled >> 62), scaled >> 62)
    return stored_array(numbers, dtype)


@dataclass(frozen=True)
class _Mode(Summary):
    def of_groups(self, values: Sequence[Column], groups: Array, count: int, result: ColumnType) -> Column:
        numbers, firsts = distinct_numbers(groups, values)
        rows = firsts[extreme_rows([~np.bincount(numbers, minlength=len(firsts))], groups[firsts], count)]
        return one_for_each_group(values[0].take(rows), groups[rows], count)


def with_ordered_value(name: str, args: list[Expr], order: Sequence[Ordering]) -> list[Expr]:
    """The arguments of the plain form, for a call that names its value in WITHIN GROUP (ORDER BY ...)."""
    if (name in _WITHIN_GROUP and len(args) == 1) or (name == "MODE" and not args):
        if len(order) != 1:
            raise BindError(f"{name} needs a value", hint="Name one, in WITHIN GROUP (ORDER BY x).")
        args = [order[0].expr, *args]
    if name in _TAKE_FRACTIONS and len(args) == 2 and len(order) == 1 and order[0].descending:
        return [args[0], negate(cast(args[1], FLOAT64)).at(args[1].span)]
    return args


def _fractions(given: Expr) -> Array:
    is_number = given.dtype.is_number or given.dtype.kind == "decimal"
    if given.is_constant and is_number and given.rank <= 1:
        column = Evaluator(Batch(1)).evaluate(cast(given, FLOAT64))
        fractions = column.row(0).reshape(-1)
        is_uniform = (fractions >= 0).all() or (fractions <= 0).all()
        if column.validity()[0] and len(fractions) and (abs(fractions) <= 1).all() and is_uniform:
            return fractions
    raise BindError("a quantile needs a fraction from 0 to 1, or a list of them, the same for every row", given.span)


def _quantiles(x: Expr, given: Expr, interpolates: bool) -> Expr:
    require_scalar(x)
    require_key(x, "a quantile of")
    if interpolates and x.dtype not in (FLOAT32, INTERVAL) and not x.dtype.is_scaled:
        x = as_float(x)
    elif interpolates and x.dtype == DATE:
        x = cast(x, DEFAULT_TIMESTAMP)
    elif given.rank and x.dtype == INT128:
        x = cast(x, INT64)
    fractions = _fractions(given)
    descending = bool(np.signbit(fractions).any())
    summary = Quantiles(tuple(abs(fractions).tolist()), interpolates, descending)
    result = with_shape(x.type, (len(fractions),) * given.rank)
    return gathered("quantile", summary, x, result, not_null=[x], order=[Ordering(x, descending)])


@function("MEDIAN", example="MEDIAN(score)")
def median(x: Expr) -> Expr:
    """The middle value. Between two numbers, times or intervals it is interpolated; of other values it is the lower."""
    return _quantiles(x, constant(0.5, FLOAT64), x.dtype.is_number or x.dtype.is_scaled or x.dtype in (NULL, INTERVAL))


@function("QUANTILE_CONT", "PERCENTILE_CONT", example="QUANTILE_CONT(score, [0.25, 0.75])")
def continuous_quantile(x: Expr, fraction: Expr) -> Expr:
    """The value at that fraction of the sorted numbers or times, interpolated. A list of fractions gives a tensor,
    and a negative one counts from the top."""
    return _quantiles(x, fraction, interpolates=True)


@function("QUANTILE_DISC", "QUANTILE", "PERCENTILE_DISC", example="QUANTILE_DISC(score, 0.9)")
def discrete_quantile(x: Expr, fraction: Expr) -> Expr:
    """As QUANTILE_CONT, but the first of the values themselves that reaches the fraction."""
    return _quantiles(x, fraction, interpolates=False)


@function("MODE", example="MODE(LEN(labels))")
def mode(x: Expr) -> Expr:
    """The most frequent value. Of several, the one that comes first."""
    require_scalar(x)
    require_key(x, "MODE of")
    return gathered("mode", _Mode(), x, x.type, not_null=[x], depends_on_order=True)
