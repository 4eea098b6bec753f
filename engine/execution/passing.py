"""How far down a plan a join's key filter may go. The lower it is applied, the more work it spares."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from tql.engine.execution.memory import retained
from tql.engine.execution.settings import settings
from tql.engine.operators.key_sets import KeyFilter, KeySet, filterable
from tql.engine.plan import nodes
from tql.engine.plan.equalities import equality_pairs
from tql.engine.plan.expressions import ColumnRef, Expr
from tql.engine.tables.batch import Batch

Filters = Sequence[KeyFilter]

_FEW_KEYS = 4096
_PLAIN = (nodes.Scan, nodes.Filter, nodes.Project, nodes.Join, nodes.Numbered, nodes.Sort)


def passed_down(node: nodes.Plan, filters: Filters) -> tuple[list[list[KeyFilter]], list[KeyFilter]]:
    """The filters for each child, and those that can only be applied to the node's own rows."""
    below: list[list[KeyFilter]] = [[] for _ in node.children]
    kept = []
    for each in filters:
        found = [(at, moved) for at, expr in _equals_below(node, each.column) if (moved := each.on(expr))]
        for at, moved in found:
            below[at].append(moved)
        if not found:
            kept.append(each)
    return below, kept


def _equals_below(node: nodes.Plan, column: ColumnRef) -> Iterable[tuple[int, Expr]]:
    """Children from which a row can be dropped, with no other effect than to drop the node's rows with its value."""
    match node:
        case nodes.Project():
            return [(0, next((expr for ref, expr in node.columns if ref == column), column))]
        case nodes.Filter() | nodes.Fetch() | nodes.Output() | nodes.Sort(keep=None):
            return [(0, column)]
        case nodes.Numbered(is_exact=False) | nodes.Arguments() if column != node.number:
            return [(0, column)]
        case nodes.Distinct() if column in node.keys:
            return [(0, column)]
        case nodes.Aggregate(sets=(), for_each=None):
            return [(0, expr) for ref, expr in node.keys if ref == column]
        case nodes.Union():
            return [pair for ref, exprs in node.columns if ref == column for pair in enumerate(exprs)]
        case nodes.Join() if node.kind != "full":
            return _in_join(node, column)
    return ()


def _in_join(join: nodes.Join, column: ColumnRef) -> Iterable[tuple[int, Expr]]:
    side = int(column.id not in join.left.column_ids)
    if side and (join.kind != "inner" or join.is_dependent):
        return
    yield side, column
    if join.kind in ("inner", "semi") and not join.is_dependent:
        for pair in equality_pairs(join.conditions, join.left.column_ids):
            if filterable(pair[side]) == column:
                yield 1 - side, pair[1 - side]


def filters_for_right(join: nodes.Join, left: Batch) -> list[KeyFilter]:
    filters = []
    for ours, theirs in equality_pairs(join.conditions, join.left.column_ids):
        if (own := filterable(ours)) and (column := filterable(theirs)):
            keys = left.read(own.id)
            values = keys.values if keys.valid is None else keys.values[keys.valid]
            filters.append(KeyFilter(column, KeySet(retained(values))))
    return filters


def for_own_run(reference: nodes.Reference, filters: Filters) -> list[KeyFilter]:
    """Filters for a common table of plain joins, if they keep so little that this reader had better run it alone."""
    if not any(len(each.keys.values) < _FEW_KEYS for each in filters) or not reference.slot.definition:
        return []
    steps, ids = list(nodes.walk_plan(reference.slot.definition))[1:], dict(reference.ids)
    if not all(isinstance(step, _PLAIN) and not any(e.calls_user for e in step.expressions) for step in steps):
        return []
    moved = [replace(each, column=replace(each.column, id=ids[each.column.id])) for each in filters]
    return moved if any(isinstance(step, nodes.Join) for step in steps) else []


def worth_applying(filters: Filters, rows: int) -> list[KeyFilter]:
    if rows < settings.large_rows:
        return []
    useful = [each for each in filters if len(each.keys.values) * (1 if each.keys.is_dense else 4) <= rows]
    return list({(each.column, each.keys): each for each in useful}.values())
