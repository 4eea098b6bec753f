"""Appending to one tensor and overwriting its rows, by position. Each function returns a new version of it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from tql.storage.columns.column import Rows, null_column, row_array
from tql.storage.columns.encoded import EncodedColumn, Stored
from tql.storage.columns.rows import in_steps, run_cuts
from tql.storage.columns.types import ColumnType
from tql.storage.commits.version import TensorVersion
from tql.storage.index import tree
from tql.storage.index.entries import HeldEntry, NullEntry, RunEntry, sliced
from tql.storage.index.statistics import Summary
from tql.storage.reading.joining import joined_columns
from tql.storage.reading.tensor_reader import TensorReader
from tql.storage.schema import TensorSpec
from tql.storage.writing.defragmenting import defragmented
from tql.storage.writing.flushing import flushed
from tql.storage.writing.sizes import ENTRY_COST, held, summary_of
from tql.storage.writing.writer import Writer

_MOST_HELD_ENTRIES = 256
_MOST_HELD_NULLS = 1 << 16
_FEWEST_RUNS_TO_BRIDGE = 8
_BATCH_BYTES = 32 << 20
_BATCH_ROWS = 1 << 20


def batch_rows(*tensors: TensorVersion) -> int:
    """How many rows of these tensors to have in memory at once."""
    return max(1, min(_BATCH_ROWS, _BATCH_BYTES // max(1, sum(tensor.row_size for tensor in tensors))))


def spilled(writer: Writer, tensor: TensorVersion) -> TensorVersion:
    """With no more rows in memory than fit one chunk, and not in too many pieces."""
    if len(tensor.index.held) > _MOST_HELD_ENTRIES:
        tensor = defragmented(writer.store, tensor)
        if len(tensor.index.held) > _MOST_HELD_ENTRIES // 2:
            return flushed(writer, tensor)
    if sum(entry.raw_size for entry in tensor.index.held) >= tensor.spec.max_chunk_size:
        return flushed(writer, tensor, keep_rest=True)
    return tensor


def with_rows(writer: Writer, tensor: TensorVersion, column: Stored) -> TensorVersion:
    entry = held(tensor.spec, column)
    summary = tensor.summary + summary_of(tensor.spec, entry)
    return spilled(writer, replace(tensor, index=tree.appended(tensor.index, entry), summary=summary))


def with_nulls(writer: Writer, tensor: TensorVersion, rows: int) -> TensorVersion:
    last = tensor.index.entries[-1] if tensor.index.entries else None
    if isinstance(last, HeldEntry) and rows <= _MOST_HELD_NULLS:  # so that they do not cut its chunk in two
        return with_rows(writer, tensor, _nulls(tensor.spec, rows))
    return replace(tensor, index=tree.appended(tensor.index, NullEntry(rows)), summary=tensor.summary + Summary(rows))


def with_run(tensor: TensorVersion, run: RunEntry) -> TensorVersion:
    shape, both = (len(run.first),), [*run.first, *run.at(run.rows - 1)]
    elements = run.rows * len(run.first)
    summary = Summary(0, elements, 8 * elements, (shape, shape), (min(both), max(both)))
    return replace(tensor, index=tree.appended(tensor.index, run), summary=tensor.summary + summary)


def overwritten(writer: Writer, tensor: TensorVersion, positions: Rows, column: Stored | None) -> TensorVersion:
    """The positions ascend. None stands for NULLs."""
    if column is None and tensor.summary.shape_bounds is None:
        return tensor
    new = held(tensor.spec, _nulls(tensor.spec, len(positions)) if column is None else column)
    nulls, size = tensor.summary.nulls, tensor.summary.size
    tensor = _recounted(writer, tensor, positions, summary_of(tensor.spec, new))
    # The index is still the old one, with the NULLs and the samples that are about to be replaced.
    old = TensorReader(writer.store, replace(tensor, summary=replace(tensor.summary, nulls=nulls, size=size)))
    edits, size = [], 0
    for start, entry in _replacements(old, positions, new):
        edits.append((start, entry))
        if (size := size + entry.raw_size) >= _BATCH_BYTES:
            tensor, edits, size = _spliced(writer, tensor, edits), [], 0
    return _spliced(writer, tensor, edits)


def _replacements(old: TensorReader, positions: Rows, new: HeldEntry) -> Iterator[tuple[int, HeldEntry]]:
    """An entry for each run of positions. Many runs that lie close together take the old rows between them along."""
    cuts = run_cuts(positions)
    if isinstance(positions, range) or len(cuts) == 2:
        yield int(positions[0]), new
        return
    starts, stops = positions[cuts[:-1]], positions[cuts[1:] - 1] + 1
    row_size = max(old.tensor.row_size, new.raw_size // new.rows)
    apart = ((starts[1:] - stops[:-1]) * row_size > ENTRY_COST) | (np.diff(starts * row_size // _BATCH_BYTES) > 0)
    for first, past in pairwise([0, *(np.flatnonzero(apart) + 1).tolist(), len(starts)]):
        if past - first < _FEWEST_RUNS_TO_BRIDGE:
            for run in range(first, past):
                entry = sliced(new, int(cuts[run]), int(cuts[run + 1]))
                assert isinstance(entry, HeldEntry)
                yield int(starts[run]), entry
            continue
        span, ours = range(starts[first], stops[past - 1]), range(cuts[first], cuts[past])
        order = np.arange(len(span))
        order[positions[ours.start : ours.stop] - span.start] = len(span) + np.arange(len(ours))
        yield span.start, held(old.spec, joined_columns([old.read_stored(span), new.column.take(ours)]).take(order))


def copied(
    writer: Writer,
    tensor: TensorVersion,
    positions: Rows,
    source: TensorVersion | None,
    source_positions: Rows,
    convert: Callable[[Stored], Stored] | None = None,
) -> TensorVersion:
    """With another tensor's rows at these ascending positions. Long runs from a version of itself share chunks."""
    if not len(positions):
        return tensor
    if source is None or source.summary.shape_bounds is None:
        old = TensorReader(writer.store, tensor)
        if not old.count_present(positions):
            return tensor
        return overwritten(writer, tensor, row_array(positions)[old.validity(positions)], None)
    reader = TensorReader(writer.store, source)
    if convert is None and source.spec.id == tensor.spec.id:
        cuts = run_cuts(positions, source_positions)
        is_long = np.diff(cuts) * source.row_size >= ENTRY_COST
        runs = [
            (int(positions[a]), int(source_positions[a]), b - a)
            for a, b in zip(cuts[:-1][is_long].tolist(), cuts[1:][is_long].tolist(), strict=True)
        ]
        tensor = _sharing(writer, tensor, reader, runs)
        if is_long.all():
            return tensor
        is_short = np.repeat(~is_long, np.diff(cuts))
        positions, source_positions = row_array(positions)[is_short], row_array(source_positions)[is_short]
    step = batch_rows(source)
    for targets, sources in zip(in_steps(positions, step), in_steps(source_positions, step), strict=True):
        column = reader.read_stored(sources)
        tensor = overwritten(writer, tensor, targets, convert(column) if convert else column)
    return tensor


def _sharing(
    writer: Writer, tensor: TensorVersion, source: TensorReader, runs: Sequence[tuple[int, int, int]]
) -> TensorVersion:
    """Each run is a position, the source's position, and a number of rows."""
    edits: list[tree.Placed] = []
    pages, index = writer.store.pages_of(source.spec.id), source.tensor.index
    old, summary = TensorReader(writer.store, tensor), tensor.summary
    for position, first, rows in runs:
        summary += _share_at(source, range(first, first + rows)) + _share_at(old, range(position, position + rows), -1)
        for leaf in tree.leaves(pages, index, first, first + rows):
            edits.append((position, leaf))
            position += leaf.rows
    return _spliced(writer, replace(tensor, summary=summary), edits) if edits else tensor


def _recounted(writer: Writer, tensor: TensorVersion, positions: Rows, new: Summary) -> TensorVersion:
    return replace(tensor, summary=tensor.summary + new + _share_at(TensorReader(writer.store, tensor), positions, -1))


def _share_at(reader: TensorReader, positions: Rows, sign: int = 1) -> Summary:
    samples = reader.count_present(positions)
    return reader.summary.share(sign * samples, reader.tensor.index.rows, sign * (len(positions) - samples))


def _spliced(writer: Writer, tensor: TensorVersion, edits: Sequence[tree.Placed]) -> TensorVersion:
    index = tree.spliced(writer.store.pages_of(tensor.spec.id), tensor.index, edits)
    return spilled(writer, replace(tensor, index=index))


def _nulls(spec: TensorSpec, rows: int) -> Stored:
    if spec.encoded:
        return EncodedColumn.of([None] * rows, spec.rank or 0)
    return null_column(ColumnType(spec.dtype, (None,) * (spec.rank or 0)), rows)
