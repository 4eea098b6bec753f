"""Arrow tables and streams, and DataFrames. Each column becomes a tensor, and each level of lists an axis."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any

import numpy as np
import pyarrow as pa

from tql.handles.outside_tables import as_arrow_table, check_exportable, is_outside_table
from tql.importers.format import Format, Option
from tql.importers.job import Job
from tql.importers.progress import progress_bar
from tql.storage.columns.arrow import type_of_arrow
from tql.storage.columns.types import JSON, parse_dtype
from tql.storage.errors import ArgumentError, Error, SampleError, UnknownNameError, UnsupportedError, suggest

_BATCH_BYTES = 16 << 20
_ROLE = "the source"


def _recognises(source: Any) -> bool:
    if isinstance(source, list | tuple):
        return not source or is_outside_table(source[0])
    return is_outside_table(source) or hasattr(source, "__arrow_c_stream__") or isinstance(source, Iterator)


def _load(job: Job) -> None:
    tables = _tables_of(job.source, _json_names(job.options["tensors"]))
    first = next(tables, None)
    if first is None:
        raise ArgumentError("the source gave no batches, so its columns are unknown", hint="Was it read already?")
    names = _create_tensors(job, first.schema)
    expected, tables = sorted(first.column_names), itertools.chain([first], tables)
    # Only a table in memory is asked for its length. A database's result would run its query again.
    is_counted = is_outside_table(job.source) and isinstance(job.source, Sized)
    with progress_bar("Ingesting", len(job.source) if is_counted else None, "rows", job.progress) as advance:
        for table in tables:
            if sorted(table.column_names) != expected:
                place = f"the batch at row {len(job.dataset)}"
                raise SampleError(f"{place} has the columns {table.column_names}, but the first had {expected}")
            for piece in _pieces_of(table.select(names)):
                job.dataset.extend(piece)
                advance(len(piece))


def _json_names(declared: Any) -> set[str]:
    return {name for name, each in declared.items() if _is_json(each)} if isinstance(declared, Mapping) else set()


def _is_json(declared: Any) -> bool:
    if not isinstance(declared, Mapping):
        return isinstance(declared, str) and declared == "json"
    return declared.get("htype") == "json" or (
        declared.get("dtype") is not None and parse_dtype(declared["dtype"]) == JSON
    )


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


def _pieces_of(table: pa.Table) -> Iterable[pa.Table]:
    step = max(1, len(table) * _BATCH_BYTES // max(_BATCH_BYTES, table.nbytes))
    return (table.slice(start, step) for start in range(0, len(table), step))


def _create_tensors(job: Job, schema: pa.Schema) -> list[str]:
    names, declared = _chosen_columns(job.options["columns"], schema.names), job.options["tensors"]
    if not isinstance(declared, Mapping):
        raise ArgumentError('tensors maps columns to htypes or arguments, as in tensors={"label": "class_label"}')
    _check_known("tensors", declared, names)
    for name in names:
        try:
            job.dataset.create_tensor(name, **_arguments_for(schema.field(name).type, declared.get(name, {})))
        except Error as error:
            raise error.within(f'column "{name}"') from None
    return names


def _chosen_columns(chosen: Any, available: Sequence[str]) -> list[str]:
    if chosen is not None and not (isinstance(chosen, list | tuple) and chosen):
        raise ArgumentError(f"columns is a list of one or more names, not {chosen!r}")
    names = list(available if chosen is None else chosen)
    _check_known("columns", names, available)
    if not names:
        raise ArgumentError("the source has no columns")
    for name in names:
        if available.count(name) > 1:
            raise ArgumentError(f'the source has two columns named "{name}"')
    return names


def _check_known(option: str, names: Iterable[Any], available: Sequence[str]) -> None:
    for name in names:
        if name not in available:
            hint = suggest(str(name), available, "columns")
            raise UnknownNameError(f'{option} names "{name}", but there is no such column', hint=hint)


def _arguments_for(arrow_type: pa.DataType, declared: Any) -> dict[str, Any]:
    """The arguments of `create_tensor`. The dtype is stated, so that a column without values keeps it."""
    if isinstance(declared, str):
        declared = {"htype": declared}
    if not isinstance(declared, Mapping) or not all(isinstance(key, str) and key != "name" for key in declared):
        raise ArgumentError(f"expected an htype, or a dict of create_tensor's options, not {declared!r}")
    if _is_json(declared):
        return {"htype": "json", **declared}
    try:
        dtype = type_of_arrow(arrow_type).dtype
    except UnsupportedError as error:
        error.hint = 'Cast it, keep it as JSON with tensors={name: "json"}, or leave it out with columns=[...].'
        raise
    arguments = {"htype": dtype.kind if dtype.kind in ("text", "json") else "generic", **declared}
    if arguments["htype"] == "generic" and dtype.kind != "null":
        arguments.setdefault("dtype", dtype.name)
    return arguments


ARROW = Format(
    "arrow",
    takes="an Arrow table, stream or DataFrame",
    recognises=_recognises,
    load=_load,
    options={
        "columns": Option(None, "The columns to import.", list),
        "tensors": Option({}, "Htypes of columns.", dict),
    },
)
