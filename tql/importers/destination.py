"""The place that an import writes to. It gets the whole new dataset, or stays as it was."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from tql.handles.dataset import Dataset
from tql.storage.commits.history import find_version
from tql.storage.commits.refs import newest_sequence, publish
from tql.storage.errors import StorageError
from tql.storage.ids import new_id
from tql.storage.lifecycle import check_vacant, create_store, remove_dataset
from tql.storage.providers import provider_for
from tql.storage.providers.local import LocalProvider
from tql.storage.providers.provider import ObjectInfo, Parts, Provider
from tql.storage.store import Store


def building(url: str | os.PathLike[str], overwrite: bool) -> AbstractContextManager[Dataset]:
    """An empty dataset to fill and commit. If the block fails, `url` is left as it was found."""
    target = Store(provider_for(url))
    return _replacing(target) if check_vacant(target, overwrite) else _creating(target)


@contextmanager
def _creating(target: Store) -> Iterator[Dataset]:
    folders = [Path(target.url), *Path(target.url).parents] if isinstance(target.provider, LocalProvider) else []
    new_folders = [folder for folder in folders if not os.path.lexists(folder)]
    store, head = create_store(target.url, overwrite=False)
    try:
        with Dataset(store, head) as dataset:
            yield dataset
    except BaseException:
        with suppress(StorageError, OSError):  # the first error is the one to report
            remove_dataset(store)
            for folder in new_folders:
                folder.rmdir()
        raise


@contextmanager
def _replacing(target: Store) -> Iterator[Dataset]:
    """Build beside the old dataset's objects, whose random names cannot clash, then switch with one write."""
    records, head = create_store(f"mem://ingest-{new_id()}", overwrite=False)
    staging = _Staging(target.provider, records.provider)
    try:
        with Dataset(Store(staging), head) as dataset:
            yield dataset
        for key in records.provider.list("commits"):
            staging.put_in_target(key, [records.get(key)])
    except BaseException:
        with suppress(StorageError):
            for key in staging.written:
                target.provider.delete(key)
        raise
    else:
        _switch(target, records, staging.written)
    finally:
        remove_dataset(records)


def _switch(target: Store, records: Store, new_keys: set[str]) -> None:
    refs = find_version(records, None).refs
    assert refs is not None
    while True:
        # Listed before the switch, so that what other writers add to the new dataset is never among them.
        old_keys = set(target.provider.list()) - new_keys
        newest = newest_sequence(target)
        refs = replace(refs, sequence=0 if newest is None else newest + 1)
        if publish(target, refs):
            break
    markers = {key for key in records.provider.list() if "/" not in key}
    for key in markers:
        target.write(key, [records.get(key)])
    remove_dataset(Store(_Only(target.provider, old_keys - markers)))


class _Through(Provider):
    """Passes each call on to the provider that holds the key."""

    def __init__(self, target: Provider) -> None:
        self._target, self.url = target, target.url

    def _holder(self, key: str) -> Provider:
        return self._target

    def get(self, key: str, start: int = 0, stop: int | None = None) -> bytes:
        return self._holder(key).get(key, start, stop)

    def put(self, key: str, parts: Parts) -> None:
        self._holder(key).put(key, parts)

    def put_if_absent(self, key: str, parts: Parts) -> bool:
        return self._holder(key).put_if_absent(key, parts)

    def objects(self, folder: str = "") -> Iterator[ObjectInfo]:
        return self._holder(folder).objects(folder)

    def delete(self, key: str) -> None:
        self._holder(key).delete(key)


class _Staging(_Through):
    """Tensors go straight to the target. The records that would make them visible are held back."""

    def __init__(self, target: Provider, records: Provider) -> None:
        super().__init__(target)
        self._records = records
        self.written: set[str] = set()

    def _holder(self, key: str) -> Provider:
        return self._target if key.startswith("tensors") else self._records

    def put(self, key: str, parts: Parts) -> None:
        (self.put_in_target if self._holder(key) is self._target else self._records.put)(key, parts)

    def put_in_target(self, key: str, parts: Parts) -> None:
        self.written.add(key)
        self._target.put(key, parts)


class _Only(_Through):
    """Deletes the given keys and no others."""

    def __init__(self, target: Provider, keys: set[str]) -> None:
        super().__init__(target)
        self._keys = keys

    def delete(self, key: str) -> None:
        if key in self._keys:
            self._target.delete(key)
