"""Builds SAMPLE BY. It owns the first LIMIT after it, so the grammar hands it all that follows, in any order."""

from __future__ import annotations

from typing import Any, NamedTuple

from tql.language import syntax
from tql.language.parsing.expression_builder import ExpressionBuilder
from tql.language.parsing.lexer import Token
from tql.language.syntax import Node
from tql.storage.errors import ParseError, Span


class _Part(NamedTuple):
    name: str
    span: Span
    value: Any
    is_percent: bool = False


class SamplingBuilder(ExpressionBuilder):
    def sample_replace(self, span: Span, truth: Token) -> _Part:
        return _Part("REPLACE", span, truth.kind == "TRUE")

    def sample_seed(self, span: Span, seed: Node) -> _Part:
        return _Part("SEED", span, seed)

    def sample_limit(self, span: Span, count: Node, percent: Token | None) -> _Part:
        return _Part("LIMIT", span, count, percent is not None)

    def sample_offset(self, span: Span, count: Node) -> _Part:
        return _Part("OFFSET", span, count)

    def sample_order(self, span: Span, keys: tuple[Node, ...]) -> _Part:
        return _Part("ORDER BY", span, keys)

    def sample_arrangement(self, span: Span, keys: tuple[Node, ...]) -> _Part:
        return _Part("ARRANGE BY", span, keys)

    def sampling(self, span: Span, weight: Node, *parts: _Part) -> tuple[Span, Node, tuple[_Part, ...]]:
        return span, weight, parts

    def sampled_query(self, span: Span, common: Any, body: Any, order_by: Any, arrange_by: Any, sampling: Any) -> Node:
        (tables, is_recursive), (place, weight, parts) = common or ((), False), sampling
        given = {name: keys for name, keys in (("ORDER BY", order_by), ("ARRANGE BY", arrange_by)) if keys}
        size: _Part | None = None
        for part in parts:
            if part.name == "LIMIT" and size is None:
                size = part
            elif part.name in given:
                raise ParseError(f"syntax error: the query already has {part.name}", part.span)
            elif part.is_percent:
                raise ParseError("syntax error: only the first LIMIT after SAMPLE BY can be in percent", part.span)
            else:
                given[part.name] = part.value
        count, is_percent = (size.value, size.is_percent) if size else (None, False)
        sample = syntax.Sample(place, weight, given.get("REPLACE", True), count, is_percent, given.get("SEED"))
        order_by, arrange_by = given.get("ORDER BY", ()), given.get("ARRANGE BY", ())
        limit, offset = given.get("LIMIT"), given.get("OFFSET")
        return syntax.Query(span, body, tables, is_recursive, order_by, limit, offset, arrange_by, sample)
