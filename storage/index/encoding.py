"""Index entries as JSON. A writer's consecutive chunks share one record, with a list for each field."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from typing import Any

from tql.storage.ids import checked_id
from tql.storage.index.entries import (
    ChunkEntry,
    ChunkRef,
    Entry,
    HeldEntry,
    Node,
    NullEntry,
    PageEntry,
    RunEntry,
    TiledEntry,
)
from tql.storage.index.statistics import Block

_RECORD_WEIGHT = 8


def weights_of(entries: Sequence[Entry]) -> list[int]:
    """Roughly what each entry costs to store and to parse, in units of a chunk without bounds in a series."""
    weights = []
    for previous, entry in zip([None, *entries], entries, strict=False):
        weight = 1 if _continues(previous, entry) else _RECORD_WEIGHT
        if isinstance(entry, ChunkEntry) and not _has_only_nulls(entry.blocks):
            weight += 2 * len(entry.blocks)
        weights.append(weight + (2 * len(entry.tiles) if isinstance(entry, TiledEntry) else 0))
    return weights


def entries_to_json(entries: Sequence[Entry]) -> list[dict[str, Any]]:
    records: list[dict[str, Any]] = []
    for previous, entry in zip([None, *entries], entries, strict=False):
        assert not isinstance(entry, HeldEntry | Node)
        if not isinstance(entry, ChunkEntry):
            records.append(asdict(entry))
            continue
        if not _continues(previous, entry):
            records.append({"writer": entry.chunk.writer, "number": entry.chunk.number})
            if entry.rows != entry.chunk_rows:
                records[-1] |= {"start": entry.start, "chunk_rows": entry.chunk_rows}
            records[-1] |= {"rows": [], "size": [], "header_size": [], "raw_size": [], "blocks": []}
        series = records[-1]
        series["rows"].append(entry.rows)
        series["size"].append(entry.chunk.size)
        series["header_size"].append(entry.chunk.header_size)
        series["raw_size"].append(entry.raw_size)
        series["blocks"].append(entry.blocks[0].nulls if _has_only_nulls(entry.blocks) else entry.blocks)
    return records


def _continues(previous: Entry | None, entry: Entry) -> bool:
    return (
        isinstance(previous, ChunkEntry)
        and isinstance(entry, ChunkEntry)
        and (entry.chunk.writer, entry.chunk.number) == (previous.chunk.writer, previous.chunk.number + 1)
        and (previous.rows, entry.rows) == (previous.chunk_rows, entry.chunk_rows)
    )


def _has_only_nulls(blocks: Sequence[Block]) -> bool:
    return len(blocks) == 1 and blocks[0][2:] == (0, None, None)


def entries_from_json(records: Iterable[dict[str, Any]]) -> tuple[Entry, ...]:
    entries = tuple(entry for record in records for entry in _entries_of(record))
    for entry in entries:
        if type(entry.rows) is not int or entry.rows < 1:
            raise ValueError(f"an index entry has {entry.rows!r} rows")
    return entries


def _entries_of(record: dict[str, Any]) -> Iterator[Entry]:
    if "writer" in record:
        yield from _series_of(record)
    elif "tiles" in record:
        yield _tiled_of(record)
    elif "page" in record:
        yield PageEntry(record["rows"], checked_id(record["page"]), int(record["height"]), record["checksum"])
    elif "first" in record:
        yield RunEntry(record["rows"], tuple(map(int, record["first"])), tuple(map(int, record["step"])))
    else:
        yield NullEntry(**record)  # any other key is an error, so that an unknown kind never reads as NULL


def _series_of(record: dict[str, Any]) -> Iterator[ChunkEntry]:
    writer, start = checked_id(record["writer"]), int(record.get("start", 0))
    fields = zip(*(record[name] for name in ("rows", "size", "header_size", "raw_size", "blocks")), strict=True)
    for number, (rows, size, header_size, raw_size, listed) in enumerate(fields, record["number"]):
        blocks = (Block(rows, listed),) if isinstance(listed, int) else tuple(Block(*block) for block in listed)
        chunk_rows = record.get("chunk_rows", rows)
        if sum(block.rows for block in blocks) != rows or not 0 <= start <= chunk_rows - rows:
            raise ValueError("an entry's rows do not match its statistics or its chunk")
        chunk = ChunkRef(writer, number, int(size), int(header_size))
        yield ChunkEntry(rows, chunk, int(raw_size), blocks, start, chunk_rows)


def _tiled_of(record: dict[str, Any]) -> TiledEntry:
    shape, tile_shape = (tuple(map(int, record[name])) for name in ("shape", "tile_shape"))
    tiles = tuple(map(_chunk_of, record["tiles"]))
    if min(*shape, *tile_shape) < 1 or len(tiles) != math.prod(
        -(-length // step) for length, step in zip(shape, tile_shape, strict=True)
    ):
        raise ValueError("a sample's tiles do not cover it")
    return TiledEntry(shape, tile_shape, tiles, record["original"] and _chunk_of(record["original"]))


def _chunk_of(fields: list[Any]) -> ChunkRef:
    return ChunkRef(checked_id(fields[0]), *map(int, fields[1:]))
