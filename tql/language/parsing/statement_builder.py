"""Builds the statements other than queries: one method for each rule of statements.lark."""

from __future__ import annotations

from tql.language.parsing.query_builder import QueryBuilder
from tql.language.parsing.unsupported import refusal
from tql.language.syntax import Node
from tql.storage.errors import Span


class StatementBuilder(QueryBuilder):
    def show_tables(self, span: Span) -> Node:
        raise refusal("SHOW", span)
