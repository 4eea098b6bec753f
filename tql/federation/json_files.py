"""JSON Lines files, and JSON files that hold an array of objects. Each object is a row, and each key a column."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import Any

import pyarrow as pa

from tql.federation.files import File
from tql.federation.json_regular import read_regular
from tql.federation.json_types import Misfit, column_of, plain_column_of
from tql.federation.options import ReadOptions
from tql.federation.text_files import declared_types, error_at, locate, split_by_file, utf8_of
from tql.storage.errors import SampleError

_SAMPLE = re.compile(rb"(?:[^\n]*\n){1,1000}")
_SPACE = re.compile(r"[ \t\r\n]*")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(members := dict(pairs)) < len(pairs):
        keys = [key for key, _ in pairs]
        raise ValueError(f'an object has the key "{next(key for key in members if keys.count(key) > 1)}" twice')
    return members


_decode = json.JSONDecoder(object_pairs_hook=_without_repeats).raw_decode


def read_json_files(files: Sequence[File], options: ReadOptions) -> list[pa.Table]:
    """A table for each file. Types are chosen for all files together."""
    contents = [utf8_of(file, "utf-8") for file in files]
    if not (options.columns or options.types) and (tables := _read_as_they_begin(files[0], contents)):
        return tables
    objects = [[row for _, row in _rows_of(file, data.decode())] for file, data in zip(files, contents, strict=True)]
    rows, counts = list(chain.from_iterable(objects)), list(map(len, objects))
    names = list(options.columns or dict.fromkeys(chain.from_iterable(rows)))
    if not names:
        raise SampleError(f"{files[0].path} has no object with a key, so it has no columns")
    declared, columns = declared_types(options, names), {}
    for name in names:
        try:
            name.encode()
            columns[name] = column_of([row.get(name) for row in rows], declared.get(name))
        except UnicodeEncodeError:
            misfit = Misfit(next(at for at, row in enumerate(rows) if name in row), "it is not valid Unicode")
            raise _placed(misfit, ascii(name), files, counts) from None
        except Misfit as misfit:
            raise _placed(misfit, f'"{name}"', files, counts) from None
    return split_by_file(columns, counts)


def _read_as_they_begin(first: File, contents: Sequence[bytes]) -> list[pa.Table] | None:
    sample = _SAMPLE.match(contents[0])
    if sample is None or sample.end() == sum(map(len, contents)):
        return None
    try:
        rows = [row for _, row in _rows_of(first, sample[0].decode())]
        names = dict.fromkeys(chain.from_iterable(rows))
        types = {name: plain_column_of([row.get(name) for row in rows]).type for name in names}
        return read_regular(contents, types) if types else None
    except (SampleError, Misfit, UnicodeEncodeError):  # a mistake, or just an object of several lines
        return None


def _placed(misfit: Misfit, key: str, files: Sequence[File], counts: Sequence[int]) -> SampleError:
    at, row = locate(counts, misfit.row)
    text = utf8_of(files[at], "utf-8").decode()
    start, _ = next(islice(_rows_of(files[at], text), row, None))
    return error_at(files[at], _line_at(text, start), f"the key {key}: {misfit.problem}")


def _line_at(text: str, offset: int) -> int:
    return 1 + text.count("\n", 0, offset)


def _after_space(text: str, offset: int) -> int:
    return _SPACE.match(text, offset).end()  # type: ignore[union-attr]


def _rows_of(file: File, text: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each object, after its offset in the text."""
    at = _after_space(text, 0)
    if is_array := text.startswith("[", at):
        at = _after_space(text, at + 1)
    has_more = not text.startswith("]", at) if is_array else at < len(text)
    while has_more:
        try:
            row, stop = _decode(text, at)
        except json.JSONDecodeError as error:
            begun = _line_at(text, at)
            noticed = f"column {error.colno}" if error.lineno == begun else f"line {error.lineno}, column {error.colno}"
            raise error_at(file, begun, f"not JSON: {error.msg.removesuffix(' at')}, at {noticed}") from None
        except (ValueError, RecursionError) as error:
            problem = "the value is nested too deeply" if isinstance(error, RecursionError) else str(error)
            raise error_at(file, _line_at(text, at), problem) from None
        if not isinstance(row, dict):
            raise error_at(file, _line_at(text, at), f"a row is an object, not {text[at : min(stop, at + 40)]}")
        yield at, row
        at = _after_space(text, stop)
        has_more = text.startswith(",", at) if is_array else at < len(text)
        at = _after_space(text, at + 1) if is_array and has_more else at
    if is_array and text[at:].strip(" \t\r\n") != "]":
        raise error_at(file, _line_at(text, at), "expected a comma, or a bracket that ends the array and the file")
