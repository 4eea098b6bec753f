"""WebDataset: tars in which the files that share a key are one sample. Nothing is extracted."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from tql.importers.format import Format, Option, is_place
from tql.importers.job import Built, Item, Job, NewTensor, Part, Skipped
from tql.importers.places import Place
from tql.importers.tables.declared import checked_choice, combined, declared_tensors
from tql.importers.tables.schema import TABLE_OPTIONS
from tql.importers.tables.table_files import splits_of
from tql.importers.tar_fields import DESCRIPTION, KEYS, Described, Naming, Slot, kind_of
from tql.importers.tar_folders import TarFolders, are_loose_files
from tql.importers.tar_members import Member, members_of
from tql.importers.tar_samples import Sample, grouped, has_dotted_keys, is_stream, named, samples_of
from tql.importers.tar_shards import names_shards, shards_of
from tql.importers.tar_values import value_of
from tql.parallel.pieces import spec_from
from tql.storage.codecs import images
from tql.storage.errors import ArgumentError, Error, LimitError, SampleError, UnknownNameError, suggest
from tql.storage.writing import schema_edits

_MEMBERS_TO_JUDGE_BY = 1000
_BYTES_TO_JUDGE_BY = 32 << 20
_MOST_REMEMBERED_LAYOUTS = 4096
_GAP = 4096  # between the members of a sample that is read in one piece
_MASK_NAME = re.compile(r"seg|mask|label")


class _Layout(NamedTuple):
    """What the samples with the same fields share."""

    slots: dict[str, Slot]
    new: list[NewTensor]
    named_by: str | None
    """The field whose member's name goes into `paths`."""


class _Plan:
    def __init__(self, job: Job, shards: Sequence[Place]) -> None:
        shard = shards[0]
        self._job, self._layouts = job, dict[tuple[str, ...], _Layout]()
        self._declared, self._chosen = declared_tensors(job.options["tensors"]), checked_choice(job.options["columns"])
        if not isinstance(dotted := job.options["dotted_keys"], bool | None):
            raise ArgumentError(f"dotted_keys is True, False or None, not {dotted!r}")
        head, self.description = _head_of(shard, _MEMBERS_TO_JUDGE_BY), _description_of(shard)
        self.dotted_keys = (not self.description and has_dotted_keys(head)) if dotted is None else dotted
        samples = list(grouped(sorted(named(head, self.dotted_keys), key=lambda each: each[0])))
        try:
            channels = job.options["channels"]
            self.naming = Described(self.description, channels) if self.description else Naming(channels)
        except Error as error:
            raise error.within(shard.path) from None
        # The fullest first: beside a "jpg", a "png" is something else, also in samples that lack the "jpg".
        for sample in sorted(samples, key=lambda each: -len(each.members)):
            known = set(self.naming.tensors)
            for field, slot in self.naming.slots_of(sample.members).items():
                if slot.tensor not in known and field.endswith("png"):
                    self.naming.tensors[slot.tensor] = _for_png(shard, sample.members[field], slot)
        self.has_paths = not self.description and (self.dotted_keys or any("/" in each.key for each in samples))
        self.folders, self.from_folders = None, list[str]()
        """The tensors that the members' folders fill."""
        if not self.description and are_loose_files(samples) and any(map(self._is_chosen, ("labels", "split"))):
            self.folders = folders = TarFolders(shards, self.dotted_keys)
            found: dict[str, Any] = (
                {"labels": {"htype": "class_label", "class_names": folders.classes}} if folders.classes else {}
            )
            for name, arguments in (found | ({"split": {"htype": "text"}} if folders.has_splits else {})).items():
                if self.naming.reserve(name, arguments) and self._is_chosen(name):
                    self.from_folders.append(name)

    def create_tensors(self) -> None:
        usual = list(self.naming.tensors) if self.description else sorted(self.naming.tensors, key=_place_of)
        for name in filter(self._is_chosen, usual):
            try:
                spec = spec_from(name, self._arguments(name))
                self._job.dataset._draft().edit(partial(schema_edits.with_tensor, spec=spec))
            except Error as error:
                raise error.within(f'tensor "{name}"') from None
        self._created = set(usual)

    def layout_of(self, sample: Sample) -> _Layout:
        if (layout := self._layouts.get(fields := tuple(sample.members))) is None:
            slots = {
                field: slot._replace(arguments=self._arguments(slot.tensor))
                for field, slot in self.naming.slots_of(fields).items()
                if self._is_chosen(slot.tensor)
            }
            new = [
                NewTensor(each.tensor, each.arguments) for each in slots.values() if each.tensor not in self._created
            ]
            layout = _Layout(slots, new, min(fields, key=lambda f: kind_of(f) != "image") if self.has_paths else None)
            if len(self._layouts) < _MOST_REMEMBERED_LAYOUTS:
                self._layouts[fields] = layout
        return layout

    def check_names(self) -> None:
        """At the end, as a field may first appear there."""
        for option, names in (("tensors", self._declared), ("columns", self._chosen or ())):
            for name in names:
                if name not in self.naming.tensors:
                    hint = suggest(str(name), self.naming.tensors, "tensors")
                    raise UnknownNameError(f'{option} names "{name}", but no field becomes that tensor', hint=hint)

    def _arguments(self, name: str) -> Mapping[str, Any]:
        declared, found = self._declared.get(name, {}), dict(self.naming.tensors[name])
        return declared if "dtype" in declared and "htype" not in declared else combined(found, declared)

    def _is_chosen(self, name: str) -> bool:
        return self._chosen is None or name in self._chosen


def _load(job: Job) -> None:
    shards = shards_of(job)
    job.depends_on(*(shard for _, shard in shards))
    plan = _Plan(job, [shard for _, shard in shards])
    plan.create_tensors()
    splits = splits_of(shards) or [None] * len(shards)
    wanted = {"split": any(splits), KEYS: True, "paths": plan.has_paths}
    own = [name for name, is_wanted in wanted.items() if is_wanted and name not in plan.naming.tensors]
    for name in own:
        job.dataset.create_tensor(name, htype="text", hidden=name != "split")
    items = (
        item
        for (path, shard), split in zip(shards, splits, strict=True)
        for item in _items(job, plan, path, shard, {"split": split} if "split" in own else {}, KEYS in own)
    )
    job.add(items, _build, None, "samples")
    if not (len(job.dataset) or plan.description or job.skips.fault_count):
        raise ArgumentError(f"no samples in {job.source}", hint="Expected members such as 0001.jpg and 0001.cls.")
    plan.check_names()


def _items(job: Job, plan: _Plan, path: str, shard: Place, common: dict[str, Any], has_keys: bool) -> Iterator[Item]:
    if plan.description and _description_of(shard) not in (plan.description, None):
        raise ArgumentError(f"{shard} was exported with other tensors than the first shard", hint="Import it apart.")
    files = () if is_stream(shard) else (shard,)
    try:
        for sample in samples_of(shard, plan.dotted_keys, lambda name, reason: job.skip(f"{path}: {name}", reason)):
            layout, row = plan.layout_of(sample), {KEYS: sample.key, **common} if has_keys else dict(common)
            if plan.folders:
                values = plan.folders.values_of(sample.key)
                row |= {name: values[name] for name in plan.from_folders}
            if layout.named_by:
                row["paths"] = sample.members[layout.named_by].name.removeprefix("./")
            size = sum([member.size for member in sample.members.values()])
            yield Item(f"{path}: {sample.key}", (shard, sample.members, layout, row), files, size + 512)
    except (SampleError, LimitError) as error:
        yield Item(shard.path, error)  # so that it comes in its turn


def _build(data: tuple[Place, dict[str, Member], _Layout, dict[str, Any]] | Error) -> Built:
    if isinstance(data, Error):
        raise type(data)(data.message, hint=data.hint)
    shard, members, layout, row = data[0], data[1], data[2], dict(data[3])
    parts: list[Part] = [*layout.new]
    items: dict[str, dict[int, Any]] = {}
    for field, member in _with_data(shard, {field: members[field] for field in layout.slots}).items():
        slot, not_finite = layout.slots[field], list[str]()
        value = value_of(member.name, field, member.data or b"", slot, not_finite)
        if slot.item is None:
            row[slot.tensor] = value
        else:
            items.setdefault(slot.tensor, {})[slot.item] = value
        if not_finite:
            parts.append(Skipped(f"{shard.name}: {member.name}", "NaN or infinity in JSON, which is stored as null"))
    row |= {name: [values[at] for at in sorted(values)] for name, values in items.items()}
    return [*parts, row] if parts else row


def _with_data(shard: Place, members: dict[str, Member]) -> dict[str, Member]:
    if not members or next(iter(members.values())).data is not None:
        return members
    start, stop = min(each.start for each in members.values()), max(each.start + each.size for each in members.values())
    if len(members) > 1 and stop - start > sum(each.size + _GAP for each in members.values()):
        return {field: _with_data(shard, {field: member})[field] for field, member in members.items()}
    if len(whole := shard.read(start, stop)) < stop - start:
        raise SampleError(f"{shard} has become shorter during the import")
    return {
        f: Member(m.name, m.start, m.size, whole[m.start - start : m.start - start + m.size])
        for f, m in members.items()
    }


def _head_of(shard: Place, count: int) -> list[Member]:
    head, size = [], 0
    with suppress(SampleError, LimitError):  # which is reported in its turn
        for member in members_of(shard, is_stream(shard)):
            head.append(member)
            if len(head) >= count or (size := size + len(member.data or b"")) >= _BYTES_TO_JUDGE_BY:
                break
    return head


def _description_of(shard: Place) -> bytes | None:
    found = {member.name: member for member in _head_of(shard, 1) if member.name == DESCRIPTION}
    return _with_data(shard, found)[DESCRIPTION].data if found else None


def _for_png(shard: Place, member: Member, slot: Slot) -> Mapping[str, Any]:
    """Read as a photo, a mask would lose its ids and a depth map its low bits."""
    with suppress(SampleError, LimitError):
        mode = images.inspect_with_mode(_with_data(shard, {"": member})[""].data or b"", 1)[1]
        if _MASK_NAME.search(slot.tensor) and mode in ("1", "L", "P", "I;16"):
            return {"htype": "segment_mask"}
        if mode == "I;16" and slot.tensor != "images":
            return {"htype": "image", "dtype": "uint16"}
    return slot.arguments


def _place_of(name: str) -> tuple[bool, bool, str]:
    return name != "images", name != "labels", name


_OPTIONS = {
    **{name: TABLE_OPTIONS[name] for name in ("columns", "tensors", "channels")},
    "dotted_keys": Option(None, "End a sample's key at the last dot of a name, not the first. It is detected.", bool),
}
FORMATS = (Format("webdataset", "WebDataset tars", names_shards, _load, _OPTIONS, is_place),)
