"""Arrow's own files: the IPC file format, which is Feather's too, and the stream format."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import BinaryIO

import pyarrow as pa

from tql.federation.arrow_sizes import MAGIC, sizes_in
from tql.federation.files import File
from tql.federation.limits import check_expansion, check_held
from tql.federation.parts import IMPORT_INSTEAD
from tql.federation.schemas import SCHEMA_FAULTS, check_distinct, check_schema, converted, leaves_of, unified_types
from tql.storage.errors import Error, StorageError

_Contents = tuple[dict[str, pa.ChunkedArray], dict[bytes, bytes] | None]
"""A file's columns, and its schema's metadata."""


def read_arrow_files(files: Sequence[File]) -> list[pa.Table]:
    contents, metadata = zip(*_contents_of(files), strict=True)
    types = unified_types(files, ({name: values.type for name, values in each.items()} for each in contents))
    tables = []
    for file, columns, own in zip(files, contents, metadata, strict=True):
        rows, unified = max(map(len, columns.values()), default=0), {}
        for name, wanted in types.items():
            try:
                unified[name] = converted(columns[name], wanted) if name in columns else pa.nulls(rows, wanted)
            except Error as error:
                raise error.within(f'{file.path}: column "{name}"') from None
        tables.append(pa.table(unified, metadata=own))
    return tables


@contextmanager
def arrow_reader(path: str, file: BinaryIO) -> Iterator[pa.ipc.RecordBatchFileReader | pa.RecordBatchReader]:
    """Damage that the block meets is worded here too."""
    try:
        file.seek(0)
        is_stream = file.read(len(MAGIC)) != MAGIC
        file.seek(0)
        reader = (pa.ipc.open_stream if is_stream else pa.ipc.open_file)(file)
        check_schema(path, reader.schema)
    except SCHEMA_FAULTS as error:
        raise _damaged(path, error) from None
    try:
        yield reader
    except (pa.ArrowException, OSError) as error:
        raise _damaged(path, error) from None


def checked_size(path: str, file: BinaryIO) -> int:
    """That of all batches in memory, once it is sure that they can be read one at a time."""
    total = kept = 0
    try:
        sizes = list(sizes_in(file))
    except ValueError as error:
        raise error if isinstance(error, Error) else _damaged(path, error) from None
    for size, is_kept in sizes:
        check_held(f"a batch of {path}", kept + size, "Write it again in smaller batches.")
        total, kept = total + size, kept + size * is_kept
    check_expansion(path, total, file.seek(0, os.SEEK_END), "If you trust it, read it with pyarrow and pass the table.")
    return total


def _damaged(path: str, cause: Exception) -> StorageError:
    return StorageError(f"{path} is not an Arrow file, or is damaged: {cause}")


def _contents_of(files: Sequence[File]) -> Iterator[_Contents]:
    size = 0
    for file in files:
        data = pa.BufferReader(file.decompressed())
        check_held(file.path, size := size + checked_size(file.path, data), IMPORT_INSTEAD)
        yield _columns_of(file, data)


def _columns_of(file: File, data: BinaryIO) -> _Contents:
    with arrow_reader(file.path, data) as reader:
        table = reader.read_all()
        table.validate(full=True)  # kernels trust offsets and codes
    columns = [leaf for pair in zip(table.column_names, table.columns, strict=True) for leaf in leaves_of(*pair)]
    check_distinct(file, (name for name, _ in columns))
    return dict(columns), table.schema.metadata
