"""Several files as one table: columns are matched by name, and widened as in a query of the files."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from tql.federation.metadata import Arguments, exported_tensors, features_of
from tql.federation.partitions import partition_columns
from tql.federation.schemas import converted, unified_types
from tql.importers.job import Job
from tql.importers.places import Place
from tql.importers.tables.declared import checked_choice, is_within
from tql.importers.tables.nesting import is_list, stored_kind, with_elements
from tql.importers.tables.table_files import Found, splits_of
from tql.storage.errors import ArgumentError, BindError, Error
from tql.storage.transfers import side_by_side

Facts = TypeVar("Facts")
Constants = Mapping[str, pa.Array]
"""Columns that a file's path gives, each with its one value."""


class _Named(NamedTuple):
    path: str


class FileSet:
    def __init__(self, job: Job, files: Sequence[Found], schemas: Sequence[pa.Schema]) -> None:
        distinct: dict[Any, tuple[_Named, pa.Schema]] = {}
        for file, schema in zip(files, schemas, strict=True):
            key = (*((each.name, each.type) for each in schema), *(schema.metadata or {}).items())
            distinct.setdefault(key, (_Named(file.place.path), schema))
        choice = checked_choice(job.options["columns"])
        _check_classes(distinct.values(), choice)
        stored = _unified([(name, list(schema)) for name, schema in distinct.values()], "", choice)
        metadata = {
            key: value for _, each in reversed(distinct.values()) for key, value in (each.metadata or {}).items()
        }
        taken = {name.partition("/")[0] for name in stored}
        from_paths = _path_columns(job, files, is_ours=b"tql" in metadata)
        self._from_paths = {name: values for name, values in from_paths.items() if name not in taken}
        given = [(name, values.type) for name, values in self._from_paths.items()]
        self.schema = pa.schema([*stored.items(), *given], metadata)
        self.defaults: dict[str, Arguments] = {"filename": {"hidden": True}} if "filename" in self._from_paths else {}

    def constants(self, file: int) -> Constants:
        return {name: pa.array([values[file]], values.type) for name, values in self._from_paths.items()}

    def schema_of(self, names: Collection[str]) -> pa.Schema:
        return pa.schema([each for each in self.schema if each.name in names])


def _path_columns(job: Job, files: Sequence[Found], is_ours: bool) -> dict[str, Any]:
    if job.source.is_file():
        return {}
    # Of the folders above the source, only those next to it that are partitions themselves count.
    above = files[0].place.path.removesuffix(files[0].relative)
    keys = re.search(r"(/[^/=]+=[^/=]*)*/$", above)
    paths = [(keys[0] if keys else "") + each.relative for each in files]
    columns: dict[str, Any] = partition_columns(paths, "Import them apart, each with a glob.")
    if splits := splits_of(files):
        columns.setdefault("split", pa.array(splits, pa.string()))
    if len(files) > 1 and not is_ours:
        columns.setdefault("filename", pa.array([each.relative for each in files]))
    return columns


def _is_chosen(name: str, choice: list[str] | None) -> bool:
    return choice is None or any(is_within(name, each) or is_within(each, name) for each in choice)


def _check_classes(schemas: Collection[tuple[_Named, pa.Schema]], choice: list[str] | None) -> None:
    """An id must mean one class throughout."""
    firsts: dict[str, tuple[_Named, Any]] = {}
    for file, schema in schemas:
        for name, arguments in (features_of(schema) | exported_tensors(schema)).items():
            if (classes := arguments.get("class_names")) and _is_chosen(name, choice):
                first, known = firsts.setdefault(name, (file, classes))
                if classes != known:
                    message = f'the column "{name}" has other classes in {file.path} than in {first.path}'
                    raise ArgumentError(message, hint="Import them apart, or leave it out with columns=[...].")


def _unified(
    files: Sequence[tuple[_Named, Sequence[pa.Field]]], group: str, choice: list[str] | None
) -> dict[str, Any]:
    columns: dict[str, list[tuple[Any, pa.DataType]]] = {}
    for file, fields in files:
        for each in fields:
            if (earlier := columns.setdefault(each.name, [])) and earlier[-1][0] is file:
                raise ArgumentError(f'{file.path} has two columns named "{group}{each.name}"')
            earlier.append((file, each.type))
    return {name: _common(group + name, found, choice) for name, found in columns.items()}


def _common(name: str, found: Sequence[tuple[Any, pa.DataType]], choice: list[str] | None) -> pa.DataType:
    found = [(file, own) for file, own in found if not pa.types.is_null(own)] or found
    types = [own for _, own in found]
    if all(own == types[0] for own in types) or not _is_chosen(name, choice):
        return types[0]
    if all(map(pa.types.is_struct, types)):
        return pa.struct(_unified([(file, list(own)) for file, own in found], f"{name}/", choice))
    if all(map(is_list, types)) and any(pa.types.is_struct(own.value_type) for own in types):
        return pa.large_list(_common(name, [(file, own.value_type) for file, own in found], choice))
    try:
        return unified_types([file for file, _ in found], [{name: own} for own in types])[name]
    except BindError as error:
        raise ArgumentError(error.message, hint="Import them apart, or leave it out with columns=[...].") from None


def completed(batch: pa.RecordBatch, schema: pa.Schema, constants: Constants) -> pa.Table:
    """A piece of one file, with the columns and types of all."""
    stored = dict(zip(batch.schema.names, batch.columns, strict=True))
    columns = []
    for each in schema:
        try:
            if each.name in constants:
                columns.append(repeated(constants[each.name], len(batch)))
            else:
                columns.append(_widened(stored.get(each.name), len(batch), each.type))
        except Error as error:
            raise error.within(f'column "{each.name}"') from None
    return pa.table(columns, schema.names)


def repeated(value: pa.Array, rows: int) -> pa.Array:
    if pa.types.is_string(value.type) and not value.null_count:
        return pa.DictionaryArray.from_arrays(np.zeros(rows, np.int32), value)
    return pa.repeat(value[0], rows)


def _widened(array: pa.Array | None, rows: int, wanted: pa.DataType) -> pa.Array:
    if array is None or pa.types.is_null(array.type):
        return pa.nulls(rows, wanted)
    if array.type == wanted or (pa.types.is_dictionary(array.type) and stored_kind(wanted) in ("text", "bytes")):
        return array
    if pa.types.is_struct(wanted):
        stored = dict(zip(array.type.names, array.flatten(), strict=True))
        members = [_widened(stored.get(each.name), rows, each.type) for each in wanted]
        return pa.StructArray.from_arrays(members, wanted.names, mask=array.is_null())
    if is_list(wanted) and pa.types.is_struct(wanted.value_type):
        return with_elements(array, lambda structs: _widened(structs, len(structs), wanted.value_type))
    return converted(array, wanted)


def readable(job: Job, files: Sequence[Found], inspect: Callable[[Place], Facts]) -> tuple[list[Found], list[Facts]]:
    """The files that open, each with what `inspect` finds. The others are faults."""

    def tried(file: Found) -> Facts | Error:
        try:
            return inspect(file.place)
        except Error as error:
            return error

    kept, facts, errors = [], [], []
    for file, result in zip(files, side_by_side(tried, files), strict=True):
        if isinstance(result, Error):
            errors.append((file.place.path, result))
        else:
            kept.append(file)
            facts.append(result)
    if not kept:
        raise errors[0][1]
    for name, error in errors:
        job.fault(name, error)
    return kept, facts
