"""What an importer declares, and what it is given to work with."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from tql.handles.dataset import Dataset


@dataclass(frozen=True)
class Job:
    source: Any
    dataset: Dataset
    """Empty. The importer fills it, and `ingest` commits it or removes it."""
    options: Mapping[str, Any]
    """Every option of the format, with defaults filled in."""
    progress: bool | None
    skipped: dict[str, list[str]] = field(default_factory=dict)
    """What was left out, by reason."""

    def skip(self, name: str, reason: str) -> None:
        self.skipped.setdefault(reason, []).append(name)


@dataclass(frozen=True)
class Format:
    name: str
    takes: str
    """Its sources, as they are named in an error: "a folder of images"."""
    recognises: Callable[[Any], bool]
    load: Callable[[Job], None]
    options: Mapping[str, Any]
    """The extra arguments of `ingest`, with their defaults."""
