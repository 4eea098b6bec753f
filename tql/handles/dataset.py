"""A dataset: tensors of equal length, with a history of commits."""

from __future__ import annotations

import os
import threading
import warnings
import weakref
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, MutableMapping
from functools import partial
from typing import Any, Self

from tql.engine.search.kinds import refreshed
from tql.engine.tables.relation import relation_of_snapshot
from tql.handles import layout
from tql.handles.assigning import assign
from tql.handles.catalog import Table
from tql.handles.display import count_of, format_schema
from tql.handles.extending import CopiedColumn, columns_to_add
from tql.handles.groups import Group, groups_among, spread_over_groups
from tql.handles.info import Info
from tql.handles.origins import Traced, VersionOrigin
from tql.handles.positions import positions_of
from tql.handles.tensor import Tensor
from tql.handles.versioning import Versioned
from tql.handles.view import Queryable, View, run_on
from tql.language.binder.constants import Parameters
from tql.language.commands import Alter, Write
from tql.language.parsing.parser import parse
from tql.statements.enforcing import enforce_on_commit
from tql.storage.commits.heads import Head
from tql.storage.errors import ArgumentError, UnsupportedError
from tql.storage.htypes import define_tensor
from tql.storage.reading.snapshot import Snapshot
from tql.storage.schema import DEFAULT_CHUNK_SIZE
from tql.storage.store import IoStats, Store
from tql.storage.versions.transaction import Transaction
from tql.storage.writing import schema_edits
from tql.storage.writing.draft import Draft
from tql.storage.writing.rechunking import rechunked


class Dataset(Queryable, Versioned):
    """Made by `tql.create`, `tql.open` or `tql.ingest`. Others see its changes once they are committed."""

    __module__ = "tql"

    def __init__(self, transaction: Transaction, read_only: bool = False, strict: bool = True) -> None:
        if not isinstance(transaction, Transaction):
            raise ArgumentError("a Dataset is not made directly", hint="Call tql.open(url) or tql.create(url).")
        Versioned.__init__(self, transaction, read_only)
        transaction.check, transaction.upkeep = enforce_on_commit, refreshed
        self.strict = strict
        """With False, assigning past the end adds rows, which are NULL in everything else."""
        self._current: tuple[Snapshot, Traced] | None = None
        self._blocks: defaultdict[int, list[tuple[Draft, Callable[[], None]] | None]] = defaultdict(list)
        """Each thread's open `with` blocks. One within another has a draft, and what undoes its own writes to that."""
        weakref.finalize(self, _warn_if_unsaved, transaction, os.getpid())

    def __reduce__(self) -> tuple[Any, ...]:
        if self.has_changes:
            hint = "Commit first, or pickle a view of it, such as ds[:]."
            raise ArgumentError("a dataset with uncommitted changes cannot be pickled", hint=hint)
        return _reopened, (self._store, self._transaction.head, self._read_only, self.strict)

    def _traced(self) -> Traced:
        with self._lock:
            snapshot = self._transaction.draft.snapshot()
            if self._current is None or self._current[0] is not snapshot:
                origin = VersionOrigin(
                    self._store, self.commit_id, snapshot.version.info, self.has_changes, self._read_only
                )
                self._current = snapshot, Traced(relation_of_snapshot(snapshot), origin)
            return self._current[1]

    def _names(self) -> Collection[str]:
        return self._transaction.draft.specs  # which needs no snapshot, so that ds["t"][i] = x stays cheap

    def _as_table(self) -> Table:
        return Table(self._traced, self._store)

    def __len__(self) -> int:
        return self._transaction.draft.rows

    def __setitem__(self, key: Any, value: Any) -> None:
        hint = 'Assign to samples, as in ds["labels"][5] = 1 or ds["labels"][:] = values.'
        raise UnsupportedError("a whole row or tensor cannot be assigned", hint=hint)

    def __delitem__(self, key: Any) -> None:
        hint = 'Call ds.delete(rows) for rows, or ds.delete_tensor("name") for a tensor.'
        raise UnsupportedError("del cannot remove a row or a tensor", hint=hint)

    def __repr__(self) -> str:
        return f"Dataset({self.url!r}, {count_of(len(self), 'row')}, tensors={self.columns})"

    def _title(self) -> str:
        return f"{self.url} at {self.branch or self.commit_id}" + ", with uncommitted changes" * self.has_changes

    @property
    def url(self) -> str:
        return self._store.url

    @property
    def tensors(self) -> dict[str, Tensor]:
        """The tensors that are not hidden, by name."""
        return {name: Tensor(self, name) for name in self.columns}

    @property
    def groups(self) -> dict[str, Group]:
        """The outermost groups, by name."""
        return {name: Group(self, name) for name in groups_among(self.columns)}

    @property
    def info(self) -> MutableMapping[str, Any]:
        """Your own metadata about the dataset, as JSON values. It is committed with the data."""
        return self._info_of(None)

    def _info_of(self, name: str | None) -> MutableMapping[str, Any]:
        def read() -> Mapping[str, Any]:
            with self._lock:
                draft = self._transaction.draft
                return draft.version().info if name is None else draft.version().tensors[draft.spec_of(name).name].info

        def write(info: Mapping[str, Any]) -> None:
            with self._lock:
                self._draft().edit(lambda version: schema_edits.with_info(version, name, info))

        return Info(read, write)

    def summary(self) -> str:
        """The size, the version and a table of the tensors, as text."""
        with self._lock:
            place = f"commit {self.commit_id}" + f" on {self.branch}" * (self.branch is not None)
            schema = format_schema(self._relation(), list(self._transaction.draft.specs.values()))
            unsaved = ", with uncommitted changes" * self.has_changes
            return f"{self.url}: {count_of(len(self), 'row')} at {place}{unsaved}\n\n{schema}"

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
        spec = define_tensor(
            name, htype, dtype, sample_compression, chunk_compression, class_names, hidden, max_chunk_size, options
        )
        with self._lock:
            self._draft().edit(lambda version: schema_edits.with_tensor(version, spec))
        return Tensor(self, name)

    def rename_tensor(self, name: str, new_name: str) -> None:
        """Give a tensor, or a whole group, another name. No data moves."""
        with self._lock:
            self._draft().edit(lambda version: schema_edits.with_name(version, name, new_name))

    def delete_tensor(self, name: str) -> None:
        """Drop a tensor, or a whole group. Earlier commits keep it."""
        with self._lock:
            self._draft().edit(lambda version: schema_edits.without_tensor(version, name))

    def query(
        self,
        text: str,
        params: Parameters = None,
        *,
        tables: Mapping[str, Any] | None = None,
        scheduler: str = "threads",
    ) -> View:
        """Run a query, or an INSERT, UPDATE, DELETE or ALTER TABLE, which leave uncommitted changes.

        The table is called `dataset`, and may be left out. `tables` gives others, as for `tql.query`.
        """
        if not isinstance((statement := parse(text)).body, Write | Alter):
            return run_on(self._catalog(tables), statement, params, None, self._memory_limit, scheduler)
        # Or two handles that each write from the other would wait for each other's lock.
        catalog = self._catalog(tables).with_others_read()
        with self._lock:  # from the reading of the rows' positions until they are written
            return run_on(catalog, statement, params, self._draft, scheduler=scheduler)

    def append(self, row: Mapping[str, Any]) -> None:
        """Add one row. A tensor that the row leaves out is NULL. If it fails, nothing has changed."""
        if not isinstance(row, Mapping):
            raise ArgumentError(f"append takes a dict from tensor names to samples, not a {type(row).__name__}")
        with self._lock:
            draft = self._draft()
            draft.append(spread_over_groups(row, draft.specs))

    def extend(self, data: Any) -> None:
        """Add rows from a dict of columns, dicts of rows, a dataset, a view, an Arrow table or a DataFrame.

        If it fails, nothing has changed.
        """
        columns = columns_to_add(data, self._transaction.draft.specs)
        with self._lock:
            self._draft().extend(columns)

    def _assign(self, name: str, key: Any, value: Any) -> None:
        if isinstance(value, Tensor):  # before our lock is taken, since this takes that of its dataset
            value = CopiedColumn.of(value)
        with self._lock:
            assign(self._draft(), name, key, value, self.strict)

    def delete(self, rows: Any) -> None:
        """Delete rows, chosen by a number, a slice, a list or a mask. Later rows move up."""
        with self._lock:
            draft = self._draft()
            draft.delete(positions_of(rows, draft.rows))

    def rechunk(self) -> None:
        """Rewrite what small commits, updates and deletes have fragmented.

        It commits by itself, unless there are uncommitted changes: then it is committed with them.
        """
        with self._lock:
            self._on_branch().reorganize(rechunked, "Re-chunk")

    def cluster_by(self, expression: str) -> None:
        """Rewrite the rows in an order, given as for ORDER BY. It commits as `rechunk` does."""
        with self._lock:
            self._on_branch().reorganize(partial(layout.clustered, keys=expression), f"Cluster by {expression}")
            self._transaction.draft.is_reordered = self.has_changes

    def create_index(self, tensor: str, kind: str) -> None:
        """Build, or build again, a "key", "vector" or "text" index of a tensor. It commits as `rechunk` does."""
        with self._lock:
            change = partial(layout.with_index, name=tensor, kind=kind)
            self._on_branch().reorganize(change, f"Create a {kind} index of {tensor}")

    def delete_index(self, tensor: str, kind: str) -> None:
        with self._lock:
            message = f"Delete the {kind} index of {tensor}"
            self._on_branch().reorganize(lambda _, version: layout.without_index(version, tensor, kind), message)

    @property
    def indexes(self) -> list[tuple[str, str]]:
        """The tensor and the kind of each."""
        with self._lock:
            tensors = self._transaction.draft.version().tensors
            return [(name, kind) for name, tensor in tensors.items() for kind in tensor.searches]

    def __enter__(self) -> Self:
        with self._lock:
            blocks, draft = self._blocks[threading.get_ident()], self._transaction.draft
            blocks.append((draft, draft.savepoint()) if blocks else None)
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        with self._lock:
            blocks = self._blocks[threading.get_ident()]
            draft, undo = (blocks.pop() if blocks else None) or (None, None)
            if error_type is None:
                if self.has_changes:
                    self.commit()
            elif undo and draft is self._transaction.draft:  # the outer block may catch the error and go on
                undo()
            else:
                self._transaction.discard()

    def io_stats(self) -> IoStats:
        """The `requests` made and `bytes_read` so far by this handle and its views."""
        return self._store.io_stats()


def _reopened(store: Store, head: Head, read_only: bool, strict: bool) -> Dataset:
    return Dataset(Transaction(store, head), read_only, strict)


def _warn_if_unsaved(transaction: Transaction, owner_process: int) -> None:
    if transaction.draft.has_changes and os.getpid() == owner_process:
        message = f"uncommitted changes to {transaction.store.url} were dropped: call commit() to keep them"
        warnings.warn(message, stacklevel=3)
