"""Columns of Python's and NumPy's values. They do not go through Arrow, which has no images and rounds some values."""

from __future__ import annotations

import datetime
import io
import os
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from PIL import Image

from tql.federation.metadata import Arguments
from tql.handles.outside_tables import as_sequence
from tql.importers.job import Columns, Item, Job
from tql.importers.media_kinds import htype_of_bytes
from tql.importers.tables.adding import PIECE_BYTES, Held, add_planned, row_count
from tql.importers.tables.nesting import irregular_rows, levels_of, stored_kind
from tql.importers.tables.planning import Planned, plan_tensors
from tql.importers.tables.spelling import as_text
from tql.storage.codecs.files import FileSample, LinkSample
from tql.storage.columns.python import without_torch
from tql.storage.columns.samples import first_element
from tql.storage.errors import ArgumentError, Error, SampleError

_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16", "I;16B")
_WIDE_MODES = ("F", "I")


def plain_cell(value: Any) -> Any:
    """With arrays for torch's tensors, and text for paths and for what no dtype holds."""
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, datetime.timedelta):
        return as_text(pa.array([getattr(value, "asm8", value)]))[0].as_py()  # pandas' have nanoseconds
    if isinstance(value, datetime.time | uuid.UUID):
        return str(value)
    if isinstance(value, Image.Image):
        return np.asarray(value) if value.mode in _WIDE_MODES else value
    if isinstance(value, list | tuple) and value and not isinstance(value[0], int | float | str):
        return [plain_cell(each) for each in value]
    try:
        return without_torch(value)
    except (TypeError, RuntimeError) as error:
        raise SampleError(f"a {type(value).__name__} cannot be made an array: {error}") from None


def size_of(value: Any) -> int:
    """Roughly, in bytes."""
    if isinstance(value, list | tuple):
        return 8 + (len(value) * size_of(value[0]) if value else 0)
    if isinstance(value, Image.Image):
        return 3 * value.width * value.height
    if isinstance(value, FileSample):
        return len(value.data)
    return len(value) if isinstance(value, str | bytes) else getattr(value, "nbytes", 8)


@dataclass(frozen=True)
class Preparation:
    """What workers do to lists of cells before they are written."""

    empty_shapes: Mapping[str, tuple[int, ...]]
    """An empty list does not say how many axes it has."""

    def __call__(self, columns: Mapping[str, Any]) -> Columns:
        return Columns({name: self._column(name, values) for name, values in columns.items()})

    def _column(self, name: str, values: Any) -> Any:
        if isinstance(values, np.ndarray) and values.dtype.kind == "m":
            return _durations(name, values)
        if not isinstance(values, list):
            return values
        if shape := self.empty_shapes.get(name):
            values = [np.empty(shape, object) if isinstance(cell, list) and not cell else cell for cell in values]
        return [_as_file(cell) if isinstance(first_element(cell), Image.Image) else cell for cell in values]


def _as_file(cell: Any) -> Any:
    """As a PNG it keeps its alpha or its palette, whatever the tensor decodes it to."""
    if isinstance(cell, list | tuple):
        return [_as_file(each) for each in cell]
    if not isinstance(cell, Image.Image):
        return cell
    file = io.BytesIO()
    try:
        image = cell if cell.mode in _PNG_MODES else cell.convert("RGBA" if cell.has_transparency_data else "RGB")
        image.save(file, "png", compress_level=1, exif=cell.getexif() or None)
    except (OSError, ValueError, SyntaxError):
        return cell  # writing it words the error, for its row alone
    return FileSample("the image", file.getvalue())


def _durations(name: str, values: Any) -> pa.Array:
    unit = np.datetime_data(values.dtype)[0]
    if values.ndim > 1 or unit not in ("W", "D", "h", "m", "s", "ms", "us", "ns"):
        raise ArgumentError(f'the column "{name}" holds {values.dtype}', hint="Cast it to numbers, or leave it out.")
    return pa.array(values if unit.endswith("s") else values.astype("m8[s]"))


def plan_columns(
    job: Job, columns: Mapping[str, Any], known: Mapping[str, Arguments] | None = None
) -> tuple[list[Planned], Preparation]:
    """By some rows of each column, which is a list of plain cells, an array or an Arrow array."""
    types, defaults, shapes = {}, {}, {}
    for name, values in columns.items():
        if not isinstance(name, str):
            raise ArgumentError(f"the name of a column is a string, not {name!r}")
        if isinstance(values, pa.Array | pa.ChunkedArray):
            types[name] = values.type
        elif isinstance(values, np.ndarray):
            types[name], defaults[name] = _described_array(name, values)
        else:
            types[name], defaults[name], shapes[name] = _described_cells(values)

    def survey(name: str, only_nulls: bool) -> list[pa.ChunkedArray]:
        return [pa.chunked_array(columns[name])] if isinstance(columns[name], pa.Array | pa.ChunkedArray) else []

    defaults |= {name: defaults.get(name, {}) | arguments for name, arguments in (known or {}).items()}
    return plan_tensors(job, pa.schema(types), survey, defaults), Preparation(shapes)


def _described_array(name: str, array: Any) -> tuple[pa.DataType, Arguments]:
    """A stand-in for its type, and what its tensor is."""
    if array.dtype.kind == "m":
        return _durations(name, array[:0]).type, {}
    if array.dtype.kind in "UTS":
        return pa.binary() if array.dtype.kind == "S" else pa.string(), {}
    return pa.null(), {"dtype": array.dtype.newbyteorder("=")} if array.dtype.kind in "biufc" else {}


def _described_cells(cells: Sequence[Any]) -> tuple[pa.DataType, Arguments, tuple[int, ...]]:
    """As `_described_array`, and the shape for an empty list."""
    present = [cell for cell in cells if cell is not None]
    filled: Any = next((cell for cell in present if not (isinstance(cell, list | tuple) and not cell)), None)
    first = first_element(filled)
    if isinstance(first, Image.Image | FileSample | LinkSample):
        return pa.null(), _file_arguments(first, isinstance(filled, list | tuple)), ()
    if isinstance(first, np.ndarray) and first is not filled and len({np.shape(each) for each in filled}) > 1:
        return pa.null(), {"htype": "sequence[generic]"}, ()
    if isinstance(first, np.ndarray | np.generic) and not isinstance(first, str | bytes):
        return pa.null(), {}, ()
    return _described_literals(present, filled)


def _file_arguments(file: Any, is_listed: bool) -> Arguments:
    if isinstance(file, LinkSample):
        return {}  # its bytes are not at hand, and the tensor's refusal says what to declare
    htype = "image" if isinstance(file, Image.Image) else htype_of_bytes(file.data) or "image"
    return {"htype": f"sequence[{htype}]" if is_listed else htype}


def _described_literals(present: list[Any], filled: Any) -> tuple[pa.DataType, Arguments, tuple[int, ...]]:
    """Arrow finds the type that they have in common. Where there is none, JSON keeps each as it is."""
    try:
        array = pa.array(present)
    except (pa.ArrowException, OverflowError, TypeError, UnicodeError):
        is_unsigned = all(type(cell) is int and 0 <= cell < 2**64 for cell in present)
        is_literal = isinstance(first_element(filled), str | int | float | Mapping | None)
        return pa.null(), {"dtype": "uint64"} if is_unsigned else {"htype": "json"} if is_literal else {}, ()
    levels, element = levels_of(array.type)
    kind = stored_kind(element)
    if pa.types.is_struct(element) or irregular_rows(array).any():
        return pa.null(), {"htype": "json"}, ()
    shape = (0, *np.shape(np.array(filled, object))[1:]) if len(levels) > 1 else ()
    if kind in ("text", "bytes"):
        return array.type if len(levels) == 1 else element, {}, shape
    return pa.null(), {"dtype": "float64"} if kind == "float" else {}, shape


def cells_of(name: str, values: Any) -> Any:
    """A column that a user gave, as `plan_columns` takes it."""
    try:
        values = as_sequence(name, values, ())
    except ArgumentError:
        hint = "A column is a list or an array with one entry for each row."
        raise ArgumentError(f'"{name}" is one {type(values).__name__}, and not a column', hint=hint) from None
    if isinstance(values, np.ndarray) and values.dtype == object:
        values = values.tolist()
    elif np.ma.is_masked(values) and values.ndim == 1 and values.dtype.kind in "biuf":
        values = pa.array(values)
    try:
        return [plain_cell(cell) for cell in values] if isinstance(values, list) else values
    except Error as error:
        raise error.within(f'column "{name}"') from None


def add_columns(job: Job, parts: Sequence[Mapping[str, Any]]) -> None:
    """Whole columns in memory, in parts that follow one another."""
    parts = [{name: cells_of(name, values) for name, values in part.items()} for part in parts]
    firsts = {name: values for part in reversed(parts) for name, values in part.items()}
    tensors, prepare = plan_columns(job, {name: firsts[name] for part in parts for name in part})
    names = {each.column for each in tensors}
    parts = [{name: values for name, values in part.items() if name in names} for part in parts]
    total = sum(row_count(Columns(part)) for part in parts)
    add_planned(job, tensors, _items(parts), partial(prepared, prepare), total, can_resume=False)


def prepared(prepare: Preparation, held: Held) -> Columns:
    assert isinstance(held.piece, Columns)
    return prepare(held.piece)


def _items(parts: Iterable[Mapping[str, Any]]) -> Iterator[Item]:
    row = 0
    for part in parts:
        rows = row_count(Columns(part))
        row_bytes = 1 + sum(map(size_of, part.values())) // max(1, rows)
        for start in range(0, rows, step := max(1, PIECE_BYTES // row_bytes)):
            piece = Columns({name: values[start : start + step] for name, values in part.items()})
            count = row_count(piece)
            yield Item(f"the batch at row {row}", Held(piece), size=count * row_bytes, count=count)
            row += count
