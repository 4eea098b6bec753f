"""A loader's options, checked before anything is read."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from numbers import Integral
from typing import Any

from tql.engine.execution.settings import thread_count
from tql.storage.errors import ArgumentError, suggest

Sample = dict[str, Any]


@dataclass(frozen=True)
class LoaderOptions:
    batch_size: int
    num_workers: int
    rank: int
    world_size: int
    shuffle: bool = False
    seed: int = 0
    tensors: Sequence[str] | None = None
    transform: Callable[[Sample], Sample] | None = None
    collate_fn: Callable[[list[Any]], Any] | None = None
    tail: str = "pad"
    ragged: str = "list"

    @staticmethod
    def checked(batch_size: int, given: Mapping[str, Any]) -> LoaderOptions:
        known = [*(item.name for item in fields(LoaderOptions)), "drop_last"]
        for name in given:
            if name not in known:
                raise ArgumentError(f'a loader has no option "{name}"', hint=suggest(name, known, "options"))
        chosen = {name: value for name, value in given.items() if value is not None}
        if chosen.pop("drop_last", False) and chosen.setdefault("tail", "drop") != "drop":
            raise ArgumentError(f'drop_last=True means tail="drop", and so contradicts tail={chosen["tail"]!r}')
        if ("rank" in chosen) != ("world_size" in chosen) and _distributed_place() is None:
            raise ArgumentError("rank and world_size must be given together")
        rank, world_size = _distributed_place() or (0, 1)
        values = {"batch_size": batch_size, "num_workers": thread_count(), "rank": rank, "world_size": world_size}
        values |= {"seed": 0} | chosen
        for name, least in {"batch_size": 1, "num_workers": 0, "rank": 0, "world_size": 1, "seed": 0}.items():
            values[name] = whole_number(name, values[name], least)
        options = LoaderOptions(**values)  # type: ignore[arg-type]
        options._check()
        return options

    def _check(self) -> None:
        if self.rank >= self.world_size:
            raise ArgumentError(f"rank must be below world_size, {self.world_size}, not {self.rank}")
        choices = {"shuffle": (False, True), "tail": ("pad", "drop", "exact"), "ragged": ("list", "pad")}
        for name, allowed in choices.items():
            if getattr(self, name) not in allowed:
                raise ArgumentError(f"{name} is one of {', '.join(map(repr, allowed))}, not {getattr(self, name)!r}")
        for name in ("transform", "collate_fn"):
            if getattr(self, name) is not None and not callable(getattr(self, name)):
                raise ArgumentError(f"{name} is a function, not a {type(getattr(self, name)).__name__}")
        if self.tensors is not None and not (isinstance(self.tensors, list | tuple) and self.tensors):
            raise ArgumentError(f"tensors is a list of one or more names, not {self.tensors!r}")


def whole_number(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ArgumentError(f"{name} is an integer of at least {least}, not {value!r}")
    return int(value)


def _distributed_place() -> tuple[int, int] | None:
    """torch.distributed's rank and world size. It cannot be running if nothing has imported it."""
    distributed = sys.modules.get("torch.distributed")
    if distributed is None or not distributed.is_available() or not distributed.is_initialized():
        return None
    return distributed.get_rank(), distributed.get_world_size()
