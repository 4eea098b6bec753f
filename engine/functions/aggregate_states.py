"""The states from which aggregates are composed, and what FILTER, DISTINCT and ORDER BY make of them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from tql.engine.functions.building import constant, mismatch, null_unless, require_comparable, require_numbers
from tql.engine.functions.casts import cast
from tql.engine.functions.comparison import compare
from tql.engine.functions.keys import equality_key
from tql.engine.functions.logic import connect, is_null, negation
from tql.engine.plan import accumulators as folds
from tql.engine.plan.accumulators import Direction, Gathered, Mergeable, Summary
from tql.engine.plan.expressions import Accumulate, Expr
from tql.storage.columns.types import BOOL, FLOAT64, INT64, ColumnType, DataType
from tql.storage.errors import BindError, UnsupportedError

ROW_COUNT = Accumulate(ColumnType(INT64), folds.SUM, args=(constant(1),))
EVERY_ROW = constant(True, BOOL)


class Ordering(NamedTuple):
    expr: Expr
    descending: bool = False
    nulls_first: bool = False

    @property
    def direction(self) -> Direction:
        return Direction(self.descending, self.nulls_first)


def require_row_values(*args: Expr) -> None:
    for arg in args:
        if arg.has_window:
            raise BindError("a window function cannot be inside an aggregate", arg.span, "Compute it in a subquery.")
        if arg.has_aggregate:
            raise BindError("an aggregate cannot be inside another", arg.span, "Compute the inner one in a subquery.")


def require_scalar(x: Expr) -> None:
    if x.rank:
        raise mismatch("one value for each row", x, "Take an element, as in t[0], or reduce it, as in MAX(t).")


def require_key(key: Expr, action: str) -> None:
    require_comparable(key, action)
    if key.rank:
        hint = "Use a scalar that is computed from it, such as t[0] or LEN(t)."
        raise UnsupportedError(f"{action} a tensor is not supported", key.span, hint)


def as_float(x: Expr) -> Expr:
    require_scalar(x)
    if x.dtype.kind != "decimal":
        require_numbers(x)
    return cast(x, FLOAT64)


def merged(accumulator: Mergeable, x: Expr, dtype: DataType) -> Accumulate:
    require_row_values(x)
    return Accumulate(ColumnType(dtype, x.type.shape), accumulator, args=(x,))


def count_of(x: Expr) -> Accumulate:
    require_row_values(x)
    return merged(folds.SUM, negation(is_null(x)), INT64) if x.nullable else ROW_COUNT


def unless_fewer(least: int, x: Expr, result: Expr) -> Expr:
    """NULL for a group with fewer values of `x`."""
    return null_unless(compare(">=", count_of(x), constant(least)), result)


def gathered(
    name: str,
    outcome: Summary | Literal["first", "last"],
    x: Expr,
    result: ColumnType,
    *,
    not_null: Sequence[Expr] = (),
    order: Sequence[Ordering] = (),
    depends_on_order: bool = False,
) -> Accumulate:
    """The outcome for the values of `x`, in the rows where `not_null` are all there."""
    require_row_values(x, *not_null)
    accumulator = Gathered(name, outcome, depends_on_order=depends_on_order)
    return _with_order(Accumulate(result, accumulator, args=(all_present(not_null), x)), order)


def all_present(values: Sequence[Expr]) -> Expr:
    tests = [negation(is_null(value)) for value in values if value.nullable]
    return connect("and", tests) if tests else EVERY_ROW


def with_filter(state: Accumulate, condition: Expr) -> Accumulate:
    first, *rest = state.args
    if isinstance(state.accumulator, Gathered):
        return replace(state, args=(condition if first == EVERY_ROW else connect("and", [condition, first]), *rest))
    return replace(state, args=(null_unless(condition, first), *rest))


def with_distinct(state: Accumulate, keys: Sequence[Expr]) -> Accumulate:
    for key in keys:
        require_comparable(key, "DISTINCT of")
    keys = list(map(equality_key, keys))
    accumulator, args = state.accumulator, state.args
    if isinstance(accumulator, Mergeable):
        accumulator, args = Gathered(f"distinct {accumulator.name}", accumulator, makes_nulls=False), (EVERY_ROW, *args)
    assert isinstance(accumulator, Gathered)
    accumulator = replace(accumulator, distinct_keys=accumulator.distinct_keys + len(keys))
    return replace(state, accumulator=accumulator, args=(args[0], *keys, *args[1:]))


def in_order(state: Accumulate, order: Sequence[Ordering]) -> Accumulate:
    """A state that no order can change is left as it is."""
    return _with_order(state, order) if state.accumulator.depends_on_order else state


def _with_order(state: Accumulate, order: Sequence[Ordering]) -> Accumulate:
    """The new keys decide between rows that tie in those that the state has."""
    accumulator = state.accumulator
    assert isinstance(accumulator, Gathered)
    condition, distinct, keys, values = accumulator.parts(state.args)
    accumulator = replace(accumulator, order=(*accumulator.order, *(key.direction for key in order)))
    args = (condition, *distinct, *keys, *(key.expr for key in order), *values)
    return replace(state, accumulator=accumulator, args=args)
