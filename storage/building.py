"""Filling a new dataset. Its place gets the whole of it, or stays as it was."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from tql.storage.commits.commit import Commit
from tql.storage.commits.heads import Head
from tql.storage.commits.refs import MAIN, Refs
from tql.storage.commits.version import Version
from tql.storage.errors import StorageError
from tql.storage.lifecycle import check_vacant, create_dataset, remove_dataset, replace_dataset
from tql.storage.store import Store
from tql.storage.upkeep.collection import cutoff_now
from tql.storage.versions.transaction import Transaction


def building(store: Store, overwrite: bool, message: str) -> AbstractContextManager[Transaction]:
    """An empty transaction to write to. It is committed when the block ends."""
    return _replacing(store, message) if check_vacant(store, overwrite) else _creating(store, message)


@contextmanager
def _creating(store: Store, message: str) -> Iterator[Transaction]:
    folders = [] if "://" in store.url else [Path(store.url), *Path(store.url).parents]
    new_folders = [folder for folder in folders if not os.path.lexists(folder)]
    transaction = Transaction(store, create_dataset(store, overwrite=False))
    try:
        yield transaction
        transaction.commit(message)
    except BaseException:
        with suppress(StorageError, OSError):  # the first error is the one to report
            transaction.discard()
            remove_dataset(store)
            for folder in new_folders:
                folder.rmdir()
        raise


@contextmanager
def _replacing(store: Store, message: str) -> Iterator[Transaction]:
    """Build beside the old dataset's objects, whose random names cannot clash, then switch with one write."""
    cutoff = cutoff_now()
    unpublished = Commit("", (), "", datetime.now(UTC), 0, Version.empty())
    transaction = Transaction(store, Head(unpublished, Refs("", 0, {}, cutoff=cutoff), MAIN))
    draft = transaction.draft
    try:
        yield transaction
        version = draft.version()
    except BaseException:
        with suppress(StorageError):
            transaction.discard()
            store.for_each(store.provider.delete, list(draft.writer.chunk_keys()))
        raise
    try:
        replace_dataset(draft.writer, version, message, cutoff)
    finally:
        transaction.discard()
