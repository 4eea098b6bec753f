"""Reports the reads that reach a provider."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from tql.storage.providers.provider import ObjectInfo, Provider
from tql.storage.providers.wrapping import WrappingProvider


class CountingProvider(WrappingProvider):
    """Calls `count(bytes, requests)` once for each read, also one that fails. Retries and pages are not seen."""

    def __init__(self, inner: Provider, count: Callable[[int, int], None]) -> None:
        super().__init__(inner)
        self._count = count

    def get(self, key: str, start: int = 0, stop: int | None = None) -> bytes:
        data = b""
        try:
            data = self.inner.get(key, start, stop)
        finally:
            self._count(len(data), 1)
        return data

    def size(self, key: str) -> int:
        self._count(0, 1)
        return self.inner.size(key)

    def map(self, key: str) -> memoryview:
        self._count(0, 1)  # only the caller knows which of the mapped bytes it touches
        return self.inner.map(key)

    def objects(self, folder: str = "") -> Iterator[ObjectInfo]:
        self._count(0, 1)
        return self.inner.objects(folder)
