"""A dataset: tensors of equal length, with a history of commits."""

from __future__ import annotations

import os
import warnings
import weakref
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Self

from tql.engine.tables.relation import Relation, relation_of_snapshot
from tql.handles.catalog import Table
from tql.handles.display import count_of, format_schema
from tql.handles.outside_tables import as_columns
from tql.handles.tensor import Tensor
from tql.handles.view import Queryable
from tql.storage.commits.history import Head, ancestry
from tql.storage.errors import ArgumentError, StorageError, UnsupportedError
from tql.storage.htypes import define_tensor
from tql.storage.locking import Locked
from tql.storage.reading.snapshot import Snapshot
from tql.storage.schema import DEFAULT_CHUNK_SIZE
from tql.storage.store import IoStats, Store
from tql.storage.writing.transaction import Transaction


@dataclass(frozen=True)
class LogEntry:
    id: str
    message: str
    time: datetime
    rows: int


class Dataset(Queryable, Locked):
    """Made by `tql.create`, `tql.open` or `tql.ingest`. Others see its changes once they are committed."""

    __module__ = "tql"

    def __init__(self, store: Store, head: Head, read_only: bool = False) -> None:
        Locked.__init__(self)
        self._store, self._read_only = store, read_only
        self._transaction = Transaction(store, head)
        self._current: tuple[Snapshot, Relation] | None = None
        weakref.finalize(self, _warn_if_unsaved, self._transaction, os.getpid())

    def __reduce__(self) -> tuple[Any, ...]:
        if self._transaction.has_changes:
            hint = "Commit first, or pickle a view of it, such as ds[:]."
            raise ArgumentError("a dataset with uncommitted changes cannot be pickled", hint=hint)
        return Dataset, (self._store, self._transaction.head, self._read_only)

    def _relation(self) -> Relation:
        with self._lock:
            snapshot = self._transaction.snapshot()
            if self._current is None or self._current[0] is not snapshot:
                self._current = snapshot, relation_of_snapshot(snapshot)
            return self._current[1]

    def _as_table(self) -> Table:
        return Table(self._relation, self._store)

    def _writable(self) -> Transaction:
        if self._read_only:
            raise StorageError(f"{self.url} was opened with read_only=True")
        if self._transaction.head.branch is None:
            hint = "Open it without a version to write to it."
            raise StorageError(f"{self.url} was opened at the commit {self.commit_id}, which cannot change", hint=hint)
        return self._transaction

    def __len__(self) -> int:
        return self._transaction.rows

    def __setitem__(self, key: Any, value: Any) -> None:
        raise UnsupportedError("assigning to a dataset is not supported", hint="Use create_tensor, append and extend.")

    def __repr__(self) -> str:
        return f"Dataset({self.url!r}, {count_of(len(self), 'row')}, tensors={self.columns})"

    @property
    def url(self) -> str:
        return self._store.url

    @property
    def tensors(self) -> dict[str, Tensor]:
        """The tensors that are not hidden, by name."""
        return {name: Tensor(self, name) for name in self.columns}

    def summary(self) -> str:
        """The size, the version and a table of the tensors, as text."""
        with self._lock:
            unsaved = ", with uncommitted changes" * self._transaction.has_changes
            schema = format_schema(self._relation(), list(self._transaction.specs.values()))
            return f"{self.url}: {count_of(len(self), 'row')} at commit {self.commit_id}{unsaved}\n\n{schema}"

    def create_tensor(
        self,
        name: str,
        htype: str = "generic",
        dtype: Any = None,
        sample_compression: str | None = None,
        chunk_compression: str | None = None,
        class_names: Iterable[str] | None = None,
        hidden: bool = False,
        *,
        max_chunk_size: int = DEFAULT_CHUNK_SIZE,
        **options: Any,
    ) -> Tensor:
        """Add a tensor, which is NULL in the existing rows. The first sample settles what is not stated."""
        if chunk_compression is not None:
            raise UnsupportedError("chunk_compression is not supported")
        spec = define_tensor(
            name, htype, dtype, sample_compression, chunk_compression, class_names, hidden, max_chunk_size, options
        )
        with self._lock:
            self._writable().create_tensor(spec)
        return Tensor(self, name)

    def append(self, row: Mapping[str, Any]) -> None:
        """Add one row. A tensor that the row leaves out is NULL. If it fails, nothing has changed."""
        if not isinstance(row, Mapping):
            raise ArgumentError(f"append takes a dict from tensor names to samples, not a {type(row).__name__}")
        with self._lock:
            self._writable().append(row)

    def extend(self, data: Any) -> None:
        """Add rows from a dict of columns, dicts of rows, an Arrow table or a DataFrame: all, or none."""
        json_names = {name for name, spec in self._transaction.specs.items() if spec.dtype.kind == "json"}
        columns = as_columns(data, json_names)
        with self._lock:
            self._writable().extend(columns)

    def commit(self, message: str = "") -> str:
        """Save the changes, atomically and durably, and return the commit's id. Without changes it does nothing."""
        if not isinstance(message, str):
            raise ArgumentError(f"a commit message is a string, not a {type(message).__name__}")
        with self._lock:
            return self._writable().commit(message)

    def reset(self) -> None:
        """Drop uncommitted changes, and move to the newest commit."""
        with self._lock:
            self._transaction.reset()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        with self._lock:
            if error_type is not None:
                self._transaction.discard()
            elif self._transaction.has_changes:
                self.commit()

    @property
    def commit_id(self) -> str:
        return self._transaction.head.commit.id

    def log(self) -> list[LogEntry]:
        """The commits that lead to this version, newest first."""
        commits = ancestry(self._store, self._transaction.head.commit)
        return [LogEntry(commit.id, commit.message, commit.time, commit.rows) for commit in commits]

    def io_stats(self) -> IoStats:
        """The `requests` made and `bytes_read` so far by this handle and its views."""
        return self._store.io_stats()


def _warn_if_unsaved(transaction: Transaction, owner_process: int) -> None:
    if transaction.has_changes and os.getpid() == owner_process:
        message = f"uncommitted changes to {transaction.store.url} were dropped: call commit() to keep them"
        warnings.warn(message, stacklevel=3)
