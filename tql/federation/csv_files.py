"""CSV and TSV files. Every cell is read as text, and a column then gets a type that changes none of its values."""

from __future__ import annotations

import re
from collections.abc import Generator, Iterator, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.csv

from tql.federation.csv_layout import Layout, layout_of, open_quote
from tql.federation.options import ReadOptions
from tql.federation.text_arrays import bare, with_nulls
from tql.federation.text_blocks import Block, TextFile, Window, count_lines
from tql.federation.text_choices import Doubt, choose
from tql.federation.text_files import (
    DECLARED,
    Contradiction,
    Flaw,
    Omission,
    Plan,
    Survey,
    TextReader,
    buffer_of,
    encoding_flaw,
    is_utf8,
    misfit_problem,
)
from tql.federation.text_types import (
    NO_VALUE,
    TEXT,
    Reading,
    as_type,
    first_in_doubt,
    marks_of,
    misfits_in,
    read_as,
    readings_of,
)
from tql.storage.columns.small_arrays import numpy_of
from tql.storage.errors import SampleError, UnsupportedError

_SPARE = Reading("spare", pa.null())
_VALUES_AT_ONCE = 48 << 10
_COLUMNS_IN_A_BLOCK = 64  # wider files get longer blocks, since each column of each block has its cost
_LONGEST_IN_BLOCKS = 4
_CONTENT = re.compile(rb"[^\r\n]")


class CsvReader(TextReader):
    AS_TEXT = "all_varchar", True

    def cut(self, window: Window) -> Iterator[Block]:
        if (layout := layout_of(window, self.options)) is not None:
            yield _next_block(window, layout)
            window.lengthen(min(_LONGEST_IN_BLOCKS, 1 + len(layout.names) // _COLUMNS_IN_A_BLOCK))
            while window.data:
                yield _next_block(window, layout._replace(titles=()))

    def blocks(self, files: Sequence[TextFile]) -> Generator[Block]:
        firsts: dict[bool, TextFile] = {}
        for block in super().blocks(files):
            if not block.error and firsts.setdefault(block.layout[0].is_named, block.file) and len(firsts) > 1:
                message = f"{firsts[True].path} seems to have a header, but {firsts[False].path} does not"
                raise SampleError(message, hint=self.options.advice("Say whether all have one", header=True))
            yield block

    def survey(self, block: Block) -> Survey:
        survey, options = Survey(has_semicolons=block.layout[0].dialect.delimiter == ";"), self.options
        for name, texts in _Cells(block, options).columns.items():
            is_open = self.is_open(name) and not options.all_varchar
            survey.columns[name] = readings_of(bare(texts, marks_of(options)), options) if is_open else frozenset()
            if name in block.layout[0].spare and texts.null_count == len(texts):
                survey.columns[name] |= {_SPARE}
        return survey

    def choose(self, survey: Survey) -> dict[str, Reading | Doubt]:
        spare = [name for name, holding in survey.columns.items() if _SPARE in holding]
        return choose(survey.columns, self.options, survey.has_semicolons) | dict.fromkeys(spare, _SPARE)

    def example(self, block: Block, name: str) -> tuple[int, str] | None:
        cells = _Cells(block, self.options)
        if name not in cells.columns or (row := first_in_doubt(cells.columns[name], self.options)) is None:
            return None
        return cells.lines[row], cells.columns[name][row].as_py()

    def schema(self, plan: Plan) -> pa.Schema:
        if any(isinstance(each.type, pa.JsonType) for each in plan.readings.values()):
            hint = "Read it as TEXT, and CAST that."
            raise UnsupportedError("reading a CSV column as JSON is not supported", hint=hint)
        return pa.schema(
            (name, pa.string() if each.type == pa.large_string() else each.type)
            for name, each in plan.readings.items()
            if each != _SPARE
        )

    def without_columns(self, file: TextFile) -> SampleError:
        return SampleError(f"{file.path} is empty, so it has no columns")

    def parts(self, plan: Plan, block: Block) -> Iterator[pa.Table | Flaw | Omission]:
        cells, options, layout = _Cells(block, self.options), self.options, block.layout[0]
        if not cells.columns.keys() <= plan.readings.keys() or (layout.dialect.delimiter == ";") > plan.has_semicolons:
            raise Contradiction
        if any(plan.readings[name] == _SPARE and name not in layout.spare for name in cells.columns):
            raise Contradiction
        yield from layout.titles
        yield from cells.left_out
        declared = {name: each.type for name, each in plan.readings.items() if each.spelling == DECLARED}
        fitted = {
            name: as_type(cells.columns[name], declared[name], options) for name in cells.columns if name in declared
        }
        kept = np.ones(cells.rows, bool)
        for name, (texts, fits) in fitted.items():
            for row in () if fits else misfits_in(texts, declared[name]):
                if kept[row]:
                    kept[row] = False
                    value = cells.columns[name][row].as_py()
                    yield Flaw(cells.lines[row], *misfit_problem(value, name, declared[name], options))
        schema, columns = self.schema(plan), self._typed(cells, plan)
        for name, (values, fits) in fitted.items():
            columns[name] = values if fits else as_type(with_nulls(cells.columns[name], ~kept), declared[name], options)[0]
        arrays = [columns[each.name] if each.name in columns else pa.nulls(cells.rows, each.type) for each in schema]
        table = pa.Table.from_arrays(arrays, schema=schema)
        yield table if kept.all() else table.filter(kept)

    def _typed(self, cells: _Cells, plan: Plan) -> dict[str, pa.Array]:
        """Short columns that are read alike are read as one, since each call has its cost."""
        alike: dict[Reading, list[str]] = {}
        for name in cells.columns:
            alike.setdefault(plan.readings[name], []).append(name)
        columns, rows = dict(cells.columns), cells.rows
        step = max(1, _VALUES_AT_ONCE // max(1, rows))
        for reading, names in alike.items():
            for start in () if reading == TEXT or reading.spelling == DECLARED else range(0, len(names), step):
                texts = [columns[name] for name in names[start : start + step]]
                values = self._values(pa.concat_arrays(texts) if len(texts) > 1 else texts[0], reading)
                columns |= {name: values.slice(at * rows, rows) for at, name in enumerate(names[start : start + step])}
        return columns

    def _values(self, texts: pa.Array, reading: Reading) -> pa.Array:
        if reading == _SPARE and texts.null_count == len(texts):
            return texts
        if reading == _SPARE or (values := read_as(bare(texts, marks_of(self.options)), reading, self.options)) is None:
            raise Contradiction
        return texts if reading == NO_VALUE else values


def _next_block(window: Window, layout: Layout) -> Block:
    """Its layout comes with the flaw of a broken record, which is a block of its own."""
    dialect = layout.dialect
    while not (size := dialect.sound_length(window.data, window.is_last)) and window.data:
        if not (dialect.may_go_on(window.data) and window.grow()):
            record = next(dialect.records(window.data))
            while record.stop == len(window.data) and window.grow():
                record = next(dialect.records(window.data))
            return window.cut(record.stop, (layout, Flaw(window.line, *open_quote(record))))
    return window.cut(size, (layout, None))


class _Cells:
    """A block's records as columns of text. A blank cell is NULL, and a pair of quotes is an empty string."""

    def __init__(self, block: Block, options: ReadOptions) -> None:
        self._layout: Layout
        self._layout, flaw = block.layout
        self._line, self._options, self._data = block.line, options, b"" if flaw else block.read()
        if self._layout.dialect.is_spaced:
            self._data = self._layout.dialect.without_spaces(self._data)
        self.left_out: list[Flaw | Omission] = [flaw] if flaw else []
        try:
            table = self._parsed(self._data) if is_utf8(self._data) else None
        except pa.ArrowInvalid:
            table = None
        if table is None or self._may_have_blank_rows(table):
            records, _, self.left_out = self._sifted
            table = self._parsed(b"".join(records))
        self.rows = len(table)
        self.columns = {
            name: each.chunk(0) if each.num_chunks == 1 else each.combine_chunks()
            for name, each in zip(self._layout.names, table.columns, strict=True)
        }

    @property
    def lines(self) -> list[int]:
        """Each row's."""
        return self._sifted[1]

    def _parsed(self, data: bytes) -> pa.Table:
        names = list(map(str, range(len(self._layout.names))))
        if not data or (len(names) > 1 and not _CONTENT.search(data)):
            return pa.table({name: pa.array([], pa.string()) for name in names})
        # An empty first line keeps Arrow from taking a value's first character for a byte order mark.
        is_guarded = data.startswith(b"\xef\xbb\xbf")
        body = buffer_of(b"\n" + data if is_guarded else data)
        reading = pyarrow.csv.ReadOptions(use_threads=False, column_names=names, block_size=body.size + 1)
        # With one column, an empty line is how a NULL is written.
        parsing = pyarrow.csv.ParseOptions(
            delimiter=self._layout.dialect.delimiter, newlines_in_values=b'"' in data, ignore_empty_lines=len(names) > 1
        )
        converting = pyarrow.csv.ConvertOptions(
            check_utf8=False,
            column_types=dict.fromkeys(names, pa.string()),
            null_values=["", *(self._options.nullstr or ())],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        )
        table = pyarrow.csv.read_csv(pa.BufferReader(body), reading, parsing, converting)
        return table.slice(1) if is_guarded and len(names) == 1 else table

    def _may_have_blank_rows(self, table: pa.Table) -> bool:
        if (
            self._options.keep_blank_rows
            or table.num_columns == 1
            or not all(each.null_count for each in table.columns)
        ):
            return False
        return bool(np.logical_and.reduce([numpy_of(each.combine_chunks().is_null()) for each in table.columns]).any())

    @cached_property
    def _sifted(self) -> tuple[list[bytes], list[int], list[Flaw | Omission]]:
        """The records that are rows, their lines, and what became of the others. It takes Python's time for each."""
        dialect, width, options = self._layout.dialect, len(self._layout.names), self._options
        records, lines, left_out = list[bytes](), list[int](), list[Flaw | Omission]()
        line, separator = self._line, dialect.delimiter.encode()
        for record in dialect.split(self._data):
            own = dialect.width_of(record)
            is_blank = not record.strip(separator + b"\r\n") or (
                own != width and not record.strip(separator + b" \t\r\n")
            )
            if is_blank and not (own == width and (width == 1 or options.keep_blank_rows)):
                left_out += [Omission(line, "blank row")] * (separator in record)
            elif not record.isascii() and (flaw := encoding_flaw(record, line, options)):
                left_out.append(flaw)
            elif own != width:
                counts = f"{own}, but on line {self._layout.line} it is {width}"
                hint = options.advice("If the layout was misjudged, state it", delim=dialect.delimiter, skip=1)
                left_out.append(Flaw(line, f"the number of values between {dialect.delimiter!r} is {counts}", hint))
            else:
                # With one line break for all, leaving a record out cannot join two into one.
                records.append(record.rstrip(b"\r\n") + b"\n")
                lines.append(line)
            line += count_lines(record) if b'"' in record and len(record.splitlines()) > 1 else 1
        return records, lines, left_out
