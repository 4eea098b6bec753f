"""The first rows of a dataset or a view as an HTML table, for notebooks. Whatever comes from the data is escaped."""

from __future__ import annotations

import html
import time
from base64 import b64encode
from collections.abc import Callable

from tql.engine.execution.reading import read_shapes
from tql.engine.operators.sequences import collected
from tql.engine.plan.expressions import Expr
from tql.engine.tables.batch import Batch
from tql.engine.tables.relation import Relation
from tql.handles.display import cells_of, count_of, cut, is_numeric, rows_shown, values_of
from tql.handles.thumbnails import has_thumbnails, thumbnails
from tql.storage.codecs.thumbnails import Thumbnail
from tql.storage.columns.types import format_shape
from tql.storage.errors import Error

_MOST_ROWS, _MOST_COLUMNS, _MOST_LABELS = 10, 30, 8
_WIDEST_TEXT, _WIDEST_NAME = 200, 40
_MOST_LABELS_READ = 100_000
_SHOWN_SIDE, _LEAST_SHOWN_SIDE = 96, 56
_THUMBNAIL_SIDE = 160  # more than is shown, for dense screens
_MOST_ELEMENTS = 100_000_000
_MOST_PICTURE_BYTES = 1 << 20
_SECONDS = 3.0
"""After this long, no further column is begun."""

# Colours are the page's own or translucent, so that they suit any theme.
_STYLE = """
.tql { font-size: 13px; line-height: 1.35 }
.tql .tql-scroll { overflow-x: auto }
.tql table { border-collapse: collapse; table-layout: auto; width: auto; margin: 0; color: inherit; font-size: inherit }
.tql table tbody tr, .tql table tbody tr:nth-child(n) { background: none }
.tql table th, .tql table td {
  padding: 5px 12px; border: 0; border-bottom: 1px solid #8884; text-align: left; vertical-align: middle;
  white-space: pre; max-width: none
}
.tql table thead th { border-bottom-color: #888; vertical-align: top }
.tql table .tql-number { text-align: right; font-variant-numeric: tabular-nums }
.tql .tql-long { width: max-content; max-width: 26em; white-space: pre-wrap; overflow-wrap: anywhere }
.tql .tql-number .tql-long { margin-left: auto }
.tql .tql-faint { opacity: .7; font-weight: normal }
.tql small { display: block; font-size: 11px }
.tql .tql-label { display: inline-block; margin: 1px 0; padding: 0 6px; border-radius: 8px; background: #8883 }
.tql .tql-error { padding-left: 6px; border-left: 3px solid #e5484d; text-align: left }
.tql table img { display: block; max-width: none; margin: 0 0 2px; border-radius: 3px; background: #8883 }
.tql .tql-pixels { image-rendering: pixelated }
.tql p { margin: 6px 12px }
"""


def html_table(relation: Relation, title: str = "") -> str:
    first = relation.take(range(min(_MOST_ROWS, len(relation))))
    deadline, picture_bytes = time.monotonic() + _SECONDS, 0
    heads = ["<th></th>"]
    columns = [[_tag("th", str(row), "number", "faint") for row in range(len(first))]]
    for name, expr in list(relation.columns.items())[:_MOST_COLUMNS]:
        cells = _cells(first.rows, expr)
        if has_thumbnails(expr) and picture_bytes < _MOST_PICTURE_BYTES:
            pictures = thumbnails(first, name, range(len(first)), _THUMBNAIL_SIDE, _MOST_ELEMENTS)
            cells = list(map(_with_picture, cells, pictures))
            picture_bytes += sum(map(len, cells))
        classes = ["number"] * is_numeric(expr)
        heads.append(_tag("th", _text(name, _WIDEST_NAME) + _tag("small", _text(_type_of(expr)), "faint"), *classes))
        columns.append([_tag("td", cell, *classes) for cell in cells])
        if time.monotonic() >= deadline:
            break
    body = "".join(_tag("tr", "".join(row)) for row in zip(*columns, strict=True))
    table = _tag("table", _tag("thead", _tag("tr", "".join(heads))) + _tag("tbody", body))
    shown, total = len(heads) - 1, len(relation.columns)
    facts = [title, rows_shown(len(first), len(relation)), count_of(total, "column")]
    footer = " · ".join(map(_text, filter(None, facts))) + f", the first {shown} shown" * (shown < total)
    content = _tag("style", " ".join(_STYLE.split())) + _tag("div", table, "scroll") + _tag("p", footer, "faint")
    # The other two classes keep Jupyter from typesetting what lies between two dollar signs.
    return f'<div class="tql tex2jax_ignore mathjax_ignore">{content}</div>'


def _tag(name: str, markup: str, *classes: str) -> str:
    attribute = f' class="{" ".join(f"tql-{each}" for each in classes)}"' if classes else ""
    return f"<{name}{attribute}>{markup}</{name}>"


def _text(text: str, width: int = _WIDEST_TEXT) -> str:
    return html.escape(cut(text, width))


def _type_of(expr: Expr) -> str:
    if expr.type.htype != "generic":
        return expr.type.htype
    return f"{expr.dtype} {format_shape(expr.type.shape)}" if expr.rank else str(expr.dtype)


def _cells(rows: Batch, expr: Expr) -> list[str]:
    """A value that cannot be read or computed spoils only its own cell."""
    read: Callable[[Batch, Expr], list[str]] = _labels if expr.type.class_names and expr.rank < 2 else _values
    try:
        return read(rows, expr)
    except Error as error:
        if len(rows) == 1:
            return [_error(error)]
    return [cell for row in range(len(rows)) for cell in _cells(rows.take(range(row, row + 1)), expr)]


def _values(rows: Batch, expr: Expr) -> list[str]:
    cells = cells_of(rows, expr)
    # The text "NULL" must not look like no text.
    is_null = [each is None for each in values_of(rows, expr)] if "NULL" in cells and not expr.rank else None
    return [
        _tag("span", cell, "faint")
        if cell == "NULL" and (is_null is None or is_null[row])
        else _tag("div", _text(cell), "long")
        for row, cell in enumerate(cells)
    ]


def _labels(rows: Batch, expr: Expr) -> list[str]:
    if expr.rank and (collected(rows, expr) or read_shapes(rows, expr).max(initial=0) > _MOST_LABELS_READ):
        return _values(rows, expr)
    names, cells = expr.type.class_names, []
    for value in values_of(rows, expr):
        if value is None:
            cells.append(_tag("span", "NULL", "faint"))
            continue
        ids = value.reshape(-1).tolist() if expr.rank else [int(value)]
        texts = [names[each] if 0 <= each < len(names) else str(each) for each in ids[:_MOST_LABELS]]
        parts = [_tag("span", _text(text, _WIDEST_NAME), "label") for text in texts]
        if len(ids) > _MOST_LABELS:
            parts.append(_tag("span", f"and {len(ids) - _MOST_LABELS:,} more", "faint"))
        cells.append(_tag("div", " ".join(parts) or "[]", "long"))
    return cells


def _with_picture(cell: str, picture: Thumbnail | Error | None) -> str:
    if picture is None:
        return cell
    if isinstance(picture, Error):
        return _error(picture)
    side = max(picture.width, picture.height)
    scale = min(_SHOWN_SIDE, max(_LEAST_SHOWN_SIDE, side)) / side
    size = f'width="{max(1, round(picture.width * scale))}" height="{max(1, round(picture.height * scale))}"'
    source = f"data:{picture.media_type};base64,{b64encode(picture.data).decode()}"
    enlarged = ' class="tql-pixels"' * (scale > 1)
    return f'<img src="{source}" {size} alt=""{enlarged}>{_tag("small", cell, "faint")}'


def _error(error: Error) -> str:
    return _tag("div", _text(f"{type(error).__name__}: {error.message}"), "long", "error")
