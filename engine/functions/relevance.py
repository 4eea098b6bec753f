"""Functions that look at other rows of the source: relevance among all texts, and one row's value."""

from __future__ import annotations

from dataclasses import dataclass

from tql.engine.functions.box_formats import type_to_hold
from tql.engine.functions.building import is_null_constant, is_untyped_null, mismatch, null_of, text_constant
from tql.engine.functions.casts import as_integer
from tql.engine.functions.registry import function
from tql.engine.plan.expressions import Expr, Planned
from tql.storage.columns.types import FLOAT64, TEXT, ColumnType


@dataclass(frozen=True, eq=False)
class Scored(Planned):
    query: str


@dataclass(frozen=True, eq=False)
class OfRow(Planned):
    """`value` in the row of its source that the argument numbers."""

    value: Expr


@function("BM25_SIMILARITY", example="BM25_SIMILARITY(caption, 'big dog')")
def bm25_similarity(text: Expr, query: Expr) -> Expr:
    """How well the text matches the query's words; 0 if it has none of them. See [Search](search.md#text)."""
    if text.is_constant and not query.is_constant:
        text, query = query, text
    if is_untyped_null(text) or is_null_constant(query):
        return null_of(ColumnType(FLOAT64))
    if text.dtype != TEXT or text.rank:
        raise mismatch("one text for each row", text)
    return Scored(ColumnType(FLOAT64), text_constant(query, "the query"), args=(text,))


@function("DATA", example="DATA(embedding, 3)")
def value_of_row(column: Expr, row: Expr) -> Expr:
    """The column's value in this row of its source, counted from 0; NULL if there is no such row."""
    if row.rank:
        raise mismatch("one row number", row)
    if column.has_aggregate or column.has_window or column.has_subquery or not column.columns:
        raise mismatch("a column of the source", column)
    return OfRow(type_to_hold(column), column, args=(as_integer(row),))
