"""The kinds of index by name: adding one to a tensor, keeping it fresh, and opening it for a query."""

from __future__ import annotations

from dataclasses import replace
from typing import TypeVar

from tql.engine.plan.expressions import Expr
from tql.engine.search.keys import KeyIndex
from tql.engine.search.text import TextIndex
from tql.engine.search.vectors import VectorIndex
from tql.engine.tables.batch import Batch
from tql.engine.tables.relation import stored_tensor
from tql.storage.columns.types import INT64, NULL, TEXT, ColumnType
from tql.storage.commits.version import SearchIndex, TensorVersion, Version
from tql.storage.errors import ArgumentError
from tql.storage.ids import new_id
from tql.storage.reading.tensor_reader import TensorReader
from tql.storage.search.coverage import Coverage
from tql.storage.search.writing import with_index
from tql.storage.writing.writer import Writer

Index = TypeVar("Index", KeyIndex, VectorIndex, TextIndex)

KINDS: dict[str, type[KeyIndex | VectorIndex | TextIndex]] = {"key": KeyIndex, "vector": VectorIndex, "text": TextIndex}
_NAMES = {kind: name for name, kind in KINDS.items()}

# Rebuilding once a fixed share is new costs a constant factor, however many commits there are.
_STALE_SHARE = 0.2
_FEWEST_STALE_ROWS = 4096


def indexed(writer: Writer, tensor: TensorVersion, kind: str) -> TensorVersion:
    values = TensorReader(writer.store, tensor).type
    if not any(map(KINDS[kind].fits, _possible_types(tensor, values))):
        raise ArgumentError(f'a {kind} index takes {KINDS[kind].takes}, but "{tensor.spec.name}" holds {values}')
    return with_index(writer, tensor, kind, KINDS[kind].build)


def _possible_types(tensor: TensorVersion, values: ColumnType) -> list[ColumnType]:
    """A tensor without a sample may have more than one."""
    if tensor.summary.shape_bounds is not None:
        return [values]
    is_open = tensor.spec.rank is None and values.htype == "generic"
    shapes = [(), (1,)] if is_open else [tuple(length or 1 for length in values.shape)]
    dtypes = [INT64, TEXT] if values.dtype == NULL else [values.dtype]
    return [ColumnType(dtype, shape) for dtype in dtypes for shape in shapes]


def with_index_due(tensor: TensorVersion, kind: str) -> TensorVersion:
    """With an index that covers nothing, and that the commit builds if there are rows enough."""
    return replace(tensor, searches={kind: SearchIndex(new_id(), tensor.spec.id, {}), **tensor.searches})


def without_index(tensor: TensorVersion, kind: str) -> TensorVersion:
    return replace(tensor, searches={other: index for other, index in tensor.searches.items() if other != kind})


def refreshed(writer: Writer, version: Version, parent: Version) -> Version:
    """With each index built anew that this commit would leave stale."""
    for name, tensor in version.tensors.items():
        if tensor.searches and tensor is not parent.tensors.get(name):
            reader = TensorReader(writer.store, tensor)
            for kind, index in tensor.searches.items():
                if kind in KINDS and KINDS[kind].fits(reader.type) and _is_stale(reader, index):
                    version = version.with_tensors(indexed(writer, version.tensors[name], kind))
    return version


def _is_stale(reader: TensorReader, index: SearchIndex) -> bool:
    present = reader.tensor.index.rows - reader.summary.nulls
    return len(Coverage(reader, index).uncovered) > max(_FEWEST_STALE_ROWS, _STALE_SHARE * present)


def opened_index(rows: Batch, column: Expr, kind: type[Index]) -> Index | None:
    """If the column is a stored tensor that has such an index."""
    stored, name = stored_tensor(rows, column), _NAMES[kind]
    if stored is None or type(reader := stored[0]) is not TensorReader or name not in reader.tensor.searches:
        return None
    if name not in reader.opened_indexes:
        coverage = Coverage(reader, reader.tensor.searches[name])
        reader.opened_indexes[name] = kind(coverage) if coverage.has_content and kind.fits(reader.type) else None
    found = reader.opened_indexes[name]
    return found if isinstance(found, kind) else None
