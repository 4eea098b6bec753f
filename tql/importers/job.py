"""What an importer is given to work with."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pyarrow as pa

from tql.handles.dataset import Dataset
from tql.importers.places import Place
from tql.importers.progress import progress_bar
from tql.storage.errors import Error
from tql.storage.lifecycle import StorageOptions


class Item(NamedTuple):
    """A piece of the source that is imported or skipped as a whole: a file, a sample, a row group."""

    name: str
    """As an error or the report of skipped items calls it. The same source must give the same names."""
    data: Any
    """What `build` gets. It is small, and pickles."""
    files: tuple[Place, ...] = ()
    """Those that it is read from. If one has changed, an interrupted import starts again."""
    size: int | None = None
    """Roughly its bytes, by default those of its files."""
    count: int = 1
    """How far it advances the progress bar."""


class Columns(dict[str, Any]):
    """Many rows, as `extend` takes them: a list, an array or an Arrow array for each tensor."""


class Skipped(NamedTuple):
    name: str
    reason: str


class Faulty(NamedTuple):
    """A part of an item that is damaged. It stops the import, or is skipped if that was asked for."""

    name: str
    error: Error


Part = Mapping[str, Any] | Columns | pa.Table | Skipped | Faulty
Built = Part | Iterable[Part] | None


@dataclass(frozen=True)
class Job:
    source: Any
    """A `Place`, or the object that was passed."""
    dataset: Dataset
    """Empty. The importer creates its tensors and calls `add`, and `ingest` commits it or removes it."""
    options: Mapping[str, Any]
    """Every option of the format, with defaults filled in."""
    storage_options: StorageOptions
    progress: bool | None
    on_error: str = "raise"
    skipped: dict[str, list[str]] = field(default_factory=dict)

    def skip(self, name: str, reason: str) -> None:
        """Report something that is no part of the data, such as a stray file."""
        self.skipped.setdefault(reason, []).append(name)

    def fault(self, name: str, error: Error) -> None:
        """Raise the error, or report the name as skipped if that was asked for."""
        if self.on_error == "raise":
            raise error
        self.skip(name, error.message)

    def depends_on(self, *files: Place) -> None:
        """If one of these has changed, an interrupted import starts again. Call it before `add`."""

    def add(
        self,
        items: Iterable[Item],
        build: Callable[[Any], Built],
        total: int | None = None,
        unit: str = "rows",
        can_resume: bool = True,
    ) -> None:
        """Append the rows that `build` makes of each item's data, in order. An importer calls this once.

        `build` runs on workers, perhaps of other machines, so it must pickle. `items` is read a little ahead of
        them, and never whole. A file in a row is checked here. A `tql.Error` from `build`, or a row that does not fit,
        is a fault of its item. A name that is no tensor yet becomes one, NULL in the rows before.
        """
        with progress_bar("Ingesting", total, unit, self.progress) as advance:
            for item in items:
                try:
                    for part in _parts(build(item.data)):
                        self._add(part)
                except Error as error:
                    self.fault(item.name, error if item.name in error.message else error.within(item.name))
                advance(item.count)

    def _add(self, part: Part) -> None:
        if isinstance(part, Skipped):
            self.skip(*part)
        elif isinstance(part, Faulty):
            self.fault(*part)
        else:
            for name in part.column_names if isinstance(part, pa.Table) else part:
                if name not in self.dataset:
                    self.dataset.create_tensor(name)
            (self.dataset.extend if isinstance(part, Columns | pa.Table) else self.dataset.append)(part)


def _parts(built: Built) -> Iterator[Part]:
    if isinstance(built, Mapping | pa.Table | Skipped | Faulty):
        yield built
    elif built is not None:
        yield from built
