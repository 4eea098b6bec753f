"""The contract between a dataset and the place that holds its objects."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

from tql.storage.errors import StorageError

Parts = Sequence[bytes | memoryview]
"""An object's bytes in pieces, so that a large one need not be joined before it is written."""


class MissingObjectError(StorageError):
    """Nothing is stored under the key. Callers turn this into what it means for them."""


MissingObjectError.__module__ = __name__  # `tql` does not export it, and pickle must find it


class Provider(ABC):
    """Objects under keys such as "a/b/c". A write is atomic, and durable once it returns."""

    url: str
    """Where the objects are, fit to be shown: it never holds a credential."""

    @abstractmethod
    def get(self, key: str, start: int = 0, stop: int | None = None) -> bytes:
        """The object, or a range of it that is cut short at the object's end."""

    def map(self, key: str) -> memoryview:
        """The whole object as read-only bytes, without a copy where the provider can."""
        return memoryview(self.get(key))

    @abstractmethod
    def put(self, key: str, parts: Parts) -> None: ...

    @abstractmethod
    def put_if_absent(self, key: str, parts: Parts) -> bool:
        """Create the object and return True, or return False and leave the existing one. Either is then durable."""

    @abstractmethod
    def list(self, folder: str = "") -> Iterator[str]:
        """The keys at any depth under a folder, in sorted order."""

    @abstractmethod
    def delete(self, key: str) -> None:
        """Remove the object, if it is there."""

    def missing(self, key: str) -> MissingObjectError:
        return MissingObjectError(f"{self.url}/{key} does not exist")
