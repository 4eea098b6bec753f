"""Groups. The tensor "a/b" is the member "b" of the group "a", which exists for as long as it has a member."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from tql.storage.errors import SampleError, UnknownNameError, suggest

if TYPE_CHECKING:
    from tql.handles.view import Queryable


class Group(Mapping[str, Any]):
    """Its tensors and inner groups, by their names within it."""

    def __init__(self, owner: Queryable, name: str) -> None:
        self._owner, self.name = owner, name

    def __getitem__(self, name: str) -> Any:
        if not isinstance(name, str):
            message = f'the group "{self.name}" is indexed by the names of its members, not by {name!r}'
            raise UnknownNameError(message, hint=suggest("", self, "members"))
        return self._owner[f"{self.name}/{name}"]

    def __iter__(self) -> Iterator[str]:
        prefix = f"{self.name}/"
        inside = [name.removeprefix(prefix) for name in self._owner.columns if name.startswith(prefix)]
        return iter(dict.fromkeys(name.partition("/")[0] for name in inside))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return f"Group({self.name!r}, {list(self)})"


def has_group(names: Iterable[str], group: str) -> bool:
    return any(name.startswith(f"{group}/") for name in names)


def groups_among(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(name.partition("/")[0] for name in names if "/" in name))


def spread_over_groups(values: Mapping[str, Any], tensors: Collection[str]) -> Mapping[str, Any]:
    """With each dict that stands under a group's name spread over that group's tensors."""
    if all(map(tensors.__contains__, values)):
        return values
    found: dict[str, Any] = {}
    for name, value in values.items():
        more: Mapping[str, Any] = {name: value}
        if has_group(tensors, name):
            more = _members_given(name, value, tensors)
        if twice := more.keys() & found.keys():
            raise SampleError(f'the tensor "{min(twice)}" is given twice')
        found |= more
    return found


def _members_given(group: str, value: Any, tensors: Collection[str]) -> Mapping[str, Any]:
    members = [name for name in tensors if name.startswith(f"{group}/")]
    if value is None:
        return dict.fromkeys(members)
    if not isinstance(value, Mapping):
        message = f'"{group}" is a group, so it takes a dict of its members, not a {type(value).__name__}'
        raise SampleError(message, hint=suggest("", members, "tensors in it"))
    return spread_over_groups({f"{group}/{member}": each for member, each in value.items()}, tensors)
