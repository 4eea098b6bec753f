"""CSV and TSV files. Every cell is read as text, and a column then gets a type that changes none of its values."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import count, islice
from typing import NamedTuple

import pyarrow as pa
import pyarrow.csv

from tql.engine.execution.pool import temporary_pool
from tql.engine.execution.settings import thread_count
from tql.federation.csv_layout import DELIMITERS, Record, cell_patterns, layout_of, records_of
from tql.federation.files import File, split_name
from tql.federation.options import ReadOptions
from tql.federation.text_files import (
    buffer_of,
    declared_types,
    error_at,
    line_at,
    locate,
    matches_whole,
    shortened,
    split_by_file,
    utf8_of,
)
from tql.federation.text_types import as_type, inferred, is_value
from tql.storage.columns.arrow import type_of_arrow
from tql.storage.errors import Error, SampleError, UnsupportedError

_BLOCK_BYTES = (4 << 20, (2 << 30) - 1)  # a record must fit in a block, so a failure is tried again in the largest
_HEADER_SAMPLE = 1024
_ENCODING_HINT = "Name its encoding, as in read_csv('path', encoding = 'cp1252'), or 'utf-16'."
_LAYOUT_HINT = "If the layout was misjudged, give read_csv delim, or skip for the lines above the header."


class _Cells(NamedTuple):
    texts: dict[str, pa.ChunkedArray]
    rows: int
    delimiter: str
    start: int
    """Where its first row is, in bytes."""
    is_named: bool


def read_csv_files(files: Sequence[File], options: ReadOptions) -> list[pa.Table]:
    """A table for each file. Types are chosen for all files together, since one 00123 makes a column text."""
    parsed = [_cells_of(file, options) for file in files]
    _check_named_alike(files, parsed)
    names = list(options.columns or dict.fromkeys(name for each in parsed for name in each.texts))
    if not names:
        raise SampleError(f"{files[0].path} is empty, so it has no columns")
    declared, counts = declared_types(options, names), [each.rows for each in parsed]

    def column(name: str) -> pa.ChunkedArray:
        pieces = [
            each.texts[name].chunks if name in each.texts else [pa.nulls(each.rows, pa.string())] for each in parsed
        ]
        texts = pa.chunked_array([chunk for chunks in pieces for chunk in chunks], pa.string())
        if name not in declared:
            return texts if options.all_varchar else inferred(texts, options.decimal_separator)
        if isinstance(declared[name], pa.JsonType):
            raise UnsupportedError(
                "reading a CSV column as JSON is not supported", hint="Read it as TEXT, and CAST that."
            )
        if not isinstance(values := as_type(texts, declared[name], options.decimal_separator), int):
            return values
        at, row = locate(counts, values)
        problem = f'{shortened(texts[values].as_py())} in the column "{name}" is no {type_of_arrow(declared[name])}'
        raise error_at(files[at], _line_of_row(files[at], options, parsed[at], row), problem)

    # Not on the engine's threads, which may all be waiting for this table.
    with temporary_pool(thread_count(), "tql-csv") as pool:
        return split_by_file(dict(zip(names, pool.map(column, names), strict=True)), counts)


def _check_named_alike(files: Sequence[File], parsed: Sequence[_Cells]) -> None:
    firsts = {each.is_named: file for file, each in reversed([*zip(files, parsed, strict=True)]) if each.texts}
    if len(firsts) > 1:
        message = f"{firsts[True].path} seems to have a header, but {firsts[False].path} does not"
        raise SampleError(message, hint="Give read_csv header = true or header = false.")


def _cells_of(file: File, options: ReadOptions) -> _Cells:
    data = utf8_of(file, options.encoding, _ENCODING_HINT)
    delimiters = [options.delim] if options.delim else ["\t"] if split_name(file.path)[1] == ".tsv" else DELIMITERS
    delimiter, first = layout_of(data, delimiters, options.skip, may_have_title=options.header is None)
    if first is None:
        return _Cells({}, 0, delimiter, 0, False)
    table = _parsed(file, data, delimiter, first, options.nullstr)
    has_header = _starts_with_header(first, table, options) if options.header is None else options.header
    heading = first.cells if has_header else [""] * len(first.cells)
    names = list(options.columns or _names_of([*options.names, *heading[len(options.names) :]]))
    if len(names) != len(first.cells):
        problem = f"it has {len(first.cells)} values, but {len(names)} columns are named"
        raise error_at(file, line_at(data, first.start), problem)
    table, start = (table.slice(1), first.stop) if has_header else (table, first.start)
    is_named = has_header or bool(options.columns or options.names)
    return _Cells(dict(zip(names, table.columns, strict=True)), len(table), delimiter, start, is_named)


def _parsed(file: File, data: bytes, delimiter: str, first: Record, nulls: Sequence[str]) -> pa.Table:
    """Every record from the first on. A blank cell is NULL, and a pair of quotes is an empty string."""
    body = buffer_of(data, first.start)
    has_quotes, names = data.find(b'"', first.start) >= 0, list(map(str, range(len(first.cells))))
    if has_quotes and not _has_sound_quotes(body, delimiter):
        raise _first_fault(file, data, delimiter, first, "its quotes do not pair up")
    # With one column, an empty line is how a NULL is written.
    parsing = pyarrow.csv.ParseOptions(
        delimiter=delimiter, newlines_in_values=has_quotes, ignore_empty_lines=len(names) > 1
    )
    converting = pyarrow.csv.ConvertOptions(
        check_utf8=False,
        column_types=dict.fromkeys(names, pa.string()),
        null_values=["", *nulls],
        strings_can_be_null=True,
        quoted_strings_can_be_null=False,
    )
    for block_bytes in _BLOCK_BYTES:
        try:
            reading = pyarrow.csv.ReadOptions(column_names=names, block_size=min(block_bytes, body.size + 1))
            return pyarrow.csv.read_csv(pa.BufferReader(body), reading, parsing, converting)
        except pa.ArrowInvalid as error:
            reason = str(error)
    raise _first_fault(file, data, delimiter, first, reason)


def _has_sound_quotes(body: pa.Buffer, delimiter: str) -> bool:
    """Arrow would let an open quote swallow the lines after it, and drop the quotes of "a"b."""
    cell = "(?:{}|{})".format(*cell_patterns(delimiter))
    return matches_whole(body, f"(?:{cell}[\\x{ord(delimiter):02x}\\r\\n])*")


def _first_fault(file: File, data: bytes, delimiter: str, first: Record, otherwise: str) -> Error:
    for record in records_of(data, delimiter, first.start):
        if record.is_broken:
            problem = f"the quote that opens value {len(record.cells) + 1} is not closed at that value's end"
            hint = "Within a quoted value, a quote is written twice."
            return error_at(file, line_at(data, record.start), problem, hint)
        if record.cells and len(record.cells) != len(first.cells):
            counts = f"{len(record.cells)}, but on line {line_at(data, first.start)} it is {len(first.cells)}"
            problem = f"the number of values between {delimiter!r} is {counts}"
            return error_at(file, line_at(data, record.start), problem, _LAYOUT_HINT)
    return SampleError(f"{file.path} cannot be read as CSV: {otherwise}")


def _starts_with_header(first: Record, table: pa.Table, options: ReadOptions) -> bool:
    """It does unless it has numbers or the like, and no word above a column of them."""
    cells = [cell.strip() for cell in first.cells]
    if options.columns and cells == list(options.columns):
        return True
    if options.decimal_separator != ".":
        cells = [cell.replace(options.decimal_separator, ".") for cell in cells]
    if not any(map(is_value, cells)):
        return not options.columns or any(map(_is_misfit, table.columns, options.columns.values()))
    below = (inferred(column[1:_HEADER_SAMPLE], options.decimal_separator) for column in table.columns)
    for column, rest in zip(table.columns, below, strict=True):
        if rest.type != pa.string() and _is_word(column[0].as_py(), options):
            return True
    return False


def _is_misfit(column: pa.ChunkedArray, wanted: pa.DataType) -> bool:
    return isinstance(as_type(column[:1], wanted), int)


def _is_word(cell: str | None, options: ReadOptions) -> bool:
    if not cell or not cell.strip() or is_value(cell.replace(options.decimal_separator, ".")):
        return False
    return cell.strip().lower().lstrip("-") not in ("nan", "inf", "infinity")


def _names_of(cells: Sequence[str]) -> list[str]:
    """As DuckDB names them: column0 for a blank, and a_1 for a second a."""
    given = [cell.strip() or f"column{at:0{len(str(len(cells) - 1))}}" for at, cell in enumerate(cells)]
    names: dict[str, None] = {}
    for name in given:
        others = (f"{name}_{number}" for number in count(1))
        names[next(each for each in others if each not in names and each not in given) if name in names else name] = (
            None
        )
    return list(names)


def _line_of_row(file: File, options: ReadOptions, cells: _Cells, row: int) -> int:
    data = utf8_of(file, options.encoding)
    records = (each for each in records_of(data, cells.delimiter, cells.start) if each.cells or len(cells.texts) == 1)
    return line_at(data, next(islice(records, row, None)).start)
