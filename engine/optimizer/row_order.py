"""Where the order of rows could show in a query's result. Elsewhere, groups and joined rows are left unsorted."""

from __future__ import annotations

from dataclasses import replace

from tql.engine.plan import clauses, nodes
from tql.engine.plan.expressions import Accumulate, Expr
from tql.engine.plan.nodes import Plan


def shows_order(node: Plan, child: int, keeps_order: bool) -> bool:
    """Whether the result could depend on the order of this child's rows, given whether it could on the node's."""
    match node:
        case nodes.Aggregate():
            return any(isinstance(state, Accumulate) and state.accumulator.depends_on_order for _, state in node.states)
        case nodes.Limit() | nodes.Window() | nodes.Distinct() | nodes.Numbered() | nodes.Sort(keep=int()):
            return True
        case clauses.Arrange() | clauses.Sample() | clauses.Expand() | clauses.Counted():
            return True
        case nodes.Output():
            return node.is_ordered
        case nodes.OneRow():
            return False
        case nodes.Join(kind="semi" | "anti" | "mark" | "single") | nodes.SetOperation() if child == 1:
            return False
    return keeps_order


def drop_needless_sorts(node: Plan, keeps_order: bool = True) -> Plan:
    if isinstance(node, nodes.Sort) and (found := _without_sort(node.child)):
        return replace(node, child=drop_needless_sorts(found[0]), ties=found[1])
    if isinstance(node, nodes.Sort) and (ties := _keys_for_ties(node)) is not None and (node.keep or not ties):
        return replace(node, child=drop_needless_sorts(node.child, False), ties=ties)
    children = [drop_needless_sorts(c, shows_order(node, at, keeps_order)) for at, c in enumerate(node.children)]
    if any(new is not old for new, old in zip(children, node.children, strict=True)):
        node = node.with_children(children)
    return replace(node, is_ordered=False) if isinstance(node, nodes.Aggregate) and not keeps_order else node


def _without_sort(node: Plan) -> tuple[Plan, tuple[nodes.SortKey, ...]] | None:
    """A sort under another, as restores the order of a join's rows, is needed only for that one's ties."""
    if isinstance(node, nodes.Sort) and node.keep is None:
        return node.child, node.keys
    if isinstance(node, nodes.Project) and not any(each.calls_user for each in node.expressions):
        return (found := _without_sort(node.child)) and (replace(node, child=found[0]), found[1])
    return None


def _keys_for_ties(sort: nodes.Sort) -> tuple[nodes.SortKey, ...] | None:
    """If the sort's rows are groups: what puts those that tie in the order in which they would have come."""
    below, sorted_by = sort.child, set[Expr](key.column for key in sort.keys)
    while isinstance(below, nodes.Project | nodes.Filter):
        sorted_by |= (
            {expr for ref, expr in below.columns if ref in sorted_by} if isinstance(below, nodes.Project) else set()
        )
        below = below.child
    if not isinstance(below, nodes.Aggregate) or below.for_each or (below.sets and not below.set_number):
        return None
    order = [*([below.set_number] if below.set_number else []), *(ref for ref, _ in below.keys)]
    return tuple(nodes.SortKey(ref) for ref in order if ref not in sorted_by)
