"""One handle's access to a dataset's objects: their keys, the open chunks, and the I/O counts."""

from __future__ import annotations

import weakref
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from tql.storage import records
from tql.storage.chunks.chunk import Chunk
from tql.storage.chunks.packing import pack_chunk
from tql.storage.codecs.links import LinkedFiles
from tql.storage.columns.column import Column
from tql.storage.columns.encoded import EncodedColumn
from tql.storage.errors import CorruptionError
from tql.storage.ids import new_id
from tql.storage.index.entries import ChunkEntry, Entry, PageEntry, entry_from_json, entry_to_json
from tql.storage.index.statistics import blocks_of
from tql.storage.locking import Locked
from tql.storage.providers.provider import MissingObjectError, Parts, Provider

T = TypeVar("T")

_MOST_OPEN_CHUNKS = 4096  # each is a memory map, of which Linux allows a process 65,530
_MOST_HEADER_BYTES = 512 << 20


@dataclass(frozen=True)
class IoStats:
    """Reads so far by one handle and its views. Bytes used from a mapped file count each time."""

    requests: int
    bytes_read: int


class Store(Locked):
    def __init__(self, provider: Provider) -> None:
        super().__init__()
        self.provider, self.url = provider, provider.url
        self.links = LinkedFiles(None)
        self._requests = self._bytes_read = self._header_bytes = 0
        self._chunks: OrderedDict[str, Chunk] = OrderedDict()
        self._pages: dict[str, tuple[Entry, ...]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, (self.provider,)

    def io_stats(self) -> IoStats:
        return IoStats(self._requests, self._bytes_read)

    def _count(self, size: int, requests: int = 0) -> None:
        with self._lock:
            self._bytes_read += size
            self._requests += requests

    def get(self, key: str) -> bytes:
        self._count(0, requests=1)
        data = self.provider.get(key)
        self._count(len(data))
        return data

    def first_key(self, folder: str, accept: Callable[[str], object] = bool) -> str | None:
        self._count(0, requests=1)
        return next(filter(accept, self.provider.list(folder)), None)

    def read_record(self, key: str, parse: Callable[[Any], T]) -> T:
        return records.unseal(self.get(key), f"{self.url}/{key}", parse)

    def write(self, key: str, parts: Parts) -> None:
        self.provider.put(key, parts)

    def write_chunk(self, tensor_id: str, column: Column | EncodedColumn) -> ChunkEntry:
        packed, name = pack_chunk(column), new_id()
        self.write(f"tensors/{tensor_id}/chunks/{name}", packed.parts)
        return ChunkEntry(len(column), name, packed.size, packed.header_size, packed.header_checksum, blocks_of(column))

    def open_chunk(self, tensor_id: str, entry: ChunkEntry, check: Callable[[Chunk], None]) -> Chunk:
        """The chunk, kept open for later reads. `check` sees it once, before anyone reads it."""
        key = f"tensors/{tensor_id}/chunks/{entry.chunk}"
        with self._lock:
            if key in self._chunks:
                self._chunks.move_to_end(key)
                return self._chunks[key]
            self._requests += 1
        try:
            data = self.provider.map(key)
        except MissingObjectError:
            raise self._lost(key) from None
        chunk = Chunk(data, entry, f"{self.url}/{key}", _WeakCounter(self))
        check(chunk)
        with self._lock:
            if self._chunks.setdefault(key, chunk) is chunk:
                self._header_bytes += chunk.memory
            while len(self._chunks) > _MOST_OPEN_CHUNKS or self._header_bytes > _MOST_HEADER_BYTES:
                self._header_bytes -= self._chunks.popitem(last=False)[1].memory
        return chunk

    def write_page(self, tensor_id: str, entries: Sequence[Entry], height: int) -> PageEntry:
        record, name = records.seal([entry_to_json(entry) for entry in entries]), new_id()
        self.write(f"tensors/{tensor_id}/index/{name}", [record])
        return PageEntry(sum(entry.rows for entry in entries), name, height, records.checksum_of(record))

    def read_page(self, tensor_id: str, entry: PageEntry) -> tuple[Entry, ...]:
        key = f"tensors/{tensor_id}/index/{entry.page}"
        if key not in self._pages:
            try:
                record = self.get(key)
            except MissingObjectError:
                raise self._lost(key) from None
            entries = records.unseal(record, f"{self.url}/{key}", lambda body: tuple(map(entry_from_json, body)))
            if records.checksum_of(record) != entry.checksum:
                raise CorruptionError(f"{self.url}/{key} is not the page that was written there")
            self._pages[key] = entries
        return self._pages[key]

    def _lost(self, key: str) -> CorruptionError:
        hint = "A mem:// dataset exists only in the process that wrote it." if self.url.startswith("mem:") else None
        return CorruptionError(f"{self.url}/{key} is missing", hint=hint)


class _WeakCounter:
    """Lets a chunk count its reads without a cycle, so that maps go as soon as their handle does."""

    def __init__(self, store: Store) -> None:
        self._store = weakref.ref(store)

    def __call__(self, size: int) -> None:
        if store := self._store():
            store._count(size)
