"""What EXPLAIN says of each step: that it runs on Ray, or why it does not."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from tql.cluster.layout import Chain, Layout
from tql.cluster.reach import is_stored, obstacle
from tql.engine.operators.distinct_states import by_distinct_values
from tql.engine.operators.sort import MOST_KEPT_APART
from tql.engine.plan import clauses, nodes, searches
from tql.engine.plan.accumulators import Mergeable
from tql.engine.plan.expressions import Accumulate, ColumnRef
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
        case nodes.Sort(keep=int(keep)) if keep > MOST_KEPT_APART:
            return "so many first rows are found by sorting all keys"
        case nodes.Limit() if node.within:
            return "it counts across all rows of each call"
        case nodes.Distinct() if not can_thin_out(node):
            return "it goes by whole rows of a table, or by a user's function"
        case nodes.Aggregate() if node.sets and (node.for_each or not _are_mergeable(node)):
            return "each grouping set needs the rows themselves"
        case nodes.Aggregate() if len(by_distinct_values(node)) > 1:
            return "aggregates of different DISTINCT values need passes of their own"
    return None


def is_reduced(node: Plan) -> bool:
    """Whether workers can do a part of this step, which takes all rows of a pipeline."""
    is_sink = isinstance(node, nodes.Aggregate | nodes.Sort | nodes.Distinct)
    return (is_sink or (isinstance(node, nodes.Limit) and node.count is not None)) and _sink_reason(node) is None


def can_thin_out(node: nodes.Distinct) -> bool:
    """Whether each task may drop its own repeats before the driver drops the rest."""
    return bool(node.keys) and not any(key.calls_user for key in node.keys)


def _are_mergeable(node: nodes.Aggregate) -> bool:
    return all(isinstance(s.accumulator, Mergeable) for _, s in node.states if isinstance(s, Accumulate))
