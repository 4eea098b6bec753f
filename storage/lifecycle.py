"""Creating, recognising and removing a dataset."""

from __future__ import annotations

import json
import os
import re

from tql.storage import records
from tql.storage.commits.commit import TensorVersion, write_commit
from tql.storage.commits.history import Head
from tql.storage.commits.refs import MAIN, Refs, publish
from tql.storage.errors import CorruptionError, StorageError, UnsupportedError
from tql.storage.ids import new_id
from tql.storage.providers import provider_for
from tql.storage.providers.provider import MissingObjectError
from tql.storage.schema import ROW_ID, ROW_ID_SPEC
from tql.storage.store import Store

FORMAT_VERSION = 1
_MARKER = "dataset.json"
_OWN_KEY = re.compile(r"refs/\d{12}|commits/[0-9a-f]{24}|tensors/[\w-]+/(chunks|index)/[0-9a-f]{24}")


def create_store(url: str | os.PathLike[str], overwrite: bool) -> tuple[Store, Head]:
    store = Store(provider_for(url))
    if check_vacant(store, overwrite):
        remove_dataset(store)
    dataset_id = new_id()
    marker = records.seal({"format": "tql", "version": FORMAT_VERSION, "id": dataset_id})
    if not store.provider.put_if_absent(_MARKER, [marker]):
        raise StorageError(f"another process is creating a dataset at {store.url}")
    commit = write_commit(store, (), "Create the dataset", 0, {ROW_ID: TensorVersion(ROW_ID_SPEC)})
    refs = Refs(dataset_id, 0, {MAIN: commit.id})
    if not publish(store, refs):
        raise StorageError(f"another process is creating a dataset at {store.url}")
    return store, Head(commit, refs, MAIN)


def check_vacant(store: Store, overwrite: bool) -> bool:
    """Refuse a place where no dataset may be created. True means that an old one must go first."""
    if _is_dataset(store):
        if not overwrite:
            raise StorageError(
                f"a dataset already exists at {store.url}",
                hint="Open it with tql.open, or replace it with overwrite=True.",
            )
        return True
    if (other := store.first_key("")) is not None:
        raise StorageError(
            f"{store.url} holds files that are not a dataset's, such as {other}", hint="Choose a new or empty folder."
        )
    return False


def remove_dataset(store: Store) -> None:
    """Delete the dataset's own objects, and nothing else that lies among them."""
    # The log goes first, oldest entry first, so that an interrupted removal never exposes an older version.
    for folder in ("refs", "commits", "tensors"):
        for key in reversed(list(store.provider.list(folder))):
            if _OWN_KEY.fullmatch(key):
                store.provider.delete(key)
    store.provider.delete(_MARKER)


def open_store(url: str | os.PathLike[str]) -> Store:
    store = Store(provider_for(url))
    try:
        version = store.read_record(_MARKER, lambda body: int(body["version"]))
    except MissingObjectError:
        raise _no_dataset(store) from None
    except CorruptionError:
        if _is_dataset(store):
            raise
        raise _no_dataset(store) from None
    if version > FORMAT_VERSION:
        raise UnsupportedError(
            f"{store.url} has format version {version}, and this TQL reads up to {FORMAT_VERSION}", hint="Upgrade TQL."
        )
    return store


def _is_dataset(store: Store) -> bool:
    """Other tools write a dataset.json too, so the name alone proves nothing."""
    try:
        return bool(json.loads(store.get(_MARKER))["body"]["format"] == "tql")
    except MissingObjectError:
        return False
    except (ValueError, KeyError, TypeError, RecursionError):
        return store.first_key("refs", _OWN_KEY.fullmatch) is not None


def _no_dataset(store: Store) -> StorageError:
    if os.path.isfile(store.url):
        return StorageError(f"no dataset at {store.url}: it is a file, and a dataset is a folder")
    if store.first_key("refs", _OWN_KEY.fullmatch) is not None:
        return CorruptionError(
            f"{store.url}/{_MARKER} is missing or is not TQL's, but the rest of a dataset is there",
            hint="Restore that file from a copy.",
        )
    if store.first_key("") is None:
        return StorageError(
            f"no dataset at {store.url}: nothing is there", hint="Check the path, or make a dataset with tql.create."
        )
    return StorageError(
        f"no dataset at {store.url}: the folder has no {_MARKER} written by TQL",
        hint="To import a folder of images, use tql.ingest(folder, url).",
    )
