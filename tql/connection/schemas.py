"""A set of named tables and views in memory: the temporary ones, or all those of a connection without a folder."""

from __future__ import annotations

from collections.abc import Callable

from tql.connection.tables import Entry, MemoryTable, Table


class Schema:
    """Names ignore case."""

    def __init__(self) -> None:
        self._entries: dict[str, Entry | None] = {}

    def find(self, name: str) -> Entry | None:
        return self._entries.get(name.casefold())

    def entries(self) -> list[Entry]:
        return [entry for entry in self._entries.values() if entry is not None]

    def put(self, entry: Entry) -> None:
        self._entries[entry.name.casefold()] = entry

    def remove(self, entry: Entry) -> None:
        del self._entries[entry.name.casefold()]

    def new_table(self, name: str) -> Table:
        return MemoryTable(name)

    def savepoint(self) -> Callable[[], None]:
        kept = self._entries.copy()
        return lambda: setattr(self, "_entries", kept)

    def commit(self, message: str) -> None:
        """Make the transaction's changes last. In memory they already do."""

    def end(self) -> None:
        """After a commit, or after everything was undone."""
