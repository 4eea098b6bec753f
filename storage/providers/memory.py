"""Objects in this process's memory, under `mem://name`. They last until the process ends."""

from __future__ import annotations

from collections.abc import Iterator

from tql.storage.providers.provider import ObjectInfo, Parts, Provider

_OBJECTS_BY_URL: dict[str, dict[str, bytes]] = {}


class MemoryProvider(Provider):
    def __init__(self, url: str) -> None:
        self.url = url.rstrip("/")

    @property
    def _objects(self) -> dict[str, bytes]:
        # Looked up on each use, so that a pickled handle carries the name and not the data.
        return _OBJECTS_BY_URL.setdefault(self.url, {})

    def get(self, key: str, start: int = 0, stop: int | None = None) -> bytes:
        try:
            return self._objects[key][start:stop]
        except KeyError:
            raise self.missing(key) from None

    def put(self, key: str, parts: Parts) -> None:
        self._objects[key] = b"".join(parts)

    def put_if_absent(self, key: str, parts: Parts) -> bool:
        # Equal bytes can be one object (b"" always is), so identity alone cannot name the winner.
        data, objects = b"".join(parts), self._objects
        return key not in objects and objects.setdefault(key, data) is data

    def objects(self, folder: str = "") -> Iterator[ObjectInfo]:
        prefix, objects = f"{folder}/" if folder else "", self._objects.copy()
        return iter(sorted(ObjectInfo(key, len(data)) for key, data in objects.items() if key.startswith(prefix)))

    def delete(self, key: str) -> None:
        self._objects.pop(key, None)


class PrivateProvider(MemoryProvider):
    """Objects that have no name in the process, and are freed with the last store that uses them."""

    def __init__(self, objects: dict[str, bytes]) -> None:
        self.url, self._own = "memory", objects

    @property
    def _objects(self) -> dict[str, bytes]:
        return self._own
