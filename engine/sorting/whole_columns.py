"""Columns for every row of a batch, computed on all threads and kept within the memory limit."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa

from tql.engine.execution.memory import allocate, retained_column
from tql.engine.execution.pipeline import Pipeline
from tql.engine.operators.project import ProjectOperator
from tql.engine.plan.expressions import ColumnRef, Expr
from tql.engine.sorting.pieces import for_each, is_one_piece
from tql.engine.tables.batch import Batch
from tql.engine.tables.fields import MemoryField
from tql.storage.columns.column import Column, DenseColumn, as_dictionary, concat


def whole_columns(rows: Batch, exprs: Sequence[Expr]) -> list[Column]:
    """A morsel at a time, since a small key may come from a large tensor."""
    plain = {expr for expr in exprs if isinstance(expr, ColumnRef) and not expr.is_wide}
    known: dict[Expr, Column] = {ref: column for ref in plain if (column := _read(rows, ref)) is not None}
    if others := [expr for expr in dict.fromkeys(exprs) if expr not in known]:
        project = ProjectOperator(dict(enumerate(others)), len(rows))

        def compute(batch: Batch) -> dict[int, Column]:
            return {key: retained_column(column) for key, column in project.compute(batch).items()}

        morsels = list(Pipeline(rows).run(compute, [project]))
        known |= {expr: joined([morsel.pop(key) for morsel in morsels]) for key, expr in enumerate(others)}
    return [known[expr] for expr in exprs]


def _read(rows: Batch, column: ColumnRef) -> Column | None:
    """Unless morsels serve as well. One that has rows of several chunks would copy each row's string."""
    source = rows.source_of(column.id)
    if source is None or is_one_piece(len(rows)):
        return rows.read(column.id)
    field, span = source.fields[column.id], source.rows
    if not isinstance(span, range):
        return retained_column(rows.read(column.id)) if column.dtype.is_coded else None
    if isinstance(field, MemoryField):
        return field.read(span)
    if not column.dtype.is_coded:
        return None
    cuts = [span.start, *(cut for cut in field.boundaries() if span.start < cut < span.stop), span.stop]
    return joined(for_each(lambda ends: retained_column(field.read(range(*ends))), list(pairwise(cuts))))


def joined(parts: Sequence[Column]) -> Column:
    """As `concat`."""
    edges = np.cumsum([0, *map(len, parts)]).tolist()
    if len(parts) == 1 or is_one_piece(edges[-1]) or any(part.rank for part in parts):
        return concat(parts)
    dictionary, shifts = None, {}
    if (first := parts[0].dictionary) is not None:
        parts = _with_few_strings(parts)
        dictionaries = {id(part.dictionary): part.dictionary or first for part in parts}
        shifts = dict(zip(dictionaries, np.cumsum([0, *map(len, dictionaries.values())]).tolist(), strict=False))
        dictionary = _joined_strings([*dictionaries.values()]) if len(shifts) > 1 else parts[0].dictionary
    examples = {part.values.dtype: DenseColumn(part.values[:1]) for part in parts if len(part)}
    values = allocate(edges[-1], np.int32 if shifts else concat([*examples.values()]).values.dtype)
    valid = allocate(edges[-1], bool) if any(part.valid is not None for part in parts) else None

    def copy(at: int) -> None:
        part, place = parts[at], slice(edges[at], edges[at + 1])
        values[place] = part.astype(values.dtype).values if values.dtype.names else part.values
        if shift := shifts.get(id(part.dictionary)):
            values[place] += shift
        if valid is not None:
            valid[place] = True if part.valid is None else part.valid

    for_each(copy, range(len(parts)))
    return DenseColumn(values, valid, dictionary)


def _with_few_strings(parts: Sequence[Column]) -> list[Column]:
    """Morsels of one chunk share its dictionary, which is shed only if it has more strings than all of them."""
    uses: dict[int, int] = {}
    for part in parts:
        uses[id(part.dictionary)] = uses.get(id(part.dictionary), 0) + len(part)
    return [part.compact() if len(part.dictionary or ()) > uses[id(part.dictionary)] else part for part in parts]


def _joined_strings(parts: Sequence[pa.Array]) -> pa.Array:
    parts = list(map(as_dictionary, parts))
    ends = [np.frombuffer(part.buffers()[1], np.int64, len(part) + 1, 8 * part.offset) for part in parts]
    firsts, starts = np.cumsum([0, *map(len, parts)]), np.cumsum([0, *(each[-1] - each[0] for each in ends)])
    offsets, data = allocate(firsts[-1] + 1, np.int64), allocate(starts[-1], np.uint8)

    def copy(at: int) -> None:
        np.add(ends[at], starts[at] - ends[at][0], out=offsets[firsts[at] : firsts[at + 1] + 1])
        data[starts[at] : starts[at + 1]] = np.frombuffer(parts[at].buffers()[2] or b"", np.uint8)[
            ends[at][0] : ends[at][-1]
        ]

    for_each(copy, range(len(parts)))
    return pa.Array.from_buffers(parts[0].type, len(offsets) - 1, [None, pa.py_buffer(offsets), pa.py_buffer(data)])
