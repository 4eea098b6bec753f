"""What the text formats share: decoding, line numbers, and columns that are typed across all of a table's files."""

from __future__ import annotations

import codecs
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import accumulate

import pyarrow as pa
import pyarrow.compute as pc

from tql.federation.files import File
from tql.federation.options import ReadOptions
from tql.storage.errors import BindError, SampleError, suggest


def utf8_of(file: File, encoding: str, hint: str | None = None) -> bytes:
    """The file's text as valid UTF-8, without a byte order mark."""
    data = file.decompressed()
    try:
        text = "" if encoding == "utf-8" and data.isascii() else data.decode(encoding)
        return (data if encoding == "utf-8" else text.encode()).removeprefix(codecs.BOM_UTF8)
    except UnicodeError as error:
        line = line_at(data, getattr(error, "start", 0))
        raise error_at(file, line, f"the text is not {encoding.upper()}", hint) from None


def buffer_of(data: bytes, start: int = 0) -> pa.Buffer:
    """A copy that ends in a line break. Arrow's threads must not hold Python's memory, which they may outlive."""
    buffer = pa.allocate_buffer(len(data) - start + (not data.endswith((b"\n", b"\r"))))
    with pa.FixedSizeBufferWriter(buffer) as writer:
        writer.write(memoryview(data)[start:])
        writer.write(b"\n" * (buffer.size - writer.tell()))
    return buffer


def matches_whole(buffer: pa.Buffer, pattern: str) -> bool:
    offsets = pa.array([0, buffer.size], pa.int64()).buffers()[1]
    whole = pa.Array.from_buffers(pa.large_binary(), 1, [None, offsets, buffer])
    return pc.match_substring_regex(whole, f"^(?:{pattern})$")[0].as_py()


def line_at(data: bytes, offset: int) -> int:
    return 1 + data.count(b"\n", 0, offset) + data.count(b"\r", 0, offset) - data.count(b"\r\n", 0, offset)


def error_at(file: File, line: int, problem: str, hint: str | None = None) -> SampleError:
    return SampleError(f"{file.path}, line {line}: {problem}", hint=hint)


def shortened(value: str) -> str:
    return repr(value if len(value) <= 40 else value[:40] + "...")


def declared_types(options: ReadOptions, names: Collection[str]) -> Mapping[str, pa.DataType]:
    if isinstance(options.types, tuple):
        if len(options.types) > len(names):
            raise BindError(f"types lists {len(options.types)} types, but there are only {len(names)} columns")
        return options.columns or dict(zip(names, options.types, strict=False))
    for name in options.types:
        if name not in names:
            raise BindError(f'types names "{name}", but there is no such column', hint=suggest(name, names, "columns"))
    return options.types


def locate(counts: Iterable[int], row: int) -> tuple[int, int]:
    """The file that a row of the whole table is in, and the row within it."""
    starts = [0, *accumulate(counts)]
    file = next(at for at, stop in enumerate(starts[1:]) if row < stop)
    return file, row - starts[file]


def split_by_file(columns: Mapping[str, pa.ChunkedArray], counts: Sequence[int]) -> list[pa.Table]:
    table = pa.table(dict(columns))
    return [table.slice(stop - count, count) for count, stop in zip(counts, accumulate(counts), strict=True)]
