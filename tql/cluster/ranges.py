"""Cutting a table into tasks: runs of whole chunks, without the blocks that statistics rule out.

The cut does not depend on the cluster, so EXPLAIN needs none, and floats round alike on any.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise

from tql.engine.operators.scan import chunk_boundaries
from tql.engine.operators.skipping import Ranges, candidate_ranges
from tql.engine.plan.expressions import ColumnRef, Expr
from tql.engine.tables.batch import Batch

# Of decoded input. A task costs a millisecond or two, in which a worker scans about as many megabytes.
SMALLEST_TASK_BYTES, LARGEST_TASK_BYTES = 2 << 20, 64 << 20
_WANTED_TASKS, _MOST_TASKS = 16, 1 << 14
_USER_BATCHES, _SINGLE_CALLS = 4, 1024  # in a task at most, since a user's function may take long for few bytes


def task_ranges(
    table: Batch,
    inputs: Collection[ColumnRef],
    skip_by: Sequence[Expr] = (),
    user_batch: int | None = None,
    may_stop: bool = False,
) -> list[Ranges]:
    """Tasks grow with a huge table, unless a LIMIT `may_stop` the scan after the first few."""
    ranges = candidate_ranges(table, skip_by)
    rows, row_bytes = sum(stop - start for start, stop in ranges), max(1, sum(each.row_bytes for each in inputs))
    longest = max(1, LARGEST_TASK_BYTES // row_bytes)
    usual = min(longest, max(1, rows // _WANTED_TASKS, SMALLEST_TASK_BYTES // row_bytes))
    if user_batch is not None:
        most = min(longest, _USER_BATCHES * user_batch or _SINGLE_CALLS)
        usual = longest = max(1, user_batch, min(most, rows // _WANTED_TASKS))
    if not may_stop:
        usual = max(usual, rows // _MOST_TASKS)
    # Rows that were picked from a table have no chunks to follow.
    cuts = chunk_boundaries(table, sorted(inputs, key=lambda column: (column.row_bytes, column.id))[-1:])
    tasks: list[Ranges] = []
    room = 0
    for start, stop in _pieces(ranges, cuts, max(usual, longest) if cuts else usual):
        if stop - start > room:
            tasks.append([])
            room = usual
        task, room = tasks[-1], room - (stop - start)
        task.append((task.pop()[0] if task and task[-1][1] == start else start, stop))
    return tasks


def _pieces(ranges: Ranges, cuts: Sequence[int], longest: int) -> Iterator[tuple[int, int]]:
    """The rows of one chunk each, or of equal parts of one that is too long."""
    for first, last in ranges:
        for start, stop in pairwise([first, *between(cuts, first, last), last]):
            parts = -(-(stop - start) // longest)
            yield from pairwise(start + (stop - start) * at // parts for at in range(parts + 1))


def between(cuts: Sequence[int], start: int, stop: int) -> Sequence[int]:
    return cuts[bisect_right(cuts, start) : bisect_left(cuts, stop)]
