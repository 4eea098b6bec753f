"""A commit record: one version of a dataset, and its place in the history."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from tql.storage import records
from tql.storage.commits.refs import Refs
from tql.storage.commits.version import Version
from tql.storage.errors import CorruptionError
from tql.storage.ids import checked_id, new_id
from tql.storage.store import Store, needed


@dataclass(frozen=True, eq=False)
class Commit:
    id: str
    parents: tuple[str, ...]
    message: str
    time: datetime
    sequence: int
    """Of the log's entry that published it. It is greater than its parents', whatever the clocks said."""
    version: Version


def commit_key(commit_id: str) -> str:
    return f"commits/{commit_id}"


def write_commit(store: Store, refs: Refs, parents: tuple[str, ...], message: str, version: Version) -> Commit:
    """Start to store the record, for the entry after `refs`. It is no part of the dataset until that names it."""
    commit = Commit(new_id(refs.cutoff), parents, message, datetime.now(UTC), refs.sequence + 1, version)
    body = vars(commit) | {"time": commit.time.isoformat()} | version.to_json()
    del body["version"]
    store.uploads.start(commit_key(commit.id), [records.seal(body)])
    return commit


def read_commit(store: Store, commit_id: str) -> Commit:
    with needed(store.url, commit_key(commit_id)):
        return find_commit(store, commit_id)


def find_commit(store: Store, commit_id: str) -> Commit:
    """As `read_commit`, for an id that may name nothing: that is a `MissingObjectError`."""
    commit = store.read_record(commit_key(commit_id), _commit_from_json)
    if commit.id != commit_id:
        raise CorruptionError(f"{store.url}/{commit_key(commit_id)} holds the record of another commit")
    return commit


def _commit_from_json(body: dict[str, Any]) -> Commit:
    parents, time = tuple(map(checked_id, body["parents"])), datetime.fromisoformat(body["time"])
    return Commit(body["id"], parents, str(body["message"]), time, int(body["sequence"]), Version.from_json(body))
