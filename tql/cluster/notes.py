"""What EXPLAIN says of each step: that it runs on Ray, or why it does not."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from tql.cluster.layout import Chain, Layout
from tql.cluster.ranges import task_ranges
from tql.cluster.reach import DERIVED, is_stored, obstacle
from tql.engine.execution.settings import settings
from tql.engine.operators.distinct_states import by_distinct_values
from tql.engine.plan import clauses, nodes, searches
from tql.engine.plan.accumulators import Mergeable
from tql.engine.plan.expressions import Accumulate, ColumnRef, columns_of, user_batch
from tql.engine.plan.nodes import Plan
from tql.engine.tables.batch import Batch
from tql.engine.tables.carried import without_padding
from tql.engine.tables.fields import MemoryField

Notes = dict[Plan, str]

ON_RAY, PARTLY_ON_RAY, BROADCAST = "on Ray", "on Ray, and merged here", "on Ray, with its right side broadcast"
TOO_LARGE = "its right side is too large to broadcast"

_REASONS: Mapping[type[Plan], str] = {
    nodes.Window: "a window needs all rows of its partition",
    nodes.Recursion: "each round of a recursion needs the last",
    nodes.SetOperation: "it needs all rows of both sides",
    clauses.Arrange: "it needs all rows of each group",
    clauses.Sample: "a draw needs the weights of all rows",
    clauses.Expand: "it needs each row's neighbours",
    clauses.Unnest: "items are numbered across all rows",
    searches.KeyLookup: "an index is searched in one place",
    searches.Nearest: "an index is searched in one place",
    searches.Relevance: "a score needs the counts of words in all rows",
}


def local(reason: str) -> str:
    return f"local: {reason}"


def in_tasks(place: str, count: int) -> str:
    return f"{place}, in {count} task{'s' * (count != 1)}"


def table_obstacle(table: Batch, columns: Iterable[ColumnRef]) -> str | None:
    """Of a scan. What an earlier query computed goes along with the tasks, if some other column is worth them."""
    fields = [source.fields[c.id] for c in sorted(columns, key=lambda c: c.id) if (source := table.source_of(c.id))]
    if any(map(is_stored, fields)):
        fields = [field for field in fields if not isinstance(without_padding(field), MemoryField)]
    return next(filter(None, map(obstacle, fields)), None)


def lasting_notes(layout: Layout) -> Notes:
    """Of the steps that run here whatever the rows turn out to be, and of scans unless they go to Ray."""
    notes: Notes = {}
    for start, chain in layout.chains.items():
        reason = _REASONS.get(type(start))
        match start:
            case nodes.Scan():
                reason = _scan_reason(layout, start, chain)
            case nodes.Join(kind="full"):
                reason = "a full join needs all rows of both sides"
            case nodes.Join():
                reason = "its left side runs first and filters the right, and what is left of both is joined here"
            case nodes.Sort() | nodes.Aggregate() | nodes.Distinct() | nodes.Limit():
                reason = _sink_reason(start)
        if reason:
            notes[start] = local(reason)
    return notes


def _scan_reason(layout: Layout, scan: nodes.Scan, chain: Chain) -> str:
    if reason := table_obstacle(scan.table, layout.wanted[scan]):
        return reason
    if chain.is_repeated:
        return "a recursion reads it in each round"
    return "it is read by a local step" if layout.wanted[scan] else "no column is read to choose its rows"


def _sink_reason(node: Plan) -> str | None:
    match node:
        case nodes.Sort(keep=None):
            return "a sort without a LIMIT needs all keys"
        case nodes.Limit() if node.within:
            return "it counts across all rows of each call"
        case nodes.Distinct() if not can_thin_out(node):
            return "its keys cannot be compared twice"
        case nodes.Aggregate() if node.sets and (node.for_each or not _are_mergeable(node)):
            return "each grouping set needs the rows themselves"
        case nodes.Aggregate() if len(by_distinct_values(node)) > 1:
            return "aggregates of different DISTINCT values need passes of their own"
    return None


def can_thin_out(node: nodes.Distinct) -> bool:
    """Whether each task may drop its own repeats before the driver drops the rest."""
    return bool(node.keys) and not any(key.calls_user for key in node.keys)


def _are_mergeable(node: nodes.Aggregate) -> bool:
    return all(isinstance(s.accumulator, Mergeable) for _, s in node.states if isinstance(s, Accumulate))


def forecast(layout: Layout) -> Notes:
    """Before the query runs. A join's keys may then spare more tasks, and its size may turn out otherwise."""
    notes = lasting_notes(layout)
    unread: dict[Plan, set[int]] = {}
    """Of each step's rows, the stored columns whose values the driver does not have."""
    for start, chain in layout.chains.items():
        stored, steps = _stored_at(start, unread, layout), list[Plan]()
        stop = next(filter(None, ((step, why) for step in chain.steps if (why := _join_reason(layout, step)))), None)
        steps = chain.steps[: chain.steps.index(stop[0])] if stop else chain.steps
        sink = chain.consumer if not stop and _is_reduced(chain) else None
        working = [step for step in [*steps, sink] if step and (step is not start or isinstance(step, nodes.Join))]
        if isinstance(start, nodes.Join) and start.kind == "full":
            working = [step for step in working if step is not start]
        exprs = [expr for step in working for expr in step.expressions]
        inputs = {column for column in columns_of(exprs) if column.id in stored}
        has_work = bool(inputs) or (user_batch(exprs) is not None and _has_stored_table(start))
        is_blocked = isinstance(start, clauses.Unnest) or chain.is_repeated
        is_blocked |= isinstance(start, nodes.Scan) and bool(table_obstacle(start.table, columns_of(exprs)))
        if has_work and not is_blocked:
            notes |= {step: BROADCAST if isinstance(step, nodes.Join) else ON_RAY for step in working}
            if sink:
                notes[sink] = PARTLY_ON_RAY
            if isinstance(start, nodes.Scan):
                may_stop = isinstance(sink, nodes.Limit)
                notes[start] = in_tasks(
                    ON_RAY, len(task_ranges(start.table, inputs, start.skip_by, user_batch(exprs), may_stop))
                )
            stored -= {column.id for column in layout.wanted[steps[-1]] if not column.rank and not column.is_wide}
        elif isinstance(start, nodes.Scan) and stored and not is_blocked and _may_be_filtered(layout, chain, stop):
            notes[start] = "on Ray if a join's keys filter it, and else local"
        if stop and stop[0] is not start:
            notes[stop[0]] = local(stop[1])
        for step in chain.steps:
            if isinstance(step, nodes.Join) and step is not start:
                stored = stored | unread[step.right]
            unread[step] = stored
    return notes


def _may_be_filtered(layout: Layout, chain: Chain, stop: object) -> bool:
    scan = chain.steps[0]
    is_large = isinstance(scan, nodes.Scan) and len(scan.table) >= settings.large_rows
    return is_large and bool(layout.wanted[scan]) and (stop is not None or isinstance(chain.consumer, nodes.Join))


def _has_stored_table(plan: Plan) -> bool:
    scans = (node for node in nodes.walk_plan(plan) if isinstance(node, nodes.Scan))
    return any(is_stored(each) for scan in scans for source in scan.table.sources for each in source.fields.values())


def _stored_at(start: Plan, unread: Mapping[Plan, set[int]], layout: Layout) -> set[int]:
    if isinstance(start, nodes.Scan):
        return {key for source in start.table.sources for key, field in source.fields.items() if is_stored(field)}
    if isinstance(start, nodes.Reference) and start.slot.definition:
        return {new for new, old in start.ids if old in unread[start.slot.definition.children[0]]}
    return {key for child in start.children for key in unread[child]} & start.column_ids


def _join_reason(layout: Layout, node: Plan) -> str | None:
    if not isinstance(node, nodes.Join) or node.kind == "full":
        return None
    wanted = {column.id for column in layout.wanted[node.right]}
    for step in nodes.walk_plan(node.right):
        if isinstance(step, clauses.Unnest | clauses.Collect) and any(ref.id in wanted for ref, _ in step.columns):
            return DERIVED
    return TOO_LARGE if node in layout.large_joins else None


def _is_reduced(chain: Chain) -> bool:
    """Whether the workers do a part of the step that takes the pipeline's rows."""
    node = chain.consumer
    is_sink = isinstance(node, nodes.Aggregate | nodes.Sort | nodes.Limit | nodes.Distinct)
    return is_sink and _sink_reason(node) is None
