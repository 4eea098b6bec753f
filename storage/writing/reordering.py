"""Rewriting every tensor with its rows in another order. Each row keeps its id."""

from __future__ import annotations

from dataclasses import replace

from tql.storage.columns.rows import in_steps
from tql.storage.columns.types import Array
from tql.storage.commits.version import TensorVersion, Version
from tql.storage.reading.snapshot import deletions_of
from tql.storage.reading.tensor_reader import TensorReader
from tql.storage.schema import DELETED
from tql.storage.writing.flushing import flushed
from tql.storage.writing.tensor_edits import batch_rows, with_rows
from tql.storage.writing.writer import Writer


def reordered(writer: Writer, version: Version, rows: Array) -> Version:
    """`rows` names each row once. Files keep their bytes."""
    positions = deletions_of(writer.store, version).positions_of(rows)

    def rewritten(tensor: TensorVersion) -> TensorVersion:
        is_blank = tensor.spec.name == DELETED or tensor.summary.shape_bounds is None
        empty = TensorVersion.of_nulls(tensor.spec, len(rows) * is_blank)
        result, reader = replace(tensor, index=empty.index, summary=empty.summary), TensorReader(writer.store, tensor)
        for batch in () if is_blank else in_steps(positions, batch_rows(tensor)):
            result = with_rows(writer, result, reader.read_stored(batch))
        return flushed(writer, result)

    return replace(version, positions=len(rows), deleted=0).with_tensors(*map(rewritten, version.tensors.values()))
