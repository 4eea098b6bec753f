"""Cutting a table into morsels: ranges of rows, sized in bytes, that follow chunk boundaries."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Collection, Sequence
from itertools import pairwise

from tql.engine.operators.skipping import candidate_ranges
from tql.engine.plan.expressions import ColumnRef, Expr
from tql.engine.tables.batch import Batch

# Pieces below this are copied together, which costs less than a morsel for each.
_FEWEST_BYTES_FOR_A_CUT = 1 << 20
_LARGEST_BATCH = 256 << 20
_SINGLE_CALLS = 256


def morsels_of(
    table: Batch, inputs: Collection[ColumnRef], skip_by: Sequence[Expr], size: int, user_batch: int | None = None
) -> list[range]:
    """A user's function gets the batches that it wants, and otherwise few rows, so that a LIMIT can stop it early."""
    if not inputs and user_batch is None:
        return [range(len(table))]
    row_bytes = max(1, sum(column.row_bytes for column in inputs))
    most_rows = max(1, size // row_bytes)
    if user_batch is not None:
        most_rows = (
            max(1, min(user_batch, _LARGEST_BATCH // row_bytes)) if user_batch else min(most_rows, _SINGLE_CALLS)
        )
    fewest_rows = max(1, min(size // 2, _FEWEST_BYTES_FOR_A_CUT) // row_bytes)
    boundaries = _chunk_boundaries(table, inputs) if len(table) > fewest_rows and not user_batch else []
    cuts = sorted({cut for piece in pairwise(boundaries) if piece[1] - piece[0] >= fewest_rows for cut in piece})
    morsels = []
    for first, stop in candidate_ranges(table, skip_by):
        for start, cut in pairwise([first, *cuts[bisect_right(cuts, first) : bisect_left(cuts, stop)], stop]):
            pieces = -(-(cut - start) // most_rows)
            step = -(-(cut - start) // pieces)
            morsels += [range(at, min(at + step, cut)) for at in range(start, cut, step)]
    return morsels or [range(0)]


def _chunk_boundaries(table: Batch, inputs: Collection[ColumnRef]) -> list[int]:
    cuts: set[int] = set()
    for column in inputs:
        source = table.source_of(column.id)
        if source is not None and isinstance(rows := source.rows, range):
            cuts.update(boundary - rows.start for boundary in source.fields[column.id].boundaries())
    return sorted(cuts)
