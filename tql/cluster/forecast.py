"""Where each step will run, for an EXPLAIN that runs nothing and needs no cluster.

When the query runs, a join's keys may spare more tasks, and its right side may prove larger or smaller than expected.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import takewhile

from tql.cluster import notes
from tql.cluster.layout import Chain, Layout
from tql.cluster.ranges import task_ranges
from tql.cluster.reach import DERIVED, is_stored
from tql.engine.execution.executor import streams
from tql.engine.execution.settings import settings
from tql.engine.plan import clauses, nodes
from tql.engine.plan.expressions import columns_of, user_batch
from tql.engine.plan.nodes import Plan


def forecast(layout: Layout) -> notes.Notes:
    places = notes.lasting_notes(layout)
    unread: dict[Plan, set[int]] = {}  # of each step's rows, the stored columns whose values the driver does not have
    for start, chain in layout.chains.items():
        stored = _stored_at(start, unread)
        steps = list(takewhile(lambda step: not _join_obstacle(layout, step), chain.steps))
        for join in chain.steps[max(1, len(steps)) : len(steps) + 1]:
            places[join] = notes.local(_join_obstacle(layout, join) or "")
        if sent := _sent_steps(chain, steps, stored):
            places |= sent
            stored -= {column.id for column in layout.wanted[steps[-1]] if not column.rank and not column.is_wide}
        elif _may_be_filtered(layout, chain):
            places[start] = "on Ray if a join's keys filter it, and else local"
        for step in chain.steps:
            if isinstance(step, nodes.Join) and step is not start:
                stored = stored | unread[step.right]
            unread[step] = stored
    return places


def _sent_steps(chain: Chain, steps: Sequence[Plan], stored: set[int]) -> notes.Notes:
    """No notes unless the steps read one of the stored columns, or call a user's function on a stored table."""
    start = chain.steps[0]
    if chain.is_repeated or isinstance(start, clauses.Unnest):
        return {}
    places = {
        step: notes.BROADCAST if isinstance(step, nodes.Join) else notes.ON_RAY for step in steps if streams(step)
    }
    if len(steps) == len(chain.steps) and notes.is_reduced(chain.consumer):
        places[chain.consumer] = notes.PARTLY_ON_RAY
    exprs = [expr for step in places for expr in step.expressions]
    inputs, batch = {column for column in columns_of(exprs) if column.id in stored}, user_batch(exprs)
    if not inputs and (batch is None or not any(map(_stored_in, nodes.walk_plan(start)))):
        return {}
    if isinstance(start, nodes.Scan):
        if notes.table_obstacle(start.table, columns_of(exprs)):
            return {}
        may_stop = chain.consumer in places and isinstance(chain.consumer, nodes.Limit)
        places[start] = notes.in_tasks(
            notes.ON_RAY, len(task_ranges(start.table, inputs, start.skip_by, batch, may_stop))
        )
    return places


def _may_be_filtered(layout: Layout, chain: Chain) -> bool:
    """Whether it is a scan that has nothing to do, unless a join above hands it its keys."""
    scan = chain.steps[0]
    if not isinstance(scan, nodes.Scan) or len(scan.table) < settings.large_rows or chain.is_repeated:
        return False
    is_joined = any(isinstance(step, nodes.Join) for step in [*chain.steps, chain.consumer])
    return is_joined and bool(layout.wanted[scan]) and not notes.table_obstacle(scan.table, layout.wanted[scan])


def _stored_in(node: Plan) -> set[int]:
    sources = node.table.sources if isinstance(node, nodes.Scan) else ()
    return {key for source in sources for key, field in source.fields.items() if is_stored(field)}


def _stored_at(start: Plan, unread: Mapping[Plan, set[int]]) -> set[int]:
    if isinstance(start, nodes.Reference) and start.slot.definition:
        return {new for new, old in start.ids if old in unread[start.slot.definition.children[0]]}
    return _stored_in(start) | {key for child in start.children for key in unread[child] if key in start.column_ids}


def _join_obstacle(layout: Layout, node: Plan) -> str | None:
    if not isinstance(node, nodes.Join) or node.kind == "full":
        return None
    wanted = {column.id for column in layout.wanted[node.right]}
    for step in nodes.walk_plan(node.right):
        if isinstance(step, clauses.Unnest | clauses.Collect) and any(ref.id in wanted for ref, _ in step.columns):
            return DERIVED
    return notes.TOO_LARGE if node in layout.large_joins else None
