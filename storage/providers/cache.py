"""A provider that keeps the ranges which were read through it. Subclasses say where they are kept."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Collection
from typing import NamedTuple

from tql.storage.locking import Locked
from tql.storage.providers.provider import Parts, Provider
from tql.storage.providers.wrapping import WrappingProvider

# What is written under these never changes, so a copy of it is never out of date.
_IMMUTABLE = ("tensors/", "commits/")


class Extent(NamedTuple):
    """A kept range of an object. Ranges are kept as they were asked for, so a miss reads nothing extra."""

    start: int
    stop: int
    is_last: bool
    """Whether the object is known to have no bytes from `stop` on."""

    @property
    def reach(self) -> float:
        """Up to where it answers a read."""
        return math.inf if self.is_last else self.stop


class Cache(WrappingProvider, Locked):
    def __init__(self, inner: Provider, bound: int) -> None:
        WrappingProvider.__init__(self, inner)
        Locked.__init__(self)
        self.is_remote = True
        self._bound = bound

    @abstractmethod
    def _extents(self, key: str) -> Collection[Extent]: ...

    @abstractmethod
    def _read(self, key: str, extent: Extent, start: int, stop: int) -> bytes | None:
        """The object's bytes in a range within the extent, or None if they are gone or damaged."""

    @abstractmethod
    def _keep(self, key: str, extent: Extent, data: bytes) -> None:
        """Keep the bytes if they fit, at the cost of those that were used longest ago."""

    @abstractmethod
    def _drop(self, key: str, extent: Extent) -> None: ...

    def get(self, key: str, start: int = 0, stop: int | None = None) -> bytes:
        end = math.inf if stop is None else stop
        if not key.startswith(_IMMUTABLE) or end <= start:
            return self.inner.get(key, start, stop)
        extents, found, position = set(self._extents(key)), [], start
        while covering := [each for each in extents if each.start <= position < each.reach]:
            extent = max(covering, key=lambda each: each.reach)
            data = self._read(key, extent, min(position, extent.stop), int(min(end, extent.stop)))
            if data is None:
                self._drop(key, extent)
                extents.remove(extent)
                continue
            found.append(data)
            if extent.reach >= end:
                return b"".join(found)
            position = extent.stop
        # One request for all the rest, even if parts of it are here: a request costs more than its bytes.
        data = self.inner.get(key, position, stop)
        fetched = Extent(position, position + len(data), is_last=position + len(data) < end)
        if len(data) < self._bound:
            for extent in extents:
                if fetched.start <= extent.start and extent.reach <= fetched.reach:
                    self._drop(key, extent)
            self._keep(key, fetched, data)
        return b"".join([*found, data])

    def map(self, key: str) -> memoryview:
        return memoryview(self.get(key))

    def put(self, key: str, parts: Parts) -> None:
        self.inner.put(key, parts)
        self._drop_all(key)

    def delete(self, key: str) -> None:
        self.inner.delete(key)
        self._drop_all(key)

    def forget(self, key: str) -> None:
        self.inner.forget(key)
        self._drop_all(key)

    def _drop_all(self, key: str) -> None:
        for extent in self._extents(key):
            self._drop(key, extent)
