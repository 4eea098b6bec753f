"""Arrow tables and streams, and DataFrames. Each column becomes a tensor, and each level of lists an axis."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Iterator, Sized
from typing import Any

import numpy as np
import pyarrow as pa

from tql.handles.outside_tables import as_arrow_table, check_exportable, is_outside_table
from tql.importers.format import Format
from tql.importers.job import Item, Job
from tql.importers.tables.schema import TABLE_OPTIONS, add_tables, json_names_in
from tql.storage.errors import ArgumentError, SampleError

_ROLE = "the source"


def _recognises(source: Any) -> bool:
    if isinstance(source, list | tuple):
        return not source or is_outside_table(source[0])
    return is_outside_table(source) or hasattr(source, "__arrow_c_stream__") or isinstance(source, Iterator)


def _load(job: Job) -> None:
    tables = _tables_of(job.source, json_names_in(job.options["tensors"]))
    first = next(tables, None)
    if first is None:
        raise ArgumentError("the source gave no batches, so its columns are unknown", hint="Was it read already?")
    # Only a table in memory is asked for its length. A database's result would run its query again.
    is_counted = is_outside_table(job.source) and isinstance(job.source, Sized)
    total = len(job.source) if is_counted else None
    add_tables(job, first.schema, _items(first, tables), pa.table, total, can_resume=False)


def _items(first: pa.Table, rest: Iterable[pa.Table]) -> Iterator[Item]:
    expected, row = sorted(first.column_names), 0
    for table in itertools.chain([first], rest):
        name = f"the batch at row {row}"
        if sorted(table.column_names) != expected:
            raise SampleError(f"{name} has the columns {table.column_names}, but the first had {expected}")
        yield Item(name, table, size=table.nbytes, count=len(table))
        row += len(table)


def _tables_of(source: Any, json_names: Collection[str]) -> Iterator[pa.Table]:
    """The source as tables, with each struct's fields as columns. A stream is never held whole."""
    if isinstance(source, pa.Table | pa.RecordBatch):
        yield as_arrow_table(source, _ROLE, json_names)
    elif is_outside_table(source) and hasattr(source, "iloc"):
        yield as_arrow_table(_with_nested_cells(source), _ROLE, json_names)
    elif hasattr(source, "__arrow_c_stream__"):
        yield from _read_stream(source, json_names)
    else:
        for batch in source:
            if not is_outside_table(batch):
                raise ArgumentError(f"the source gave a {type(batch).__name__}, not a record batch or a table")
            yield from _tables_of(batch, json_names)


def _read_stream(source: Any, json_names: Collection[str]) -> Iterator[pa.Table]:
    check_exportable(source, _ROLE)
    try:
        reader = source if isinstance(source, pa.RecordBatchReader) else pa.RecordBatchReader.from_stream(source)
        yield as_arrow_table(pa.Table.from_batches([], reader.schema), _ROLE, json_names)
        for batch in reader:
            yield as_arrow_table(batch, _ROLE, json_names)
    except (pa.ArrowException, OSError) as error:
        raise SampleError(f"the Arrow stream cannot be read: {error}") from error


def _with_nested_cells(frame: Any) -> Any:
    """Arrow takes a cell's array only if it has one axis, but takes lists of such arrays."""
    frame = frame.copy(deep=False)
    for position, dtype in enumerate(frame.dtypes):
        cells = frame.iloc[:, position]
        if dtype == np.dtype(object) and any(isinstance(cell, np.ndarray) and cell.ndim > 1 for cell in cells):
            frame.isetitem(position, cells.map(_nested))
    return frame


def _nested(cell: Any) -> Any:
    return [_nested(part) for part in cell] if isinstance(cell, np.ndarray) and cell.ndim > 1 else cell


ARROW = Format("arrow", "an Arrow table, stream or DataFrame", _recognises, _load, TABLE_OPTIONS)
