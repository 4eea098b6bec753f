"""What an importer hands to its job: items, and the parts that it builds of each."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import pyarrow as pa

from tql.importers.places import Place, Run
from tql.storage.errors import Error


class Item(NamedTuple):
    """A piece of the source that one worker reads: a file, a sample, a row group."""

    name: str
    """As an error or the report of skipped items calls it. The same source must give the same names."""
    data: Any
    """What `build` gets. It is small, and pickles."""
    files: tuple[Place, ...] = ()
    """Those that it is read from. If one has changed, an interrupted import starts again."""
    size: int | None = None
    """Roughly its bytes, by default those of its files."""
    count: int = 1  # type: ignore[assignment]
    """How far it advances the progress bar."""
    run: Run | None = None
    """As `files`, for so many that they are looked at only when an import is resumed."""


class Columns(dict[str, Any]):
    """Many rows, as `extend` takes them: a list, an array or an Arrow array for each tensor."""

    names: Sequence[str] | None = None
    """What errors call the rows, in place of their numbers."""


class Skipped(NamedTuple):
    name: str
    reason: str


class Faulty(NamedTuple):
    """A part of an item that is damaged. It stops the import, or is skipped if that was asked for."""

    name: str
    error: Error


class NewTensor(NamedTuple):
    """A tensor for the rows that follow, unless there is one of that name. The arguments are `create_tensor`'s."""

    name: str
    arguments: Mapping[str, Any]


Part: TypeAlias = Mapping[str, Any] | Columns | pa.Table | Skipped | Faulty | NewTensor
Built: TypeAlias = Part | Iterable[Part] | None
