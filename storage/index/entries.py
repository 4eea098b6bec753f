"""The entries of a tensor's index. Each covers the next `rows` rows."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple

from tql.storage.columns.column import Column
from tql.storage.columns.encoded import EncodedColumn
from tql.storage.index.statistics import Block


class ChunkRef(NamedTuple):
    """A writer numbers its chunks, and sizes are `rounded_up`: the index then spends next to nothing on either."""

    writer: str
    number: int
    size: int
    """Of the stored payload."""
    header_size: int

    @property
    def name(self) -> str:
        return f"{self.writer}-{self.number}"


def rounded_up(size: int) -> int:
    """To three significant bits."""
    dropped = max(0, size.bit_length() - 3)
    return -(-size >> dropped) << dropped


@dataclass(frozen=True, slots=True)
class ChunkEntry:
    """The rows from `start` on of a chunk that has `chunk_rows`."""

    rows: int
    chunk: ChunkRef
    raw_size: int
    """What the whole chunk counts against the upper bound."""
    blocks: tuple[Block, ...]
    start: int
    chunk_rows: int


@dataclass(frozen=True, slots=True)
class TiledEntry:
    """One sample, with a chunk of one row for each tile, in C order."""

    shape: tuple[int, ...]
    tile_shape: tuple[int, ...]
    tiles: tuple[ChunkRef, ...]
    original: ChunkRef | None = None
    rows: int = 1


@dataclass(frozen=True, slots=True)
class NullEntry:
    """Rows with no chunk, which are NULL."""

    rows: int


@dataclass(frozen=True, slots=True)
class RunEntry:
    """Integer vectors that need no chunk: row i is `first + i * step`. Row ids, repeated shapes and deletions."""

    rows: int
    first: tuple[int, ...]
    step: tuple[int, ...]

    def at(self, row: int) -> tuple[int, ...]:
        return tuple(first + row * step for first, step in zip(self.first, self.step, strict=True))


@dataclass(frozen=True, eq=False)
class HeldEntry:
    """Uncommitted rows that are still in memory. Never stored."""

    rows: int
    column: Column | EncodedColumn
    raw_size: int

    def __post_init__(self) -> None:
        if isinstance(self.column, Column):
            self.column.values.flags.writeable = False  # readers share this array

    def __reduce__(self) -> tuple[Any, ...]:
        column = self.column
        if isinstance(column, EncodedColumn):  # pickle takes no view of a mapped file
            column = replace(column, files=[bytes(f) if isinstance(f, memoryview) else f for f in column.files])
        return HeldEntry, (self.rows, column, self.raw_size)  # an unpickled array is writable again


@dataclass(frozen=True, slots=True)
class PageEntry:
    """Further entries, in an object of their own that commits share."""

    rows: int
    page: str
    height: int
    checksum: str


@dataclass(frozen=True, eq=False)
class Node:
    """Entries in memory: an index's root or a page's content. As an entry, it is a page that is yet to be written."""

    entries: tuple[Entry, ...] = ()
    height: int = 0

    @cached_property
    def starts(self) -> list[int]:
        """The row at which each entry starts, and then the number of rows."""
        return list(accumulate([entry.rows for entry in self.entries], initial=0))

    @property
    def rows(self) -> int:
        return self.starts[-1]

    @cached_property
    def held(self) -> tuple[HeldEntry, ...]:
        """The held entries at any depth, in order."""
        unwritten = [entry for entry in self.entries if type(entry) in (HeldEntry, Node)]
        return tuple(each for entry in unwritten for each in (entry.held if isinstance(entry, Node) else [entry]))  # type: ignore[misc]


Leaf = ChunkEntry | TiledEntry | NullEntry | RunEntry | HeldEntry
Entry = Leaf | PageEntry | Node


def sliced(leaf: Leaf, start: int, stop: int) -> Leaf:
    """The entry for some of a leaf's rows. Nothing is read or copied."""
    rows = stop - start
    if rows == leaf.rows:
        return leaf
    match leaf:
        case ChunkEntry():
            blocks = tuple(_blocks_between(leaf.blocks, start, stop))
            return ChunkEntry(rows, leaf.chunk, leaf.raw_size, blocks, leaf.start + start, leaf.chunk_rows)
        case RunEntry():
            return RunEntry(rows, leaf.at(start), leaf.step)
        case HeldEntry():
            return HeldEntry(rows, leaf.column.take(range(start, stop)), -(-leaf.raw_size * rows // leaf.rows))
    return NullEntry(rows)


def _blocks_between(blocks: Iterable[Block], start: int, stop: int) -> Iterator[Block]:
    at = 0
    for block in blocks:
        if (rows := min(stop, at + block.rows) - max(start, at)) > 0:
            yield block.part(rows)
        at += block.rows


def joined(*stretches: Sequence[Entry]) -> tuple[Entry, ...]:
    """The entries in order. Where two stretches meet and one entry can describe both sides, it does."""
    result: list[Entry] = []
    for stretch in stretches:
        if result and stretch and (both := _as_one(result[-1], stretch[0])):
            result[-1:] = both, *stretch[1:]
        else:
            result += stretch
    return tuple(result)


def _as_one(left: Entry, right: Entry) -> Entry | None:
    match left, right:
        case NullEntry(), NullEntry():
            return NullEntry(left.rows + right.rows)
        case RunEntry() as run, RunEntry() as more if (more.first, more.step) == (run.at(run.rows), run.step):
            return replace(run, rows=run.rows + more.rows)
        case ChunkEntry() as a, ChunkEntry() as b if a.chunk == b.chunk and a.start + a.rows == b.start:
            return replace(a, rows=a.rows + b.rows, blocks=a.blocks + b.blocks)
    return None


def chunks_of(leaf: Leaf) -> tuple[ChunkRef, ...]:
    if isinstance(leaf, TiledEntry):
        return leaf.tiles if leaf.original is None else (*leaf.tiles, leaf.original)
    return (leaf.chunk,) if isinstance(leaf, ChunkEntry) else ()
