"""A row for each item along a tensor's first axis. Items are numbered from the shapes alone, and read on demand."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tql.engine.execution.columns import read_column
from tql.engine.execution.pipeline import Pipeline
from tql.engine.execution.reading import has_ragged_items, read_items
from tql.engine.functions.indexing import Slice, subscript
from tql.engine.functions.shapes import shape_of
from tql.engine.operators.sequences import Collected, collected
from tql.engine.operators.union import Branch, Branching, Derived
from tql.engine.optimizer.use_hidden_shapes import shapes_of
from tql.engine.plan import clauses
from tql.engine.plan.caching import cached_property
from tql.engine.plan.expressions import ColumnRef, Expr
from tql.engine.tables.batch import Batch
from tql.engine.tables.fields import Field
from tql.engine.tables.relation import computed_column, stored_tensor
from tql.storage.columns.column import (
    Column,
    DenseColumn,
    Rows,
    from_flat,
    null_column,
    offsets_of,
    pick,
    row_array,
    unpadded_null_column,
    with_null_rows,
)
from tql.storage.columns.limits import check_fits
from tql.storage.columns.python import column_of_samples
from tql.storage.columns.rows import run_cuts
from tql.storage.columns.types import INT64, Array, ColumnType
from tql.storage.errors import CorruptionError, UnsupportedError

_START, _STOP = (computed_column(-(2**61) - at, "bound", ColumnType(INT64), False) for at in range(2))


def unnest(rows: Batch, node: clauses.Unnest) -> Pipeline:
    lengths = [_numbers(read_column(rows, each)) for each in node.lengths]
    if any(each.min(initial=0) < 0 for each in lengths):
        raise CorruptionError("a tensor has a negative length among the shapes that are stored for it")
    check_fits(sum(each.sum(dtype=float) for each in lengths))
    longest = functools.reduce(np.maximum, lengths)
    offsets = offsets_of(longest := np.maximum(longest, 1) if node.keeps_empty else longest)
    fields: dict[int, Field] = {}
    for (ref, tensor), own in zip(node.columns, lengths, strict=True):
        shorter = None if own is longest or np.array_equal(own, longest) else own
        fields[ref.id] = _ItemField(rows, tensor, ref, offsets, shorter)
        if ref.shapes:
            fields[ref.shapes.id] = _ItemShapesField(rows, tensor, ref, offsets, shorter)
    pipeline = Pipeline(Batch(int(offsets[-1])).with_source(fields))
    return pipeline.then(_WithOwners(rows, offsets)) if node.keeps_columns else pipeline


def _numbers(lengths: Column) -> Array:
    return lengths.values if lengths.valid is None else lengths.values * lengths.valid


def _owners_between(offsets: Array, items: range) -> range:
    first = int(np.searchsorted(offsets, items.start, "right")) - 1
    return range(first, max(first, int(np.searchsorted(offsets, items.stop))))


def _owners_of(offsets: Array, items: Rows) -> Array:
    if not isinstance(items, range) or not items:
        return np.searchsorted(offsets, row_array(items), "right") - 1
    owners = _owners_between(offsets, items)
    return np.repeat(row_array(owners), np.diff(offsets[owners.start : owners.stop + 1].clip(items.start, items.stop)))


@dataclass(eq=False)
class _WithOwners:
    """Puts beside each item the row that it is from."""

    rows: Batch
    offsets: Array
    inputs: frozenset[ColumnRef] = frozenset()
    is_fused: bool = True

    def __call__(self, items: Batch) -> Batch:
        return self.rows.take(_owners_of(self.offsets, items.sources[0].rows)).beside(items)


@dataclass(eq=False)
class _Items:
    rows: Batch
    tensor: Expr
    item: ColumnRef
    offsets: Array
    lengths: Array | None
    """The tensor's own, if they are less than those of another in step with it."""

    def boundaries(self) -> Sequence[int]:
        source = self.rows.source_of(self.tensor.id) if isinstance(self.tensor, ColumnRef) else None
        if source is None or not isinstance(source.rows, range) or not isinstance(self.tensor, ColumnRef):
            return ()
        cuts = np.array(source.fields[self.tensor.id].boundaries(), np.int64) - source.rows.start
        return list(self.offsets[cuts.clip(0, len(self.rows))].tolist())

    def blocks(self) -> None:
        return None

    @cached_property
    def _sequences(self) -> Collected | None:
        return collected(self.rows, self.tensor)

    def _located(self, items: Rows) -> tuple[Array, Array]:
        """Each item's row, and its place there."""
        owners = _owners_of(self.offsets, items)
        return owners, row_array(items) - self.offsets[owners]

    def _read(self, items: Rows, result: ColumnType) -> Column:
        owners, places = self._located(items)
        present = np.ones(len(owners), bool) if self.lengths is None else places < self.lengths[owners]
        if not present.any():
            return unpadded_null_column(result, len(items))
        if present.all():
            return self._read_present(owners, places)
        return with_null_rows(self._read_present(owners[present], places[present]), present)

    def _read_present(self, owners: Array, places: Array) -> Column:
        raise NotImplementedError

    def _original_rows(self, owners: Array, places: Array) -> tuple[Batch, Expr] | None:
        """The rows that GROUP BY collected, if the tensor is such a sequence."""
        if (sequences := self._sequences) is None:
            return None
        members = sequences.members
        return sequences.rows.take(members.values[members.offsets[owners] + places]), sequences.expr

    def _uneven_items(self, owners: Array, places: Array) -> Column | None:
        """The items of a stored sequence in which they may differ in shape."""
        distinct, at = np.unique(owners, return_inverse=True)
        stored = stored_tensor(self.rows.take(distinct), self.tensor)
        if stored is None or not has_ragged_items(stored[0]):
            return None
        samples = read_items(*stored)
        if (places >= np.array([len(each or ()) for each in samples])[at]).any():
            raise CorruptionError("a sequence has fewer items than the shape that is stored for it")
        items = [samples[row][place] for row, place in zip(at.tolist(), places.tolist(), strict=True)]
        if any(isinstance(item, list) for item in items):
            raise UnsupportedError("UNNEST of a sequence whose items are uneven lists is not supported")
        return column_of_samples(items, self.item.dtype, self.item.rank)


class _ItemShapesField(_Items):
    def read(self, rows: Rows) -> Column:
        return self._read(rows, shape_of(self.item).type)

    def _read_present(self, owners: Array, places: Array) -> Column:
        if original := self._original_rows(owners, places):
            return read_column(original[0], shapes_of(original[1]))
        if (items := self._uneven_items(owners, places)) is not None:
            return DenseColumn(items.row_shapes())
        distinct, at = np.unique(owners, return_inverse=True)
        shapes = read_column(self.rows.take(distinct), shapes_of(self.tensor))
        return DenseColumn(shapes.values.reshape(len(distinct), -1)[at, 1:])


class _ItemField(_Items, Branching, Derived):
    def read(self, rows: Rows) -> Column:
        if not len(rows):
            return null_column(self.item.type, 0).with_valid(None)
        if not isinstance(rows, range) or self.lengths is not None or not self._is_read_whole:
            return self._read(rows, self.item.type)
        owners = _owners_between(self.offsets, rows)
        skipped = int(self.offsets[owners.start])
        items = _split(self._whole(owners), self.item.type)
        return items.take(range(rows.start - skipped, rows.stop - skipped))

    def _whole(self, owners: Rows) -> Column:
        whole = read_column(self.rows.take(owners), self.tensor)
        counted = pick(self.offsets[1:], owners) - pick(self.offsets, owners)
        _check_lengths(whole, counted if self.lengths is None else pick(self.lengths, owners))
        return whole

    @property
    def _has_parts(self) -> bool:
        return isinstance(self.tensor, ColumnRef) and self.tensor.has_parts

    @property
    def _is_read_whole(self) -> bool:
        stored = stored_tensor(self.rows, self.tensor)
        return not (self._has_parts or self._sequences) and not (stored and has_ragged_items(stored[0]))

    def made_from(self, rows: Array) -> list[Branch]:
        if self._sequences or self._has_parts:
            return self.split(rows) or []
        return [Branch(np.arange(len(rows)), self.rows.take(_owners_of(self.offsets, rows)), self.tensor)]

    def split(self, rows: Array) -> list[Branch] | None:
        original = self._original_rows(*self._located(rows)) if self.lengths is None else None
        return original and [Branch(np.arange(len(rows)), *original)]

    def _read_present(self, owners: Array, places: Array) -> Column:
        if original := self._original_rows(owners, places):
            return read_column(*original)
        if (items := self._uneven_items(owners, places)) is not None:
            return items
        if self._has_parts:
            return self._read_runs(owners, places)
        distinct, at = np.unique(owners, return_inverse=True)
        whole = self._whole(distinct)
        return _split(whole, self.item.type).take(offsets_of(whole.row_shapes()[:, 0])[at] + places)

    def _read_runs(self, owners: Array, places: Array) -> Column:
        """Only the frames or tiles that are asked for, with neighbours read together."""
        _, firsts, at = np.unique(self.offsets[owners] + places, return_index=True, return_inverse=True)
        owners, places = owners[firsts], places[firsts]
        cuts = run_cuts(self.offsets[owners] + places, places)
        bounds = {_START.id: DenseColumn(places[cuts[:-1]]), _STOP.id: DenseColumn(places[cuts[1:] - 1] + 1)}
        runs = self.rows.take(owners[cuts[:-1]]).with_columns(bounds)
        parts = read_column(runs, subscript(self.tensor, [Slice(_START, _STOP)]))
        _check_lengths(parts, np.diff(cuts))
        return _split(parts, self.item.type).take(at)


def _check_lengths(tensors: Column, counted: Array) -> None:
    """The items were counted by the hidden shapes, which a stranger's dataset need not keep true."""
    lengths = tensors.row_shapes()[:, 0]
    if not np.array_equal(lengths if tensors.valid is None else lengths * tensors.valid, counted):
        raise CorruptionError("a tensor's samples do not have the shapes that are stored for them")


def _split(tensors: Column, item: ColumnType) -> Column:
    """The items of all rows that are not NULL. Their elements already lie in this order."""
    if tensors.valid is not None and (tensors.row_shapes()[~tensors.valid, 0]).any():
        tensors = tensors.take(np.flatnonzero(tensors.valid))
    shapes, values = tensors.row_shapes(), tensors.values.reshape(-1)
    if item.fixed_shape is not None and all(item.fixed_shape):
        return DenseColumn(values.reshape(-1, *item.fixed_shape), None, tensors.dictionary)
    return from_flat(values, np.repeat(shapes[:, 1:], shapes[:, 0], axis=0), tensors.dictionary)
