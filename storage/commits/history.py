"""Walking the graph of commits, newest first."""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Iterator, Sequence

from tql.storage.commits.commit import Commit, commit_key, read_commit
from tql.storage.commits.refs import Refs
from tql.storage.errors import ConflictError, CorruptionError
from tql.storage.ids import time_of
from tql.storage.providers.provider import MissingObjectError
from tql.storage.store import Store

_LEFT, _RIGHT, _BELOW_A_BASE = 1, 2, 4


def parents_of(commit: Commit, refs: Refs) -> tuple[str, ...]:
    return refs.grafts.get(commit.id, commit.parents)


class Walk:
    """Gives each commit after all its descendants, so that the marks which they pass down to it are complete."""

    def __init__(self, store: Store, refs: Refs) -> None:
        self._store, self._refs = store, refs
        self._queue: list[tuple[int, str, Commit]] = []
        self.marks: dict[str, int] = {}

    def add(self, commit: Commit | str, marks: int = 0, child: Commit | None = None) -> None:
        commit_id = commit if isinstance(commit, str) else commit.id
        if commit_id not in self.marks:
            commit = read_commit(self._store, commit) if isinstance(commit, str) else commit
            if child is not None and commit.sequence >= child.sequence:
                raise CorruptionError(f"the history of {self._store.url} is out of order at commit {child.id}")
            heapq.heappush(self._queue, (-commit.sequence, commit_id, commit))
        self.marks[commit_id] = self.marks.get(commit_id, 0) | marks

    def waiting_marks(self) -> list[int]:
        return [self.marks[commit_id] for _, commit_id, _ in self._queue]

    def __iter__(self) -> Iterator[Commit]:
        while self._queue:
            commit = heapq.heappop(self._queue)[2]
            yield commit
            for parent in parents_of(commit, self._refs):
                self.add(parent, self.marks[commit.id], commit)


def ancestry(store: Store, refs: Refs, commits: Iterable[Commit | str]) -> Iterator[Commit]:
    """The commits and all that lead to them."""
    walk = Walk(store, refs)
    for commit in commits:
        walk.add(commit)
    return iter(walk)


def merge_bases(store: Store, refs: Refs, left: Sequence[Commit], right: Sequence[Commit]) -> list[Commit]:
    """The common ancestors that lead to no other. There are several after merges that crossed."""
    walk, bases = Walk(store, refs), []
    for commits, side in ((left, _LEFT), (right, _RIGHT)):
        for commit in commits:
            walk.add(commit, side)
    for commit in walk:
        if walk.marks[commit.id] == _LEFT | _RIGHT:
            bases.append(commit)
            walk.marks[commit.id] |= _BELOW_A_BASE
        if all(marks & _BELOW_A_BASE for marks in (walk.marks[commit.id], *walk.waiting_marks())):
            break
    return bases


def require_whole(store: Store, refs: Refs, commit: Commit | str) -> None:
    """Refuse to build on a commit of which a cleanup, finished or still running, may take a part."""
    commit_id = commit if isinstance(commit, str) else commit.id
    if not refs.cutoff or commit_id in refs.roots:
        return
    _require_present(store, refs, commit_id)
    walk = Walk(store, refs)
    walk.add(commit, _LEFT)
    for root in refs.roots:
        walk.add(root, _RIGHT)
    for each in walk:
        if walk.marks[each.id] == _LEFT:
            if time_of(each.id) < refs.cutoff:
                raise _collected(each.id)
            for parent in parents_of(each, refs):  # or the walk would take it for damage
                _require_present(store, refs, parent)
        if _LEFT not in (walk.marks[each.id], *walk.waiting_marks()):
            return


def _require_present(store: Store, refs: Refs, commit_id: str) -> None:
    try:
        if time_of(commit_id) < refs.cutoff:
            store.provider.size(commit_key(commit_id))
    except MissingObjectError:
        raise _collected(commit_id) from None


def _collected(commit_id: str) -> ConflictError:
    return ConflictError(
        f"the commit {commit_id} is on no branch, tag or saved view, and gc() has begun to remove it",
        hint="Nothing was changed. While it can still be read, materialize() copies it.",
    )
