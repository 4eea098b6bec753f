"""The chunks that a handle keeps open, within bounds on their number and on the memory that they hold."""

from __future__ import annotations

from collections import OrderedDict
from weakref import WeakValueDictionary

from tql.storage.chunks.chunk import Chunk
from tql.storage.locking import Locked

_MOST_CHUNKS = 4096  # each is a memory map, of which Linux allows a process 65,530
_MOST_PARSED_BYTES = 512 << 20
_MOST_LOADED_BYTES = 128 << 20
_MOST_HEADER_BYTES = 64 << 20
_FEWEST_FOR_A_REVIEW = 64


class OpenChunks(Locked):
    def __init__(self) -> None:
        super().__init__()
        self._chunks: OrderedDict[str, Chunk] = OrderedDict()
        self._held_elsewhere: WeakValueDictionary[str, Chunk] = WeakValueDictionary()
        self._loaded: dict[str, int] = {}
        self._headers: OrderedDict[str, bytes] = OrderedDict()
        self._parsed_bytes = self._loaded_bytes = self._header_bytes = self._added = 0

    def get(self, key: str) -> Chunk | None:
        with self._lock:
            if key in self._chunks:
                self._chunks.move_to_end(key)
            return self._chunks.get(key) or self._held_elsewhere.get(key)

    def share(self, key: str, chunk: Chunk) -> None:
        """Let the chunk be found for as long as the caller holds it, within a bound of the caller's own."""
        with self._lock:
            self._held_elsewhere[key] = chunk

    def add(self, key: str, chunk: Chunk, loaded: int) -> Chunk:
        """Keep the chunk, unless another thread has opened it meanwhile. Returns the one to use."""
        with self._lock:
            if (kept := self._chunks.setdefault(key, chunk)) is chunk:
                self._parsed_bytes += chunk.memory
                self._loaded[key] = 0
                self._added += 1
                self.grow(key, loaded)
            return kept

    def grow(self, key: str, size: int) -> bool:
        """Note that a chunk holds more payload. False if it is not among the open ones."""
        with self._lock:
            if key not in self._loaded:
                return False
            self._loaded[key] += size
            self._loaded_bytes += size
            while self._chunks and (
                len(self._chunks) > _MOST_CHUNKS
                or self._parsed_bytes > _MOST_PARSED_BYTES
                or self._loaded_bytes > _MOST_LOADED_BYTES
            ):
                self._close(next(iter(self._chunks)))
            return True

    def forget(self, key: str) -> None:
        with self._lock:
            self._header_bytes -= len(self._headers.pop(key, b""))
            self._held_elsewhere.pop(key, None)
            if key in self._chunks:
                self._close(key)

    def to_review(self, is_urgent: bool) -> list[str]:
        """All keys, if so many have been added since the last time that looking at each is cheap beside that."""
        with self._lock:
            if not is_urgent and self._added < max(_FEWEST_FOR_A_REVIEW, len(self._chunks) // 8):
                return []
            self._added = 0
            return list(self._chunks)

    def _close(self, key: str) -> None:
        self._parsed_bytes -= self._chunks.pop(key).memory
        self._loaded_bytes -= self._loaded.pop(key)

    def header(self, key: str) -> bytes | None:
        return self._headers.get(key)

    def keep_header(self, key: str, header: bytes) -> None:
        """A remote header outlives its open chunk, so that reading there again costs one request and not two."""
        with self._lock:
            self._header_bytes += len(header) - len(self._headers.pop(key, b""))
            self._headers[key] = header
            while self._header_bytes > _MOST_HEADER_BYTES:
                self._header_bytes -= len(self._headers.popitem(last=False)[1])
