"""Where a handle stands and what it has changed, and all that moves it: commits, merges, checkouts and resets.

Nobody takes a lock. A writer builds on the newest commit and tries to publish; if another wins, it builds again.
"""

from __future__ import annotations

import os
import random
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from tql.storage.commits.commit import Commit, write_commit
from tql.storage.commits.heads import Head, find_version, newest_on_branch
from tql.storage.commits.history import Graph
from tql.storage.commits.refs import catch_up, is_published, publish, require_understood
from tql.storage.commits.version import Version
from tql.storage.errors import ArgumentError, ConflictError, CorruptionError, StorageError
from tql.storage.metadata_limits import check_message
from tql.storage.store import Store
from tql.storage.upkeep.collection import Garbage, collect, cutoff_now
from tql.storage.versions.branch_merging import merged_commits
from tql.storage.versions.conflicts import Conflicts, Policy
from tql.storage.versions.merging import merged
from tql.storage.versions.names import add_name, move_branch
from tql.storage.writing.draft import Draft, RowIds
from tql.storage.writing.editing import finished, with_all_flushed
from tql.storage.writing.writer import Writer

_LONGEST_PAUSE = 2.0
_AGAIN = "Nothing was committed. Call reset(), and make the changes again."

Build = Callable[[Head, Writer], Commit]
"""Gives the commit that is to follow the branch's newest, or that one itself."""

Check = Callable[[Store, Version, Version], None]
"""Sees a branch's newest version and the one that is to follow it, and raises to prevent that."""


class _Place(NamedTuple):
    head: Head
    draft: Draft


class _Layout(NamedTuple):
    """A reorganization that lost a race. The next attempt goes on from it, and so is quick enough to win."""

    sources: tuple[str, ...]
    """The commits whose chunks it may name."""
    before: Version
    after: Version


class Transaction:
    def __init__(self, store: Store, head: Head) -> None:
        self.store, self._ids = store, RowIds()
        self._attempt: Head | None = None
        """A commit whose publication was started, and may or may not have succeeded."""
        self.check: Check | None = None
        self.upkeep: Callable[[Writer, Version, Version], Version] | None = None
        """Gets a finished version and its parent, and may rebuild the indexes of the first."""
        self.move_to(head)

    @property
    def head(self) -> Head:
        return self._place.head

    @property
    def draft(self) -> Draft:
        return self._place.draft

    @property
    def is_in_doubt(self) -> bool:
        """Whether a commit that failed may have taken effect. `settle` finds out."""
        return self._attempt is not None

    def move_to(self, head: Head) -> None:
        self.store.age_pages()
        self._place = _Place(head, Draft(Writer(self.store, head.refs.cutoff), head.commit.version, self._ids))
        self._attempt = None
        self.store.close_deleted_chunks()

    def settle(self) -> None:
        """Find out whether an interrupted commit took effect, so that its rows are never added twice."""
        if (attempt := self._attempt) is None:
            return
        if is_published(self.store, attempt.refs):
            publish(self.store, attempt.refs)  # the entry is there, but the failure may have left it unsynced
            self.move_to(attempt)
        self._attempt = None

    def commit(self, message: str) -> str:
        """Publish the changes. Rows that other writers have appended meanwhile come before ours."""
        check_message(message)
        base, draft = self.head.commit, self.draft
        if not draft.has_changes:
            return base.id
        if draft.appending_process not in (None, os.getpid()):
            message = "the handle had uncommitted rows when this process was forked, and its parent may commit them too"
            raise StorageError(message, hint="Commit before forking, or call reset() in the child.")
        version, flushed, graph = draft.version(), dict[Writer, Version](), Graph(self.store)

        def build(head: Head, writer: Writer) -> Commit:
            self._require_uncollected(head)
            result = version
            if head.commit.id != base.id:
                if writer not in flushed:  # once, so that a further attempt need not write the rows again
                    flushed[writer] = with_all_flushed(writer, version)
                result = self._rebased(head, writer, flushed[writer], graph)
            return self._write(head, writer, message, result)

        return self._publish(build)

    def rehearse(self) -> None:
        """Do all of a commit that can fail, short of publishing it."""
        draft, head = self.draft, newest_on_branch(self.store, self.head)
        draft.edit(lambda version: with_all_flushed(draft.writer, version))
        self.store.uploads.finish()
        self._require_uncollected(head)
        version = draft.version()
        if head.commit.id != self.head.commit.id:
            version = self._rebased(head, Writer(self.store, head.refs.cutoff), version, Graph(self.store))
        if self.check is not None:
            self.check(self.store, head.commit.version, version)

    def _require_uncollected(self, head: Head) -> None:
        if self.draft.writer.began_before(head.refs.cutoff):
            hint = f"{_AGAIN} Give gc() an older_than that is longer than any write takes."
            raise ConflictError("gc() has removed, or is removing, the chunks of these changes", hint=hint)

    def _rebased(self, newest: Head, writer: Writer, version: Version, graph: Graph) -> Version:
        base, draft = self.head.commit, self.draft
        if draft.has_edited_parts or draft.is_reordered:
            graph.require_whole(newest.refs, base.id)
        if draft.has_numbered_rows and newest.commit.version.rows != base.version.rows:
            raise ConflictError(
                "this commit assigns past the end, and another writer's commit has moved the end",
                hint=f"{_AGAIN} Writers that fill in rows by number need those rows to be committed first.",
            )
        sides = [("another writer's commit", newest.commit.version), ("this commit", version)]
        (below, first), (above, second) = sides[::-1] if draft.is_reordered else sides
        try:
            return merged(writer, base.version, first, second, Conflicts(None, below, above, _AGAIN, is_rebase=True))
        except CorruptionError:
            graph.require_whole(newest.refs, base.id)  # which says so, if a cleanup is the cause
            raise

    def merge(self, name: str, policy: Policy, message: str) -> str:
        self._require_no_changes("merge")
        check_message(message)
        theirs, graph = find_version(self.store, name, self.head.refs).commit, Graph(self.store)

        def build(head: Head, writer: Writer) -> Commit:
            graph.require_whole(head.refs, theirs.id)
            bases = graph.merge_bases(head.refs, [head.commit], [theirs])
            if [base.id for base in bases] in ([theirs.id], [head.commit.id]):
                return head.commit if bases[0].id == theirs.id else theirs
            hint = 'Nothing was merged. Settle it on one side, or choose with conflict_resolution="ours" or "theirs".'
            conflicts = Conflicts(policy, f'"{head.branch}"', f'"{name}"', hint)
            version = merged_commits(writer, head.refs, bases, head.commit, theirs, conflicts)
            return self._write(head, writer, message, version, theirs)

        return self._publish(build)

    def reorganize(self, change: Callable[[Writer, Version], Version], message: str) -> None:
        """For a change that alters no row. It commits by itself, unless there are others: then it is one of them."""
        draft = self.draft
        if draft.has_changes:
            return draft.edit(lambda version: change(draft.writer, version), moves_rows=True)
        done, graph = dict[Writer, _Layout](), Graph(self.store)

        def build(head: Head, writer: Writer) -> Commit:
            try:
                if layout := done.get(writer):
                    graph.require_whole(head.refs, *layout.sources)
            except ConflictError:  # the chunks that it kept may be gone
                layout = None
            if layout is None:
                if (version := change(writer, head.commit.version)) is head.commit.version:
                    return head.commit
            else:
                # What others did meanwhile goes on top of the new layout, which changed no row and so cannot clash.
                conflicts = Conflicts("theirs", "the new layout", "another writer's commit", _AGAIN, is_rebase=True)
                version = merged(writer, layout.before, layout.after, head.commit.version, conflicts)
            commit = self._write(head, writer, message, version)
            sources = (*(layout.sources if layout else ()), head.commit.id)
            done[writer] = _Layout(sources, head.commit.version, commit.version)
            return commit

        self._publish(build)

    def _write(self, head: Head, writer: Writer, message: str, version: Version, *merged_in: Commit) -> Commit:
        if self.check is not None:
            self.check(self.store, head.commit.version, version)
        version = finished(writer, version, head.commit.version)
        if self.upkeep is not None:
            version = self.upkeep(writer, version, head.commit.version)
        return write_commit(self.store, head.refs, (head.commit, *merged_in), message, version)

    def _publish(self, build: Build) -> str:
        head, writer, losses = self.head, None, 0
        while True:
            began = time.monotonic()
            head = newest_on_branch(self.store, head)
            require_understood(head.refs.unknown + head.commit.unknown)
            if writer is None or writer.began_before(head.refs.cutoff):
                writer = Writer(self.store, head.refs.cutoff)
            try:
                with writer.taking_back():
                    commit = build(head, writer)
                    self.store.uploads.finish()
            except CorruptionError:
                # What it was built on may have been overtaken, expired and collected meanwhile.
                if (newest := catch_up(self.store, head.refs)).sequence == head.refs.sequence or not newest.cutoff:
                    raise
                writer = None
                continue
            if commit is head.commit:
                self.move_to(head)
                return commit.id
            refs = head.refs.following(branches={**head.refs.branches, str(head.branch): commit.id})
            if self._has_won(Head(commit, refs, head.branch)):
                return commit.id
            losses += 1
            # Rivals that all try again at once mostly lose again.
            time.sleep(random.SystemRandom().random() * min(_LONGEST_PAUSE, losses * (time.monotonic() - began)))

    def _has_won(self, attempt: Head) -> bool:
        self._attempt = attempt
        try:
            has_won = publish(self.store, attempt.refs)
        except StorageError as error:
            with suppress(StorageError):  # a request to a bucket may still be on its way
                if not self.store.is_bucket and not is_published(self.store, attempt.refs):
                    self._attempt = None
            raise error.within("the commit may have taken effect") if self.is_in_doubt else error from error.__cause__
        if has_won:
            self.move_to(attempt)
        self._attempt = None
        return has_won

    def collect(self, age: float, dry_run: bool) -> Garbage:
        """Remove what is unreachable and older than `age` seconds, but never what this handle has yet to commit."""
        cutoff = max(0, cutoff_now() - round(age * 1000))
        if self.draft.has_changes:
            cutoff = min(cutoff, self.draft.writer.began or cutoff)
        garbage = collect(self.store, self.head.refs, cutoff, dry_run)
        self.store.close_deleted_chunks(is_urgent=bool(garbage.files))
        return garbage

    def discard(self) -> None:
        """Drop the changes. No error of the storage can make this fail."""
        try:
            self.move_to(self.head)
        finally:
            self.store.uploads.abandon()

    def reset(self, name: str | None) -> None:
        """Drop the changes, and move to the branch's newest commit, or move the branch to another version."""
        if name is None:
            self.discard()
            return self.move_to(newest_on_branch(self.store, self.head))
        target, branch = find_version(self.store, name, self.head.refs), str(self.head.branch)
        self.move_to(Head(target.commit, move_branch(self.store, target.refs, branch, target.commit), branch))

    def checkout(self, name: str) -> None:
        self._require_no_changes("check out another version")
        self.move_to(find_version(self.store, name, self.head.refs))

    def create_branch(self, name: str) -> None:
        """Uncommitted changes come along."""
        head = self.head
        refs = add_name(self.store, head.refs, "branches", name, head.commit)
        self._place = _Place(Head(head.commit, refs, name), self.draft)

    def _require_no_changes(self, action: str) -> None:
        if self.draft.has_changes:
            raise ArgumentError(f"cannot {action} with uncommitted changes", hint="Call commit() or reset() first.")
