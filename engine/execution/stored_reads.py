"""Which stored rows an expression will read, found without reading them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tql.engine.operators.union import Derived
from tql.engine.plan.expressions import ColumnRef, Expr, Subscript, walk
from tql.engine.tables.batch import Batch
from tql.storage.columns.column import row_array
from tql.storage.columns.types import Array
from tql.storage.reading.tensor_reader import TensorReader


class StoredRead(NamedTuple):
    reader: TensorReader
    rows: Array
    places: Array
    """For each of them, the batch's row that needs it."""


def stored_reads(rows: Batch, expr: Expr, in_part: bool = False) -> Iterator[StoredRead]:
    """Without the videos and tiled samples of which only a part is read."""
    whole = {expr, *(arg for node in walk([expr]) for arg in node.args[isinstance(node, Subscript) :])}
    for column in sorted(expr.columns, key=lambda column: column.id):
        is_part = (column.has_parts and column not in whole) or (in_part and column == expr)
        yield from _reads_of(rows, column, is_part)


def _reads_of(rows: Batch, column: ColumnRef, is_part: bool) -> Iterator[StoredRead]:
    if (source := rows.source_of(column.id)) is None:
        return
    field, own = source.fields[column.id], row_array(source.rows)
    if isinstance(field, TensorReader):
        places = np.flatnonzero(~field.has_parts(own)) if is_part and len(own) else np.arange(len(own))
        yield StoredRead(field, own[places], places)
    elif isinstance(field, Derived):
        for branch in field.made_from(own):
            for read in stored_reads(branch.rows, branch.expr, is_part):
                yield read._replace(places=branch.places[read.places])
