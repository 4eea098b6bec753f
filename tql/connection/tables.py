"""What a name in a connection can stand for: a table in memory, a dataset, or a SQL view."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from tql.engine.search.kinds import refreshed
from tql.handles.origins import Origin, OutsideOrigin, VersionOrigin
from tql.statements.context import Target
from tql.statements.enforcing import enforce_on_commit
from tql.storage.commits.heads import Head, newest_on_branch
from tql.storage.commits.version import Version
from tql.storage.errors import ConflictError
from tql.storage.index import tree
from tql.storage.index.entries import chunks_of
from tql.storage.providers.memory import PrivateProvider
from tql.storage.store import Store, chunk_key
from tql.storage.versions.transaction import Transaction
from tql.storage.writing.draft import Draft, RowIds
from tql.storage.writing.editing import with_all_flushed
from tql.storage.writing.rechunking import rechunked
from tql.storage.writing.writer import Writer

_MANY_ROWS = 1 << 16


@dataclass(frozen=True, eq=False)
class SqlView:
    name: str
    text: str
    column_names: tuple[str, ...]


class Table(Target):
    def savepoint(self) -> Callable[[], None]:
        name, undo_writes = self.name, self.draft.savepoint()

        def undo() -> None:
            self.name = name
            undo_writes()

        return undo

    def start_afresh(self) -> None:
        """For CREATE OR REPLACE."""
        self.draft.edit(lambda _: Version.empty(), moves_rows=True)

    def origin(self) -> Origin:
        return OutsideOrigin(self.name)

    def settle(self) -> None:
        """After a transaction that wrote it has ended, either way."""


class MemoryTable(Table):
    """A draft that is never committed, as nobody else can see it and it keeps no history."""

    def __init__(self, name: str) -> None:
        self._ids, self._settled_positions = RowIds(), 0
        super().__init__(name, self._draft_of(Version.empty(), {}))

    def _draft_of(self, version: Version, objects: dict[str, bytes]) -> Draft:
        self._objects = objects
        return Draft(Writer(Store(PrivateProvider(objects)), 0), version, self._ids)

    def settle(self) -> None:
        draft = self.draft
        if abs(draft.rows - self._settled_positions) >= _MANY_ROWS:  # chunks have statistics, and are narrow
            self._settled_positions = draft.rows
            is_mostly_deleted = draft.version().deleted > draft.rows
            tidy = rechunked if is_mostly_deleted else with_all_flushed
            draft.edit(lambda version: tidy(draft.writer, version), moves_rows=is_mostly_deleted)
        if draft.writer.began is not None or draft.rows == 0 < len(self._objects):
            self._shed_chunks()

    def _shed_chunks(self) -> None:
        """Move to a store that has only the chunks still in use. The old one lives as long as a view reads it."""
        version, store = self.draft.version(), self.draft.writer.store
        store.uploads.finish()
        keys = (
            chunk_key(tensor.spec.id, chunk)
            for tensor in version.tensors.values()
            for leaf in tree.leaves(store.pages_of(tensor.spec.id), tensor.index)
            for chunk in chunks_of(leaf)
        )
        self.draft = self._draft_of(version, {key: self._objects[key] for key in keys})
        self._joined = self._read = None


class StoredTable(Table):
    """The main branch of a dataset in the connection's folder."""

    def __init__(self, place: str, store: Store, head: Head) -> None:
        self.transaction, self.place = Transaction(store, head), place
        self.transaction.check, self.transaction.upkeep = self._check, refreshed
        self._is_new = not head.commit.version.specs
        super().__init__(place, self.transaction.draft)

    def catch_up(self) -> None:
        transaction = self.transaction
        transaction.settle()
        newest = newest_on_branch(transaction.store, transaction.head)
        # A writer that a rollback left behind would be taken for a long-running one by gc().
        if newest.commit is not transaction.head.commit or transaction.draft.writer.began is not None:
            transaction.move_to(newest)
        self.draft, self._is_new = transaction.draft, not newest.commit.version.specs

    def start_afresh(self) -> None:
        super().start_afresh()
        self._is_new = True

    def origin(self) -> Origin:
        transaction, draft = self.transaction, self.draft
        return VersionOrigin(transaction.store, transaction.head.commit.id, draft.version().info, draft.has_changes)

    def _check(self, store: Store, parent: Version, version: Version) -> None:
        if parent is self.draft.base:
            return  # each statement has checked its own rows
        if self._is_new:
            raise ConflictError(f'another writer has created or changed the table "{self.name}" meanwhile')
        enforce_on_commit(store, parent, version)


Entry = Table | SqlView
