"""Parquet files. Opening reads their footers, and each later read fetches one column of one row group."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from tql.federation.files import File
from tql.federation.limits import check_held
from tql.federation.parquet_annotations import annotated
from tql.federation.parquet_footers import (
    Fetched,
    Footer,
    decoded_bytes,
    is_coded_text,
    open_reader,
    read_footer,
    span_of,
)
from tql.federation.parquet_statistics import block_of, nulls_of
from tql.federation.parts import Part, PartedTable
from tql.federation.schemas import check_distinct, converted, leaves_of, unified_types
from tql.storage.errors import CorruptionError
from tql.storage.index.statistics import Block
from tql.storage.transfers import side_by_side

_MOST_AT_ONCE = 512 << 20  # Arrow cannot put more than 2 GiB of bytes or text within a list or a struct
_IN_PIECES = "Import the file first, which reads it in pieces."


class ParquetTable(PartedTable):
    def __init__(self, files: Sequence[File]) -> None:
        self.files = files
        self._footers = dict(enumerate(side_by_side(_read_footer, files)))
        footers = self._footers.values()
        self.types = unified_types(files, ({n: c.type for n, c in footer.columns.items()} for footer in footers))
        self.parts = [part for at, footer in enumerate(footers) for part in _parts_of(at, footer.metadata)]

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_footers": {}}

    def _footer(self, file: int) -> Footer:
        if file not in self._footers:
            self._footers[file] = _read_footer(self.files[file])
        return self._footers[file]

    def _chunk(self, part: Part, name: str) -> pq.ColumnChunkMetaData | None:
        footer = self._footer(part.file)
        if name not in footer.columns:
            return None
        return footer.metadata.row_group(part.number).column(footer.columns[name].chunks.start)

    def read(self, part: Part, name: str) -> pa.ChunkedArray:
        file, footer, wanted = self.files[part.file], self._footer(part.file), self.types[name]
        if (chunk := self._chunk(part, name)) is None:
            return pa.chunked_array([pa.nulls(part.rows, wanted)])
        stored = footer.columns[name]
        size = self.bytes_of(part, name)
        check_held("a row group of it", size, _IN_PIECES)
        span = span_of(chunk, footer.size)
        source = Fetched(file, footer.size, span.start, file.read(span.start, span.stop))
        keeps_codes = stored.annotation is None and is_coded_text(stored.type, chunk)
        try:
            reader = open_reader(source, metadata=footer.metadata, read_dictionary=list(stored.chunks) * keeps_codes)
            if size <= _MOST_AT_ONCE:
                table = reader.read_row_group(part.number, list(stored.chunks), use_threads=False)
            else:
                rows = max(1, part.rows * _MOST_AT_ONCE // size)
                table = pa.Table.from_batches(reader.iter_batches(rows, [part.number], list(stored.chunks), False))
            ((_, values),) = leaves_of(name, table.column(0))
            values.validate(full=True)  # text must be UTF-8, and codes within their dictionary
        except (pa.ArrowException, OSError, ValueError) as error:
            raise CorruptionError(f"its values cannot be decoded: {error}") from None
        if len(values) != part.rows:
            raise CorruptionError(f"a row group has {len(values)} values, but the footer says {part.rows}")
        if stored.annotation is not None:
            values = annotated(values, stored.annotation)
        return values if keeps_codes else converted(values, wanted)

    def block(self, part: Part, name: str) -> Block:
        if (chunk := self._chunk(part, name)) is None:
            return Block(part.rows, part.rows)
        footer = self._footer(part.file)
        if (stored := footer.columns[name]).annotation is not None or not footer.has_statistics:
            return Block(part.rows, self.nulls(part, name))
        return block_of(chunk, part.rows, stored.type, self.types[name])

    def nulls(self, part: Part, name: str) -> int:
        if (chunk := self._chunk(part, name)) is None:
            return part.rows
        footer = self._footer(part.file)
        return nulls_of(chunk, part.rows, footer.columns[name].type) if footer.has_statistics else -1

    def bytes_of(self, part: Part, name: str) -> int:
        chunk, element = self._chunk(part, name), self.types[name]
        while hasattr(element, "value_type"):
            element = element.value_type
        width = element.bit_width // 8 if pa.types.is_primitive(element) and element != pa.null() else 8
        return 0 if chunk is None else max(chunk.total_uncompressed_size, chunk.num_values * width)

    def schema_of(self, file: int) -> pa.Schema:
        return self._footer(file).schema

    def id_bounds(self, part: Part, name: str) -> tuple[int, int] | None:
        chunk = self._chunk(part, name)
        statistics = chunk.statistics if chunk is not None and self._footer(part.file).has_statistics else None
        if statistics is None or not statistics.has_min_max or statistics.physical_type not in ("INT32", "INT64"):
            return None
        return statistics.min_raw, statistics.max_raw


def _read_footer(file: File) -> Footer:
    footer = read_footer(file, file.size())
    check_distinct(file, footer.names)
    groups = map(footer.metadata.row_group, range(footer.metadata.num_row_groups))
    check_held(f"a row group of {file.path}", max((decoded_bytes(each, ()) for each in groups), default=0), _IN_PIECES)
    return footer


def _parts_of(file: int, metadata: pq.FileMetaData) -> Iterator[Part]:
    first_row = 0
    for number in range(metadata.num_row_groups):
        if (rows := metadata.row_group(number).num_rows) > 0:
            yield Part(file, number, first_row, rows)
            first_row += rows
