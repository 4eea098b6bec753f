"""Builds the syntax tree of queries and their clauses: one method for each rule of the grammar."""

from __future__ import annotations

from collections import Counter
from typing import Any

from tql.language import syntax
from tql.language.parsing.expression_builder import ExpressionBuilder, is_word, unquoted
from tql.language.parsing.lexer import Token
from tql.language.parsing.sampling_builder import SamplingBuilder
from tql.language.parsing.unsupported import refusal
from tql.language.syntax import Node
from tql.storage.errors import ParseError, Span

Alias = tuple[syntax.Name | None, tuple[syntax.Name, ...]]
_NO_ALIAS: Alias = None, ()
_USUAL_RECALL = "0.95"


class QueryBuilder(SamplingBuilder):
    def __init__(self, query: str) -> None:
        super().__init__(query)
        self._mentions: Counter[str] = Counter()

    select_list = excluded = replaced = windows = named_window = limits = ExpressionBuilder._sequence

    def start(self, _span: Span, *statements: Node | None) -> list[Node]:
        return [statement for statement in statements if statement is not None]

    def statement(self, span: Span, explain: Token | None, analyze: Token | None, body: Node) -> Node:
        parameters, self._parameters = tuple(self._parameters), []
        mentions, self._mentions = self._mentions, Counter()
        return syntax.Statement(span, body, explain is not None, analyze is not None, parameters, mentions)

    def query(self, span: Span, common: Any, body: Any, order_by: Any, arrange_by: Any, limits: Any) -> Node:
        (tables, is_recursive), (limit, offset, recall) = common or ((), False), limits or (None, None, None)
        ending = order_by or (), limit, offset, arrange_by or ()
        return syntax.Query(span, body, tables, is_recursive, *ending, recall=recall)

    def approximate(self, span: Span, recall: Node | None) -> Node:
        return recall or syntax.Literal(span, float(_USUAL_RECALL), _USUAL_RECALL)

    def with_clause(self, _span: Span, recursive: Token | None, *tables: Node) -> tuple[tuple[Node, ...], bool]:
        return tables, recursive is not None

    def common_table(self, span: Span, name: syntax.Name, columns: Any, *rest: Any) -> Node:
        # MATERIALIZED is a hint, and changes no result.
        return syntax.CommonTable(span, name, columns or (), rest[-1])

    def set_operation(self, span: Span, left: Any, word: Token, quantifier: Any, by_name: Any, right: Any) -> Node:
        if by_name and word.kind != "UNION":
            raise refusal(f"{word.kind} BY NAME", word.span(self._query))
        keeps_all, place = is_word(quantifier, "ALL"), word.span(self._query)
        return syntax.SetOperation(span, word.kind.lower(), place, keeps_all, by_name is not None, left, right)

    def by_name(self, _span: Span, word: Token) -> bool:
        if word.text.upper() != "NAME":
            raise ParseError(f"syntax error: unexpected {word.text}", word.span(self._query), "Expected NAME here.")
        return True

    def values(self, span: Span, *rows: syntax.Row) -> Node:
        return syntax.Values(span, rows)

    def values_row(self, span: Span, items: tuple[Node, ...]) -> Node:
        return syntax.Row(span, items)

    def select(self, span: Span, quantifier: Any, items: Any, source: Any, where: Any, *clauses: Any) -> Node:
        expansion, group_by, having, windows, qualify, ungrouping = clauses
        is_distinct, keys = quantifier or (False, ())
        rest = group_by or (), having, windows or (), qualify, is_distinct, keys, expansion, ungrouping
        return syntax.Select(span, items, source, where, *rest)

    def expand_by(self, span: Span, before: Node, after: Node, overlap: Token | None) -> Node:
        return syntax.Expansion(span, before, after, is_word(overlap, "TRUE"))

    def ungroup_by(self, span: Span) -> Span:
        return span

    def quantifier(self, _span: Span, word: Token, keys: Any = None) -> tuple[bool, tuple[Node, ...]]:
        return word.kind == "DISTINCT", keys or ()

    def select_item(self, span: Span, expr: Node, alias: syntax.Name | None) -> Node:
        return syntax.SelectItem(span, expr, alias)

    def item_named_by_string(self, span: Span, expr: Node, name: Token) -> Node:
        alias = syntax.Name(name.span(self._query), (unquoted(name),), True)
        if not alias.path:
            raise ParseError("syntax error: a name cannot be empty", alias.span)
        return syntax.SelectItem(span, expr, alias)

    def star(self, span: Span, table: syntax.Name | None, _star: Token, excluded: Any, replaced: Any) -> Node:
        for item in replaced or ():
            if not isinstance(item, syntax.SelectItem) or item.alias is None:
                raise ParseError("syntax error: REPLACE takes an expression AS a column's name", item.span)
        return syntax.Star(span, table, excluded or (), replaced or ())

    def group_by(self, _span: Span, *keys: Node | Token) -> tuple[Node, ...]:
        return tuple(syntax.AllColumns(key.span(self._query)) if isinstance(key, Token) else key for key in keys)

    def grouping_sets(self, span: Span, *sets: Node) -> Node:
        return syntax.GroupingSets(span, sets)

    def offset_first(self, _span: Span, offset: Node, limit: Node | None, recall: Node | None) -> tuple[Any, ...]:
        return limit, offset, recall

    def fetch_first(self, span: Span, count: Node | None) -> Node:
        return count or syntax.Literal(span, 1)

    def comma_join(self, span: Span, left: Node, right: Node) -> Node:
        return syntax.Join(span, "cross", left, right)

    def joined_table(self, span: Span, left: Node, natural: Any, word: Token | None, right: Node, test: Any) -> Node:
        kind = "inner" if word is None else word.kind.lower()
        place = Span(self._query, left.span.end + _leading_space(self._query, left.span.end), span.end)
        # These are not reserved, and would pass as the left table's alias.
        if (alias := getattr(left, "alias", None)) and alias.span.text.upper() in ("ASOF", "POSITIONAL"):
            raise refusal(f"{alias.path.upper()} JOIN", alias.span)
        if natural and kind == "cross":
            raise ParseError("syntax error: a CROSS JOIN cannot be NATURAL", place)
        if (test is None) != (kind == "cross" or natural is not None):
            if test is not None:
                raise ParseError("syntax error: this join cannot have ON or USING", place)
            hint = "For all pairs, write CROSS JOIN. To nest joins, put the inner one in parentheses."
            raise ParseError("syntax error: this join needs ON or USING", place, hint)
        on, using = (None, test) if isinstance(test, tuple) else (test, ())
        return syntax.Join(place, kind, left, right, on, using, natural is not None)

    def source(self, span: Span, table: Any, version: syntax.Literal | None, alias: Alias | None) -> Node:
        if isinstance(table, syntax.Name):
            self._mentions[table.path.casefold()] += 1
        return syntax.Source(span, table, version, *alias or _NO_ALIAS)

    def table_call(self, span: Span, name: Token, arguments: Any, alias: Alias | None) -> Node:
        function = self.name(name.span(self._query), name)
        return syntax.TableFunction(span, function, arguments or (), *alias or _NO_ALIAS)

    def derived_table(self, span: Span, query: syntax.Query, alias: Alias | None) -> Node:
        return syntax.DerivedTable(span, query, *alias or _NO_ALIAS)

    def nested_join(self, span: Span, join: Node, alias: Alias | None) -> Node:
        if alias is None:
            return join
        everything = syntax.Select(span, (syntax.Star(span),), join)
        return syntax.DerivedTable(span, syntax.Query(span, everything), *alias)

    def table_alias(self, _span: Span, name: syntax.Name, columns: Any) -> Alias:
        return name, columns or ()


def _leading_space(query: str, position: int) -> int:
    rest = query[position : position + 200]
    return len(rest) - len(rest.lstrip())
