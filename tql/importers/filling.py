"""A worker's share of an import: it builds items, checks their files, and finds the rows that are at fault."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from tql.engine.execution.pool import stop_if_abandoned
from tql.handles.extending import columns_to_add
from tql.importers.parts import Built, Columns, Faulty, NewTensor, Part, Skipped
from tql.parallel.pieces import Filling, spec_from
from tql.storage.codecs.files import FileSample
from tql.storage.codecs.image_checks import damaged_images
from tql.storage.codecs.jpeg_segments import SurveyedFiles
from tql.storage.errors import ArgumentError, Error, SampleError, UnsupportedError
from tql.storage.transfers import side_by_side

_MOST_ROWS = 1024
_MOST_BYTES = 4 << 20
_FETCHED_AT_ONCE = 32
_SINGLE = (Mapping, pa.Table, Skipped, Faulty, NewTensor)
# The number is one within a piece, which tells the user nothing.
_ROW_OF_PIECE = re.compile(r'^(tensor "[^"]*")(?:, row \d+|(: )row \d+)')

Task = tuple[str, Any, bool]
"""An item's name and data, and whether building it is mostly waiting for a bucket."""


def fault_of(name: str, error: Error, skips: bool) -> str:
    """The line for the report, if faults are skipped."""
    error.message = _ROW_OF_PIECE.sub(lambda row: f"{row[1]}: the sample" if row[2] else row[1], error.message)
    error.args = (error.message,)
    if name not in error.message:
        error.within(name)
    if skips:
        return error.message
    if "on_error" not in (error.hint or ""):
        error.hint = f'{error.hint or "Repair or remove it."} To leave out whatever fails, pass on_error="skip".'
    raise error


@dataclass(frozen=True)
class ImportFill:
    build: Callable[[Any], Built]
    skips: bool
    verify: str

    def __call__(self, filling: Filling, tasks: Sequence[Task]) -> None:
        rows = _Rows(self, filling)
        for start in range(0, len(tasks), _FETCHED_AT_ONCE):
            some = tasks[start : start + _FETCHED_AT_ONCE]
            is_waiting = all(task[2] for task in some)
            for task, built in zip(some, (side_by_side if is_waiting else map)(self._built, some), strict=True):
                done = 0
                for part in _parts_of(task[0], built):
                    stop_if_abandoned()
                    if type(part) is dict:
                        rows.add_row(task[0], part)
                    else:
                        done += rows.add(task[0], part, done)
        rows.flush()

    def _built(self, task: Task) -> Built:
        try:
            return self.build(task[1])
        except Error as error:
            return _faulty(task[0], error)


def _parts_of(name: str, built: Built) -> Iterator[Part]:
    try:
        yield from [built] if isinstance(built, _SINGLE) else built or ()
    except Error as error:
        yield _faulty(name, error)


def _faulty(name: str, error: Error) -> Faulty:
    if isinstance(error, ArgumentError | UnsupportedError):  # the fault of the call, and of no item
        raise error
    return Faulty(name, error)


class _Rows:
    """Single rows wait to be written as columns, which is faster."""

    def __init__(self, fill: ImportFill, filling: Filling) -> None:
        self._fill, self._filling = fill, filling
        self._names: list[str] = []
        self._rows: list[Mapping[str, Any]] = []
        self._size = 0

    def add_row(self, name: str, row: Mapping[str, Any]) -> None:
        self._names.append(name)
        self._rows.append(row)
        for value in row.values():
            if (kind := type(value)) is FileSample:
                self._size += len(value.data)
            elif kind is not str and kind is not int:
                self._size += _size_of(value)
        if self._size >= _MOST_BYTES or len(self._rows) >= _MOST_ROWS:
            self.flush()

    def add(self, name: str, part: Part, first_row: int) -> int:
        """Gives the number of rows, by which those of the item's later tables are counted."""
        if isinstance(part, Skipped):
            self._filling.skips.stray(*part)
        elif isinstance(part, NewTensor):
            if part.name not in self._filling.draft.specs:
                self._filling.add_tensor(spec_from(*part))
        elif isinstance(part, Faulty):
            self.flush()
            self._fault(*part)
        elif isinstance(part, Columns | pa.Table):
            self.flush()
            columns = columns_to_add(part, self._filling.draft.specs)
            names = getattr(part, "names", None)
            self._write(columns, names.__getitem__ if names else lambda row: f"{name}, row {first_row + row}")
            return _length(columns)
        else:
            self.add_row(name, part)
        return 0

    def flush(self) -> None:
        if rows := self._rows:
            names, self._names, self._rows, self._size = self._names, [], [], 0
            specs = self._filling.draft.specs
            given = {key: None for row in rows for key in row}
            is_flat = given.keys() <= specs.keys()
            columns = {key: [row.get(key) for row in rows] for key in given} if is_flat else columns_to_add(rows, specs)
            self._write(columns, names.__getitem__)

    def _write(self, columns: Mapping[str, Any], name_of: Callable[[int], str]) -> None:
        for name, values in columns.items():
            if name not in self._filling.draft.specs:
                is_text = isinstance(values, list) and isinstance(next((v for v in values if v is not None), 0), str)
                self._filling.add_tensor(spec_from(name, {"htype": "text" if is_text else "generic"}))
        damaged, start = dict(self._damaged(columns := dict(columns))), 0
        for row in [*sorted(damaged), _length(columns)]:
            self._extend(columns, range(start, row), name_of)
            if row in damaged:
                self._fault(name_of(row), damaged[row])
            start = row + 1

    def _damaged(self, columns: dict[str, Any]) -> Iterator[tuple[int, Error]]:
        for name, values in columns.items():
            htype = self._filling.draft.specs[name].htype
            if self._fill.verify == "header" or not (isinstance(values, list) and _holds_images(htype)):
                continue
            rows: Sequence[int] = range(len(values))
            if isinstance(values, SurveyedFiles):
                files = values
            elif set(map(type, values)) == {FileSample}:
                files = columns[name] = SurveyedFiles(values)
            else:
                rows = [at for at, each in enumerate(values) for _ in _files_in(each)]
                files = SurveyedFiles(file for each in values for file in _files_in(each))
            for at, error in damaged_images(files, self._fill.verify == "decode"):
                yield rows[at], error.within(files[at].path)

    def _extend(self, columns: Mapping[str, Any], rows: range, name_of: Callable[[int], str]) -> None:
        """A refusal is traced to its rows by halving."""
        is_whole = len(rows) == _length(columns)
        try:
            return self._filling.draft.extend(
                columns if is_whole else {name: values[rows.start : rows.stop] for name, values in columns.items()}
            )
        except SampleError as error:
            if len(rows) <= 1:
                return self._fault(name_of(rows.start), error)
        for half in (rows[: len(rows) // 2], rows[len(rows) // 2 :]):
            stop_if_abandoned()
            self._extend(columns, half, name_of)

    def _fault(self, name: str, error: Error) -> None:
        self._filling.skips.fault(fault_of(name, error, self._fill.skips))


def _holds_images(htype: str) -> bool:
    """Other kinds of file are decoded when they are written."""
    return htype.removeprefix("sequence[").removesuffix("]") in ("image", "binary_mask", "segment_mask")


def _files_in(value: Any) -> Iterable[FileSample]:
    if isinstance(value, FileSample):
        return (value,)
    return [each for each in value if isinstance(each, FileSample)] if isinstance(value, list) else ()


def _size_of(value: Any) -> int:
    if isinstance(value, FileSample):
        return len(value.data)
    if isinstance(value, list):
        return len(value) * _size_of(value[0]) if value else 0
    if isinstance(value, bytes):
        return len(value)
    if hasattr(value, "getbands"):  # a Pillow image
        return int(np.prod(value.size)) * 3
    return getattr(value, "nbytes", 8)


def _length(columns: Mapping[str, Any]) -> int:
    return max(map(len, columns.values()), default=0)
