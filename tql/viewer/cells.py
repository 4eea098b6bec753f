"""Values as JSON, without loss. What is large shows as its shape, and is not read."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from tql.engine.execution.columns import read_column
from tql.engine.execution.reading import read_shapes
from tql.engine.operators.sequences import collected
from tql.engine.operators.union import branches_of, original_order
from tql.engine.plan.expressions import Expr
from tql.engine.tables.batch import Batch
from tql.engine.tables.relation import stored_tensor
from tql.storage.columns.column import Column
from tql.storage.columns.python import samples_of
from tql.storage.columns.spelling import spelled
from tql.storage.columns.types import Array, ColumnType, DataType
from tql.storage.errors import Error, StorageError
from tql.viewer.columns import PICTURED, has_channels_first, has_frames, is_listed, kind_of, option_of
from tql.viewer.media import media_of
from tql.viewer.replies import Json, described
from tql.viewer.samples import Sample

Cell = Json | None

_DRAWN = ("boxes", "keypoints", "polygons", "label")
_UNREAD = (*PICTURED, "audio")
_HEAD = 8
_MOST_READ_FOR_A_HEAD = 1 << 14
_MOST_IDS = 1000
_EXACT = 2**53


class Room(NamedTuple):
    """How much of one cell is sent."""

    elements: int
    drawn_elements: int
    characters: int
    unread_items: int

    def elements_of(self, kind: str) -> int:
        return self.drawn_elements if kind in _DRAWN else self.elements


IN_GRID = Room(elements=64, drawn_elements=50_000, characters=500, unread_items=16)
_FULL = Room(elements=8192, drawn_elements=1_000_000, characters=1_000_000, unread_items=1000)


def cells_of(rows: Batch, expr: Expr, room: Room, query: str | None) -> list[Cell]:
    """A row that cannot be read or computed spoils no other."""
    try:
        return _cells(rows, expr, room)
    except Error as error:
        # A store that does not answer would take its retries again for each row.
        if len(rows) <= 1 or type(error) is StorageError:
            return [described(error, query)] * len(rows)
    halves = range(len(rows) // 2), range(len(rows) // 2, len(rows))
    return [cell for half in halves for cell in cells_of(rows.take(half), expr, room, query)]


def full_cell(sample: Sample, query: str | None) -> Cell:
    try:
        cell = _cells(sample.row, sample.expr, _FULL)[0] if sample.position is None else _item_cell(sample, _FULL)
        return cell and cell | ({"info": info} if (info := _info(sample)) else {})
    except Error as error:
        return described(error, query)


def _cells(rows: Batch, expr: Expr, room: Room) -> list[Cell]:
    if not len(rows):
        return []
    if len(branches := branches_of(rows, expr)) > 1:
        chained = [cell for branch in branches for cell in _cells(branch.rows, branch.expr, room)]
        return [chained[at] for at in original_order(branches)]
    _, rows, expr = branches[0]
    kind = kind_of(expr.type, expr)
    if not expr.rank:
        return _values(read_column(rows, expr), expr.dtype, kind, room)
    shapes = [None if -1 in shape else tuple(shape) for shape in read_shapes(rows, expr).tolist()]
    if is_listed(expr.type):
        samples = (Sample(rows.take(range(at, at + 1)), expr) for at in range(len(rows)))
        return [_sequence(each, shape, room) if shape else None for each, shape in zip(samples, shapes, strict=True)]
    if kind in _UNREAD:
        return [_unread(expr.type, kind, shape) if shape else None for shape in shapes]
    most = max(room.elements_of(kind), _MOST_READ_FOR_A_HEAD)
    small = [at for at, shape in enumerate(shapes) if shape and _size(shape) <= most]
    read = _values(read_column(rows.take(np.array(small)), expr), expr.dtype, kind, room) if small else []
    cells = dict(zip(small, read, strict=True))
    for at, shape in enumerate(shapes):
        if shape and at not in cells:
            cells[at] = _large(Sample(rows.take(range(at, at + 1)), expr), shape, room)
    return list(map(cells.get, range(len(rows))))


def _size(shape: tuple[int, ...]) -> int:
    """A million empty lists are large too."""
    return math.prod(max(1, length) for length in shape)


def _unread(own: ColumnType, kind: str, shape: tuple[int, ...]) -> Json:
    if kind == "audio":
        return {"shape": shape}
    frames = {"frames": shape[0]} if has_frames(own, shape) else {}
    height, width = shape[1:3] if frames or has_channels_first(own, shape) else shape[:2]
    return {"shape": shape, "height": height, "width": width, **frames}


def _large(sample: Sample, shape: tuple[int, ...], room: Room) -> Json:
    """Only of a stored array can a few elements be had without all the others."""
    stored = stored_tensor(sample.row, sample.expr)
    if not math.prod(shape) or (room is IN_GRID and (stored is None or stored[0].spec.encoded)):
        return {"shape": shape, "head": []}
    corner = sample.column((*[0] * (len(shape) - 1), slice(_HEAD)))
    return {"shape": shape, "head": _lists(_arrays(corner, sample.type.dtype)[0], room)[0]}


def _sequence(sample: Sample, shape: tuple[int, ...], room: Room) -> Json:
    kind, length = sample.kind, shape[0]
    most = room.unread_items if kind in _UNREAD else max(1, room.elements_of(kind) // _size(shape[1:]))
    items: list[Cell]
    if sequence := collected(sample.row, sample.expr):
        items = _cells(sequence.items.take(range(min(length, most))), sequence.expr, room)
    elif sample.file is not None:
        # The shape of uneven items is that of the largest, so they are counted as they come.
        items, left = [], room.elements_of(kind)
        while len(items) < length and (len(items) < most or (left > 0 and kind not in _UNREAD)):
            items.append(_item_cell(item := sample.item(len(items)), room))
            left -= _size(item.shape or ())
    elif kind in _UNREAD:
        items = [_unread(sample.item(0).type, kind, shape[1:])] * min(length, most) if length else []
    elif length and _size(shape[1:]) <= _MOST_READ_FOR_A_HEAD:
        first = _arrays(sample.column((slice(most),)), sample.type.dtype)[0]
        items = [_value(first[at, ...], kind, room) for at in range(len(first))]
    else:
        items = []
    return {"shape": shape, "length": length, "items": items}


def _item_cell(item: Sample, room: Room) -> Cell:
    """Of a sequence that is stored as one file."""
    kind, shape = item.kind, item.shape or ()
    if is_listed(item.type):
        return {"shape": shape, "head": []}
    if kind in _UNREAD:
        return _unread(item.type, kind, shape)
    if _size(shape) > max(room.elements_of(kind), _MOST_READ_FOR_A_HEAD):
        return _large(item, shape, room)
    return _values(item.column(), item.type.dtype, kind, room)[0]


def _values(column: Column, dtype: DataType, kind: str, room: Room) -> list[Cell]:
    return [None if array is None else _value(array, kind, room) for array in _arrays(column, dtype)]


def _arrays(column: Column, dtype: DataType) -> list[Any]:
    """For each row, None or an array of numbers, truths or texts."""
    if dtype.kind == "null":
        return [np.empty(0) if column.rank and is_valid else None for is_valid in column.validity()]
    is_plain = dtype.is_basic and not dtype.is_coded and column.values.dtype.kind != "V"
    samples = samples_of(column if is_plain else spelled(column, dtype))
    return [None if each is None else np.asarray(each, None if is_plain else object) for each in samples]


def _value(array: Array, kind: str, room: Room) -> Json:
    cell: Json = {"shape": array.shape} if array.ndim else {}
    if _size(array.shape) > room.elements_of(kind):
        return cell | {"head": _lists(array.reshape(-1)[:_HEAD], room)[0]}
    if kind == "polygons":
        starts = np.flatnonzero(array[1:, -1] != array[:-1, -1]) + 1 if len(array) else None
        parts = [] if starts is None else np.split(array[:, :-1], starts)
        return cell | {"value": [_lists(part, room)[0] for part in parts]}
    value, is_cut = _lists(array, room)
    return cell | {"value": value} | ({"is_cut": True} if is_cut else {})


def _lists(array: Array, room: Room) -> tuple[Any, bool]:
    """Nested lists, and whether a text was cut."""
    flat, is_cut = array.reshape(-1), False
    if array.dtype.kind == "O":
        longest = max(IN_GRID.characters, room.characters // max(1, len(flat)))
        elements, is_cut = [text[:longest] for text in flat], any(len(text) > longest for text in flat)
    elif array.dtype.kind == "f":
        # By way of its shortest digits, or 0.1 in a float32 would show as 0.10000000149011612.
        elements = list(map(_float, (flat if flat.itemsize == 8 else flat.astype(str).astype(np.float64)).tolist()))
    else:
        elements = [each if -_EXACT < each < _EXACT else str(each) for each in flat.tolist()]
    return np.array(elements, object).reshape(array.shape).tolist(), is_cut


def _float(number: float) -> float | str:
    if math.isfinite(number):
        return number
    return "NaN" if math.isnan(number) else "Infinity" if number > 0 else "-Infinity"


def _info(sample: Sample) -> Json:
    if is_listed(sample.type) or (kind := sample.kind) not in _UNREAD:
        return {}
    info = dict(_plain(file.codec.describe(file.data, file.hint))) if (file := sample.file) else {}
    if kind in ("video", "audio"):
        rate = "fps" if kind == "video" else "sample_rate"
        media = media_of(sample)
        return {rate: option_of(sample.row, sample.expr, rate)} | info | {"media_type": media and media[1]}
    return info | ({"ids": np.unique(sample.array())[:_MOST_IDS].tolist()} if kind == "segment_mask" else {})


def _plain(value: Any) -> Any:
    """A DICOM tag may be NaN."""
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_plain, value))
    return _float(value) if isinstance(value, float) else value
