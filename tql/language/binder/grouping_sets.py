"""Binds GROUP BY, with ROLLUP, CUBE and GROUPING SETS spelled out."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from tql.engine.plan.expressions import Expr, walk
from tql.language import syntax
from tql.language.binder.context import Named
from tql.language.binder.expressions import ExpressionBinder
from tql.language.binder.grouping import GroupingBits
from tql.language.binder.ordering import by_position
from tql.storage.errors import BindError, UnsupportedError

Keys = tuple[Expr, ...]
_MOST_SETS = 4096


def bind_group_by(
    items: Sequence[syntax.Node], outputs: Named, binder: ExpressionBinder
) -> tuple[list[Expr], list[Keys]]:
    """All keys, and the grouping sets unless there is just the one of all keys."""
    if items and isinstance(items[0], syntax.AllColumns):
        return [expr for _, expr in outputs if expr.columns and not (_combines_rows(expr) or expr.has_window)], []
    sets: list[Keys] = [()]
    for item in items:
        sets = [first + second for first, second in itertools.product(sets, _sets_of(item, outputs, binder))]
        _check_count(len(sets), item)
    keys = list(dict.fromkeys(key for each in sets for key in each))
    return keys, sets if len(sets) > 1 or (items and not keys) else []


def _sets_of(node: syntax.Node, outputs: Named, binder: ExpressionBinder) -> list[Keys]:
    def keys_of(part: syntax.Node) -> Keys:
        if isinstance(part, syntax.Row):
            return tuple(key for item in part.items for key in keys_of(item))
        return (_key(part, outputs, binder),)

    if isinstance(node, syntax.GroupingSets):
        return [each for part in node.sets for each in _sets_of(part, outputs, binder)]
    if not isinstance(node, syntax.Call) or node.has_modifiers or node.function.path.upper() not in ("ROLLUP", "CUBE"):
        return [keys_of(node)]
    parts = [keys_of(argument) for argument in node.arguments]
    if node.function.path.upper() == "ROLLUP":
        return [sum(parts[:count], ()) for count in range(len(parts), -1, -1)]
    _check_count(2 ** len(parts), node)
    return [sum(chosen, ()) for chosen in itertools.product(*((part, ()) for part in parts))]


def _key(node: syntax.Node, outputs: Named, binder: ExpressionBinder) -> Expr:
    key = by_position(node, outputs) or binder.for_each_row(node, "GROUP BY")
    if _combines_rows(key) or key.has_window:
        raise BindError(
            f"GROUP BY cannot contain {'a window function' if key.has_window else 'an aggregate'}", node.span
        )
    return key


def _combines_rows(expr: Expr) -> bool:
    return expr.has_aggregate or any(isinstance(node, GroupingBits) for node in walk([expr]))


def _check_count(count: int, node: syntax.Node) -> None:
    if count > _MOST_SETS:
        raise UnsupportedError(f"more than {_MOST_SETS} grouping sets are not supported", node.span)
