"""The log of references. Creating its next entry, if absent, is what commits a change."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from tql.storage import records
from tql.storage.errors import CorruptionError, StorageError, UnsupportedError
from tql.storage.ids import checked_id
from tql.storage.providers.provider import MissingObjectError
from tql.storage.store import Store

MAIN = "main"
_LAST_SEQUENCE = 10**12 - 1
_KEY = re.compile(r"refs/\d{12}")
_KNOWN_FEATURES: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Refs:
    dataset: str
    """The dataset's id, so that a handle notices when another dataset has replaced its own."""
    sequence: int
    branches: Mapping[str, str]
    tags: Mapping[str, str] = field(default_factory=dict)
    features: tuple[str, ...] = ()
    """What a reader must understand to be right about this dataset."""


def key_of(sequence: int) -> str:
    # Inverted, so that the newest entry is the first key of a listing.
    return f"refs/{_LAST_SEQUENCE - sequence:012d}"


def read_refs(store: Store, sequence: int) -> Refs:
    refs = store.read_record(key_of(sequence), _refs_from_json)
    if refs.sequence != sequence:
        raise CorruptionError(f"{store.url}/{key_of(sequence)} holds another entry of the log")
    if unknown := set(refs.features) - _KNOWN_FEATURES:
        raise UnsupportedError(f"{store.url} needs the features {sorted(unknown)}", hint="Upgrade TQL.")
    return refs


def newest_sequence(store: Store) -> int | None:
    key = store.first_key("refs", _KEY.fullmatch)
    return None if key is None else _LAST_SEQUENCE - int(key.removeprefix("refs/"))


def catch_up(store: Store, known: Refs) -> Refs:
    """The newest entry, found by probing forward from one that is known."""
    # Read again, because a repair may have deleted the entry and a later commit taken its number.
    newest = _entry_at(store, known.sequence)
    if newest is None or newest.dataset != known.dataset:
        raise StorageError(
            f"the dataset at {store.url} was removed, replaced or rolled back after this handle opened it",
            hint="Open it again.",
        )
    # One further too: a commit that filled the gap of a lost entry would succeed, and never be seen.
    while following := _entry_at(store, newest.sequence + 1) or _entry_at(store, newest.sequence + 2):
        newest = following
    return newest


def publish(store: Store, refs: Refs) -> bool:
    """Append the entry to the log. False means that another writer took its place."""
    # A provider that lost its reply and tried again finds this very entry there.
    return store.provider.put_if_absent(key_of(refs.sequence), [records.seal(vars(refs))]) or is_published(store, refs)


def is_published(store: Store, refs: Refs) -> bool:
    """Whether the log has this entry. It names a commit with a random id, so no other writer's equals it."""
    return _entry_at(store, refs.sequence) == refs


def _entry_at(store: Store, sequence: int) -> Refs | None:
    try:
        return read_refs(store, sequence)
    except MissingObjectError:
        return None


def _refs_from_json(body: dict[str, Any]) -> Refs:
    branches, tags = ({name: checked_id(id_) for name, id_ in body[kind].items()} for kind in ("branches", "tags"))
    if MAIN not in branches:
        raise ValueError(f"there is no branch {MAIN}")
    return Refs(body["dataset"], body["sequence"], branches, tags, tuple(map(str, body["features"])))
