"""The options `columns` and `tensors`, and the names that columns get as tensors."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tql.federation.metadata import Arguments
from tql.storage.columns.types import JSON, parse_dtype
from tql.storage.errors import ArgumentError, Error, UnknownNameError, suggest
from tql.storage.htypes import htype_named


def declared_tensors(option: Any) -> dict[str, Arguments]:
    if not isinstance(option, Mapping):
        raise ArgumentError('tensors maps columns to htypes or arguments, as in tensors={"label": "class_label"}')
    found = {}
    for name, declared in option.items():
        try:
            found[name] = _arguments(declared)
        except Error as error:
            raise error.within(f'column "{name}"') from None
    return found


def _arguments(declared: Any) -> Arguments:
    if isinstance(declared, str):
        declared = {"htype": declared}
    if not isinstance(declared, Mapping) or not all(isinstance(key, str) and key != "name" for key in declared):
        raise ArgumentError(f"expected an htype, or a dict of create_tensor's options, not {declared!r}")
    htype_named(declared.get("htype", "generic"))
    is_json = declared.get("dtype") is not None and parse_dtype(declared["dtype"]) == JSON
    return {"htype": "json", **declared} if is_json else dict(declared)


def json_names_in(option: Any) -> set[str]:
    return {name for name, arguments in declared_tensors(option).items() if arguments.get("htype") == "json"}


def combined(found: Arguments, declared: Arguments) -> Arguments:
    """What the source says of a column counts only as long as the user keeps its htype."""
    ours = core_htype(found.get("htype", "generic"))
    return {**found, **declared} if core_htype(declared.get("htype", ours)) == ours else dict(declared)


def core_htype(htype: Any) -> str:
    """That of each item or linked file."""
    return re.sub(r"(sequence|link)\[|\]", "", str(htype))


def holds_files(arguments: Arguments) -> bool:
    return htype_named(core_htype(arguments.get("htype", "generic"))).takes_files


def checked_choice(option: Any) -> list[str] | None:
    if option is None:
        return None
    if not (isinstance(option, list | tuple) and option and all(isinstance(name, str) for name in option)):
        raise ArgumentError(f"columns is a list of one or more names, not {option!r}")
    return list(option)


def is_within(name: str, group: str) -> bool:
    return name == group or name.startswith(f"{group}/")


def check_known(option: str, names: Iterable[Any], available: Sequence[str]) -> None:
    for name in names:
        if name not in available:
            hint = suggest(str(name), available, "columns")
            raise UnknownNameError(f'{option} names "{name}", but there is no such column', hint=hint)


def tensor_names(columns: Sequence[str]) -> list[str]:
    """A column keeps its name if a tensor can have it. A slash stays if it can stand between a group and a member."""
    taken, names = set(columns), list[str]()
    for position, column in enumerate(columns):
        name = "".join(each if each.isprintable() else " " for each in column) or f"column{position}"
        parts = name.split("/")
        if not all(parts) or parts[0] == "_tql" or any("/".join(parts[:n]) in taken for n in range(1, len(parts))):
            name = name.replace("/", "_")
        names.append(name if name == column else free_name(name, taken | set(names)))
    return names


def free_name(name: str, taken: Iterable[str]) -> str:
    others = list(taken)
    while any(is_within(other, name) for other in others):
        name += "_"
    return name
