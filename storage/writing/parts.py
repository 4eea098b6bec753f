"""Assigning to a part of each of some samples. Of a tiled sample, only the tiles under the part are rewritten."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tql.storage.codecs.tiling import encode_changed
from tql.storage.columns.column import Column, DenseColumn, Rows, row_array
from tql.storage.columns.encoded import Stored
from tql.storage.columns.python import column_of_array
from tql.storage.columns.rows import chosen_from, in_steps
from tql.storage.columns.samples import as_elements
from tql.storage.columns.types import Array
from tql.storage.commits.version import Version
from tql.storage.errors import Error, OutOfRangeError, SampleError
from tql.storage.htypes import htype_named
from tql.storage.htypes.downsampling import downsampled, downsampled_specs
from tql.storage.index import tree
from tql.storage.index.entries import TiledEntry
from tql.storage.index.statistics import Summary
from tql.storage.reading.tensor_reader import TensorReader
from tql.storage.reading.tiles import Selection, TiledSample, is_basic_index
from tql.storage.schema import TensorSpec
from tql.storage.writing import editing
from tql.storage.writing.conforming import column_of
from tql.storage.writing.tensor_edits import batch_rows
from tql.storage.writing.writer import Writer

Key = tuple[Any, ...]

_MOST_FILES = 16  # a batch is sized by stored bytes, and a lossless file may be many times the one that it replaces


def with_parts(
    writer: Writer, version: Version, spec: TensorSpec, rows: Rows, positions: Rows, key: Key, value: Any, each: bool
) -> Version:
    """With `each`, the value has a part for each position. `rows` are the positions' numbers, for errors."""
    step = batch_rows(version.tensors[spec.name])
    for batch in in_steps(range(len(rows)), min(step, _MOST_FILES) if spec.encoded else step):
        numbers, targets = chosen_from(rows, batch), chosen_from(positions, batch)
        if not (valid := TensorReader(writer.store, version.tensors[spec.name]).validity(targets)).all():
            with _naming(spec, numbers[int(np.argmin(valid))]):
                raise SampleError("the sample is NULL, so it has no part to assign to", hint="Assign the whole sample.")
        spec, parts = _conformed_parts(spec, numbers, value[batch[0] : batch[-1] + 1] if each else value, each)
        version = _Edit(writer, spec, numbers, targets, key, parts).applied(editing.with_specs(version, [spec]))
    return version


@contextmanager
def _naming(spec: TensorSpec, row: int) -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise error.within(f'tensor "{spec.name}", row {row}') from error.__cause__


@dataclass(frozen=True)
class _Edit:
    """Of few enough rows to be in memory together, apart from the tiled ones."""

    writer: Writer
    spec: TensorSpec
    rows: Rows
    positions: Rows
    key: Key
    parts: Array | Sequence[Array]
    """One for each row."""

    def applied(self, version: Version) -> Version:
        pieces, order = self._reader(version).pieces(self.positions)
        is_tiled = np.repeat(
            [isinstance(each.leaf, TiledEntry) for each in pieces], [len(each.rows) for each in pieces]
        )
        if not is_tiled.any():
            return self._rewritten(version, range(len(self.rows)))
        is_tiled = is_tiled if order is None else is_tiled[order]
        for at in np.flatnonzero(is_tiled).tolist():
            version = self._retiled(version, at)
        return version if is_tiled.all() else self._rewritten(version, np.flatnonzero(~is_tiled))

    def _reader(self, version: Version) -> TensorReader:
        return TensorReader(self.writer.store, version.tensors[self.spec.name])

    def _rewritten(self, version: Version, places: Rows) -> Version:
        reader, positions = self._reader(version), chosen_from(self.positions, places)
        column = self._files(reader, places) if self.spec.encoded else self._arrays(reader.read(positions), places)
        return editing.updated(self.writer, version, self.spec.name, positions, column)

    def _files(self, reader: TensorReader, places: Rows) -> Stored | None:
        samples = []
        for at in places:
            position = chosen_from(self.positions, range(at, at + 1))
            whole, old = _writable(reader.read(position), self.spec).row(0), reader.read_files(position).sample(0)
            with _naming(self.spec, self.rows[at]):
                _assign(whole, self.key, self.parts[at])
                samples.append(encode_changed(reader.codec, whole, self.spec, old))
        return column_of(self.spec, samples)

    def _arrays(self, old: Column, places: Rows) -> Column:
        column = _writable(old.with_valid(None), self.spec)
        if isinstance(column, DenseColumn) and isinstance(self.parts, np.ndarray):
            parts = self.parts if len(places) == len(self.parts) else self.parts[row_array(places)]
            with _naming(self.spec, self.rows[places[0]]):
                _assign_to_all(column.values, self.key, parts)
        else:
            for row, at in enumerate(places):
                with _naming(self.spec, self.rows[at]):
                    _assign(column.row(row), self.key, self.parts[at])
        elements = column_of_array(column.values, self.spec.dtype)
        return column.with_values(elements.values, elements.dictionary)

    def _retiled(self, version: Version, at: int) -> Version:
        spec, reader, position = self.spec, self._reader(version), int(self.positions[at])
        entry = reader.pieces(range(position, position + 1))[0][0].leaf
        has_other_companions = len(htype_named(spec.htype).companions(spec)) > len(downsampled_specs(spec))
        if not isinstance(entry, TiledEntry) or not is_basic_index(self.key) or has_other_companions:
            return self._rewritten(version, range(at, at + 1))
        elements, tensor = np.asarray(self.parts[at]), reader.tensor
        with _naming(spec, self.rows[at]):
            with _as_index_error():
                selection = Selection(self.key, entry.shape)
            entry = _with_tiles(self.writer, reader, entry, selection, elements)
        bounds = Summary.of(DenseColumn(elements.reshape(1, -1)), spec.dtype, 0).integer_bounds
        index = tree.spliced(self.writer.store.pages_of(spec.id), tensor.index, [(position, entry)])
        tensor = replace(tensor, index=index, summary=tensor.summary + Summary(integer_bounds=bounds))
        version = version.with_tensors(tensor)
        if all(selection.shape):
            version = self._with_small_copies(version, at, self._reader(version).tiled(entry), selection)
        return version

    def _with_small_copies(self, version: Version, at: int, sample: TiledSample, changed: Selection) -> Version:
        """Only the squares that the part touches are averaged again."""
        place = range(at, at + 1)
        for factor, copy in downsampled_specs(self.spec).items():
            squares = tuple(slice(axis[0] // factor, axis[-1] // factor + 1) for axis in changed.axes[:2])
            means = downsampled(sample.read(tuple(slice(s.start * factor, s.stop * factor) for s in squares)), factor)
            rows, positions = chosen_from(self.rows, place), chosen_from(self.positions, place)
            version = _Edit(self.writer, copy, rows, positions, squares, means[None]).applied(version)
        return version


def _writable(column: Column, spec: TensorSpec) -> Column:
    """A copy at full width, with text as objects."""
    if column.dictionary is not None:
        return column.with_values(column.strings().to_numpy(zero_copy_only=False).reshape(column.values.shape))
    values = column.astype(spec.dtype.numpy).values
    return column.with_values(values.copy() if values is column.values else np.ascontiguousarray(values))


def _conformed_parts(spec: TensorSpec, rows: Rows, value: Any, each: bool) -> tuple[TensorSpec, Array | list[Array]]:
    """A part for each row: one array, if they have one shape."""
    if not each:
        with _naming(spec, rows[0]):
            spec, elements = _conformed(spec, value)
        return spec, np.broadcast_to(elements, (len(rows), *elements.shape))
    if spec.dtype.kind != "json":  # for which a list is one element
        with suppress(SampleError):  # the parts differ in shape, or the slow way finds the row at fault
            return _conformed(spec, value)
    parts = []
    for row, part in zip(rows, value, strict=True):
        with _naming(spec, row):
            spec, elements = _conformed(spec, part)
        parts.append(elements)
    return spec, parts


def _conformed(spec: TensorSpec, value: Any) -> tuple[TensorSpec, Array]:
    if value is None:
        raise SampleError("only a whole sample can be NULL")
    htype, (elements, dtype) = htype_named(spec.htype), as_elements(value, spec.dtype)
    if dtype.kind == "text" and not spec.dtype.is_coded:  # class names
        spec, column, dtype = htype.adapt_column(spec, column_of_array(elements.reshape(1, -1), dtype), dtype)
        elements = column.values.reshape(elements.shape)
    return htype.admit_values(spec, elements, dtype)


@contextmanager
def _as_index_error() -> Iterator[None]:
    try:
        yield
    except (IndexError, TypeError, ValueError, OverflowError) as error:
        raise OutOfRangeError(str(error)) from None


def _assign(array: Array, key: Key, elements: Array) -> None:
    with _as_index_error():
        shape = np.shape(array[key])
    array[key] = _broadcast(np.asarray(elements, array.dtype), shape)[()]


def _assign_to_all(samples: Array, key: Key, parts: Array) -> None:
    """Both have the rows as their first axis."""
    shape = samples.shape[1:]
    with _as_index_error():
        chosen = np.broadcast_to(False, shape)[key].shape
    _broadcast(parts[0, ...], chosen)
    parts = parts.reshape(len(parts), *((1,) * len(chosen) + parts.shape[1:])[parts.ndim - 1 :])
    if is_basic_index(key):
        samples[:, *key] = parts
    else:  # with the rows' axis before it, an index array could put its own axis elsewhere
        places = np.arange(samples[0].size).reshape(shape)[key]
        samples.reshape(len(samples), -1)[:, places] = parts


def _broadcast(elements: Array, shape: tuple[int, ...]) -> Array:
    """As NumPy does when it assigns: spare leading axes of length 1 are dropped."""
    spare = max(0, elements.ndim - len(shape))
    kept = elements.reshape(elements.shape[spare:]) if set(elements.shape[:spare]) == {1} else elements
    try:
        return np.broadcast_to(kept, shape)
    except ValueError:
        raise SampleError(f"a value of shape {elements.shape} cannot be assigned to a part of shape {shape}") from None


def _with_tiles(
    writer: Writer, reader: TensorReader, entry: TiledEntry, selection: Selection, elements: Array
) -> TiledEntry:
    values = _broadcast(elements, selection.result_shape).reshape(selection.shape)[selection.flips]
    spec, sample, tiles = reader.spec, reader.tiled(entry), list(entry.tiles)
    for overlap in selection.overlaps(entry):
        tile = sample.read_tile(overlap, ()).astype(spec.dtype.numpy)
        tile[overlap.in_tile] = values[overlap.in_selection]
        tiles[overlap.tile] = writer.write_tile(
            spec, reader.codec.encode(tile, lossless=True) if spec.encoded else tile
        )
    return entry if tuple(tiles) == entry.tiles else replace(entry, tiles=tuple(tiles), original=None)
