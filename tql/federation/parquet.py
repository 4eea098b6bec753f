"""Parquet files. Opening reads their footers, and each later read fetches one column of one row group."""

from __future__ import annotations

import io
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from tql.federation.files import File
from tql.federation.parquet_annotations import Annotation, annotated, annotation_of
from tql.federation.parquet_statistics import block_of, nulls_of
from tql.federation.parts import Part, PartedTable
from tql.federation.schemas import check_distinct, converted, leaves_of, unified_types
from tql.storage.errors import CorruptionError, StorageError, UnsupportedError
from tql.storage.index.statistics import Block
from tql.storage.transfers import side_by_side

_MAGIC, _ENCRYPTED_MAGIC = b"PAR1", b"PARE"
_TAIL_BYTES = 64 << 10  # enough for most footers, so that one request gets both the length and the footer
_MOST_BYTES_PER_CODE = 4  # a chunk that takes more per value has long outgrown its dictionary
_READING = {
    "pre_buffer": False,
    "coerce_int96_timestamp_unit": "us",  # nanoseconds would wrap around for years such as 9999
    "page_checksum_verification": True,
}


class _Stored(NamedTuple):
    type: pa.DataType
    chunks: range
    """Its column chunks within a row group. Only a type that TQL lacks has several."""
    annotation: Annotation | None = None


class _Footer(NamedTuple):
    metadata: pq.FileMetaData
    size: int
    columns: dict[str, _Stored]


class _Fetched(io.RawIOBase):
    """A file of which one range is at hand. Arrow asks for a little more only of some old writers' files."""

    def __init__(self, file: File, size: int, start: int, data: bytes) -> None:
        self._file, self._size, self._start, self._data, self._position = file, size, start, data, 0

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def tell(self) -> int:
        return self._position

    def read(self, size: int = -1) -> bytes:
        start, stop = self._position, self._size if size < 0 else min(self._position + size, self._size)
        self._position = stop
        if self._start <= start and stop <= self._start + len(self._data):
            return self._data[start - self._start : stop - self._start]
        return self._file.read(start, stop)


class ParquetTable(PartedTable):
    def __init__(self, files: Sequence[File]) -> None:
        self.files = files
        self._footers = dict(enumerate(side_by_side(_read_footer, files)))
        footers = self._footers.values()
        self.types = unified_types(files, ({n: c.type for n, c in footer.columns.items()} for footer in footers))
        self.parts = [part for at, footer in enumerate(footers) for part in _parts_of(at, footer.metadata)]

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_footers": {}}

    def _footer(self, part: Part) -> _Footer:
        if part.file not in self._footers:
            self._footers[part.file] = _read_footer(self.files[part.file])
        return self._footers[part.file]

    def _chunk(self, part: Part, name: str) -> pq.ColumnChunkMetaData | None:
        footer = self._footer(part)
        if name not in footer.columns:
            return None
        return footer.metadata.row_group(part.number).column(footer.columns[name].chunks.start)

    def read(self, part: Part, name: str) -> pa.ChunkedArray:
        file, footer, wanted = self.files[part.file], self._footer(part), self.types[name]
        if (chunk := self._chunk(part, name)) is None:
            return pa.chunked_array([pa.nulls(part.rows, wanted)])
        stored = footer.columns[name]
        start = min(chunk.data_page_offset, chunk.dictionary_page_offset or chunk.data_page_offset)
        start = start or chunk.dictionary_page_offset or 0  # a chunk of no values may have no data page
        if not 0 <= start <= start + chunk.total_compressed_size <= footer.size:
            raise CorruptionError("the footer places its values outside the file")
        source = _Fetched(file, footer.size, start, file.read(start, start + chunk.total_compressed_size))
        keeps_codes = stored.annotation is None and _is_coded_text(stored.type, chunk)
        try:
            reader = _open(source, metadata=footer.metadata, read_dictionary=list(stored.chunks) * keeps_codes)
            table = reader.read_row_group(part.number, list(stored.chunks), use_threads=False)
            ((_, values),) = leaves_of(name, table.column(0))
            values.validate(full=True)  # text must be UTF-8, and codes within their dictionary
        except (pa.ArrowException, OSError) as error:
            raise CorruptionError(f"its values cannot be decoded: {error}") from None
        if len(values) != part.rows:
            raise CorruptionError(f"a row group has {len(values)} values, but the footer says {part.rows}")
        if stored.annotation is not None:
            values = annotated(values, stored.annotation)
        return values if keeps_codes else converted(values, wanted)

    def block(self, part: Part, name: str) -> Block:
        if (chunk := self._chunk(part, name)) is None:
            return Block(part.rows, part.rows)
        if (stored := self._footer(part).columns[name]).annotation is not None:
            return Block(part.rows, self.nulls(part, name))
        return block_of(chunk, part.rows, stored.type, self.types[name])

    def nulls(self, part: Part, name: str) -> int:
        if (chunk := self._chunk(part, name)) is None:
            return part.rows
        return nulls_of(chunk, part.rows, self._footer(part).columns[name].type)

    def bytes_of(self, part: Part, name: str) -> int:
        chunk, element = self._chunk(part, name), self.types[name]
        while hasattr(element, "value_type"):
            element = element.value_type
        width = element.bit_width // 8 if pa.types.is_primitive(element) and element != pa.null() else 8
        return 0 if chunk is None else max(chunk.total_uncompressed_size, chunk.num_values * width)


def _open(source: Any, **options: Any) -> pq.ParquetReader:
    reader = pq.ParquetReader()
    reader.open(source, **_READING, **options)
    return reader


def _is_coded_text(arrow_type: pa.DataType, chunk: pq.ColumnChunkMetaData) -> bool:
    """Whether to keep the chunk's dictionary, so that a function of the text runs once for each distinct string."""
    if arrow_type not in (pa.string(), pa.large_string(), pa.string_view()) or not chunk.has_dictionary_page:
        return False
    return chunk.total_uncompressed_size <= _MOST_BYTES_PER_CODE * chunk.num_values and not any(
        encoding.startswith("DELTA") for encoding in chunk.encodings
    )


def _read_footer(file: File) -> _Footer:
    size = file.size()
    tail = file.read(max(0, size - _TAIL_BYTES), size)
    if tail.endswith(_ENCRYPTED_MAGIC):
        raise UnsupportedError(f"{file.path} is encrypted, which is not supported")
    length = int.from_bytes(tail[-8:-4], "little") + 8
    if not tail.endswith(_MAGIC) or length + len(_MAGIC) > size:
        raise StorageError(f"{file.path} is not a Parquet file, or is cut short: it does not end in a footer")
    if length > len(tail):
        tail = file.read(size - length, size - len(tail)) + tail
    try:
        reader = _open(_Fetched(file, size, size - len(tail), tail))
        columns = list(_columns_of(reader.schema_arrow, reader.metadata.schema))
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise CorruptionError(f"the footer of {file.path} cannot be read: {error}") from None
    check_distinct(file, (name for name, _ in columns))
    return _Footer(reader.metadata, size, dict(columns))


def _columns_of(
    fields: pa.Schema | pa.StructType, schema: pq.ParquetSchema, group: str = "", first_chunk: int = 0
) -> Iterator[tuple[str, _Stored]]:
    for field in fields:
        chunks = range(first_chunk, first_chunk + _chunk_count(field.type))
        if pa.types.is_struct(field.type):
            yield from _columns_of(field.type, schema, f"{group}{field.name}/", first_chunk)
        elif not field.type.num_fields and (known := annotation_of(schema.column(first_chunk))):
            yield group + field.name, _Stored(known.type, chunks, known)
        else:
            yield group + field.name, _Stored(field.type, chunks)
        first_chunk = chunks.stop


def _chunk_count(arrow_type: pa.DataType) -> int:
    plain = getattr(arrow_type, "storage_type", arrow_type)
    return sum(_chunk_count(plain.field(at).type) for at in range(plain.num_fields)) or 1


def _parts_of(file: int, metadata: pq.FileMetaData) -> Iterator[Part]:
    first_row = 0
    for number in range(metadata.num_row_groups):
        if (rows := metadata.row_group(number).num_rows) > 0:
            yield Part(file, number, first_row, rows)
            first_row += rows
