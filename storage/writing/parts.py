"""Assigning to a part of one sample. Of a tiled sample, only the tiles under the part are rewritten."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from tql.storage.codecs.tiling import encode_sample
from tql.storage.columns.column import DenseColumn
from tql.storage.columns.python import column_of_array
from tql.storage.columns.samples import as_elements
from tql.storage.columns.types import Array
from tql.storage.commits.version import Version
from tql.storage.errors import OutOfRangeError, SampleError
from tql.storage.htypes import htype_named
from tql.storage.index import tree
from tql.storage.index.entries import TiledEntry
from tql.storage.index.statistics import Summary
from tql.storage.reading.tensor_reader import TensorReader
from tql.storage.reading.tiles import Selection, is_basic_index
from tql.storage.schema import TensorSpec
from tql.storage.writing import editing
from tql.storage.writing.conforming import column_of
from tql.storage.writing.writer import Writer


def with_part(writer: Writer, version: Version, name: str, position: int, key: tuple[Any, ...], value: Any) -> Version:
    row, spec = range(position, position + 1), version.tensors[name].spec
    reader, htype = TensorReader(writer.store, version.tensors[name]), htype_named(spec.htype)
    if not reader.validity(row)[0]:
        raise SampleError("the sample is NULL, so it has no part to assign to", hint="Assign the whole sample.")
    spec, elements = _conformed(spec, value)
    version, entry = editing.with_specs(version, [spec]), reader.pieces(row)[0][0].leaf
    if isinstance(entry, TiledEntry) and is_basic_index(key) and not htype.companions(spec):
        entry = _with_tiles(writer, reader, entry, key, elements)
        tensor, bounds = (
            version.tensors[name],
            Summary.of(DenseColumn(elements.reshape(1, -1)), spec.dtype, 0).integer_bounds,
        )
        index = tree.spliced(writer.store.pages_of(spec.id), tensor.index, [(position, entry)])
        return version.with_tensors(
            replace(tensor, index=index, summary=tensor.summary + Summary(integer_bounds=bounds))
        )
    column = reader.read(row)
    if column.dictionary is None:
        whole = column.row(0).astype(spec.dtype.numpy)
    else:
        whole = column.strings().to_numpy(zero_copy_only=False).reshape(column.row(0).shape)
    _assign(whole, key, elements)
    # Lossless whatever the tensor's compression, or the elements outside the part would change too.
    sample = encode_sample(reader.codec, whole, spec, lossless=True) if spec.encoded else whole
    return editing.updated(writer, version, name, row, column_of(spec, [sample]))


def _conformed(spec: TensorSpec, value: Any) -> tuple[TensorSpec, Array]:
    if value is None:
        raise SampleError("only a whole sample can be NULL")
    htype, (elements, dtype) = htype_named(spec.htype), as_elements(value, spec.dtype)
    if dtype.kind == "text" and not spec.dtype.is_coded:  # class names
        spec, column, dtype = htype.adapt_column(spec, column_of_array(elements.reshape(1, -1), dtype), dtype)
        elements = column.values.reshape(elements.shape)
    return htype.admit_values(spec, elements, dtype)


def _assign(array: Array, key: tuple[Any, ...], elements: Array) -> None:
    try:
        shape = np.shape(array[key])
    except (IndexError, TypeError, ValueError) as error:
        raise OutOfRangeError(str(error)) from None
    array[key] = _broadcast(elements, shape)[()]


def _broadcast(elements: Array, shape: tuple[int, ...]) -> Array:
    try:
        return np.broadcast_to(elements, shape)
    except ValueError:
        raise SampleError(f"a value of shape {elements.shape} cannot be assigned to a part of shape {shape}") from None


def _with_tiles(
    writer: Writer, reader: TensorReader, entry: TiledEntry, key: tuple[Any, ...], elements: Array
) -> TiledEntry:
    try:
        selection = Selection(key, entry.shape)
    except (IndexError, TypeError, ValueError) as error:
        raise OutOfRangeError(str(error)) from None
    values = _broadcast(elements, selection.result_shape).reshape(selection.shape)[selection.flips]
    spec, sample, tiles = reader.spec, reader.tiled(entry), list(entry.tiles)
    for overlap in selection.overlaps(entry):
        tile = sample.read_tile(overlap, ()).astype(spec.dtype.numpy)
        tile[overlap.in_tile] = values[overlap.in_selection]
        tiles[overlap.tile] = writer.write_tile(
            spec, reader.codec.encode(tile, lossless=True) if spec.encoded else tile
        )
    return entry if tuple(tiles) == entry.tiles else replace(entry, tiles=tuple(tiles), original=None)
