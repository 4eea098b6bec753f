"""Binds GROUP BY, with ROLLUP, CUBE and GROUPING SETS spelled out."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from tql.engine.functions.items import Unnested
from tql.engine.plan import nodes
from tql.engine.plan.expressions import ColumnRef, Expr, walk
from tql.language import syntax
from tql.language.binder.context import Context, Named
from tql.language.binder.expressions import ExpressionBinder
from tql.language.binder.ordering import by_position
from tql.language.binder.scope import Entry, Scope
from tql.language.binder.sources import Rows
from tql.language.limits import MOST_GROUPING_SETS
from tql.storage.errors import BindError, check_limit

Keys = tuple[Expr, ...]


def with_separate_columns(rows: Rows, select: syntax.Select, context: Context) -> Rows:
    """A subquery's columns are expressions, so two may be equal. But a grouping set can make just one of them NULL."""
    if not any(map(_has_sets, select.group_by)):
        return rows
    parts = [node for part in (*select.group_by, *select.items) for node in syntax.walk(part)]
    named = {node.parts[-1].casefold() for node in parts if isinstance(node, syntax.Name)}
    has_star, shared = any(isinstance(node, syntax.Star) for node in parts), set[Expr]()
    projected: dict[tuple[str, Expr], ColumnRef] = {}

    def separated(entry: Entry) -> Entry:
        value, name = entry.value, entry.name.casefold()
        if isinstance(value, str) or value.rank or not (has_star or name.rpartition("/")[2] in named):
            return entry
        is_plain = isinstance(value, ColumnRef) and value.id in rows.plan.column_ids
        if is_plain and (value not in shared or entry.needs_table):  # USING's column is that of one side
            shared.add(value)
            return entry
        owner = "" if entry.needs_table or entry.table is None else entry.table
        return entry._replace(value=projected.setdefault((f"{owner}.{name}", value), context.column_for(name, value)))

    scope = Scope([separated(entry) for entry in rows.scope.entries], rows.scope.tables)
    columns = tuple((ref, value) for (_, value), ref in projected.items())
    return rows._replace(plan=nodes.Project(rows.plan, columns), scope=scope) if columns else rows


def _has_sets(node: syntax.Node) -> bool:
    if isinstance(node, syntax.Call):
        return not node.has_modifiers and node.function.path.upper() in ("ROLLUP", "CUBE")
    return isinstance(node, syntax.GroupingSets)


def bind_group_by(
    items: Sequence[syntax.Node], outputs: Named, binder: ExpressionBinder
) -> tuple[list[Expr], list[Keys]]:
    """All keys, and the grouping sets unless there is just the one of all keys."""
    if items and isinstance(items[0], syntax.AllColumns):
        varying = [expr for _, expr in outputs if expr.columns or any(isinstance(n, Unnested) for n in walk([expr]))]
        return [expr for expr in varying if not (expr.has_aggregate or expr.has_window)], []
    sets: list[Keys] = [()]
    for item in items:
        own: list[Keys] = []
        for part in _flattened(item, syntax.GroupingSets):
            own += _sets_of(part, outputs, binder)
            _check_count(len(sets) * len(own), item)
        sets = [first + second for first, second in itertools.product(sets, own)]
    keys = list(dict.fromkeys(key for each in sets for key in each))
    return keys, sets if len(sets) > 1 or (items and not keys) else []


def _sets_of(node: syntax.Node, outputs: Named, binder: ExpressionBinder) -> list[Keys]:
    def keys_of(part: syntax.Node) -> Keys:
        return tuple(_key(each, outputs, binder) for each in _flattened(part, syntax.Row))

    if not isinstance(node, syntax.Call) or not _has_sets(node):
        return [keys_of(node)]
    parts = [keys_of(argument) for argument in node.arguments]
    if node.function.path.upper() == "ROLLUP":
        _check_count(len(parts) + 1, node)
        return [tuple(itertools.chain(*parts[:count])) for count in range(len(parts), -1, -1)]
    _check_count(2 ** min(len(parts), 62), node)
    return [sum(chosen, ()) for chosen in itertools.product(*((part, ()) for part in parts))]


def _flattened(node: syntax.Node, kind: type[syntax.Row | syntax.GroupingSets]) -> Iterator[syntax.Node]:
    pending = [node]
    while pending:
        if isinstance(part := pending.pop(), kind):
            pending += reversed(part.items if isinstance(part, syntax.Row) else part.sets)
        else:
            yield part


def _key(node: syntax.Node, outputs: Named, binder: ExpressionBinder) -> Expr:
    key = by_position(node, outputs) or binder.selected(node) or binder.for_each_row(node, "GROUP BY")
    if key.has_aggregate or key.has_window:
        raise BindError(
            f"GROUP BY cannot contain {'a window function' if key.has_window else 'an aggregate'}", node.span
        )
    return key


def _check_count(count: int, node: syntax.Node) -> None:
    check_limit(count, MOST_GROUPING_SETS, "this makes {} grouping sets or more", node.span)
