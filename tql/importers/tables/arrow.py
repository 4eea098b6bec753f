"""Arrow tables and streams, and DataFrames."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sized
from typing import Any

import numpy as np
import pyarrow as pa

from tql.federation.metadata import Arguments
from tql.handles.outside_tables import as_columns, as_nested_table, check_exportable, is_instance, is_outside_table
from tql.importers.job import Item, Job
from tql.importers.tables.adding import PIECE_BYTES, Held, add_planned, bounded, held_piece
from tql.importers.tables.declared import json_names_in
from tql.importers.tables.planning import plan_tensors
from tql.importers.tables.python_columns import add_columns
from tql.storage.errors import ArgumentError, SampleError

_ROLE = "the source"
_LEAST_BYTES = 1 << 20
_MOST_JOINED = 1024


def load(job: Job) -> None:
    source, json_names = job.source, json_names_in(job.options["tensors"])
    if is_instance(source, "pandas", "DataFrame"):
        try:
            source = next(tables_of(source, json_names))
        except ArgumentError:  # some cells are images, paths, or of several types
            return add_columns(job, [as_columns(source, json_names, ())])
    # Only a table in memory is asked for its length. A database's result would run its query again.
    is_counted = is_outside_table(source) and isinstance(source, Sized)
    add_stream(job, tables_of(source, json_names), len(source) if is_counted else None)


def add_stream(
    job: Job, tables: Iterator[pa.Table], total: int | None, defaults: Mapping[str, Arguments] | None = None
) -> None:
    """The first table gives the schema."""
    first = next(tables, None)
    if first is None:
        raise ArgumentError("the source gave no batches, so its columns are unknown", hint="Was it read already?")
    schema, ahead = first.schema, [first]
    del first

    def survey(name: str, only_nulls: bool) -> Iterator[pa.ChunkedArray]:
        while sum(table.nbytes for table in ahead) < PIECE_BYTES and (table := next(tables, None)) is not None:
            ahead.append(table)
        alike = (table for table in ahead if name in table.schema.names and table[name].type == schema.field(name).type)
        return (piece[name] for table in alike for piece in bounded(table))

    tensors = plan_tensors(job, schema, survey, defaults)
    items = _items(itertools.chain((ahead.pop(0) for _ in range(len(ahead))), tables), schema.names)
    add_planned(job, tensors, items, held_piece, total, can_resume=False)


def _items(tables: Iterable[pa.Table], names: list[str]) -> Iterator[Item]:
    row = 0
    for table in _gathered(tables):
        if sorted(table.column_names) != sorted(names):
            raise SampleError(f"the batch at row {row} has the columns {table.column_names}, but the first had {names}")
        for piece in bounded(table):
            yield Item(f"the batch at row {row}", Held(piece), size=piece.nbytes, count=len(piece))
            row += len(piece)


def _gathered(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Small batches are joined, since each write has a cost of its own."""
    held: list[pa.Table] = []
    size = 0
    for table in tables:
        if held and (size >= _LEAST_BYTES or len(held) == _MOST_JOINED or table.schema != held[0].schema):
            yield pa.concat_tables(held)
            held, size = [], 0
        held.append(table)
        size += table.get_total_buffer_size()
    if held:
        yield pa.concat_tables(held)


def tables_of(source: Any, json_names: Collection[str]) -> Iterator[pa.Table]:
    """A stream is never held whole."""
    if isinstance(source, pa.Table | pa.RecordBatch):
        yield as_nested_table(source, _ROLE)
    elif is_instance(source, "pandas", "DataFrame"):
        yield as_nested_table(_with_plain_cells(source), _ROLE, json_names)
    elif hasattr(source, "__arrow_c_stream__"):
        yield from _read_stream(source)
    else:
        for batch in source:
            if not is_outside_table(batch):
                raise ArgumentError(f"the source gave a {type(batch).__name__}, not a record batch or a table")
            yield from tables_of(batch, json_names)


def _read_stream(source: Any) -> Iterator[pa.Table]:
    check_exportable(source, _ROLE)
    try:
        reader = source if isinstance(source, pa.RecordBatchReader) else pa.RecordBatchReader.from_stream(source)
        yield pa.Table.from_batches([], reader.schema)
        for batch in reader:
            yield pa.Table.from_batches([batch])
    except (pa.ArrowException, OSError) as error:
        raise SampleError(f"the Arrow stream cannot be read: {error}") from error


def _with_plain_cells(frame: Any) -> Any:
    """Arrow takes a cell's array only if it has one axis, but takes lists of such arrays. Periods it would number."""
    frame = frame.copy(deep=False)
    for position, dtype in enumerate(frame.dtypes):
        cells = frame.iloc[:, position]
        if dtype == np.dtype(object) and any(isinstance(cell, np.ndarray) and cell.ndim > 1 for cell in cells):
            frame.isetitem(position, cells.map(_nested))
        elif is_instance(dtype, "pandas", "PeriodDtype"):
            frame.isetitem(position, cells.astype(str).where(cells.notna(), None))
    return frame


def _nested(cell: Any) -> Any:
    return [_nested(part) for part in cell] if isinstance(cell, np.ndarray) and cell.ndim > 1 else cell
