"""The layout of a CSV file, judged by its first records: the delimiter, and where the table starts."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from tql.federation.text_types import is_value

# A comma comes late, because it also turns up within the numbers and names of files that are split otherwise.
DELIMITERS = ("\t", ";", ",", "|")

_SAMPLE_RECORDS = 64
_EXCEL_HINT = re.compile(rb'"?sep=([^"\r\n\x80-\xff])"?(?:\r\n?|\n)', re.IGNORECASE)
_LINE = re.compile(rb"[^\r\n]*(?:\r\n?|\n|\Z)")


class Record(NamedTuple):
    start: int
    stop: int
    cells: list[str]
    """An empty line has none."""
    is_broken: bool = False
    """A quote that opens a cell is not closed, or not at the cell's end. The record then ends with that line."""

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)


class Layout(NamedTuple):
    delimiter: str
    first: Record | None
    """The header or the first row. An empty file has none."""


def cell_patterns(delimiter: str) -> tuple[str, str]:
    """For a quoted cell, and a bare one, in the syntax that Python and RE2 share."""
    escaped = f"\\x{ord(delimiter):02x}"
    return '"[^"]*(?:""[^"]*)*"', f'(?:[^"{escaped}\\r\\n][^{escaped}\\r\\n]*)?'


def records_of(data: bytes, delimiter: str, start: int = 0) -> Iterator[Record]:
    """Slow, and so only for the first few records, and to find the place of an error."""
    quoted, bare = cell_patterns(delimiter)
    cell = re.compile(f"(?:({quoted})|({bare}))(?:({re.escape(delimiter)})|\\r\\n?|\\n|\\Z)".encode()).match
    while start < len(data):
        cells, at = list[str](), start
        while match := cell(data, at):
            cells.append((match[1][1:-1].replace(b'""', b'"') if match[1] else match[2]).decode())
            at = match.end()
            if not match[3]:
                break
        at = at if match else _after_lines(data, at, 1)
        yield Record(start, at, [] if data[start] in b"\r\n" else cells, is_broken=not match)
        start = at


def layout_of(data: bytes, delimiters: Sequence[str], skip: int | None, may_have_title: bool) -> Layout:
    """Of the delimiters, the one that splits most records as it does the first. Failing that, the comma or the last."""
    start = _after_lines(data, 0, skip or 0)
    if (stated := _EXCEL_HINT.match(data, start)) is not None:
        start, delimiters = stated.end(), [stated[1].decode()]
    scores: dict[str, tuple[bool, float]] = {}
    firsts: dict[str, Record | None] = {}
    for delimiter in delimiters:
        sample = list(islice(records_of(data, delimiter, start), _SAMPLE_RECORDS))
        title = _title_length(sample) if skip is None and may_have_title else 0
        table = [record for record in sample[title:] if record.cells or record.is_broken]
        firsts[delimiter] = table[0] if table else None
        if table and len(table[0].cells) > 1:
            fitting = [not each.is_broken and len(each.cells) == len(table[0].cells) for each in table]
            # Under the wrong delimiter, a header can pass for a title above lists such as a;b;c.
            scores[delimiter] = not title and 2 * sum(fitting) > len(table), sum(fitting) / len(table)
    best = max(scores, key=scores.__getitem__, default="," if "," in delimiters else delimiters[-1])
    return Layout(best, firsts[best])


def _after_lines(data: bytes, start: int, lines: int) -> int:
    for line in islice(_LINE.finditer(data, start), min(lines, len(data))):
        start = line.end()
    return start


def _title_length(sample: list[Record]) -> int:
    """How many records stand above the header. In doubt none do, and uneven records are then an error."""
    widths = Counter(len(record.cells) for record in reversed(sample) if record.cells)
    width = widths.most_common(1)[0][0] if widths else 0
    at = next((at for at, record in enumerate(sample) if len(record.cells) == width and not _is_heading(record)), 0)
    above = [record for record in sample[:at] if record.filled]
    if not above:
        return at if width > 1 and any(record.cells for record in sample[:at]) and _is_header(sample[at]) else 0
    if width < 2 or not _is_header(sample[at]):
        return 0
    has_values = any(is_value(cell) for record in sample[at + 1 : at + 4] for cell in record.cells)
    # One column of sentences with a comma each also looks like a title above two columns.
    # Above words alone, a line as wide as the table may be a header with blank names.
    is_short = width > 2 and all(_is_heading(each) and len(each.cells) < width for each in above)
    is_evident = has_values or not sample[at - 1].filled or is_short
    # A header that lacks only one name is no title: R writes those.
    return (
        at if is_evident and all(each.filled <= max(1, width - 2) or not sample[at - 1].filled for each in above) else 0
    )


def _is_heading(record: Record) -> bool:
    """Nothing, or words in the first cell alone: a spreadsheet pads such a line to the table's width."""
    return record.filled == 0 or (
        record.filled == 1 and bool(record.cells[0].strip()) and not is_value(record.cells[0])
    )


def _is_header(record: Record) -> bool:
    """Words, except that years may name columns."""
    words = [cell for cell in record.cells if cell.strip() and not is_value(cell)]
    years = [cell for cell in record.cells if re.fullmatch(r"(19|20)\d\d", cell)]
    return bool(words) and len(words) + len(years) == record.filled
