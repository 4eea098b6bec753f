"""Datasets and views as text tables. A large tensor shows as its type and shape, and is not read."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tql.engine.execution.columns import read_column
from tql.engine.execution.reading import read_shapes, read_values
from tql.engine.operators.sequences import collected
from tql.engine.plan.expressions import Expr
from tql.engine.tables.batch import Batch
from tql.engine.tables.relation import Relation
from tql.storage.columns.python import samples_of
from tql.storage.columns.spelling import spelled
from tql.storage.columns.types import format_shape
from tql.storage.htypes import htype_named
from tql.storage.schema import TensorSpec

_WIDEST_CELL = 60
_MOST_ELEMENTS_SHOWN = 8


def format_rows(relation: Relation, most_rows: int) -> str:
    """The first rows, and the number of all."""
    rows = relation.rows.take(range(min(most_rows, len(relation))))
    exprs = list(relation.columns.values())
    numeric = [
        (expr.dtype.is_number or expr.dtype.kind == "decimal") and not expr.rank and not expr.type.class_names
        for expr in exprs
    ]
    table = format_table(list(relation.columns), [_cells(rows, expr) for expr in exprs], numeric)
    shown = f", the first {len(rows)} shown" if len(rows) < len(relation) else ""
    return f"{table}\n({count_of(len(relation), 'row')}{shown})"


def format_schema(relation: Relation, specs: Sequence[TensorSpec]) -> str:
    types = [relation.column(spec.name).type for spec in specs]
    columns = [
        [spec.name for spec in specs],
        [spec.htype for spec in specs],
        [str(each.dtype) for each in types],
        [format_shape(each.shape) for each in types],
        [", ".join(filter(None, _notes(spec))) for spec in specs],
    ]
    return format_table(["tensor", "htype", "dtype", "shape", "notes"], columns, [False] * len(columns))


def count_of(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _notes(spec: TensorSpec) -> list[str | None]:
    holds_files = spec.encoded and htype_named(spec.htype).takes_files  # a sequence of arrays is encoded too
    return [
        "hidden" if spec.hidden else None,
        spec.sample_compression or ("files" if holds_files else None),
        spec.chunk_compression and f"{spec.chunk_compression} chunks",
        _class_list(spec.class_names) if spec.class_names else None,
    ]


def _class_list(names: Sequence[str]) -> str:
    return f"{len(names)} {'class' if len(names) == 1 else 'classes'}: {', '.join(names[:_WIDEST_CELL])}"


def _cells(rows: Batch, expr: Expr) -> list[str]:
    if not expr.rank:
        return [_format_value(value, expr) for value in _samples(rows, expr)]
    cells = []
    for row, shape in enumerate(read_shapes(rows, expr)):
        if shape[0] < 0:
            cells.append("NULL")
        elif expr.rank == 1 and shape[0] <= _MOST_ELEMENTS_SHOWN:
            sequence = collected(one := rows.take(range(row, row + 1)), expr)
            sample = _samples(sequence.items, sequence.expr) if sequence else _samples(one, expr)[0]
            cells.append(f"[{', '.join(_format_value(value, expr) for value in sample)}]")
        else:
            cells.append(f"{expr.dtype} {format_shape(tuple(shape.tolist()))}")
    return cells


def _samples(rows: Batch, expr: Expr) -> list[Any]:
    return samples_of(read_values(rows, expr) if expr.dtype.is_basic else spelled(read_column(rows, expr), expr.dtype))


def _format_value(value: Any, expr: Expr) -> str:
    if value is None:
        return "NULL"
    if expr.type.class_names and 0 <= value < len(expr.type.class_names):
        return f"{value} ({expr.type.class_names[value]})"
    if isinstance(value, np.floating):
        return repr(float(f"{value:.{min(10, np.finfo(value.dtype).precision + 1)}g}"))
    return str(value).lower() if isinstance(value, np.bool_) else str(value)


def format_table(
    titles: Sequence[str], columns: Sequence[Sequence[str]], right_aligned: Sequence[bool], is_cut: bool = True
) -> str:
    padded = []
    for title, cells, right in zip(titles, columns, right_aligned, strict=True):
        texts = [_cut(text) if is_cut else escaped(text) for text in (title, *cells)]
        width = max(map(len, texts))
        texts.insert(1, "-" * width)
        padded.append([text.rjust(width) if right else text.ljust(width) for text in texts])
    return "\n".join("  ".join(line).rstrip() for line in zip(*padded, strict=True))


def escaped(line: str) -> str:
    """Stored text must not be able to send control codes to the terminal."""
    return line if line.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)


def _cut(text: str) -> str:
    shown = escaped(text[: _WIDEST_CELL + 1])
    return shown if len(shown) <= _WIDEST_CELL else shown[: _WIDEST_CELL - 3] + "..."
