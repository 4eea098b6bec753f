"""The log of references. Creating its next entry, if absent, is what commits a change."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from itertools import islice
from typing import Any, NamedTuple, TypeVar

from tql.storage import metadata_limits, records
from tql.storage.errors import CorruptionError, StorageError, UnsupportedError, check_limit
from tql.storage.fields import integer, of_type
from tql.storage.ids import LATEST_TIME, checked_drawn_id, new_id
from tql.storage.providers.provider import MissingObjectError
from tql.storage.store import Store

T = TypeVar("T")

MAIN = "main"
HINT_KEY = "newest"
REFS_KEY = re.compile(r"refs/[0-9]{12}")
_LAST_SEQUENCE = 10**12 - 1
_MOST_RESTARTS = 8
_KEYS_COMPARED = 4  # which the first page of a listing has anyway
_KNOWN_FEATURES: frozenset[str] = frozenset()


class ViewRef(NamedTuple):
    commit: str
    record: str


@dataclass(frozen=True)
class Refs:
    dataset: str
    """The dataset's id, so that a handle notices when another dataset has replaced its own."""
    sequence: int
    branches: Mapping[str, str]
    tags: Mapping[str, str] = field(default_factory=dict)
    views: Mapping[str, ViewRef] = field(default_factory=dict)
    grafts: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The parents that commits have in place of expired ones."""
    cutoff: int = 0
    """An object whose id is older than this may have been collected, unless it is reachable."""
    features: tuple[str, ...] = ()
    """What a reader must understand to be right about this dataset."""
    id: str = ""
    """Random, so that a writer whose reply was lost recognises its own entry."""
    unknown: tuple[str, ...] = ()
    """The fields that a newer TQL has added. A reader may ignore them, and a writer may not."""

    @property
    def roots(self) -> set[str]:
        """The commits that have a name."""
        return {*self.branches.values(), *self.tags.values(), *(view.commit for view in self.views.values())}

    def following(self, **changes: Any) -> Refs:
        require_understood(self.unknown)
        check_limit(self.sequence + 2, _LAST_SEQUENCE + 1, "the log would have {} entries")
        return replace(self, sequence=self.sequence + 1, id=new_id(), **changes)

    def sealed(self) -> bytes:
        return records.seal({name: getattr(self, name) for name in _FIELDS})


_FIELDS = [each.name for each in fields(Refs) if each.name != "unknown"]


def require_understood(unknown: Collection[str]) -> None:
    """Before a write or a cleanup, which would drop these fields or remove what only they name."""
    if unknown:
        message = f"the dataset has fields that this TQL does not know, {sorted(unknown)[:10]}, so it can only be read"
        raise UnsupportedError(message, hint="Upgrade TQL.")


def key_of(sequence: int) -> str:
    # Inverted, so that the newest entry is the first key of a listing.
    return f"refs/{_LAST_SEQUENCE - sequence:012d}"


def sequence_of(key: str) -> int:
    return _LAST_SEQUENCE - int(key.removeprefix("refs/"))


def read_refs(store: Store, sequence: int) -> Refs:
    refs = records.read(store.provider, key_of(sequence), lambda body: _refs_from_json(body, store.url))
    if refs.sequence != sequence:
        raise CorruptionError(f"{store.url}/{key_of(sequence)} holds another entry of the log")
    return refs


def listed_sequences(store: Store) -> Iterator[int]:
    """Newest first."""
    return map(sequence_of, filter(REFS_KEY.fullmatch, store.provider.list("refs")))


def listed_sequence(store: Store) -> int | None:
    first = list(islice(listed_sequences(store), _KEYS_COMPARED))
    if first != sorted(first, reverse=True):
        raise UnsupportedError(f"the server of {store.url} has unsorted listings, which cannot tell the newest commit")
    return first[0] if first else None


def hinted_sequence(store: Store) -> int | None:
    """An entry that is known to exist. Listing a folder costs in proportion to its size, and this does not."""
    if store.is_bucket:
        return None
    try:
        return records.read(store.provider, HINT_KEY, lambda body: integer(body, 0, _LAST_SEQUENCE))
    except (MissingObjectError, CorruptionError):  # it is not synced, so a power cut may leave it empty
        return None


def newest_refs(store: Store) -> Refs:
    hinted = hinted_sequence(store)
    with contextlib.suppress(CorruptionError):  # the damaged entry need not be the newest
        if hinted is not None and (newest := _entry_at(store, hinted)):
            # One further too: a commit that filled the gap of a lost entry would succeed, and never be seen.
            while following := _entry_at(store, newest.sequence + 1) or _entry_at(store, newest.sequence + 2):
                newest = following
            return newest
    listed = listed_sequence(store)
    if listed is None:
        raise StorageError(
            f"the dataset at {store.url} has no versions: it was removed, or its creation was cut short",
            hint="Create it again. overwrite=True also deletes what is left of it.",
        )
    if hinted is not None and listed < hinted:
        raise CorruptionError(f"{store.url}/{key_of(hinted)}, the newest entry of the log, is missing")
    return read_refs(store, listed)


def catch_up(store: Store, known: Refs) -> Refs:
    """The newest entry of the same dataset's log."""
    if not store.is_bucket and _is_still_newest(store, known):
        return known
    newest = newest_refs(store)
    if newest.dataset != known.dataset or newest.sequence < known.sequence:
        raise StorageError(
            f"the dataset at {store.url} was replaced or rolled back after this handle opened it", hint="Open it again."
        )
    return newest


def _is_still_newest(store: Store, known: Refs) -> bool:
    """What `newest_refs` would find, without parsing: a connection asks this of each table in each statement."""
    return (
        _bytes_at(store, key_of(known.sequence + 1)) is None
        and _bytes_at(store, key_of(known.sequence + 2)) is None
        and _bytes_at(store, HINT_KEY) == records.seal(known.sequence)
        and _bytes_at(store, key_of(known.sequence)) == known.sealed()
    )


def _bytes_at(store: Store, key: str) -> bytes | None:
    try:
        return records.fetch(store.provider, key)
    except MissingObjectError:
        return None


def despite_cleanup(store: Store, refs: Refs, work: Callable[[Refs], T]) -> T:
    """`work` on this entry, or on a later one if a cleanup may have removed what only this one leads to."""
    for _ in range(_MOST_RESTARTS):
        try:
            return work(refs)
        except CorruptionError:
            newest = catch_up(store, refs)
            if newest.sequence == refs.sequence or not newest.cutoff:
                raise
            refs = newest
    return work(refs)


def publish(store: Store, refs: Refs) -> bool:
    """Append the entry, once all that it names is durable. False means that another writer took its place."""
    key, record, hint = key_of(refs.sequence), refs.sealed(), "Delete some branches, tags or saved views."
    check_limit(len(record), metadata_limits.MOST_LOG_ENTRY_BYTES, "the log's entry would have {} bytes", hint=hint)
    if not store.provider.put_if_absent(key, [record]):
        if (found := _entry_at(store, refs.sequence)) is None:  # trying again would never end
            raise StorageError(f"cannot write {store.url}/{key}: it is said to exist, but cannot be read")
        if found.id != refs.id:  # a provider that lost its reply and tried again finds this very entry there
            return False
    if not store.is_bucket:
        with contextlib.suppress(StorageError):  # the commit has succeeded, and readers probe past an old hint
            store.provider.put_hint(HINT_KEY, [records.seal(refs.sequence)])
    return True


def amend(store: Store, known: Refs, change: Callable[[Refs], Mapping[str, Any]]) -> Refs:
    """Publish the newest entry with the fields that `change` gives. It is asked again whenever another writer wins."""
    while True:
        known, changes = despite_cleanup(store, catch_up(store, known), lambda refs: (refs, change(refs)))
        if not changes:
            return known
        if publish(store, following := known.following(**changes)):
            return following


def is_published(store: Store, refs: Refs) -> bool:
    found = _entry_at(store, refs.sequence)
    return found is not None and found.id == refs.id


def _entry_at(store: Store, sequence: int) -> Refs | None:
    try:
        return read_refs(store, sequence)
    except MissingObjectError:
        return None


def _refs_from_json(body: dict[str, Any], url: str) -> Refs:
    # First, since a feature may change what the other fields hold.
    features = tuple(of_type(name, str) for name in of_type(body["features"], list))
    if unknown := set(features) - _KNOWN_FEATURES:
        raise UnsupportedError(f"{url} needs the features {sorted(unknown)[:10]}", hint="Upgrade TQL.")
    branches, tags = (
        {name: checked_drawn_id(id_) for name, id_ in body[kind].items()} for kind in ("branches", "tags")
    )
    if MAIN not in branches:
        raise ValueError(f"there is no branch {MAIN}")
    return Refs(
        checked_drawn_id(body["dataset"]),
        of_type(body["sequence"], int),
        branches,
        tags,
        {name: ViewRef(*map(checked_drawn_id, ids)) for name, ids in body["views"].items()},
        {child: tuple(map(checked_drawn_id, parents)) for child, parents in body["grafts"].items()},
        integer(body["cutoff"], 0, LATEST_TIME),
        features,
        checked_drawn_id(body["id"]),
        tuple(body.keys() - _FIELDS),
    )
