"""Finding a version by name, and walking back from it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from tql.storage.commits.commit import Commit, read_commit
from tql.storage.commits.refs import MAIN, Refs, catch_up, key_of, newest_sequence, read_refs
from tql.storage.errors import CorruptionError, StorageError, UnknownNameError, suggest
from tql.storage.providers.provider import MissingObjectError
from tql.storage.store import Store

_COMMIT_ID = re.compile(r"[0-9a-f]{24}")


@dataclass(frozen=True)
class Head:
    """Where a handle stands. Only a handle on a branch can commit."""

    commit: Commit
    refs: Refs | None = None
    branch: str | None = None


def find_version(store: Store, version: str | None) -> Head:
    """The head of a branch, or a tag or commit. None is the first branch."""
    sequence = newest_sequence(store)
    if sequence is None:
        raise StorageError(
            f"the dataset at {store.url} has no versions: its refs folder is missing, or its creation was cut short",
            hint="tql.create(url, overwrite=True) starts it afresh, and deletes what is left of it.",
        )
    name = MAIN if version is None else str(version)
    if _COMMIT_ID.fullmatch(name):
        commit = _find_commit(store, name, sequence)
        if commit is None:
            raise UnknownNameError(f'no commit "{name}" in {store.url}')
        return Head(commit)
    with _offering_way_back(store):
        refs = read_refs(store, sequence)
        if name in refs.branches:
            return Head(read_commit(store, refs.branches[name]), refs, name)
    if name in refs.tags:
        return Head(read_commit(store, refs.tags[name]))
    hint = suggest(name, [*refs.branches, *refs.tags], "versions")
    raise UnknownNameError(f'no branch, tag or commit named "{name}" in {store.url}', hint=hint)


def newest_on_branch(store: Store, head: Head) -> Head:
    """Where a handle's branch stands now. A handle at a fixed version stays where it is."""
    if head.refs is None or head.branch is None:
        return head
    with _offering_way_back(store):
        refs = catch_up(store, head.refs)
        commit_id = refs.branches[head.branch]
        return Head(head.commit if commit_id == head.commit.id else read_commit(store, commit_id), refs, head.branch)


def ancestry(store: Store, commit: Commit) -> Iterator[Commit]:
    """The commit and its first parents, newest first."""
    seen = {commit.id}
    yield commit
    while commit.parents:
        commit = read_commit(store, commit.parents[0])
        if commit.id in seen:
            raise CorruptionError(f"the history of {store.url} runs in a circle at commit {commit.id}")
        seen.add(commit.id)
        yield commit


def _find_commit(store: Store, commit_id: str, sequence: int) -> Commit | None:
    # The newest readable entry says which features a reader needs; a damaged one must not bar the way back.
    for earlier in range(sequence, -1, -1):
        try:
            read_refs(store, earlier)
            break
        except CorruptionError:
            continue
    try:
        store.get(f"commits/{commit_id}")
    except MissingObjectError:
        return None
    return read_commit(store, commit_id)


@contextmanager
def _offering_way_back(store: Store) -> Iterator[None]:
    try:
        yield
    except CorruptionError as error:
        error.hint = _way_back(store)
        raise


def _way_back(store: Store) -> str | None:
    newest = newest_sequence(store) or 0
    for sequence in range(newest, -1, -1):
        try:
            commit = read_commit(store, read_refs(store, sequence).branches[MAIN])
        except StorageError:
            continue
        if sequence == newest:
            return "The newest version is whole: open the dataset again."
        later = ", ".join(key_of(after) for after in range(sequence + 1, newest + 1))
        return (
            f'The last good version opens with tql.open(url, version="{commit.id}"). '
            f"To make it the newest for good, delete {later}."
        )
    return None
