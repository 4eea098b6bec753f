"""What every importer of tables shares: its options, and a tensor for each column."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import pyarrow as pa

from tql.handles.outside_tables import as_arrow_table
from tql.importers.format import Option
from tql.importers.job import Faulty, Item, Job, Part, Skipped
from tql.storage.columns.arrow import type_of_arrow
from tql.storage.columns.types import JSON, parse_dtype
from tql.storage.errors import ArgumentError, Error, UnknownNameError, UnsupportedError, suggest

TABLE_OPTIONS = {
    "columns": Option(None, "The columns to import.", list),
    "tensors": Option({}, "Htypes of columns.", dict),
}
Read = Callable[[Any], pa.Table | Iterable[pa.Table | Faulty | Skipped]]

_BATCH_BYTES = 16 << 20


def add_tables(
    job: Job,
    schema: pa.Schema,
    items: Iterable[Item],
    read: Read,
    total: int | None = None,
    unit: str = "rows",
    can_resume: bool = True,
) -> None:
    """Create the tensors of a schema, and add the tables that `read`, which must pickle, makes of each item's data."""
    json_names = json_names_in(job.options["tensors"])
    names = _create_tensors(job, as_arrow_table(pa.Table.from_batches([], schema), "the source", json_names).schema)
    job.add(items, partial(_build, read, names, json_names), total, unit, can_resume)


def _build(read: Read, names: list[str], json_names: set[str], data: Any) -> Iterator[Part]:
    parts = read(data)
    for part in [parts] if isinstance(parts, pa.Table) else parts:
        if isinstance(part, pa.Table):
            yield from _pieces_of(as_arrow_table(part, "the source", json_names).select(names))
        else:
            yield part


def json_names_in(declared: Any) -> set[str]:
    return {name for name, each in declared.items() if _is_json(each)} if isinstance(declared, Mapping) else set()


def _is_json(declared: Any) -> bool:
    if not isinstance(declared, Mapping):
        return isinstance(declared, str) and declared == "json"
    return declared.get("htype") == "json" or (
        declared.get("dtype") is not None and parse_dtype(declared["dtype"]) == JSON
    )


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
