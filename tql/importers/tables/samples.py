"""Torch's datasets, and any other samples that Python gives one at a time."""

from __future__ import annotations

import copy
import itertools
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from PIL import Image

from tql.federation.metadata import Arguments, distinct_classes
from tql.handles.outside_tables import is_instance, is_outside_table
from tql.importers.job import Columns, Faulty, Item, Job
from tql.importers.tables.adding import PIECE_BYTES, add_planned, peeked
from tql.importers.tables.arrow import add_stream, tables_of
from tql.importers.tables.declared import checked_choice, json_names_in
from tql.importers.tables.python_columns import Preparation, plain_cell, plan_columns, size_of
from tql.storage.codecs.files import FileSample
from tql.storage.errors import ArgumentError, Error, SampleError
from tql.storage.locking import Locked

_TORCH = "torch.utils.data"
_MOST_ROWS = 1024
_FIRST_INDEXED = 64

Row = dict[str, Any]


@dataclass(frozen=True)
class _Naming:
    """From a sample to a row."""

    json_names: Collection[str]
    first: str
    """The name for a sample that is one value, and for the first of a tuple."""

    def row(self, sample: Any) -> Row:
        """A copy, since a source may fill the same array again for its next sample."""
        if isinstance(sample, tuple):
            places = (self.first, "labels", *(f"column{at}" for at in range(2, len(sample))))
            sample = dict(zip(getattr(sample, "_fields", places), sample, strict=False))
        row = dict(self._leaves("", sample if isinstance(sample, Mapping) else {self.first: sample}))
        return {name: value if isinstance(value, str | int | float) else _copied(value) for name, value in row.items()}

    def _leaves(self, group: str, members: Mapping[Any, Any]) -> Iterator[tuple[str, Any]]:
        for key, value in members.items():
            if not isinstance(key, str | int):
                raise SampleError(f"the key {key!r} cannot name a tensor")
            if isinstance(value, Mapping) and f"{group}{key}" not in self.json_names:
                yield from self._leaves(f"{group}{key}/", value)
            else:
                yield f"{group}{key}", plain_cell(value)


def _copied(value: Any) -> Any:
    if isinstance(value, list | tuple) and value and isinstance(value[0], str | int | float):
        return list(value)
    try:
        return copy.deepcopy(value)
    except (OSError, SyntaxError) as error:  # Pillow reads its file only now
        raise SampleError(f"the image cannot be read: {error}") from error
    except TypeError:
        raise SampleError(f"a {type(value).__name__} is not a value that a tensor can hold") from None


class _Indexed(Locked):
    """Threads take turns, since torch's datasets are written for processes and may share an open file."""

    def __init__(self, dataset: Any, naming: _Naming) -> None:
        super().__init__()
        self._dataset, self._naming = dataset, naming

    def __reduce__(self) -> tuple[Any, ...]:
        return _Indexed, (self._dataset, self._naming)

    def rows(self, positions: range) -> Iterator[Row | Faulty]:
        for position in positions:
            with self._lock:
                try:
                    row = _row_or_fault(self._naming, position, self._dataset[position])
                except Exception as error:
                    row = _fault(position, error)
            yield row


def load(job: Job) -> None:
    source, json_names = job.source, json_names_in(job.options["tensors"])
    if is_instance(source, _TORCH, "DataLoader"):
        raise ArgumentError("a DataLoader gives batches, and not samples", hint="Pass its dataset.")
    if _is_indexed(source):
        naming = _Naming(json_names, _first_name(_first_readable(source)))
        indexed = _Indexed(source, naming)
        first = next(_batches(indexed.rows(range(min(len(source), _FIRST_INDEXED)))), [])
        row_bytes = 1 + sum(map(_row_size, first)) // max(1, len(first))
        step = min(_MOST_ROWS, 1 + PIECE_BYTES // 4 // row_bytes)
        runs = (range(len(source))[start : start + step] for start in range(0, len(source), step))
        items = (Item(f"the batch at row {run.start}", run, size=len(run) * row_bytes, count=len(run)) for run in runs)
        return _add(job, first, items, indexed)
    start, samples = peeked(source, 1)
    if start and is_outside_table(start[0]):
        return add_stream(job, tables_of(samples, json_names), None)
    naming = _Naming(json_names, _first_name(start[0] if start else None))
    rows = (_row_or_fault(naming, position, sample) for position, sample in enumerate(samples))
    # A list is looked at whole, so that a key or a fraction in its last row counts too.
    ahead, batches = peeked(_batches(rows), sys.maxsize if _is_small_list(source) else 1)
    _add(job, [row for batch in ahead for row in batch], _items(batches), None)


def _is_small_list(source: Any) -> bool:
    """Whether a copy of it is affordable."""
    if not isinstance(source, list | tuple) or not source:
        return False
    values = source[0].values() if isinstance(source[0], Mapping) else [source[0]]
    return len(source) * sum(64 + size_of(value) for value in values) < 16 * PIECE_BYTES


def _add(job: Job, first: Sequence[Row | Faulty], items: Iterable[Item], indexed: _Indexed | None) -> None:
    if not (rows := [row for row in first if isinstance(row, dict)]):
        if first and isinstance(first[0], Faulty):
            raise first[0].error
        raise ArgumentError(
            "the source gave no batches or samples, so its columns are unknown", hint="Was it read already?"
        )
    columns = _as_columns(rows)
    groups = {name[:at] for name in columns for at, letter in enumerate(name) if letter == "/"}
    columns = _without_null_groups(columns, groups)
    tensors, prepare = plan_columns(job, columns, _classes(job.source, columns))
    chosen = checked_choice(job.options["columns"]) and {each.column for each in tensors}
    total = len(job.source) if indexed or isinstance(job.source, list | tuple) else None
    read = partial(_read, indexed, prepare, chosen or None, groups)
    add_planned(job, tensors, items, read, total, can_resume=False)


def _read(
    indexed: _Indexed | None, prepare: Preparation, chosen: set[str] | None, groups: set[str], data: Any
) -> Iterator[Columns | Faulty]:
    given: Iterable[Any] = indexed.rows(data) if indexed else data
    for is_row, run in itertools.groupby(given, lambda row: isinstance(row, dict)):
        if not is_row:
            yield from run
            continue
        columns = _without_null_groups(_as_columns(rows := list(run)), groups)
        yield prepare({name: columns.get(name, [None] * len(rows)) for name in chosen or columns})


def _without_null_groups(columns: Columns, groups: Collection[str]) -> Columns:
    """None may stand for a whole dict."""
    kept = (name for name, cells in columns.items() if name not in groups or any(cell is not None for cell in cells))
    return Columns({name: columns[name] for name in kept})


def _as_columns(rows: Sequence[Row]) -> Columns:
    names = dict.fromkeys(name for row in rows for name in row)
    return Columns({name: [row.get(name) for row in rows] for name in names})


def _is_indexed(source: Any) -> bool:
    if isinstance(source, list | tuple) or is_instance(source, _TORCH, "IterableDataset"):
        return False
    return isinstance(source, Sized) and (is_instance(source, _TORCH, "Dataset") or not isinstance(source, Iterable))


def _first_readable(dataset: Any) -> Any:
    for position in range(min(len(dataset), _FIRST_INDEXED)):
        try:
            return dataset[position]
        except Exception:  # it is reported when its turn comes
            continue
    return None


def _first_name(sample: Any) -> str:
    value = sample[0] if isinstance(sample, tuple) and sample else sample
    return "images" if isinstance(value, Image.Image | FileSample) else "data"


def _classes(source: Any, columns: Columns) -> dict[str, Arguments]:
    """As torchvision's datasets name them, also behind a `Subset`. A transform of the targets may renumber them."""
    while not hasattr(source, "classes") and hasattr(source, "indices") and hasattr(source, "dataset"):
        source = source.dataset
    classes = getattr(source, "classes", None)
    if not isinstance(classes, list | tuple | np.ndarray) or getattr(source, "target_transform", None) is not None:
        return {}
    labels = [np.asarray(label) for label in columns.get("labels", ()) if label is not None]
    if not labels or not all(each.dtype.kind in "iu" and not each.ndim and 0 <= each < len(classes) for each in labels):
        return {}
    names = [each if isinstance(each, str) else ", ".join(map(str, np.ravel(each))) for each in classes]
    return {"labels": {"htype": "class_label", "class_names": distinct_classes(names)}}


def _row_or_fault(naming: _Naming, position: int, sample: Any) -> Row | Faulty:
    try:
        return naming.row(sample)
    except Error as error:
        return _fault(position, error)


def _fault(position: int, cause: Exception) -> Faulty:
    name = f"sample {position}"
    if isinstance(cause, Error):
        return Faulty(name, cause.within(name))
    error = SampleError(f"{name} cannot be read: {type(cause).__name__}: {cause}")
    error.__cause__ = cause
    return Faulty(name, error)


def _row_size(row: Row | Faulty) -> int:
    return sum(map(size_of, row.values())) if isinstance(row, dict) else 0


def _batches(rows: Iterable[Row | Faulty]) -> Iterator[list[Row | Faulty]]:
    batch, size = [], 0
    for row in rows:
        batch.append(row)
        if (size := size + _row_size(row)) >= PIECE_BYTES // 4 or len(batch) == _MOST_ROWS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _items(batches: Iterable[list[Row | Faulty]]) -> Iterator[Item]:
    row = 0
    for batch in batches:
        yield Item(f"the batch at row {row}", batch, size=sum(map(_row_size, batch)), count=len(batch))
        row += len(batch)
