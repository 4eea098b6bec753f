"""Handing a table's items to the job, with the work that turns each into the planned tensors' rows."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import pyarrow as pa

from tql.importers.job import Columns, Faulty, Item, Job, Part, Skipped
from tql.importers.places import Place
from tql.importers.tables.converting import Conversion, Origin
from tql.importers.tables.fetching import Fetcher
from tql.importers.tables.planning import Planned
from tql.importers.tables.schema import Piece, Read
from tql.storage.errors import Error

Value = TypeVar("Value")

PIECE_BYTES = 16 << 20
_ADDRESSES_AT_ONCE = 512
_USUAL_FILE_BYTES = 64 << 10


def add_planned(
    job: Job,
    tensors: Sequence[Planned],
    items: Iterable[Item],
    read: Read,
    total: int | None = None,
    unit: str = "rows",
    can_resume: bool = True,
) -> None:
    """`read` gives Arrow tables with the planned columns, or `Columns`, whose other names become tensors too."""
    named = frozenset(job.options["tensors"])
    conversion = Conversion(tensors, Fetcher.of(job.options, job.storage_options), named)
    placed = _with_origins(job, items, unit == "rows")
    if any(each.form == "addresses" for each in tensors):
        placed, read = _in_small_items(placed, partial(_chosen_pieces, read, tensors)), held_piece
        total, unit = total if unit == "rows" else None, "rows"
    job.add(placed, partial(_build, read, conversion), total, unit, can_resume)
    for each in tensors:
        if each.form == "paths" and each.arguments["hidden"] and job.dataset._draft().specs[each.name].rank is None:
            job.dataset.delete_tensor(each.name)  # no file had a name


def _with_origins(job: Job, items: Iterable[Item], counts_rows: bool) -> Iterator[Item]:
    """Rows are numbered within their file, or within their item if it is not known how many came before."""
    is_place = isinstance(job.source, Place)
    for files, run in itertools.groupby(items, lambda item: [file.path for file in item.files[:1]]):
        row = 0
        for item in run:
            name = files[0] if files else str(job.source) if is_place else "the source"
            folder = item.files[0].parent if files else job.source.parent if is_place else Place(os.getcwd())
            origin = Origin(name, row, folder) if counts_rows else Origin(item.name, 0, folder)
            yield item._replace(data=(origin, item.data))
            row += item.count


def _in_small_items(items: Iterable[Item], read: Read) -> Iterator[Item]:
    """A row group of addresses is hours of work. So the table is read here, and workers get a few rows at a time."""
    for item in items:
        origin, data = item.data
        try:
            for piece in pieces_of(read(data)):
                if isinstance(piece, Faulty | Skipped):
                    yield Item(piece.name, (origin, Held(piece)), item.files, size=0, count=0)
                    continue
                for part in _slices(piece, _ADDRESSES_AT_ONCE):
                    rows = row_count(part)
                    name = f"{origin.name}, the batch at row {origin.first_row}"
                    yield Item(name, (origin, Held(part)), item.files, rows * _USUAL_FILE_BYTES, rows)
                    origin = origin.after(rows)
        except Error as error:
            error = error if item.name in error.message else error.within(item.name)
            yield Item(item.name, (origin, Held(Faulty(item.name, error))), item.files, size=0, count=0)


def _chosen_pieces(read: Read, tensors: Sequence[Planned], data: Any) -> Iterator[Piece]:
    names = list(dict.fromkeys(each.column for each in tensors))
    return (piece.select(names) if isinstance(piece, pa.Table) else piece for piece in pieces_of(read(data)))


def _build(read: Read, conversion: Conversion, placed: tuple[Origin, Any]) -> Iterator[Part]:
    origin, data = placed
    for piece in _chosen_pieces(read, conversion.tensors, data):
        if isinstance(piece, Faulty | Skipped):
            yield piece
            origin = origin.after(1)  # a fault of more than one row is the last of its item
            continue
        for part in bounded(piece) if isinstance(piece, pa.Table) else [piece]:
            columns = part if isinstance(part, Mapping) else dict(zip(part.column_names, part.columns, strict=True))
            if rows := row_count(part):
                yield from conversion.parts(columns, rows, origin)
                origin = origin.after(rows)


def pieces_of(read: Piece | Iterable[Piece]) -> Iterable[Piece]:
    return [read] if isinstance(read, pa.Table | Columns | Faulty | Skipped) else read


def row_count(piece: pa.Table | Columns) -> int:
    return len(piece) if isinstance(piece, pa.Table) else max(map(len, piece.values()), default=0)


def piece_bytes(columns: int) -> int:
    """More for a wide table, since each column of a piece has a cost of its own."""
    return PIECE_BYTES * min(4, 1 + columns // 128)


def bounded(table: pa.Table) -> Iterator[pa.Table]:
    """In slices that are not too large to copy."""
    size, usual = table.get_total_buffer_size(), piece_bytes(table.num_columns)
    size = table.nbytes if size > 2 * usual else size  # exact for a slice, but slower
    return _slices(table, len(table) if size <= 2 * usual else len(table) * usual // size)


def _slices(piece: pa.Table | Columns, step: int) -> Iterator[Any]:
    for start in range(0, row_count(piece), step := max(1, step)):
        if isinstance(piece, pa.Table):
            yield piece.slice(start, step)
        else:
            yield Columns({name: values[start : start + step] for name, values in piece.items()})


@dataclass(frozen=True)
class Held:
    """An item's data that is in memory already."""

    piece: Piece

    def __reduce__(self) -> tuple[Any, ...]:
        # A slice of an Arrow array would be pickled with all of that array.
        if isinstance(self.piece, pa.Table):
            return Held, (_compact(self.piece),)
        if not isinstance(self.piece, Columns):
            return Held, (self.piece,)
        arrow = {name: each for name, each in self.piece.items() if isinstance(each, pa.Array | pa.ChunkedArray)}
        return Held, (
            Columns(self.piece | {name: _compact(pa.table([each], ["x"]))[0] for name, each in arrow.items()}),
        )


def _compact(table: pa.Table) -> pa.Table:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return pa.ipc.open_stream(sink.getvalue()).read_all()


def held_piece(held: Held) -> Piece:
    return held.piece


def peeked(values: Iterable[Value], count: int) -> tuple[list[Value], Iterator[Value]]:
    """The first few, and all."""
    rest = iter(values)
    first = list(itertools.islice(rest, count))
    return first, itertools.chain(first, rest)
