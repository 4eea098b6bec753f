"""The pipelines into which the executor will cut a plan, and the columns that are read above each step."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from tql.cluster import fragments
from tql.engine.execution.executor import numbers_a_scan, streams
from tql.engine.optimizer.estimates import Estimator
from tql.engine.plan import clauses, nodes
from tql.engine.plan.expressions import ColumnRef, columns_of
from tql.engine.plan.nodes import Plan

_POSITION_BYTES = 8


@dataclass(eq=False)
class Chain:
    """One pipeline's steps, from the one that gives its table upward."""

    steps: list[Plan]
    consumer: Plan
    is_repeated: bool
    """In each round of a recursion."""


@dataclass
class Layout:
    chains: dict[Plan, Chain] = field(default_factory=dict)
    """By first step. Each comes after those whose rows it takes."""
    wanted: defaultdict[Plan, set[ColumnRef]] = field(default_factory=lambda: defaultdict(set))
    """The columns of a step's rows that the steps above read while the query runs."""
    large_joins: set[nodes.Join] = field(default_factory=set)
    """Those whose right side is expected to be too large to broadcast."""

    def runs_left_first(self, join: nodes.Join) -> bool:
        """Where that is only a matter of passing filters on, a broadcast is worth more."""
        return join.first_side == "left" or (join.first_side == "filtered" and join in self.large_joins)


def layout_of(plan: nodes.Output) -> Layout:
    layout = Layout()
    roots = list(_roots_of(plan, set()))
    for root in reversed(roots):
        _note_wanted(layout, root)
    for root in roots:
        joins = [node for node in nodes.walk_plan(root) if isinstance(node, nodes.Join)]
        estimator = Estimator(root if joins else Plan())
        for join in joins:
            if is_too_large(estimator.rows(join.right), layout.wanted[join.right]):
                layout.large_joins.add(join)
        _note_chains(layout, root.children[0], root, False)
    return layout


def is_too_large(rows: float, columns: set[ColumnRef]) -> bool:
    """To broadcast. A worker reads a wide column for itself."""
    row_bytes = _POSITION_BYTES + sum(column.row_bytes for column in columns if not column.is_wide)
    return rows * row_bytes > fragments.MOST_BROADCAST_BYTES


def _roots_of(plan: Plan, seen: set[Plan]) -> Iterator[Plan]:
    """The common tables, each after those that it reads, and then the plan."""
    for node in nodes.walk_plan(plan):
        if isinstance(node, nodes.Reference) and (definition := node.slot.definition) and definition not in seen:
            seen.add(definition)
            yield from _roots_of(definition, seen)
    yield plan


def _note_wanted(layout: Layout, root: Plan) -> None:
    for node in nodes.walk_plan(root):
        above = layout.wanted[node]
        if isinstance(node, nodes.Reference) and node.slot.definition:
            ids = dict(node.ids)
            layout.wanted[node.slot.definition] |= {replace(c, id=ids[c.id]) for c in above if c.id in ids}
        read = above | _read_by(node, above)
        for child in node.children:
            layout.wanted[child] |= {column for column in read if column.id in child.column_ids}


def _read_by(node: Plan, above: set[ColumnRef]) -> frozenset[ColumnRef]:
    match node:
        case nodes.Output():
            return frozenset()
        case nodes.Union():
            return columns_of(expr for ref, exprs in node.columns if ref in above for expr in exprs)
        case clauses.Unnest():
            return columns_of([*node.lengths, *(expr for ref, expr in node.columns if ref in above)])
        case nodes.Sort():
            keys = [key.column for key in node.keys + node.ties]
            copies = node.child.columns if isinstance(node.child, nodes.Project) else ()
            # A sort reads a key that is a plain column where it lies.
            return frozenset([*keys, *(expr for _, expr in copies if isinstance(expr, ColumnRef))])
    return columns_of(node.expressions)


def _note_chains(layout: Layout, top: Plan, consumer: Plan, is_repeated: bool) -> None:
    steps = [top]
    while _continues(layout, steps[0]):
        steps.insert(0, steps[0].children[0])
    for step in steps:
        for child in step.children[step is not steps[0] :]:
            repeats = isinstance(step, nodes.Recursion) and child is step.right
            _note_chains(layout, child, step, is_repeated or repeats)
    layout.chains.setdefault(steps[0], Chain(steps, consumer, is_repeated))


def _continues(layout: Layout, node: Plan) -> bool:
    """Whether the node's first child streams into it."""
    if not streams(node) or isinstance(node, nodes.Scan | clauses.Unnest):
        return False
    if isinstance(node, nodes.Join):
        return not layout.runs_left_first(node)
    return not isinstance(node, nodes.Numbered) or numbers_a_scan(node)
