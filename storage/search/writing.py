"""Storing a search index. Its parts are tensors of their own, so they are checked, cached and collected as any are."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from tql.storage.columns.column import Column, DenseColumn
from tql.storage.columns.python import column_of_array
from tql.storage.columns.rows import in_steps
from tql.storage.columns.types import INT64, TEXT, DataType
from tql.storage.commits.version import SearchIndex, TensorVersion
from tql.storage.reading.tensor_reader import TensorReader
from tql.storage.schema import DEFAULT_CHUNK_SIZE, TensorSpec
from tql.storage.search.coverage import whole_chunks
from tql.storage.writing.defragmenting import defragmented
from tql.storage.writing.flushing import flushed
from tql.storage.writing.tensor_edits import with_rows
from tql.storage.writing.writer import Writer

Parts = Mapping[str, tuple[Column, DataType]]

_TEXT_CHUNK_SIZE = 256 << 10  # a run of text rows fetches its whole chunk
_ROWS_AT_ONCE = 1 << 20


def with_index(
    writer: Writer, tensor: TensorVersion, kind: str, build: Callable[[TensorReader], Parts]
) -> TensorVersion:
    """`build` gets a reader of the entries, of which there is at least one. Without parts, the index goes unused."""
    tensor = writer.write_pages(flushed(writer, defragmented(writer.store, tensor)))
    entries, chunks = whole_chunks(writer.store, tensor)
    parts = dict(build(entries)) if chunks else {}
    if chunks:
        parts["chunks"] = column_of_array(np.array([each.chunk.name for each in chunks], object), TEXT), TEXT
        parts["chunk_rows"] = DenseColumn(np.array([each.rows for each in chunks])), INT64
    stored = {name: _written(writer, f"{kind}-{name}".replace("_", "-"), *part) for name, part in parts.items()}
    return replace(tensor, searches={**tensor.searches, kind: SearchIndex(writer.new_id(), tensor.spec.id, stored)})


def _written(writer: Writer, role: str, column: Column, dtype: DataType) -> TensorVersion:
    size = _TEXT_CHUNK_SIZE if dtype.is_coded else DEFAULT_CHUNK_SIZE
    spec = TensorSpec(f"search-{role}", f"_tql/search/{role}", dtype=dtype, rank=column.rank, max_chunk_size=size)
    part = TensorVersion.of_nulls(spec, 0)
    for rows in in_steps(range(len(column)), _ROWS_AT_ONCE):
        part = with_rows(writer, part, column.take(rows).compact())
    return writer.write_pages(flushed(writer, part))
