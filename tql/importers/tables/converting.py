"""A piece of a table, as the columns of its planned tensors. This runs on workers."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tql.importers.job import Columns, Faulty
from tql.importers.places import Place
from tql.importers.tables.fetching import Fetcher, linked, located
from tql.importers.tables.nesting import (
    bare_type,
    in_lists,
    irregular_rows,
    is_list,
    member_of,
    stored_kind,
    with_elements,
)
from tql.importers.tables.planning import Planned, takes_uneven_lists
from tql.importers.tables.spelling import as_json, as_text
from tql.importers.tables.web import shown
from tql.storage.codecs.files import FileSample
from tql.storage.errors import Error, SampleError

_FETCHED_BYTES = 16 << 20


class Origin(NamedTuple):
    """Where some rows come from."""

    name: str
    first_row: int
    folder: Place
    """That from which relative paths start."""

    def name_of(self, row: int) -> str:
        return f"{self.name}, row {self.first_row + row}"

    def after(self, rows: int) -> Origin:
        return self._replace(first_row=self.first_row + rows)


class _RowNames(Sequence[str]):
    """Made on demand: there are millions, and few are ever at fault."""

    def __init__(self, origin: Origin, rows: Sequence[int]) -> None:
        self._origin, self._rows = origin, rows

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, position: Any) -> Any:
        return self._origin.name_of(self._rows[position])


class _Address(NamedTuple):
    text: str


@dataclass(frozen=True)
class Conversion:
    tensors: Sequence[Planned]
    fetcher: Fetcher
    named: frozenset[str]
    """The columns that the user has declared. No other has a file fetched."""

    def parts(self, table: Mapping[str, Any], rows: int, origin: Origin) -> Iterator[Columns | Faulty]:
        """A column that is not planned passes as it is: Python's rows may bring new keys."""
        planned = {each.column for each in self.tensors}
        columns = {name: values for name, values in table.items() if name not in planned}
        faults: dict[int, Error] = {}
        for tensor in self.tensors:
            if tensor.column in table:
                values = columns[tensor.name] = _converted(tensor, table[tensor.column])
                faults = _irregularities(tensor, values) | faults
        if any(each.form in ("files", "addresses") for each in self.tensors):
            yield from self._with_files(columns, rows, faults, origin)
        else:
            yield from _sound_runs(columns, range(rows), faults, origin)

    def _with_files(
        self, columns: dict[str, Any], rows: int, faults: dict[int, Error], origin: Origin
    ) -> Iterator[Columns | Faulty]:
        tensors = [each for each in self.tensors if each.form in ("files", "addresses") and each.name in columns]
        wanted: dict[int, list[str]] = {}
        for row in range(rows):
            try:
                addresses: list[str] = []
                for tensor in tensors:
                    cells = columns[tensor.name]
                    cells[row] = _mapped(cells[row], partial(self._resolved, tensor, origin.folder, addresses))
                if addresses and row not in faults:
                    wanted[row] = addresses
            except Error as error:
                faults.setdefault(row, error)
        start = held = 0
        with closing(self.fetcher.fetched([address for each in wanted.values() for address in each])) as arriving:
            for row, addresses in wanted.items():
                files = [next(arriving) for _ in addresses]
                held += sum(len(each.data) for each in files if isinstance(each, FileSample))
                try:
                    fill = partial(_filled, iter(files))
                    for tensor in tensors:
                        columns[tensor.name][row] = _mapped(columns[tensor.name][row], fill)
                except Error as error:
                    faults[row] = error
                if held >= _FETCHED_BYTES:
                    yield from _sound_runs(columns, range(start, row + 1), faults, origin)
                    for tensor in tensors:
                        columns[tensor.name][start : row + 1] = [None] * (row + 1 - start)
                    start, held = row + 1, 0
        yield from _sound_runs(columns, range(start, rows), faults, origin)

    def _resolved(self, tensor: Planned, folder: Place, addresses: list[str], cell: Any) -> Any:
        """A file, a link, or an address that is noted to be fetched."""
        if isinstance(cell, bytes):
            return FileSample("the file", cell)
        if not isinstance(cell, str):
            return cell
        if not cell:
            return None
        htype = tensor.arguments["htype"]
        if tensor.name not in self.named:
            hint = f'To read the files that it names, pass tensors={{"{tensor.name}": "{htype}"}}.'
            raise SampleError(f'column "{tensor.name}" has no bytes for {shown(cell)}, only its path', hint=hint)
        if "link[" in htype:
            return linked(located(cell, folder))
        addresses.append(located(cell, folder))
        return _Address(addresses[-1])


def _mapped(cell: Any, convert: Callable[[Any], Any]) -> Any:
    return [_mapped(each, convert) for each in cell] if isinstance(cell, list) else convert(cell)


def _filled(files: Iterator[FileSample | Error], cell: Any) -> Any:
    if not isinstance(cell, _Address):
        return cell
    if isinstance(file := next(files), Error):
        raise file
    return file


def _converted(tensor: Planned, values: Any) -> Any:
    """Files and addresses come as a list of our own."""
    is_listed = tensor.form in ("files", "addresses")
    if not isinstance(values, pa.Array | pa.ChunkedArray):
        return (values.tolist() if isinstance(values, np.ndarray) else list(values)) if is_listed else values
    chunks = [member_of(chunk, tensor.members) for chunk in getattr(values, "chunks", [values]) if len(chunk)]
    if is_listed:
        return [cell for chunk in chunks for cell in in_lists(chunk, _file_cells)]
    try:
        return pa.chunked_array([_FORMS[tensor.form](chunk) for chunk in chunks])
    except pa.ArrowException as error:
        raise SampleError(f'column "{tensor.name}" cannot be converted: {error}') from None


def _file_cells(elements: pa.Array) -> list[Any]:
    if not pa.types.is_struct(elements.type):
        return elements.to_pylist()
    files, paths = (member_of(elements, [name]).to_pylist() for name in ("bytes", "path"))
    return [
        path if data is None else FileSample(shown(path or "the file"), data)
        for data, path in zip(files, paths, strict=True)
    ]


def _plain(array: pa.Array) -> pa.Array:
    return array if stored_kind(array.type) else with_elements(array)


def _labels(array: pa.Array) -> pa.Array:
    """Hugging Face writes -1 for a row without a label."""
    return with_elements(array, lambda ids: pc.if_else(pc.equal(ids, -1), pa.scalar(None, ids.type), ids))


def _paths(array: pa.Array) -> pa.Array:
    """Within a list, a file without a name has the empty one, unless none has any."""
    if not is_list(bare_type(array.type)):
        return _plain(array)
    filled = with_elements(array, lambda paths: paths.cast(pa.large_string()).fill_null(""))
    rows = [row if _has_text(row) else None for row in filled.to_pylist()]
    return pa.array(rows, filled.type)


def _has_text(cell: Any) -> bool:
    return any(map(_has_text, cell)) if isinstance(cell, list) else bool(cell)


_FORMS: dict[str, Callable[[pa.Array], pa.Array]] = {
    "plain": _plain,
    "text": partial(with_elements, convert=as_text),
    "json": as_json,
    "labels": _labels,
    "paths": _paths,
}


def _irregularities(tensor: Planned, values: Any) -> dict[int, Error]:
    if not (isinstance(values, pa.ChunkedArray) and is_list(values.type)) or takes_uneven_lists(tensor):
        return {}
    rows = np.flatnonzero(np.concatenate([irregular_rows(chunk) for chunk in values.chunks])).tolist()
    message = f'column "{tensor.name}" is not an array here: its inner lists differ in length, or one holds a NULL'
    hint = f'To keep such lists as they are, pass tensors={{"{tensor.name}": "json"}}.'
    return {row: SampleError(message, hint=hint) for row in rows}


def _sound_runs(
    columns: Mapping[str, Any], rows: range, faults: Mapping[int, Error], origin: Origin
) -> Iterator[Columns | Faulty]:
    """The faults among these rows, and then all the others together."""
    bad = sorted(row for row in faults if row in rows)
    for row in bad:
        name = origin.name_of(row)
        yield Faulty(name, faults[row].within(name))
    runs = [slice(after + 1, stop) for after, stop in pairwise([rows.start - 1, *bad, rows.stop]) if after + 1 < stop]
    if runs:
        sound = Columns({name: _joined([values[run] for run in runs]) for name, values in columns.items()})
        sound.names = _RowNames(origin, np.setdiff1d(rows, bad).tolist() if bad else rows)
        yield sound


def _joined(runs: list[Any]) -> Any:
    if len(runs) == 1:
        return runs[0]
    if isinstance(runs[0], list):
        return [cell for run in runs for cell in run]
    if isinstance(runs[0], np.ndarray):
        return np.concatenate(runs)
    return pa.chunked_array([chunk for run in runs for chunk in getattr(run, "chunks", [run])])
