"""What a format's reader gives: a table in parts, each a run of one file's rows whose columns are read alone."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from tql.federation.files import File
from tql.storage.columns.arrow import from_arrow
from tql.storage.errors import Error
from tql.storage.index.statistics import Block
from tql.storage.locking import Locked

REFUSAL = b"tql.refusal"
"""In the metadata of a loaded table's field: why a query may not use that column."""
IMPORT_INSTEAD = "A query holds such files whole. Import them first, which reads them in pieces."


class Part(NamedTuple):
    file: int
    number: int
    """Among its file's parts."""
    first_row: int
    """Within its file."""
    rows: int


class PartedTable(ABC):
    files: Sequence[File]
    parts: Sequence[Part]
    types: Mapping[str, pa.DataType]
    refusals: Mapping[str, str] = {}

    @abstractmethod
    def read(self, part: Part, name: str) -> pa.ChunkedArray:
        """Values of the column's type, or a dictionary of them."""

    @abstractmethod
    def block(self, part: Part, name: str) -> Block:
        """What is known of the values without reading them."""

    def nulls(self, part: Part, name: str) -> int:
        """The block's count alone, which opening asks of every column."""
        return self.block(part, name).nulls

    @abstractmethod
    def bytes_of(self, part: Part, name: str) -> int:
        """An estimate of their size in memory."""

    @abstractmethod
    def schema_of(self, file: int) -> pa.Schema:
        """One with that file's metadata."""

    @abstractmethod
    def id_bounds(self, part: Part, name: str) -> tuple[int, int] | None:
        """The least and the greatest in a column of integers or of lists of them, if that takes no reading."""


Loader = Callable[[Sequence[File]], list[pa.Table]]
"""Reads files whole, to a table for each. The tables have one schema, but for its metadata."""


class LoadedTable(PartedTable, Locked):
    """Files of a format that must be parsed whole. Another process parses them again, so that this pickles small."""

    def __init__(self, files: Sequence[File], load: Loader) -> None:
        Locked.__init__(self)
        tables = load(files)
        self.files, self._load = files, load
        self._tables: list[pa.Table] | None = tables
        self.parts = [Part(at, 0, 0, len(table)) for at, table in enumerate(tables) if len(table)]
        self.types = {field.name: field.type for field in tables[0].schema}
        self.refusals = {
            field.name: field.metadata[REFUSAL].decode()
            for field in tables[0].schema
            if REFUSAL in (field.metadata or ())
        }

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_tables": None, "_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        Locked.__init__(self)

    def _table(self, file: int) -> pa.Table:
        with self._lock:
            if self._tables is None:
                self._tables = self._load(self.files)
            return self._tables[file]

    def read(self, part: Part, name: str) -> pa.ChunkedArray:
        return self._table(part.file).column(name)

    def block(self, part: Part, name: str) -> Block:
        values = self.read(part, name)
        # A NULL among a dictionary's values escapes the count.
        return Block(part.rows, -1 if pa.types.is_dictionary(values.type) else values.null_count, -1)

    def bytes_of(self, part: Part, name: str) -> int:
        return self.read(part, name).nbytes

    def schema_of(self, file: int) -> pa.Schema:
        return self._table(file).schema

    def id_bounds(self, part: Part, name: str) -> tuple[int, int] | None:
        try:
            ids = from_arrow(self.read(part, name)).values
        except Error:  # for the query that names the column to report
            return None
        return (int(ids.min()), int(ids.max())) if ids.size else None
