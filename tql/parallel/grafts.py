"""Putting a piece's rows into a draft. Its chunks are named where their tensor agrees, and copied where not."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

from tql.engine.execution.pool import parallel_map
from tql.engine.tables.relation import relation_of_snapshot
from tql.handles.extending import CopiedColumn
from tql.storage.columns.column import Rows
from tql.storage.commits.version import TensorVersion, Version
from tql.storage.reading.snapshot import Snapshot, deletions_of
from tql.storage.schema import TensorSpec, check_tensor_name
from tql.storage.versions.definitions import DivergenceError, combined_spec, user_tensors
from tql.storage.versions.samples import class_conversion
from tql.storage.writing.draft import Draft
from tql.storage.writing.editing import with_specs
from tql.storage.writing.flushing import flushed
from tql.storage.writing.grafting import with_grafted_rows, with_grafted_samples

_WORTH_THREADS = 4 << 20


def append_piece(draft: Draft, piece: Version) -> None:
    specs, first = shared_specs(draft, piece), draft.rows
    fitting = [spec for spec in specs.values() if spec is not None]
    if not piece.rows:
        return draft.edit(lambda version: with_specs(version, fitting))
    each = parallel_map if _held_bytes(piece) > _WORTH_THREADS else map
    draft.grow(piece.rows, lambda version, ids: with_grafted_rows(draft.writer, version, piece, fitting, ids, each))
    for name, spec in specs.items():
        if spec is None:
            draft.assign(name, range(first, draft.rows), _column(draft, piece, name, range(piece.rows)))


def place_piece(draft: Draft, piece: Version, places: Mapping[str, tuple[Rows, Rows]]) -> None:
    """For each tensor, the places are ascending rows of the draft, and the piece's rows that go there."""
    specs = shared_specs(draft, piece)
    for name, (rows, sources) in places.items():
        if (spec := specs[name]) is None:
            draft.assign(name, rows, _column(draft, piece, name, sources))
        else:
            positions = draft.snapshot().deletions.positions_of(rows)
            change = partial(with_grafted_samples, draft.writer, spec=spec, positions=positions)
            draft.edit(partial(change, piece=piece, rows=sources))


def flush(draft: Draft) -> None:
    """On all threads, where the commit would take one tensor after another."""
    if _held_bytes(version := draft.version()) > _WORTH_THREADS:
        tensors = list(parallel_map(partial(flushed, draft.writer), list(version.tensors.values())))
        draft.edit(lambda _: version.with_tensors(*tensors))


def shared_specs(draft: Draft, piece: Version) -> dict[str, TensorSpec | None]:
    """For each tensor of the piece, the definition under which its chunks are the draft's too, if there is one."""
    ours = draft.version().tensors
    for name in piece.specs.keys() - ours.keys():
        check_tensor_name(name, draft.specs)
    return {tensor.spec.name: _shared_spec(ours.get(tensor.spec.name), tensor) for tensor in user_tensors(piece)}


def is_settled_alike(ours: TensorVersion, theirs: TensorVersion) -> bool:
    try:
        spec = combined_spec(ours, theirs)
    except DivergenceError:
        return False
    # An empty list takes its inner axes from the first sample.
    has_empty = (bounds := theirs.summary.shape_bounds) is not None and 0 in bounds[0]
    return not has_empty or (spec.first_shape or ())[1:] == (theirs.spec.first_shape or ())[1:]


def _shared_spec(ours: TensorVersion | None, theirs: TensorVersion) -> TensorSpec | None:
    if ours is None:
        return theirs.spec
    if ours.spec.id != theirs.spec.id or class_conversion(theirs.spec.class_names, ours.spec.class_names):
        return None
    try:
        return combined_spec(ours, theirs)
    except DivergenceError:
        return None


def _column(draft: Draft, piece: Version, name: str, rows: Rows) -> CopiedColumn:
    store = draft.writer.store
    return CopiedColumn(relation_of_snapshot(Snapshot(store, piece, deletions_of(store, piece))).take(rows), name)


def _held_bytes(version: Version) -> int:
    return sum(entry.raw_size for tensor in version.tensors.values() for entry in tensor.index.held)
