"""Rows as lines of CSV or JSON in UTF-8, for files and for the command line alike."""

from __future__ import annotations

import base64
import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tql.engine.execution.pool import parallel_map
from tql.engine.execution.reading import read_arrow
from tql.engine.plan.expressions import Expr
from tql.engine.tables.batch import Batch
from tql.engine.tables.relation import Relation
from tql.exporters import cells
from tql.exporters.arrow_stream import is_list
from tql.exporters.files import MEDIA, File, files_of, item_files_of, stored_media_of
from tql.handles.display import count_of
from tql.storage.columns.column import offsets_of

_SLICE_BYTES = 1 << 20
_SLICE_ROWS = 1 << 15
_MEDIA_TYPES = {"jpg": "jpeg", "tif": "tiff", "mp3": "mpeg", "m4a": "mp4", "mov": "quicktime", "ts": "mp2t"}
_MEDIA_TYPES |= {"mkv": "x-matroska", "mka": "x-matroska", "avi": "x-msvideo"}
_OTHER_TYPES = {".dcm": "application/dicom", ".npy": "application/x-npy"}
_ESCAPED, _NOT_FINITE = "escaped", "not finite"

Tally = Counter[tuple[str, str]]
"""How many values were changed, by what was done and by column."""


@dataclass
class Lines:
    """As JSON objects, or as CSV if there is a delimiter."""

    delimiter: str | None = None
    escapes_formulas: bool = False
    names_classes: bool = True
    start: str = ""
    end: str = "\n"
    _tally: Tally = field(default_factory=Counter)

    def header(self, names: Iterable[str]) -> bytes:
        assert self.delimiter
        texts = self._csv_cells("the header", pa.array(list(names), pa.large_string()), self._tally)
        return (self.delimiter.join(texts.to_pylist()) + self.end).encode()

    def blocks(self, pieces: Iterable[Relation], finish: Callable[[memoryview], Any] = bytes) -> Iterator[Any]:
        """Some whole lines at a time. They are made, and passed through `finish`, on all threads."""
        for piece in pieces:
            yield from self.blocks_of(self.read(piece), finish)

    def blocks_of(self, batch: pa.RecordBatch, finish: Callable[[memoryview], Any] = bytes) -> Iterator[Any]:
        step = max(1, min(_SLICE_ROWS, len(batch) * _SLICE_BYTES // max(1, batch.nbytes)))
        slices = [batch.slice(start, step) for start in range(0, len(batch), step)]
        for block, tally in parallel_map(partial(self._block, finish), slices):
            self._tally += tally
            yield block

    def read(self, piece: Relation) -> pa.RecordBatch:
        arrays = [self._column(piece.rows, expr) for expr in piece.columns.values()]
        return pa.RecordBatch.from_arrays(arrays, names=list(piece.columns))

    def notes(self) -> list[str]:
        notes = []
        for change, note in ((_ESCAPED, _escaped_note), (_NOT_FINITE, not_finite_note)):
            if counts := {place: count for (each, place), count in self._tally.items() if each == change and count}:
                notes.append(note(sum(counts.values()), counts))
        return notes

    def _column(self, rows: Batch, expr: Expr) -> pa.Array:
        kind, is_sequence = stored_media_of(rows, expr)
        if kind in MEDIA and is_sequence:
            found = item_files_of(rows, expr)
            lists = [None if items is None else [_data_url(kind, each) for each in items] for items in found]
            return pa.array(lists, pa.large_list(pa.large_string()))
        if kind in MEDIA:
            return pa.array([each and _data_url(kind, each) for each in files_of(rows, expr)], pa.large_string())
        array = read_arrow(Relation(rows, {"": expr})).column(0)
        if self.names_classes and expr.type.class_names and "class_label" in expr.type.htype:
            return _named(array, pa.array(expr.type.class_names, pa.large_string()))
        return array

    def _block(self, finish: Callable[[memoryview], Any], batch: pa.RecordBatch) -> tuple[Any, Tally]:
        parts: list[Any] = []
        tally: Tally = Counter()
        for name, array in zip(batch.schema.names, batch.columns, strict=True):
            if self.delimiter is None or is_list(array.type):
                tally[_NOT_FINITE, f'"{name}"'] += cells.count_not_finite(array)
            if self.delimiter is None:
                key = f"{', ' if parts else '{'}{json.dumps(name, ensure_ascii=False)}: "
                parts += [key, cells.json_texts(array).fill_null("null")]
            else:
                parts += [self.delimiter if parts else "", self._csv_cells(f'"{name}"', array, tally).fill_null("")]
        parts[0] = self.start + parts[0]
        return finish(cells.bytes_of(cells.joined(*parts, "}" * (self.delimiter is None) + self.end))), tally

    def _csv_cells(self, place: str, array: pa.Array, tally: Tally) -> pa.Array:
        assert self.delimiter
        texts, kind = cells.plain_texts(array), array.type
        if self.escapes_formulas and kind in (pa.large_string(), pa.large_binary()):
            texts, tally[_ESCAPED, place] = cells.without_formulas(texts)
        is_plain = pa.types.is_primitive(kind) or pa.types.is_decimal(kind)
        return texts if is_plain and self.delimiter in ",;|\t" else cells.quoted(texts, self.delimiter)


def _escaped_note(count: int, places: Iterable[str]) -> str:
    return (
        f"put ' before {count_of(count, 'value')} that a spreadsheet would run as a formula, in {', '.join(places)}\n"
        "Keep every value exactly with escape_formulas=False."
    )


def not_finite_note(count: int, places: Iterable[str]) -> str:
    return f"wrote null for {count_of(count, 'value')} that JSON cannot hold (NaN or infinite), in {', '.join(places)}"


def _data_url(kind: str, file: File) -> str:
    subtype = _MEDIA_TYPES.get(file.ending[1:], file.ending[1:])
    return f"data:{_OTHER_TYPES.get(file.ending, f'{kind}/{subtype}')};base64,{base64.b64encode(file.data).decode()}"


def _named(ids: pa.Array, names: pa.Array) -> pa.Array:
    """An id that no class has, such as the -1 of COALESCE(labels, -1), is its digits."""
    if is_list(ids.type):
        offsets = offsets_of(pc.list_value_length(ids).fill_null(0).to_numpy())
        return pa.LargeListArray.from_arrays(offsets, _named(ids.flatten(), names), mask=ids.is_null())
    numbers = ids.cast(pa.int64()).fill_null(-1).to_numpy()
    is_unknown = (numbers < 0) | (numbers >= len(names))
    found = names.take(pa.array(np.where(is_unknown, 0, numbers), mask=is_unknown))
    return pc.coalesce(found, ids.cast(pa.large_string())) if found.null_count > ids.null_count else found
