"""NumPy's arrays, in memory or in files. The first axis counts rows."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tql.federation.metadata import Arguments
from tql.importers.folder_layout import SPLIT, Layout
from tql.importers.job import Columns, Item, Job
from tql.importers.places import Place
from tql.importers.tables.adding import PIECE_BYTES, add_planned
from tql.importers.tables.declared import checked_choice, is_within
from tql.importers.tables.file_sets import readable, repeated
from tql.importers.tables.numpy_files import Rows, StoredArray, arrays_in
from tql.importers.tables.python_columns import Preparation, add_columns, cells_of, plan_columns
from tql.importers.tables.table_files import NUMPY_FILES, Found, splits_of
from tql.storage.errors import ArgumentError, Error

_LONE = "data"
_SPLIT_IN_NAME = re.compile(rf"(?i:(?P<before>{SPLIT.pattern}))[_-](?P<last>.+)|(?P<first>.+)[_-](?i:{SPLIT.pattern})")
_FILES_LOOKED_AT = 64


class _Part(NamedTuple):
    """Arrays whose rows belong together, and the values that all those rows share."""

    arrays: Mapping[str, Any]
    constants: Mapping[str, str | None]


def load(job: Job) -> None:
    source, each_file = job.source, job.options["each_file"]
    if each_file not in (None, "row", "rows", "tensor"):
        raise ArgumentError(f'each_file is "row", "rows" or "tensor", not {each_file!r}')
    if not isinstance(source, Place):
        name = str(getattr(source, "name", None) or _LONE)  # a Series has one
        return _add_from_memory(job, source if isinstance(source, Mapping) else {name: source})
    files = NUMPY_FILES.found_by(job)
    each_file = each_file or ("rows" if source.is_file() else _meaning_of(files))
    if each_file == "row":
        return _add_samples(job, files)
    files, contents = readable(job, files, arrays_in)
    if each_file == "tensor":
        named = {
            _joined(file, name): array
            for file, arrays in zip(files, contents, strict=True)
            for name, array in arrays.items()
        }
        return _add_stored(job, _parts(job, named, {}))
    splits, parts = None if source.is_file() else splits_of(files), []
    for at, (file, arrays) in enumerate(zip(files, contents, strict=True)):
        constants = ({"split": splits[at]} if splits else {}) | ({"filename": file.relative} if len(files) > 1 else {})
        parts += _parts(job, {name or _LONE: array for name, array in arrays.items()}, constants)
    _add_stored(job, parts)


def _joined(file: Found, name: str) -> str:
    return "/".join(filter(None, [re.sub(r"\.np[yz]$", "", file.relative, flags=re.IGNORECASE), name]))


def _meaning_of(files: Sequence[Found]) -> str:
    """A file is a row, unless the files are named for splits or are too unlike to be the rows of one tensor."""
    names = [_joined(file, "") for file in files]
    if len(files) == 1 or all(SPLIT.fullmatch(name) for name in names):
        return "rows"
    if len(files) > _FILES_LOOKED_AT or any("/" in name or re.search(r"\d\d", name) for name in names):
        return "row"
    kinds = {tuple((name, each.dtype, each.ndim) for name, each in arrays_in(file.place).items()) for file in files}
    return "tensor" if len(kinds) > 1 else "row"


def _parts(job: Job, arrays: Mapping[str, Any], constants: Mapping[str, str | None]) -> list[_Part]:
    """Keras's x_train, y_train, x_test and y_test are two parts of x and y. Arrays that are not chosen are left out."""
    choice = checked_choice(job.options["columns"])
    splits: dict[str, dict[str, Any]] = {}
    for name, array in arrays.items():
        if isinstance(name, str) and (match := _SPLIT_IN_NAME.fullmatch(name)):
            inner = match["last"] or match["first"]
            splits.setdefault(match["before"] or name[len(inner) + 1 :], {})[inner] = array
    is_split = len(splits) > 1 and any(a.keys() & b.keys() for a, b in itertools.combinations(splits.values(), 2))
    others = [name for name in arrays if not _SPLIT_IN_NAME.fullmatch(str(name))]
    if is_split and (not (set(choice) & arrays.keys()) if choice else not others):
        parts = [_Part(splits[split], {**constants, "split": split}) for split in sorted(splits)]
    else:
        parts = [_Part(arrays, constants)]
    known = {*constants, "split", *(name for part in parts for name in part.arrays)}
    if choice and all(name.partition("/")[0] in known or name in known for name in choice):
        parts = [part._replace(arrays=_chosen(part.arrays, choice)) for part in parts]
    elif choice:
        return parts  # the name of a field, or a mistake that is named later
    for part in parts:
        _check_lengths(part.arrays, sorted({name for each in splits.values() for name in each}) if is_split else None)
    return parts


def _chosen(arrays: Mapping[str, Any], choice: list[str]) -> Mapping[str, Any]:
    return {name: array for name, array in arrays.items() if any(is_within(each, name) for each in choice)} or arrays


def _check_lengths(arrays: Mapping[str, Any], of_splits: list[str] | None = None) -> None:
    lengths = {name: each.shape[:1] if hasattr(each, "shape") else (len(each),) for name, each in arrays.items()}
    if len(set(lengths.values())) > 1 or () in lengths.values():
        listed = ", ".join(f'"{name}" has {shape[0] if shape else "no axis"}' for name, shape in lengths.items())
        example = [*of_splits, "split"] if of_splits else [max(lengths, key=lengths.__getitem__)]
        hint = f"Choose those whose rows belong together, as in columns={example}.".replace("'", '"')
        raise ArgumentError(f"the arrays do not have one number of rows: {listed}", hint=hint)


def _with_fields(arrays: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of a structured array are columns: a group, unless the array has no name."""
    columns: dict[str, Any] = {}
    for name, array in arrays.items():
        if isinstance(array, np.ndarray | np.void) and array.dtype.names:
            group = "" if name == _LONE and array is next(iter(arrays.values())) else f"{name}/"
            columns |= _with_fields({f"{group}{each}": array[each] for each in array.dtype.names})
        else:
            columns[name] = array
    return columns


def _constant_columns(part: _Part, rows: int) -> dict[str, Any]:
    shared = {name: value for name, value in part.constants.items() if name not in part.arrays}
    return {name: repeated(pa.array([value], pa.string()), rows) for name, value in shared.items()}


def _add_from_memory(job: Job, given: Mapping[str, Any]) -> None:
    columns = []
    for part in _parts(job, {name: cells_of(name, values) for name, values in _flattened(given)}, {}):
        _check_lengths(part.arrays)
        columns.append(
            _with_fields(part.arrays) | _constant_columns(part, max(map(len, part.arrays.values()), default=0))
        )
    add_columns(job, columns)


def _flattened(given: Mapping[str, Any], group: str = "") -> Iterator[tuple[str, Any]]:
    for name, values in given.items():
        if isinstance(values, Mapping):
            yield from _flattened(values, f"{group}{name}/")
        else:
            yield f"{group}{name}", values


def _add_stored(job: Job, parts: Sequence[_Part]) -> None:
    examples: dict[str, Any] = {}
    for part in parts:
        for name, array in part.arrays.items():
            array.check()
            examples[name] = _widest(examples.get(name), np.empty((0, *array.shape[1:]), array.dtype))
    constants = {name: each for part in parts for name, each in _constant_columns(part, 0).items()}
    hidden: dict[str, Arguments] = {"filename": {"hidden": True}} if "filename" in constants else {}
    tensors, prepare = plan_columns(job, _with_fields(examples) | constants, hidden)
    for part in parts:
        _check_lengths(part.arrays)
    total = sum(each.shape[0] for part in parts for each in itertools.islice(part.arrays.values(), 1))
    read = partial(_read_rows, prepare, {each.column for each in tensors})
    add_planned(job, tensors, (item for part in parts for item in _items(part)), read, total)


def _widest(known: Any, example: Any) -> Any:
    if known is None or not {known.dtype.kind, example.dtype.kind} <= set("biuf"):
        return example if known is None else known
    return known.astype(np.promote_types(known.dtype, example.dtype))


def _items(part: _Part) -> Iterator[Item]:
    arrays: list[StoredArray] = list(part.arrays.values())
    if not arrays or not (rows := arrays[0].shape[0]):
        return
    row_bytes = 1 + sum(each.nbytes for each in arrays) // rows
    step, files = max(1, PIECE_BYTES // row_bytes), tuple({each.place.path: each.place for each in arrays}.values())
    name = ", ".join(filter(None, [files[0].path, part.constants.get("split")]))
    for start, *pieces in zip(range(0, rows, step), *(each.pieces(step) for each in arrays), strict=True):
        count = min(step, rows - start)
        data = part._replace(arrays=dict(zip(part.arrays, pieces, strict=True))), count
        yield Item(f"{name}, the batch at row {start}", data, files, count * row_bytes, count)


def _read_rows(prepare: Preparation, names: set[str], data: tuple[_Part, int]) -> Columns:
    part, rows = data
    arrays = {name: each.read() if isinstance(each, Rows) else each for name, each in part.arrays.items()}
    columns = _with_fields(arrays) | _constant_columns(part, rows)
    return prepare({name: values for name, values in columns.items() if name in names})


def _add_samples(job: Job, files: Sequence[Found]) -> None:
    """Folders are splits and classes, as for images."""
    layout = Layout({file.relative.rpartition("/")[0]: 1 for file in files})

    def items() -> Iterator[Item]:
        for file in files:
            split, label = layout.split_and_class(file.relative.rpartition("/")[0])
            given = {"labels": label} if layout.classes else {}
            given |= {"split": split} if layout.has_splits else {}
            yield Item(file.place.path, (file.place, given | {"paths": file.relative}), (file.place,))

    known: dict[str, Arguments] = {"paths": {"hidden": True}, "split": {"htype": "text"}}
    known["labels"] = {"htype": "class_label", "class_names": layout.classes}
    first = next(items()).data[1]
    examples = _first_examples(files)
    known = {name: each for name, each in known.items() if name in first and name not in examples}
    tensors, prepare = plan_columns(job, examples | {name: [first[name]] for name in first if name in known}, known)
    names = {each.column for each in tensors} if job.options["columns"] else None
    add_planned(job, tensors, items(), partial(_read_sample, prepare, names), len(files), "files")


def _first_examples(files: Sequence[Found]) -> dict[str, Any]:
    """Arrays without rows, of the dtypes that the first sound files have."""
    examples: dict[str, Any] = {}
    errors = []
    for file in files[:_FILES_LOOKED_AT]:
        try:
            for name, array in arrays_in(file.place).items():
                array.check()
                example = np.empty((0, *array.shape), array.dtype)
                examples[name or _LONE] = _widest(examples.get(name or _LONE), example)
        except Error as error:
            errors.append(error)  # it is a fault when its turn comes
    if errors and not examples:
        raise errors[0]
    return _with_fields(examples)


def _read_sample(prepare: Preparation, names: set[str] | None, data: tuple[Place, dict[str, Any]]) -> Columns:
    place, given = data
    arrays = _with_fields({name or _LONE: array.whole()[None] for name, array in arrays_in(place).items()})
    columns = {name: [value] for name, value in given.items()} | arrays
    return prepare({name: values for name, values in columns.items() if names is None or name in names})
