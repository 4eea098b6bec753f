"""One handle's access to a dataset's objects: their keys, the open chunks and pages, and the I/O counts."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from xxhash import xxh3_64_hexdigest

from tql.storage import records
from tql.storage.allowance import Allowance
from tql.storage.chunks.chunk import Chunk
from tql.storage.chunks.open_chunks import OpenChunks
from tql.storage.chunks.payload import ChunkSource
from tql.storage.codecs.links import LinkedFiles
from tql.storage.errors import CorruptionError, StorageError
from tql.storage.index.entries import ChunkRef, Node, PageEntry
from tql.storage.index.pages import page_bytes, parse_page
from tql.storage.index.tree import Pages
from tql.storage.locking import Locked
from tql.storage.providers.caching import with_caches
from tql.storage.providers.counting import CountingProvider
from tql.storage.providers.provider import MissingObjectError, Provider
from tql.storage.transfers import Uploads, side_by_side

T = TypeVar("T")
Item = TypeVar("Item")

_FETCHED_WHOLE = 256 << 10  # a smaller chunk costs less to fetch at once than a second request does
_PAGES_OF_AN_AGE = 64


@dataclass(frozen=True)
class IoStats:
    """Reads so far by one handle and its views. Mapped bytes count at each use, and cached ones never."""

    requests: int
    bytes_read: int


class _Tally(Locked):
    def __init__(self) -> None:
        super().__init__()
        self.requests = self.bytes_read = 0

    def __call__(self, size: int, requests: int = 0) -> None:
        with self._lock:
            self.bytes_read += size
            self.requests += requests


def chunk_key(tensor_id: str, chunk: ChunkRef) -> str:
    return f"tensors/{tensor_id}/chunks/{chunk.name}"


def page_key(tensor_id: str, page: str) -> str:
    return f"tensors/{tensor_id}/index/{page}"


class Store:
    def __init__(
        self, provider: Provider, storage_options: Mapping[str, Any] | None = None, allowance: Allowance | None = None
    ) -> None:
        self.url, self.storage_options = provider.url, storage_options
        self.origin, self._tally = provider, _Tally()
        self.is_bucket = provider.is_remote
        """Of the place itself. Behind a cache, a folder is read as a bucket is."""
        self.provider: Provider = CountingProvider(provider, self._tally)
        self.uploads, self.links = Uploads(provider), LinkedFiles(storage_options, allowance)
        self._cache: tuple[str, Any] | None = None
        self._chunks = OpenChunks()
        self._opening: dict[tuple[int, str], threading.Lock] = {}
        self._pages: dict[str, Node] = {}
        self._older_pages: dict[str, Node] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        self.uploads.finish()  # another process can read only what is in the store
        return Store, (self.origin, self.storage_options, self.links.allowance.for_another_process()), self._cache

    def __setstate__(self, cache: tuple[str, Any]) -> None:
        self.use_cache(*cache)

    def use_cache(self, dataset_id: str, cache: Any) -> None:
        self._cache, self.provider = (dataset_id, cache), with_caches(self.provider, dataset_id, cache)

    def afresh(self) -> Store:
        """Access to the same objects that trusts nothing read so far, and no cache."""
        return Store(self.origin, self.storage_options, self.links.allowance)

    def allowing(self, allowance: Allowance) -> Store:
        """This store, whose links may now lead there too."""
        self.links.allowance |= allowance
        return self

    def io_stats(self) -> IoStats:
        return IoStats(self._tally.requests, self._tally.bytes_read)

    def for_each(self, work: Callable[[Item], T], items: Sequence[Item]) -> list[T]:
        """`map`, with the requests of a remote store side by side."""
        return side_by_side(work, items) if self.provider.is_remote else [work(item) for item in items]

    def first_key(self, folder: str, accept: Callable[[str], object] = bool) -> str | None:
        return next(filter(accept, self.provider.list(folder)), None)

    def open_chunk(
        self, tensor_id: str, ref: ChunkRef, rows: int, check: Callable[[Chunk], None], is_all_needed: bool = False
    ) -> Chunk:
        """The chunk, kept open for later reads. `check` sees it each time, as another version may have opened it."""
        key = chunk_key(tensor_id, ref)
        if (chunk := self._chunks.get(key)) is None:
            chunk = self._opened_once(key, partial(self._opened, tensor_id, ref, rows, is_all_needed))
        if chunk.rows != rows:
            raise chunk.damaged("it is not the chunk that the index describes")
        check(chunk)
        return chunk

    def _opened_once(self, key: str, open_chunk: Callable[[], Chunk]) -> Chunk:
        # Threads that want one chunk wait for one header. A fork must not wait for a thread of its parent.
        try:
            with self._opening.setdefault(ticket := (os.getpid(), key), threading.Lock()):
                return self._chunks.get(key) or open_chunk()
        finally:
            self._opening.pop(ticket, None)

    def is_loaded(self, tensor_id: str, ref: ChunkRef) -> bool:
        chunk = self._chunks.get(chunk_key(tensor_id, ref))
        return chunk is not None and chunk.is_loaded

    def share_chunk(self, tensor_id: str, ref: ChunkRef, chunk: Chunk) -> None:
        self._chunks.share(chunk_key(tensor_id, ref), chunk)

    def _opened(self, tensor_id: str, ref: ChunkRef, rows: int, is_all_needed: bool) -> Chunk:
        key = chunk_key(tensor_id, ref)
        growth, fetch, on_use = _Growth(self._chunks, key), None, self._tally
        if (pending := self.uploads.pending(key)) is not None:
            start, growth.early = memoryview(pending), len(pending)
        elif self.provider.is_remote:
            fetch, on_use = partial(_needed_range, self.provider, key), _Tally()  # the provider counts these bytes
            header = None if is_all_needed else self._chunks.header(key)
            start = memoryview(header or fetch(0, _first_request(ref, is_all_needed)))
            growth.early = len(start)
        else:
            with needed(self.url, key):
                start = self.provider.map(key)
        forget = partial(_forget, weakref.ref(self._chunks), self.provider, key)
        source = ChunkSource(f"{self.url}/{key}", start, fetch, on_use, growth, forget)
        chunk = Chunk(source, f"{tensor_id}/{ref.name}", rows)
        if fetch is not None:
            self._chunks.keep_header(key, bytes(chunk.header))
        return self._chunks.add(key, chunk, growth.early)

    def close_deleted_chunks(self, is_urgent: bool = False) -> None:
        """A file that gc has deleted takes room on the disk for as long as it is mapped."""
        if self.provider.is_remote:
            return
        with suppress(StorageError):  # a read will report it
            for key in self._chunks.to_review(is_urgent):
                try:
                    self.origin.size(key)
                except MissingObjectError:
                    self._chunks.forget(key)

    def pages_of(self, tensor_id: str) -> Pages:
        return partial(self._read_page, tensor_id)

    def write_page(self, tensor_id: str, name: str, node: Node) -> PageEntry:
        data = page_bytes(node)
        self.uploads.start(page_key(tensor_id, name), [data])
        self._pages[page_key(tensor_id, name)] = node
        return PageEntry(node.rows, name, node.height, xxh3_64_hexdigest(data))

    def age_pages(self) -> None:
        """As the handle moves to another version. Pages that it has long not used go, and one version's all fit."""
        if len(self._pages) > _PAGES_OF_AN_AGE:
            self._older_pages, self._pages = self._pages, {}

    def _read_page(self, tensor_id: str, entry: PageEntry) -> Node:
        key = page_key(tensor_id, entry.page)
        node = self._pages.get(key) or self._older_pages.get(key) or self._fetched_page(key, entry)
        if node.rows != entry.rows or node.height != entry.height:
            raise CorruptionError(f"{self.url}/{key} is malformed: it does not fit its place in the index")
        self._pages[key] = node
        return node

    def _fetched_page(self, key: str, entry: PageEntry) -> Node:
        with needed(self.url, key):
            data = self.uploads.pending(key) or self.provider.get(key)
        if xxh3_64_hexdigest(data) != entry.checksum:
            self.provider.forget(key)
            raise CorruptionError(f"{self.url}/{key} is damaged: it does not match its checksum")
        with records.well_formed(f"{self.url}/{key}"):
            return parse_page(data, entry.height, f"{self.url}/{key}")


@contextmanager
def needed(url: str, key: str) -> Iterator[None]:
    """Around the reading of an object that a version names, and that must therefore exist."""
    try:
        yield
    except MissingObjectError:
        hint = (
            "If the dataset was moved or dropped, or this version was expired and collected, open it again."
            " Otherwise verify() lists what is lost."
        )
        if url.startswith("mem:"):
            hint = f"A mem:// dataset exists only in the process that wrote it. {hint}"
        raise CorruptionError(f"{url}/{key} is missing", hint=hint) from None


def _needed_range(provider: Provider, key: str, start: int, stop: int) -> bytes:
    with needed(provider.url, key):
        return provider.get(key, start, stop)


def _forget(open_chunks: weakref.ref[OpenChunks], provider: Provider, key: str) -> None:
    """The next read starts afresh: the bytes may have been spoilt on their way, or the file may be restored."""
    provider.forget(key)
    if (chunks := open_chunks()) is not None:
        chunks.forget(key)


def _first_request(ref: ChunkRef, is_all_needed: bool) -> int:
    return ref.header_size + (ref.size if is_all_needed or ref.size <= _FETCHED_WHOLE else 0)


class _Growth:
    """Lets a chunk report the memory that it takes without a cycle, so that maps go as soon as their handle does."""

    def __init__(self, chunks: OpenChunks, key: str) -> None:
        self._chunks, self._key = weakref.ref(chunks), key
        self.early = 0
        """What it took before it was among the open chunks."""

    def __call__(self, size: int) -> None:
        if not ((chunks := self._chunks()) and chunks.grow(self._key, size)):
            self.early += size
