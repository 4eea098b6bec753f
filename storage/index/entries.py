"""The entries of a tensor's index. Each covers the next `rows` rows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from tql.storage.columns.column import Column
from tql.storage.columns.encoded import EncodedColumn
from tql.storage.ids import checked_id
from tql.storage.index.statistics import Block


@dataclass(frozen=True)
class ChunkEntry:
    rows: int
    chunk: str
    size: int
    header_size: int
    header_checksum: str
    blocks: tuple[Block, ...]


@dataclass(frozen=True)
class NullEntry:
    """Rows with no chunk, which are NULL."""

    rows: int


@dataclass(frozen=True)
class RunEntry:
    """Integer vectors that need no chunk: row i is `first + i * step`. Row ids and repeated shapes."""

    rows: int
    first: tuple[int, ...]
    step: tuple[int, ...]

    def continues_into(self, other: RunEntry) -> bool:
        following = tuple(first + self.rows * step for first, step in zip(self.first, self.step, strict=True))
        return (other.first, other.step) == (following, self.step)


@dataclass(frozen=True)
class PageEntry:
    """Further entries, in an object of their own that commits share."""

    rows: int
    page: str
    height: int
    checksum: str


@dataclass(frozen=True, eq=False)
class HeldEntry:
    """Uncommitted rows that are still in memory. Never stored."""

    rows: int
    column: Column | EncodedColumn

    def __post_init__(self) -> None:
        if isinstance(self.column, Column):
            self.column.values.flags.writeable = False  # readers share this array

    def __reduce__(self) -> tuple[Any, ...]:
        return HeldEntry, (self.rows, self.column)  # an unpickled array is writable again


Entry = ChunkEntry | NullEntry | RunEntry | PageEntry | HeldEntry


def entry_to_json(entry: Entry) -> dict[str, Any]:
    assert not isinstance(entry, HeldEntry)
    return dict(vars(entry))


def entry_from_json(record: dict[str, Any]) -> Entry:
    rows = record["rows"]
    if type(rows) is not int or rows < 1:
        raise ValueError(f"an index entry has {rows!r} rows")
    if "chunk" in record:
        blocks = tuple(Block(*block) for block in record["blocks"])
        if sum(block.rows for block in blocks) != rows:
            raise ValueError("a chunk's statistics do not cover its rows")
        sizes = int(record["size"]), int(record["header_size"])
        return ChunkEntry(rows, checked_id(record["chunk"]), *sizes, record["header_checksum"], blocks)
    if "page" in record:
        return PageEntry(rows, checked_id(record["page"]), int(record["height"]), record["checksum"])
    if "first" in record:
        return RunEntry(rows, tuple(map(int, record["first"])), tuple(map(int, record["step"])))
    return NullEntry(**record)  # any other key is an error, so that an unknown kind never reads as NULL
