"""A cache in this process's memory. It belongs to one handle, and so to one dataset."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Collection

from tql.storage.providers.cache import Cache, Extent
from tql.storage.providers.provider import Provider

_ENTRY_BYTES = 512  # about what Python needs to hold an entry, so that tiny ones are bounded too


class MemoryCache(Cache):
    # A fork may catch another thread between two steps, so neither table relies on the other being in step.
    def __init__(self, inner: Provider, bound: int) -> None:
        super().__init__(inner, bound)
        self._oldest_first: OrderedDict[tuple[str, Extent], bytes] = OrderedDict()
        self._by_key: dict[str, set[Extent]] = {}
        self._used = 0

    def __reduce__(self) -> tuple[type[MemoryCache], tuple[Provider, int]]:
        return MemoryCache, (self.inner, self._bound)

    def _extents(self, key: str) -> Collection[Extent]:
        with self._lock:
            return tuple(self._by_key.get(key, ()))

    def _read(self, key: str, extent: Extent, start: int, stop: int) -> bytes | None:
        with self._lock:
            data = self._oldest_first.get((key, extent))
            if data is None:
                return None
            self._oldest_first.move_to_end((key, extent))
        return data[start - extent.start : stop - extent.start]

    def _keep(self, key: str, extent: Extent, data: bytes) -> None:
        cost = len(data) + _ENTRY_BYTES
        if cost > self._bound:
            return
        with self._lock:
            self._drop(key, extent)
            while self._oldest_first and self._used + cost > self._bound:
                self._drop(*next(iter(self._oldest_first)))
            self._oldest_first[key, extent] = data
            self._by_key.setdefault(key, set()).add(extent)
            self._used += cost

    def _drop(self, key: str, extent: Extent) -> None:
        with self._lock:
            if (data := self._oldest_first.pop((key, extent), None)) is not None:
                self._used -= len(data) + _ENTRY_BYTES
            extents = self._by_key.get(key, set())
            extents.discard(extent)
            if not extents:
                self._by_key.pop(key, None)
