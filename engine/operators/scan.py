"""Cutting a table into morsels: ranges of rows, sized in bytes, that follow chunk boundaries."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Collection, Sequence

from tql.engine.operators.skipping import candidate_ranges
from tql.engine.plan.expressions import ColumnRef, Expr
from tql.engine.tables.batch import Batch

# Below this, copying neighbouring chunks together costs less than a morsel for each.
_FEWEST_BYTES_FOR_A_CUT = 128 << 10


def morsels_of(table: Batch, inputs: Collection[ColumnRef], skip_by: Sequence[Expr], size: int) -> list[range]:
    if not inputs:
        return [range(len(table))]
    row_bytes = sum(column.row_bytes for column in inputs)
    most_rows, fewest_rows = max(1, size // row_bytes), max(1, _FEWEST_BYTES_FOR_A_CUT // row_bytes)
    cuts = _chunk_boundaries(table, inputs) if len(table) > fewest_rows else []
    morsels = []
    for start, stop in candidate_ranges(table, skip_by):
        for cut in [*cuts[bisect_right(cuts, start) : bisect_left(cuts, stop)], stop]:
            if cut - start >= fewest_rows or cut == stop:
                pieces = -(-(cut - start) // most_rows)
                step = -(-(cut - start) // pieces)
                morsels += [range(at, min(at + step, cut)) for at in range(start, cut, step)]
                start = cut
    return morsels or [range(0)]


def _chunk_boundaries(table: Batch, inputs: Collection[ColumnRef]) -> list[int]:
    cuts: set[int] = set()
    for column in inputs:
        source = table.source_of(column.id)
        if source is not None and isinstance(rows := source.rows, range):
            cuts.update(boundary - rows.start for boundary in source.fields[column.id].boundaries())
    return sorted(cuts)
