"""Re-chunking on request: deleted rows go, and every other row ends up in a whole, well-filled chunk."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby, pairwise

import numpy as np

from tql.storage.columns.column import Rows
from tql.storage.columns.rows import in_steps
from tql.storage.columns.types import Array
from tql.storage.commits.version import TensorVersion, Version
from tql.storage.index import tree
from tql.storage.index.entries import ChunkEntry, HeldEntry, Leaf, Node, NullEntry, RunEntry, TiledEntry, sliced
from tql.storage.index.runs import Runs
from tql.storage.index.statistics import Summary, shape_bounds
from tql.storage.reading.deletions import Deletions
from tql.storage.reading.snapshot import deletions_of
from tql.storage.reading.tensor_reader import TensorReader
from tql.storage.schema import DELETED, DELETED_SPEC
from tql.storage.store import Store
from tql.storage.writing.flushing import flushed
from tql.storage.writing.sizes import ENTRY_COST, held
from tql.storage.writing.tensor_edits import batch_rows, spilled
from tql.storage.writing.writer import Writer

_SHAPES_AT_ONCE = 1 << 20


def rechunked(writer: Writer, version: Version) -> Version:
    """The same rows. It is the very same version if there was nothing to gain."""
    deletions = deletions_of(writer.store, version)
    tensors = {
        name: _rechunked(writer, tensor, deletions) for name, tensor in version.tensors.items() if name != DELETED
    }
    if not version.deleted and all(tensor is version.tensors[name] for name, tensor in tensors.items()):
        return version
    return replace(version, positions=version.rows, deleted=0).with_tensors(
        TensorVersion.of_nulls(DELETED_SPEC, version.rows),
        *(_recounted(writer.store, tensor, tensors.get(tensor.spec.shapes_name)) for tensor in tensors.values()),
    )


def _rechunked(writer: Writer, tensor: TensorVersion, deletions: Deletions) -> TensorVersion:
    reader, result, is_same = TensorReader(writer.store, tensor), replace(tensor, index=Node()), not deletions.count
    for part in _plan(writer.store, tensor, deletions):
        if isinstance(part, range):
            is_same = False
            for rows in in_steps(part, batch_rows(tensor)):
                entry = held(tensor.spec, reader.read_stored(deletions.positions_of(rows)))
                result = spilled(writer, replace(result, index=tree.appended(result.index, entry)))
        else:
            # Rows on either side of a kept chunk must not share one, which would make slices of it.
            result = replace(result, index=tree.appended(flushed(writer, result).index, part))
    return tensor if is_same else flushed(writer, result)


def _plan(store: Store, tensor: TensorVersion, deletions: Deletions) -> Iterator[Leaf | range]:
    """In order, the leaves to keep and the rows to write again."""
    leaves = Node(tuple(all_leaves := list(_leaves_of(store, tensor, deletions))))
    starts = deletions.rows_at(np.array(leaves.starts)).tolist()
    live = [(leaf, range(*starts[at : at + 2])) for at, leaf in enumerate(all_leaves) if starts[at] < starts[at + 1]]
    for is_large, group in groupby(live, lambda each: _is_large(tensor, *each)):
        members = list(group)
        if is_large or (len(members) == 1 and _stands_alone(*members[0])):
            for leaf, rows in members:
                yield replace(leaf, rows=len(rows)) if len(rows) < leaf.rows else leaf
        else:
            yield range(members[0][1].start, members[-1][1].stop)


def _leaves_of(store: Store, tensor: TensorVersion, deletions: Deletions) -> Iterator[Leaf]:
    """Row ids are cut around each long stretch without a deleted row, which can then stay a run."""
    first = 0
    for leaf in tree.leaves(store.pages_of(tensor.spec.id), tensor.index):
        cuts = [0, leaf.rows]
        if isinstance(leaf, RunEntry) and any(leaf.step) and leaf.rows >= _fewest_to_keep(tensor):
            live = deletions.live_among(Runs.of_ranges([range(first, first + leaf.rows)]))
            is_long = live.lengths >= _fewest_to_keep(tensor)
            cuts = np.unique(np.concatenate([cuts, live.starts[is_long] - first, live.stops[is_long] - first])).tolist()
        yield from (sliced(leaf, start, stop) for start, stop in pairwise(cuts))
        first += leaf.rows


def _fewest_to_keep(tensor: TensorVersion) -> int:
    """The rows without a chunk that are worth an entry of their own."""
    return -(-16 * ENTRY_COST // min(tensor.row_size, 64))


def _stands_alone(leaf: Leaf, live: Rows) -> bool:
    """Whether the leaf can stand for its live rows, and for no others."""
    match leaf:
        case ChunkEntry():
            return len(live) == leaf.chunk_rows
        case RunEntry():
            return len(live) == leaf.rows or not any(leaf.step)
    return not isinstance(leaf, HeldEntry)


def _is_large(tensor: TensorVersion, leaf: Leaf, live: Rows) -> bool:
    if not _stands_alone(leaf, live):
        return False
    if isinstance(leaf, ChunkEntry):
        return 2 * leaf.raw_size >= tensor.spec.max_chunk_size
    return isinstance(leaf, TiledEntry) or len(live) >= _fewest_to_keep(tensor)


def _recounted(store: Store, tensor: TensorVersion, shapes: TensorVersion | None) -> TensorVersion:
    """With a summary in which samples that are gone no longer count."""
    rows, nulls, doubtful = tensor.index.rows, 0, 0
    leaves = list(tree.leaves(store.pages_of(tensor.spec.id), tensor.index))
    for leaf in leaves:
        for block in leaf.blocks if isinstance(leaf, ChunkEntry) else ():
            nulls, doubtful = nulls + max(0, block.nulls), doubtful + block.rows * (block.nulls < 0)
        nulls += leaf.rows * isinstance(leaf, NullEntry)
    if nulls == rows:
        return replace(tensor, index=TensorVersion.of_nulls(tensor.spec, rows).index, summary=Summary(nulls))
    summary = replace(tensor.summary, nulls=min(nulls + doubtful, tensor.summary.nulls))
    if (size := sum(_most_bytes(leaf, summary.size) for leaf in leaves)) < summary.size:
        summary = replace(summary, size=size, elements=summary.elements * size // summary.size)
    if shapes is not None:
        bounds = (Summary(shape_bounds=shape_bounds(each)) for each in _shapes_in(TensorReader(store, shapes)))
        exact = sum(bounds, Summary())
        summary = replace(summary, shape_bounds=exact.shape_bounds)
    return replace(tensor, summary=summary)


def _most_bytes(leaf: Leaf, unknown: int) -> int:
    match leaf:
        case ChunkEntry() | HeldEntry():
            return leaf.raw_size
        case RunEntry():
            return 8 * leaf.rows * len(leaf.first)
    return 0 if isinstance(leaf, NullEntry) else unknown


def _shapes_in(shapes: TensorReader) -> Iterator[Array]:
    """Every shape at least once, as arrays of (samples, axes)."""
    for leaf, first, _ in shapes.pieces(range(shapes.tensor.index.rows))[0]:
        if isinstance(leaf, RunEntry):
            yield np.array([leaf.first, leaf.at(leaf.rows - 1)])
        elif not isinstance(leaf, NullEntry):
            for batch in in_steps(range(first, first + leaf.rows), _SHAPES_AT_ONCE):
                column = shapes.read(batch)
                if len(present := column.take(np.flatnonzero(column.validity()))):
                    yield present.values.reshape(len(present), -1)
