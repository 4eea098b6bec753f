"""Every object that versions name, each once."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from tql.storage.commits.version import TensorVersion
from tql.storage.errors import CorruptionError
from tql.storage.index.entries import ChunkRef, Entry, Node, PageEntry, chunks_of
from tql.storage.store import Store, chunk_key, page_key


class Use(NamedTuple):
    """An entry, where it stands in its tensor, and the object that it names."""

    tensor: TensorVersion
    position: int
    entry: Entry
    chunk: ChunkRef | None = None


class Reach:
    """`on_fault` hears of a page that cannot be read. If it returns, the walk goes on without that page."""

    def __init__(self, store: Store, on_fault: Callable[[Use, CorruptionError], None]) -> None:
        self._store, self.on_fault = store, on_fault
        self.keys: set[str] = set()

    def new_chunks(self, tensor: TensorVersion, node: Node | None = None, offset: int = 0) -> Iterator[Use]:
        """Add the tensor's objects to `keys`, and give the chunks among them that were not there yet."""
        node, tensor_id = node or tensor.index, tensor.spec.id
        for entry, start in zip(node.entries, node.starts, strict=False):
            assert not isinstance(entry, Node)
            if not isinstance(entry, PageEntry):
                chunks = [chunk for chunk in chunks_of(entry) if self._is_new(chunk_key(tensor_id, chunk))]
                yield from (Use(tensor, offset + start, entry, chunk) for chunk in chunks)
            elif self._is_new(page_key(tensor_id, entry.page)):
                try:
                    page = self._store.pages_of(tensor_id)(entry)
                except CorruptionError as error:
                    self.on_fault(Use(tensor, offset + start, entry), error)
                else:
                    yield from self.new_chunks(tensor, page, offset + start)

    def _is_new(self, key: str) -> bool:
        is_new = key not in self.keys
        self.keys.add(key)
        return is_new
