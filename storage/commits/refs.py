"""The log of references. Creating its next entry, if absent, is what commits a change."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

from tql.storage import records
from tql.storage.errors import CorruptionError, StorageError, UnsupportedError
from tql.storage.ids import checked_id, new_id
from tql.storage.providers.provider import MissingObjectError
from tql.storage.store import Store

T = TypeVar("T")

MAIN = "main"
HINT_KEY = "newest"
REFS_KEY = re.compile(r"refs/\d{12}")
_LAST_SEQUENCE = 10**12 - 1
_MOST_RESTARTS = 8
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

    @property
    def roots(self) -> set[str]:
        """The commits that have a name."""
        return {*self.branches.values(), *self.tags.values(), *(view.commit for view in self.views.values())}

    def following(self, **changes: Any) -> Refs:
        return replace(self, sequence=self.sequence + 1, id=new_id(), **changes)


def key_of(sequence: int) -> str:
    # Inverted, so that the newest entry is the first key of a listing.
    return f"refs/{_LAST_SEQUENCE - sequence:012d}"


def sequence_of(key: str) -> int:
    return _LAST_SEQUENCE - int(key.removeprefix("refs/"))


def read_refs(store: Store, sequence: int) -> Refs:
    refs = store.read_record(key_of(sequence), _refs_from_json)
    if refs.sequence != sequence:
        raise CorruptionError(f"{store.url}/{key_of(sequence)} holds another entry of the log")
    if unknown := set(refs.features) - _KNOWN_FEATURES:
        raise UnsupportedError(f"{store.url} needs the features {sorted(unknown)}", hint="Upgrade TQL.")
    return refs


def listed_sequence(store: Store) -> int | None:
    key = store.first_key("refs", REFS_KEY.fullmatch)
    return None if key is None else sequence_of(key)


def hinted_sequence(store: Store) -> int | None:
    """An entry that is known to exist. Listing a folder costs in proportion to its size, and this does not."""
    if store.is_bucket:
        return None
    try:
        return store.read_record(HINT_KEY, int)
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
            hint="tql.create(url, overwrite=True) starts it afresh, and deletes what is left of it.",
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
        and _bytes_at(store, key_of(known.sequence)) == records.seal(vars(known))
    )


def _bytes_at(store: Store, key: str) -> bytes | None:
    try:
        return store.provider.get(key)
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
    """Append the entry to the log, after all that it names. False means that another writer took its place."""
    store.uploads.finish()
    # A provider that lost its reply and tried again finds this very entry there.
    if not (
        store.provider.put_if_absent(key_of(refs.sequence), [records.seal(vars(refs))]) or is_published(store, refs)
    ):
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


def _refs_from_json(body: dict[str, Any]) -> Refs:
    branches, tags = ({name: checked_id(id_) for name, id_ in body[kind].items()} for kind in ("branches", "tags"))
    if MAIN not in branches:
        raise ValueError(f"there is no branch {MAIN}")
    views = {name: ViewRef(*map(checked_id, ids)) for name, ids in body["views"].items()}
    grafts = {child: tuple(map(checked_id, parents)) for child, parents in body["grafts"].items()}
    features = tuple(map(str, body["features"]))
    return Refs(
        body["dataset"], body["sequence"], branches, tags, views, grafts, int(body["cutoff"]), features, body["id"]
    )
