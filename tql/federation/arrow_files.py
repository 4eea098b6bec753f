"""Arrow's own files: the IPC file format, which is Feather's too, and the stream format."""

from __future__ import annotations

from collections.abc import Sequence

import pyarrow as pa

from tql.federation.files import File
from tql.federation.schemas import check_distinct, converted, leaves_of, unified_types
from tql.storage.errors import Error, StorageError


def read_arrow_files(files: Sequence[File]) -> list[pa.Table]:
    contents = [_columns_of(file) for file in files]
    types = unified_types(files, ({name: values.type for name, values in each.items()} for each in contents))
    tables = []
    for file, columns in zip(files, contents, strict=True):
        rows, unified = max(map(len, columns.values()), default=0), {}
        for name, wanted in types.items():
            try:
                unified[name] = converted(columns[name], wanted) if name in columns else pa.nulls(rows, wanted)
            except Error as error:
                raise error.within(f'{file.path}: column "{name}"') from None
        tables.append(pa.table(unified))
    return tables


def _columns_of(file: File) -> dict[str, pa.ChunkedArray]:
    data = file.decompressed()
    try:
        table = (pa.ipc.open_file if data.startswith(b"ARROW1") else pa.ipc.open_stream)(data).read_all()
        table.validate(full=True)  # kernels trust offsets and codes
    except (pa.ArrowException, OSError) as error:
        raise StorageError(f"{file.path} is not an Arrow file, or is damaged: {error}") from None
    columns = [leaf for pair in zip(table.column_names, table.columns, strict=True) for leaf in leaves_of(*pair)]
    check_distinct(file, (name for name, _ in columns))
    return dict(columns)
