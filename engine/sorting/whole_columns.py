"""Columns for every row of a batch, computed on all threads and kept within the memory limit."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from tql.engine.execution.memory import allocate, retained_column
from tql.engine.execution.pipeline import Pipeline
from tql.engine.operators.project import ProjectOperator
from tql.engine.plan.expressions import ColumnRef, Expr
from tql.engine.sorting.pieces import for_each, is_one_piece
from tql.engine.tables.batch import Batch
from tql.storage.columns.column import Column, DenseColumn, concat


def whole_columns(rows: Batch, exprs: Sequence[Expr]) -> list[Column]:
    """A morsel at a time, since a small key may come from a large tensor."""
    plain = {expr for expr in exprs if isinstance(expr, ColumnRef) and _reads_at_once(rows, expr)}
    known: dict[Expr, Column] = {column: rows.read(column.id) for column in plain}
    if others := [expr for expr in dict.fromkeys(exprs) if expr not in known]:
        project = ProjectOperator(dict(enumerate(others)), len(rows))

        def compute(batch: Batch) -> dict[int, Column]:
            return {key: retained_column(column) for key, column in project.compute(batch).items()}

        morsels = list(Pipeline(rows).run(compute, [project]))
        known |= {expr: joined([morsel.pop(key) for morsel in morsels]) for key, expr in enumerate(others)}
    return [known[expr] for expr in exprs]


def _reads_at_once(rows: Batch, column: ColumnRef) -> bool:
    source = rows.source_of(column.id)
    if source is None or is_one_piece(len(rows)):
        return not column.is_wide
    # A morsel of scattered rows would copy each row's string, where all rows together share the dictionaries.
    return column.dtype.is_coded and not isinstance(source.rows, range)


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
        dictionary = pa.concat_arrays([*dictionaries.values()]) if len(shifts) > 1 else parts[0].dictionary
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
