"""Binds a call: of a function, of an aggregate, or of either over a window."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from typing import TYPE_CHECKING

from tql.engine.functions import windows
from tql.engine.functions.aggregate_calls import Ordering, aggregate_call, is_aggregate, reduces_within_row
from tql.engine.functions.building import constant
from tql.engine.functions.items import Unnested
from tql.engine.functions.randomness import Fixed
from tql.engine.functions.registry import callable_functions
from tql.engine.functions.relevance import OfRow
from tql.engine.plan.expressions import Expr, columns_of, ids_of
from tql.engine.tables.draws import DRAW
from tql.language import syntax
from tql.language.binder.grouping import GroupingBits
from tql.language.binder.scope import match_name
from tql.language.limits import MOST_NESTED_QUERIES
from tql.language.parsing.unsupported import UNSUPPORTED_FUNCTIONS, refusal
from tql.storage.columns.types import INT64, ColumnType
from tql.storage.errors import BindError, check_limit, suggest

if TYPE_CHECKING:
    from tql.language.binder.expressions import ExpressionBinder

_GROUPING = ("GROUPING", "GROUPING_ID")
_ELSEWHERE = "docs/functions.md lists the functions, and @tql.function adds your own."


def bind_call(node: syntax.Call, binder: ExpressionBinder) -> Expr:
    name, functions = node.function.path.upper(), callable_functions()
    if node.has_star and name != "COUNT":
        raise BindError(f"{name} cannot take *")
    if name in UNSUPPORTED_FUNCTIONS and name not in functions:
        raise refusal(name, node.function.span)
    if name not in functions and name not in _GROUPING:
        hint = suggest(name, functions, "functions") if get_close_matches(name, functions, 1) else _ELSEWHERE
        raise BindError(f'no function named "{node.function.path}"', node.function.span, hint)
    if node.window is not None:
        binder.saw_window = True
        return _over_window(name, node, _resolved(node.window, binder.windows), binder)
    if node.ignores_nulls:
        raise BindError("IGNORE NULLS needs OVER")
    if is_aggregate(name):
        return _aggregate(name, node, binder)
    if node.has_modifiers:
        raise BindError(f"{name} is no aggregate, so it takes no DISTINCT, FILTER or ORDER BY")
    if name == "ROW_NUMBER":
        if node.arguments:
            raise BindError("ROW_NUMBER takes no arguments")
        return binder.position()
    if windows.is_window_only(name):
        raise BindError(f"{name} needs a window", hint=f"Write {name}(...) OVER (ORDER BY ...).")
    args = [*map(binder.bind, node.arguments)]
    if name in _GROUPING:
        if not 0 < len(args) < 64:
            raise BindError("GROUPING takes 1 to 63 keys of GROUP BY")
        return GroupingBits(ColumnType(INT64), args=tuple(args))
    if node.may_be_quantifier and len(args) == 1 and not args[0].rank:
        return args[0]
    if name == "RANDOM" and not args:
        args = [constant(binder.context.chance.seed_at(node.span))]
    result = binder.at_any_rank(lambda given: functions[name].call(name, given), args)
    binder.saw_unnest |= isinstance(result, Unnested)
    if isinstance(result, Fixed):
        binder.context.chance.is_repeatable = False
        return replace(result, call=binder.context.chance.seed_at(node.span))
    if isinstance(result, OfRow) and not ids_of(result.value) <= binder.scope.direct_ids:
        raise BindError(
            "DATA takes a column of a table or a view, not of a subquery", hint="Use it inside the subquery."
        )
    binder.context.ids.has_draws |= DRAW in result.columns
    return result


def _aggregate(name: str, node: syntax.Call, binder: ExpressionBinder) -> Expr:
    own_names = binder.own_names
    with binder.grouped_by(None):
        args, where = [binder.bind(argument) for argument in node.arguments], binder.bind_if_given(node.where)
        order = _orderings(node.order_by, binder)

    def call(given: list[Expr]) -> Expr:
        return aggregate_call(name, given, distinct=node.is_distinct, where=where, order=order)

    if reduces_within_row(name, args):
        binder.tensor_reductions[expr := binder.at_any_rank(call, args)] = name
        return expr
    read, outer = columns_of([*args, *([where] if where else [])]), binder.context.outer
    # In SQL, an aggregate of nothing but an outer query's columns belongs to that query.
    is_own = binder.own_names > own_names or any(each.has_subquery for each in (*args, where) if each)
    if read and not is_own and outer and outer.bind_outside and read <= {*outer.parameters.values()}:
        return outer.capture(outer.bind_outside(node))
    binder.saw_aggregate = True
    return binder.at_any_rank(call, args)


def _over_window(name: str, node: syntax.Call, window: syntax.Window, binder: ExpressionBinder) -> Expr:
    def bound_of(bound: syntax.Bound) -> windows.Bound:
        return windows.Bound(bound.kind, binder.bind_if_given(bound.offset))

    frame = window.frame
    return windows.window_call(
        name,
        [binder.bind(argument) for argument in node.arguments],
        partition=[binder.bind(key) for key in window.partition],
        order=_orderings(window.order_by, binder),
        frame=windows.Frame(frame.unit, bound_of(frame.start), bound_of(frame.end), frame.exclude) if frame else None,
        distinct=node.is_distinct,
        where=binder.bind_if_given(node.where),
        argument_order=_orderings(node.order_by, binder),
        ignore_nulls=node.ignores_nulls,
    )


def _orderings(keys: Sequence[syntax.OrderKey], binder: ExpressionBinder) -> list[Ordering]:
    return [Ordering(binder.bind(key.expr), key.descending, key.nulls_first) for key in keys]


def _resolved(window: syntax.Window, named: Mapping[str, syntax.Window]) -> syntax.Window:
    """With what it takes over from a window of the WINDOW clause."""
    unused = dict(named)
    while window.base is not None:
        if (name := match_name(window.base.path, unused, window.base.span)) is None:
            hint = suggest(window.base.path, unused, "windows")
            raise BindError(f'no window named "{window.base.path}"', window.base.span, hint)
        base = unused.pop(name)
        check_limit(len(named) - len(unused), MOST_NESTED_QUERIES, "this builds on {} windows", window.span)
        for part, clause in (("partition", "PARTITION BY"), ("order_by", "ORDER BY"), ("frame", "a frame")):
            if getattr(window, part) and getattr(base, part):
                raise BindError(f'the window "{name}" already has {clause}', window.span)
        partition, order_by = window.partition or base.partition, window.order_by or base.order_by
        window = syntax.Window(window.span, base.base, partition, order_by, window.frame or base.frame)
    return window
