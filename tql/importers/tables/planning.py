"""Which tensors a table's columns become. Types and metadata decide, and where they cannot, the first values."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from tql.federation.metadata import Arguments, exported_tensors, features_of
from tql.importers.job import Job
from tql.importers.media_kinds import htype_of_bytes
from tql.importers.tables import declared as options
from tql.importers.tables.nesting import elements_of, irregular_rows, levels_of, member_of, stored_kind
from tql.importers.tables.spelling import has_text_form
from tql.parallel.pieces import spec_from
from tql.storage.columns.arrow import type_of_arrow
from tql.storage.errors import ArgumentError, Error
from tql.storage.htypes import htype_named
from tql.storage.metadata_limits import check_tensor_count
from tql.storage.schema import TensorSpec, check_tensor_name
from tql.storage.writing.editing import with_specs

Form = Literal["plain", "text", "json", "labels", "files", "addresses", "paths"]
Survey = Callable[[str, bool], Iterable[pa.ChunkedArray]]
"""A column's values from the start, in pieces. If the flag is set, pieces that hold no NULL may be left out."""

_SURVEYED_BYTES = 256 << 20


@dataclass(frozen=True)
class Planned:
    """A tensor, and where in a table its values are."""

    name: str
    column: str
    members: tuple[str, ...] = ()
    type: pa.DataType = field(default_factory=pa.null, repr=False)
    form: Form = "plain"
    arguments: Arguments = field(default_factory=dict)
    doubt: Literal["nulls", "values", "bytes"] | None = None
    """What has yet to be looked at."""


def plan_tensors(
    job: Job, schema: pa.Schema, survey: Survey, defaults: Mapping[str, Arguments] | None = None
) -> list[Planned]:
    """`defaults` is what the importer knows of columns. One that does not come as Arrow has a stand-in for its type."""
    planner = _Planner(job, schema, defaults or {})
    planned = planner.chosen(planner.columns(schema))
    check_tensor_count(len(planned))
    planned = _surveyed(planned, survey, planner.settled)
    options.check_known("tensors", planner.declared, [each.name for each in planned])
    planned = list(_with_paths(planned))
    _create(job, planned)
    for each in planned:
        if each.form == "text" and _is_length_of_time(levels_of(each.type)[1]) and each.name not in planner.declared:
            job.notes.append(f'the durations in "{each.name}" are stored as text. To compare them, CAST it AS INTERVAL')
    return planned


def _create(job: Job, planned: Sequence[Planned]) -> None:
    """In one edit, since each takes time for every tensor that there is."""
    specs: dict[str, TensorSpec] = {}
    tops = {each.name.partition("/")[0] for each in planned if "/" in each.name}
    for each in planned:
        try:
            # The names are distinct, and looking through the others for each would take long in a wide table.
            check_tensor_name(each.name, specs if each.name.partition("/")[0] in tops else {})
            specs[each.name] = spec_from(each.name, each.arguments)
        except Error as error:
            raise error.within(f'column "{each.name}"') from None
    job.dataset._draft().edit(lambda version: with_specs(version, specs.values()))


class _Planner:
    def __init__(self, job: Job, schema: pa.Schema, defaults: Mapping[str, Arguments]) -> None:
        self.declared = options.declared_tensors(job.options["tensors"])
        self._choice, self._channels = options.checked_choice(job.options["columns"]), job.options["channels"]
        self._features, self._exported = features_of(schema), exported_tensors(schema)
        self._defaults = defaults

    def columns(self, schema: pa.Schema) -> list[Planned]:
        names = zip(options.tensor_names(schema.names), schema, strict=True)
        return [each for name, column in names for each in self._walk(Planned(name, column.name, (), column.type))]

    def chosen(self, planned: list[Planned]) -> list[Planned]:
        """A group's name stands for its members."""
        if self._choice is not None:
            found = {
                name: [each for each in planned if options.is_within(each.name, name) or each.column == name]
                for name in self._choice
            }
            unknown = [name for name, members in found.items() if not members]
            options.check_known("columns", unknown, [each.name for each in planned])
            planned = list({id(each): each for members in found.values() for each in members}.values())
        if not planned:
            raise ArgumentError("the source has no columns")
        seen: set[str] = set()
        for each in planned:
            if each.name in seen:
                raise ArgumentError(f'the source has two columns named "{each.name}"')
            seen.add(each.name)
        return planned

    def _walk(self, tensor: Planned) -> Iterator[Planned]:
        (levels, element), declared = levels_of(tensor.type), self.declared.get(tensor.name, {})
        arguments = options.combined(self._found(tensor.name, element), declared)
        kind, htype = stored_kind(element), arguments.get("htype")
        if htype == "json":
            is_ready = not levels and kind in ("json", "null")
            yield replace(tensor, form="plain" if is_ready else "json", arguments=arguments)
        elif options.holds_files(arguments) and (kind in ("bytes", "text") or _is_file_struct(element)):
            yield self._files(tensor, arguments)
        elif _is_file_struct(element) and not self._names_members(tensor.name):
            yield replace(tensor, doubt="bytes")
        elif pa.types.is_struct(element) and element.num_fields:
            yield from self._members(tensor)
        elif kind is None and not has_text_form(element):
            yield replace(tensor, form="json", arguments={"htype": "json", **declared})
        else:
            yield self._values(tensor, arguments)

    def _found(self, name: str, element: pa.DataType) -> Arguments:
        """A file cannot ask for other files to be read, and its metadata may have outlived a cast."""
        if name in self._defaults:
            return self._defaults[name]
        found = self._exported.get(name) or self._features.get(name, {})
        kind = stored_kind(element)
        if options.holds_files(found):
            htype = found["htype"].replace("link[", "").replace("]", "", found["htype"].count("link["))
            is_file = kind == "bytes" or _is_file_struct(element)
            return {**found, "htype": htype} if is_file or (name in self._exported and kind != "text") else {}
        return {} if found.get("htype") == "class_label" and kind not in ("int", "uint", "text", "null") else found

    def _names_members(self, name: str) -> bool:
        return any(str(other).startswith(f"{name}/") for other in [*self.declared, *(self._choice or ())])

    def _members(self, group: Planned) -> Iterator[Planned]:
        levels, struct = levels_of(group.type)
        for name, member in zip(options.tensor_names(struct.names), struct, strict=True):
            member_type = member.type
            for _ in levels:
                member_type = pa.large_list(member_type)
            yield from self._walk(
                Planned(f"{group.name}/{name}", group.column, (*group.members, member.name), member_type)
            )

    def _files(self, tensor: Planned, arguments: Arguments) -> Planned:
        levels, element = levels_of(tensor.type)
        missing = max(0, len(levels) - arguments["htype"].count("sequence["))
        arguments = {**arguments, "htype": "sequence[" * missing + arguments["htype"] + "]" * missing}
        form: Form = "addresses" if stored_kind(element) == "text" else "files"
        return replace(tensor, form=form, arguments=self._with_channels(arguments), doubt=None)

    def _with_channels(self, arguments: Arguments) -> Arguments:
        is_image = options.core_htype(arguments["htype"]) == "image"
        return {"channels": self._channels, **arguments} if is_image else arguments

    def _values(self, tensor: Planned, arguments: Arguments) -> Planned:
        levels, element = levels_of(tensor.type)
        is_spelled = stored_kind(element) is None
        dtype = type_of_arrow(pa.string() if is_spelled else element).dtype
        is_open = not {"htype", "dtype"} & {*self.declared.get(tensor.name, ()), *self._exported.get(tensor.name, ())}
        arguments = {"htype": dtype.kind if dtype.kind in ("text", "json") else "generic", **arguments}
        if arguments["htype"] == "generic" and dtype.kind != "null":
            arguments.setdefault("dtype", dtype.name)  # stated, so that a column without values keeps it
        is_feature = tensor.name in self._features and arguments["htype"] == "class_label" and dtype.kind == "int"
        tensor = replace(tensor, arguments=self._with_channels(arguments))
        tensor = replace(tensor, form="text" if is_spelled else "labels" if is_feature else "plain")
        if not (levels and is_open):
            return tensor
        return replace(tensor, doubt="values" if is_feature or None in levels[1:] else "nulls")

    def settled(self, tensor: Planned, values: pa.Array | None) -> list[Planned] | None:
        """What these values make of a doubt, or None if it remains. Without values, there are no more to look at."""
        if tensor.doubt == "bytes":
            files = elements_of(member_of(values, ["bytes"])).drop_null() if values is not None else None
            if files is not None and not len(files):
                return None
            if files is not None and (htype := htype_of_bytes(files[0].as_py())):
                return [self._files(tensor, {"htype": htype, **self.declared.get(tensor.name, {})})]
            return list(self._members(replace(tensor, doubt=None)))
        if values is None:
            return [replace(tensor, doubt=None)]
        kept = {key: value for key, value in self.declared.get(tensor.name, {}).items() if key != "class_names"}
        if irregular_rows(values).any():
            return [replace(tensor, form="json", arguments={"htype": "json", **kept}, doubt=None)]
        if tensor.form == "labels" and (pc.min(elements_of(values)).as_py() or 0) < 0:
            return [replace(tensor, form="plain", arguments=kept, doubt="nulls")]  # only a whole row can be NULL
        return None


def _with_paths(planned: list[Planned]) -> Iterator[Planned]:
    """A column of files is followed by a tensor of their names. Those of the main one are `paths`, as for a folder."""
    taken = [each.name for each in planned]
    structs = [each.name for each in planned if each.form == "files" and _is_file_struct(each.type)]
    main = "images" if "images" in structs else next(iter(structs), None)
    for tensor in planned:
        yield tensor
        is_struct = _is_file_struct(levels_of(tensor.type)[1])
        if tensor.form == "addresses" or (tensor.form == "files" and is_struct):
            is_main = tensor.name == main and options.free_name("paths", taken) == "paths"
            name = "paths" if is_main else options.free_name(f"{tensor.name}_path", taken)
            members = (*tensor.members, "path") if is_struct else tensor.members
            yield Planned(name, tensor.column, members, form="paths", arguments={"htype": "text", "hidden": is_struct})


def _surveyed(
    planned: list[Planned], survey: Survey, settle: Callable[[Planned, pa.Array | None], list[Planned] | None]
) -> list[Planned]:
    """With no doubt left. A column is read once for all its members."""
    result = []
    for column, group in groupby(planned, lambda each: each.column):
        tensors = list(group)
        if doubts := {each.doubt for each in tensors} - {None}:
            for piece in _first_pieces(survey(column, doubts == {"nulls"})):
                tensors = [
                    new
                    for each in tensors
                    for new in (each.doubt and settle(each, member_of(piece, each.members))) or [each]
                ]
                if not any(each.doubt for each in tensors):
                    break
        while any(each.doubt for each in tensors):
            tensors = [new for each in tensors for new in (each.doubt and settle(each, None)) or [each]]
        result += tensors
    return result


def _first_pieces(pieces: Iterable[pa.ChunkedArray]) -> Iterator[pa.Array]:
    seen = 0
    try:
        for piece in pieces:
            yield from piece.chunks
            if (seen := seen + piece.nbytes) > _SURVEYED_BYTES:
                return
    except Error:
        return  # the import itself will get there, and stop or skip as it was told


def _is_length_of_time(arrow_type: pa.DataType) -> bool:
    return bool(pa.types.is_duration(arrow_type) or pa.types.is_interval(arrow_type))


def _is_file_struct(arrow_type: pa.DataType) -> bool:
    """Hugging Face's form for a file."""
    if not pa.types.is_struct(arrow_type) or sorted(arrow_type.names) != ["bytes", "path"]:
        return False
    data, path = (arrow_type.field(name).type for name in ("bytes", "path"))
    is_flat = not (levels_of(data)[0] or levels_of(path)[0])
    return is_flat and stored_kind(data) in ("bytes", "null") and stored_kind(path) in ("text", "null")


def takes_uneven_lists(tensor: Planned) -> bool:
    return htype_named(tensor.arguments.get("htype", "generic")).takes_uneven_lists
