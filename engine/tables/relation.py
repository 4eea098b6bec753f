"""Named, lazy columns over some rows. A dataset, an Arrow table and a query's result are all this."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import pyarrow as pa

from tql.engine.plan.expressions import ColumnRef, Expr
from tql.engine.tables.batch import Batch, Source
from tql.engine.tables.fields import ArrowField, Field
from tql.storage.columns.arrow import type_of_arrow
from tql.storage.columns.column import Rows, row_array
from tql.storage.columns.types import Array, ColumnType
from tql.storage.errors import ArgumentError, UnknownNameError, UnsupportedError, suggest
from tql.storage.htypes import htype_named
from tql.storage.reading.snapshot import Snapshot
from tql.storage.reading.tensor_reader import TensorReader

WIDE_ROW_BYTES = 256


@dataclass(frozen=True, eq=False)
class Relation:
    rows: Batch
    columns: Mapping[str, Expr]
    hidden: Mapping[str, Expr] = field(default_factory=dict)
    """Columns that can be named, but that `*` leaves out."""
    unusable: Mapping[str, str] = field(default_factory=dict)
    """Columns of an outside table that have no TQL type, with the reason."""

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def next_column_id(self) -> int:
        return 1 + max((max(source.fields, default=0) for source in self.rows.sources), default=0)

    def column(self, name: str) -> Expr:
        found = self.columns.get(name) or self.hidden.get(name)
        if found is None:
            raise UnknownNameError(f'no tensor named "{name}"', hint=suggest(str(name), self.columns, "tensors"))
        return found

    def take(self, rows: Rows) -> Relation:
        return replace(self, rows=self.rows.take(rows))

    def source_rows(self) -> Array | None:
        tables = self.rows.tables()
        return row_array(tables[0].rows).copy() if len(tables) == 1 else None


def relation_of_snapshot(snapshot: Snapshot) -> Relation:
    fields: dict[int, Field] = {}

    def reference(reader: TensorReader, name: str, shapes: ColumnRef | None = None) -> ColumnRef:
        fields[len(fields)] = reader
        row_bytes = math.ceil(max(1, reader.elements_per_row) * reader.type.dtype.numpy.itemsize)
        is_wide = reader.spec.encoded or row_bytes > WIDE_ROW_BYTES
        has_nulls, has_parts = bool(reader.summary.nulls), _has_array_parts(reader)
        costs = row_bytes, is_wide, shapes, has_parts, reader.spec.encoded
        return ColumnRef(reader.type, len(fields) - 1, name, has_nulls, *costs)

    columns: dict[str, Expr] = {}
    hidden: dict[str, Expr] = {}
    for name, reader in snapshot.readers.items():
        if not reader.spec.is_bookkeeping:
            shapes_reader = snapshot.shapes_reader(name)
            shapes = None
            if shapes_reader is not None:
                shapes = reference(shapes_reader, f"shapes of {name}")
                shapes = replace(shapes, type=replace(shapes.type, shape=(reader.type.rank,)))
            (hidden if reader.spec.hidden else columns)[name] = reference(reader, name, shapes)
    return Relation(Batch(snapshot.rows, (Source(fields, range(snapshot.rows), is_table=True),)), columns, hidden)


def _has_array_parts(reader: TensorReader) -> bool:
    """Uneven items of a sequence are no array, and do not have the shape that a subscript's type promises."""
    is_array = not reader.type.dtype.is_coded and not htype_named(reader.spec.htype).list_depth(reader.spec)
    return is_array and reader.reads_parts


def relation_of_arrow(table: pa.Table) -> Relation:
    fields: dict[int, Field] = {}
    columns: dict[str, Expr] = {}
    unusable: dict[str, str] = {}
    for column_id, (name, array) in enumerate(zip(table.column_names, table.columns, strict=True)):
        if name in columns or name in unusable:
            raise ArgumentError(f'the table has two columns named "{name}"')
        try:
            column_type = type_of_arrow(array.type)
        except UnsupportedError as error:
            unusable[name] = error.message
            continue
        fields[column_id] = ArrowField(name, array)
        row_bytes = array.nbytes // max(1, len(array)) if column_type.rank else 0
        has_nulls = bool(array.null_count) or pa.types.is_dictionary(array.type)
        columns[name] = outside_column(column_id, name, column_type, has_nulls, row_bytes)
    return Relation(Batch(len(table), (Source(fields, range(len(table)), is_table=True),)), columns, {}, unusable)


def outside_column(column_id: int, name: str, column_type: ColumnType, nullable: bool, tensor_bytes: int) -> ColumnRef:
    row_bytes = max(1, tensor_bytes) if column_type.rank else 8
    return ColumnRef(column_type, column_id, name, nullable, row_bytes, row_bytes > WIDE_ROW_BYTES)


def stored_tensor(rows: Batch, expr: Expr) -> tuple[TensorReader, Rows] | None:
    """The reader and its row positions, if the expression is a stored tensor and nothing more."""
    if isinstance(expr, ColumnRef) and (source := rows.source_of(expr.id)) is not None:
        reader = source.fields[expr.id]
        if isinstance(reader, TensorReader):
            return reader, source.rows
    return None


def computed_column(column_id: int, name: str, column_type: ColumnType, nullable: bool = True) -> ColumnRef:
    row_bytes = math.prod(length or 1 for length in column_type.shape) * column_type.dtype.numpy.itemsize
    return ColumnRef(column_type, column_id, name, nullable, row_bytes)
