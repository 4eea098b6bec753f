"""A dataset's history: commits, branches, tags, saved views, and their upkeep."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal

from tql.handles.arguments import check_flags, moment_of, seconds_of
from tql.handles.saving import load_view
from tql.handles.view import View
from tql.storage.commits.commit import Commit
from tql.storage.commits.heads import find_version
from tql.storage.commits.history import ancestry, parents_of
from tql.storage.commits.refs import Refs, catch_up
from tql.storage.errors import ArgumentError, StorageError
from tql.storage.locking import Locked
from tql.storage.upkeep.collection import Garbage
from tql.storage.upkeep.expiry import expire
from tql.storage.upkeep.verification import Verified, verify
from tql.storage.versions.diff import Diff, diff_of
from tql.storage.versions.names import add_name, check_known, remove_name
from tql.storage.versions.saved_views import read_view
from tql.storage.versions.transaction import Transaction
from tql.storage.writing.draft import Draft


@dataclass(frozen=True)
class LogEntry:
    id: str
    message: str
    time: datetime
    rows: int
    parents: tuple[str, ...]


@dataclass(frozen=True)
class ViewEntry:
    commit_id: str
    queries: tuple[str, ...]
    rows: int


class Versioned(Locked):
    """A version is named by a branch, a tag or a commit's id, to which `~n` adds n steps back."""

    def __init__(self, transaction: Transaction, read_only: bool) -> None:
        super().__init__()
        self._transaction, self._store, self._read_only = transaction, transaction.store, read_only

    def _writable(self) -> Transaction:
        if self._read_only:
            raise StorageError(f"{self._store.url} was opened with read_only=True")
        self._transaction.settle()
        return self._transaction

    def _on_branch(self) -> Transaction:
        if self._writable().head.branch is None:
            message = f"{self._store.url} is at the commit {self.commit_id}, which cannot change"
            raise StorageError(message, hint="Check out a branch, or start one here with checkout(name, create=True).")
        return self._transaction

    def _draft(self) -> Draft:
        return self._on_branch().draft

    def _newest_refs(self) -> Refs:
        return catch_up(self._store, self._transaction.head.refs)

    def _commit_at(self, version: str) -> Commit:
        return find_version(self._store, _named(version), self._transaction.head.refs).commit

    @property
    def commit_id(self) -> str:
        return self._transaction.head.commit.id

    @property
    def branch(self) -> str | None:
        """The branch that this handle commits to. None at a tag or a commit."""
        return self._transaction.head.branch

    @property
    def has_changes(self) -> bool:
        return self._transaction.draft.has_changes

    @property
    def branches(self) -> dict[str, str]:
        """Each branch's newest commit, as it is now."""
        return dict(self._newest_refs().branches)

    @property
    def tags(self) -> dict[str, str]:
        return dict(self._newest_refs().tags)

    def commit(self, message: str = "") -> str:
        """Save the changes, atomically and durably, and return the commit's id. Without changes it does nothing."""
        with self._lock:
            return self._on_branch().commit(_message(message))

    def reset(self, version: str | None = None) -> None:
        """Drop uncommitted changes, and move to the branch's newest commit. With a version, move the branch there."""
        with self._lock:
            (self._transaction if version is None else self._on_branch()).reset(version)

    def checkout(self, version: str, create: bool = False) -> None:
        """Move this handle to a version. With `create`, start a branch here, and take uncommitted changes along."""
        check_flags(create=create)
        with self._lock:
            if create:
                self._writable().create_branch(version)
            else:
                self._transaction.settle()
                self._transaction.checkout(_named(version))

    def tag(self, name: str, version: str | None = None) -> None:
        """Name this commit, or another version, for good."""
        with self._lock:
            head = self._writable().head
            if version is None and self.has_changes:
                raise ArgumentError("a tag would leave out the uncommitted changes", hint="Call commit() first.")
            add_name(self._store, head.refs, "tags", name, head.commit if version is None else self._commit_at(version))

    def merge(
        self, version: str, conflict_resolution: Literal["ours", "theirs"] | None = None, *, message: str | None = None
    ) -> str:
        """Commit another version's changes to this branch, and return the commit's id."""
        if not (conflict_resolution is None or conflict_resolution in ["ours", "theirs"]):
            raise ArgumentError(f'conflict_resolution is None, "ours" or "theirs", not {conflict_resolution!r}')
        message = _message(f"Merge {_named(version)}" if message is None else message)
        with self._lock:
            return self._on_branch().merge(version, conflict_resolution, message)

    def log(self) -> list[LogEntry]:
        """The commits that lead to this version, newest first."""
        refs = self._newest_refs()
        return [
            LogEntry(commit.id, commit.message, commit.time, commit.version.rows, parents_of(commit, refs))
            for commit in ancestry(self._store, refs, [self._transaction.head.commit])
        ]

    def diff(self, a: str | None = None, b: str | None = None) -> Diff:
        """What changed from a, by default this handle's commit, to b, by default what the handle holds now."""
        with self._lock:
            old = self._transaction.head.commit if a is None else self._commit_at(a)
            new = self._transaction.draft.version() if b is None else self._commit_at(b).version
        return diff_of(self._store, old.version, new)

    def delete_branch(self, name: str) -> None:
        if name == self.branch != "main":
            raise ArgumentError(f'this handle is on the branch "{name}"', hint="Check out another one first.")
        remove_name(self._store, self._writable().head.refs, "branches", name)

    def delete_tag(self, name: str) -> None:
        remove_name(self._store, self._writable().head.refs, "tags", name)

    @property
    def views(self) -> dict[str, ViewEntry]:
        """The saved views, by name."""
        saved = {
            name: (ref, read_view(self._store, ref.record).recipe) for name, ref in self._newest_refs().views.items()
        }
        return {
            name: ViewEntry(ref.commit, tuple(each["queries"]), each["rows"]) for name, (ref, each) in saved.items()
        }

    def load_view(self, name: str) -> View:
        """A view as it was saved, at the commit that it was made from."""
        check_known(refs := self._newest_refs(), "views", name)
        return View(*load_view(self._store, name, refs.views[name], self._read_only))

    def delete_view(self, name: str) -> None:
        remove_name(self._store, self._writable().head.refs, "views", name)

    def verify(self) -> Verified:
        """Check every byte of every version. Damage raises a `CorruptionError` that names files, tensors and rows."""
        return verify(self._store)

    def expire(self, before: datetime | timedelta | str) -> int:
        """Let go of the commits before a time, an age or a version, and return their number. `gc` frees their room.

        What a branch, tag or saved view names stays, and so does each commit from which a merge would start.
        """
        refs = self._writable().head.refs
        if isinstance(before, str):
            first_kept = self._commit_at(before).sequence
            return expire(self._store, refs, lambda commit: commit.sequence < first_kept)
        if not isinstance(before, datetime | timedelta):
            raise ArgumentError(f"before is a datetime, a timedelta or a version, not {before!r}")
        moment = moment_of("before", before)
        return expire(self._store, refs, lambda commit: commit.time.timestamp() < moment)

    def gc(self, older_than: timedelta | float = timedelta(days=7), dry_run: bool = False) -> Garbage:
        """Remove the files that no version needs. A write that began longer ago than `older_than` will fail."""
        check_flags(dry_run=dry_run)
        with self._lock:
            transaction = self._transaction if dry_run else self._writable()
            return transaction.collect(seconds_of("older_than", older_than), dry_run)


def _named(version: object) -> str:
    if not isinstance(version, str):
        raise ArgumentError(f"a version is the name of a branch or tag, or a commit's id, not {version!r}")
    return version


def _message(message: object) -> str:
    if not isinstance(message, str):
        raise ArgumentError(f"a commit message is a string, not a {type(message).__name__}")
    return message
