"""Reading a relation's lazy columns: their values, shapes and stored bytes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from tql.engine.execution.executor import read_column
from tql.engine.optimizer.use_hidden_shapes import shapes_of
from tql.engine.plan.expressions import Expr, columns_of
from tql.engine.tables.batch import Batch
from tql.engine.tables.relation import Relation, stored_tensor
from tql.storage.codecs.decoding import file_of
from tql.storage.columns.arrow import to_arrow, without_null_padding
from tql.storage.columns.column import Column, from_flat
from tql.storage.columns.python import for_user, samples_of
from tql.storage.columns.types import Array

_PIECE_BYTES = 32 << 20
_PIECE_ROWS = 1 << 20


def read_values(rows: Batch, expr: Expr) -> Column:
    """The column as users get it."""
    return for_user(read_column(rows, expr), expr.dtype)


def read_shapes(rows: Batch, expr: Expr) -> Array:
    """An int64 array of (rows, rank), with -1 throughout for a NULL row. Tensors are read only if they must be."""
    shapes = np.full((len(rows), expr.rank), -1, np.int64)
    if expr.rank and len(rows):
        column = read_column(rows, shapes_of(expr))
        present = column.take(np.flatnonzero(column.validity()))
        shapes[column.validity()] = from_flat(present.values, present.row_shapes()).values.reshape(-1, expr.rank)
    return shapes


def read_bytes(row: Batch, expr: Expr) -> bytes | None:
    """One row's file as it was stored, or else its text in UTF-8 or its elements in C order."""
    if stored := stored_tensor(row, expr):
        reader, positions = stored
        if reader.spec.encoded:
            stored_file = reader.read_files(positions).sample(0)
            return None if stored_file is None else file_of(reader.codec, stored_file, expr.dtype.numpy)
    (sample,) = samples_of(read_values(row, expr))
    if sample is None:
        return None
    return "\n".join(np.ravel(np.array(sample, object))).encode() if expr.dtype.kind == "text" else sample.tobytes()


def pieces_of(relation: Relation, most_rows: int = _PIECE_ROWS) -> Iterator[Relation]:
    """The relation in runs of rows that are small enough to be read at once."""
    row_bytes = sum(column.row_bytes for column in columns_of(relation.columns.values()))
    step = max(1, min(most_rows, _PIECE_BYTES // max(1, row_bytes)))
    return (relation.take(range(at, min(at + step, len(relation)))) for at in range(0, len(relation), step))


def read_rows(relation: Relation) -> list[dict[str, Any]]:
    columns = {name: samples_of(read_values(relation.rows, expr)) for name, expr in relation.columns.items()}
    return [{name: samples[row] for name, samples in columns.items()} for row in range(len(relation))]


def read_arrow(relation: Relation) -> pa.RecordBatch:
    arrays = [
        to_arrow(read_column(relation.rows, expr), without_null_padding(expr.type) if expr.nullable else expr.type)
        for expr in relation.columns.values()
    ]
    return pa.RecordBatch.from_arrays(arrays, names=list(relation.columns))
