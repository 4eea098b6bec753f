"""A query's result as CSV or JSON in UTF-8, written a piece at a time."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from tql.engine.execution.columns import read_column
from tql.engine.execution.reading import in_lists, pieces_of
from tql.engine.operators.sequences import collected
from tql.engine.plan.expressions import Expr
from tql.engine.tables.batch import Batch
from tql.engine.tables.relation import Relation
from tql.federation.decoded_parts import copying
from tql.importers.progress import progress_bar
from tql.storage.columns.column import Column
from tql.storage.columns.python import for_user, samples_of
from tql.storage.columns.spelling import spelled
from tql.storage.columns.types import Array, DataType

Write = Callable[[bytes], object]

_PIECE_ROWS = 8192
_NEEDS_QUOTES = re.compile(r'[",\r\n]|\A\Z')  # quotes tell empty text from NULL
_as_json = json.JSONEncoder(ensure_ascii=False, allow_nan=False).encode


def write_csv(relation: Relation, write: Write, progress: bool | None) -> None:
    header = (",".join(map(_csv_text, relation.columns)) + "\n").encode()
    for cells in _rows(relation, is_csv=True, progress=progress):
        # The header waits for the first row, so that a query which fails there prints nothing.
        write(header + (",".join(cells) + "\n").encode())
        header = b""
    write(header)


def write_json(relation: Relation, write: Write, progress: bool | None) -> None:
    """An array with one object on each line."""
    keys, separator = [f"{_as_json(name)}: " for name in relation.columns], "[\n"
    for cells in _rows(relation, is_csv=False, progress=progress):
        write(f"{separator}{{{', '.join(map(str.__add__, keys, cells))}}}".encode())
        separator = ",\n"
    write(b"\n]\n" if len(relation) else b"[]\n")


def _rows(relation: Relation, is_csv: bool, progress: bool | None) -> Iterator[tuple[str, ...]]:
    with progress_bar("Writing", len(relation), "rows", progress) as advance:
        for piece in pieces_of(relation, _PIECE_ROWS):
            with copying():
                columns = [_cells(piece.rows, expr, is_csv) for expr in piece.columns.values()]
            yield from zip(*columns, strict=True)
            advance(len(piece))


def _cells(rows: Batch, expr: Expr, is_csv: bool) -> Iterable[str]:
    if (sequences := collected(rows, expr)) is None:
        return (_csv_cells if is_csv else _json_cells)(read_column(rows, expr), expr.dtype)
    lists = in_lists(list(_cells(sequences.items, sequences.expr, is_csv=False)), sequences.members)
    texts = (None if items is None else f"[{', '.join(items)}]" for items in lists)
    return (_csv_text(text or "") if is_csv else text or "null" for text in texts)


def _json_cells(column: Column, dtype: DataType) -> Iterable[str]:
    if not dtype.is_basic:
        return ("null" if text is None else text for text in _special_json(column, dtype))
    column = for_user(column, dtype)
    if column.rank:
        return ("null" if sample is None else _json_tensor(sample) for sample in samples_of(column))
    values = _without_nan(_shortest(column.values))
    return _scalar_cells(column, values, "null", _as_json)


def _csv_cells(column: Column, dtype: DataType) -> Iterable[str]:
    if not dtype.is_basic:
        texts = _special_json(column, dtype) if column.rank else samples_of(spelled(column, dtype))
        return ("" if text is None else _csv_text(text) for text in texts)
    column = for_user(column, dtype)
    if column.rank:
        return ("" if sample is None else _csv_text(_json_tensor(sample)) for sample in samples_of(column))
    return _scalar_cells(column, _shortest(column.values), "", _csv_text)


def _special_json(column: Column, dtype: DataType) -> list[str | None]:
    """A decimal is a number with all its digits, a complex number a pair, and a time or bytes a string."""
    if dtype.kind == "complex":
        pairs = (None if each is None else np.stack([each.real, each.imag], axis=-1) for each in samples_of(column))
        return [None if each is None else _json_tensor(each) for each in pairs]
    element = str if dtype.kind in ("decimal", "json") else _as_json

    def nested(sample: Any) -> str:
        return element(sample) if isinstance(sample, str) else f"[{', '.join(map(nested, sample))}]"

    return [None if sample is None else nested(sample) for sample in samples_of(spelled(column, dtype))]


def _scalar_cells(column: Column, values: Array, null: str, text: Callable[[str], str]) -> list[str]:
    spellings: dict[type, Callable[[Any], str]] = {str: text, bool: _as_json, type(None): lambda _: null}
    items = zip(values.tolist(), column.validity().tolist(), strict=True)
    return [spellings.get(type(value), repr)(value) if is_valid else null for value, is_valid in items]


def _json_tensor(sample: Array) -> str:
    return _as_json(_without_nan(_shortest(sample)).tolist())


def _shortest(values: Array) -> Array:
    """Narrow floats by their shortest digits: float32's 0.1 would otherwise print as 0.10000000149011612."""
    return values.astype(str).astype(np.float64) if values.dtype.kind == "f" and values.itemsize < 8 else values


def _without_nan(values: Array) -> Array:
    """JSON has no NaN or infinity, so they become null."""
    if values.dtype.kind != "f" or (finite := np.isfinite(values)).all():
        return values
    replaced = values.astype(object)
    replaced[~finite] = None
    return replaced


def _csv_text(text: str) -> str:
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text
