"""From Lark's parse tree to the syntax tree: one method for each rule of the grammar."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

from lark import Token, Tree

from tql.language import syntax
from tql.language.syntax import Node
from tql.language.unsupported import array_type_refusal, refusal, span_of
from tql.storage.errors import ParseError, Span

_SPELLINGS = {"==": "=", "<>": "!=", "^": "**"}


class TreeBuilder:
    def __init__(self, query: str) -> None:
        self._query = query
        self._parameters: list[syntax.Parameter] = []
        self._question_marks = 0

    def build(self, tree: Tree[Token]) -> syntax.Statement:
        """Children before parents and left to right, without recursion: a query may nest deeply."""
        order, pending = [], [tree]
        while pending:
            order.append(subtree := pending.pop())
            pending += [child for child in subtree.children if isinstance(child, Tree)]
        built: dict[int, Any] = {}
        for subtree in reversed(order):
            span = Span(self._query, subtree.meta.start_pos, subtree.meta.end_pos)
            children = [built[id(child)] if isinstance(child, Tree) else child for child in subtree.children]
            built[id(subtree)] = getattr(self, subtree.data)(span, *children)
        return built[id(tree)]

    def start(self, span: Span, explain: Token | None, select: syntax.Select) -> Node:
        return syntax.Statement(span, select, explain is not None, tuple(self._parameters))

    def select(self, span: Span, distinct: Token | None, items: Any, *clauses: Any) -> Node:
        if distinct is not None and distinct.type == "DISTINCT_ON":
            raise refusal("DISTINCT ON", span_of(self._query, distinct))
        source, where, group_by, having, order_by, limit, offset = clauses
        return syntax.Select(
            span, distinct is not None, items, source, where, group_by or (), having, order_by or (), limit, offset
        )

    def _sequence(self, _span: Span, *items: Node) -> tuple[Node, ...]:
        return items

    select_list = group_by = order_by = arguments = when = _sequence

    def select_item(self, span: Span, expr: Node, alias: syntax.Name | None) -> Node:
        return syntax.SelectItem(span, expr, alias)

    def star(self, span: Span, _star: Token) -> Node:
        return syntax.SelectItem(span, None)

    def source(self, span: Span, table: Any, version: syntax.Literal | None, alias: syntax.Name | None) -> Node:
        return syntax.Source(span, table, version, alias)

    def order_key(self, span: Span, expr: Node, direction: Token | None, nulls: Token | None) -> Node:
        descending = direction is not None and direction.type == "DESC"
        return syntax.OrderKey(span, expr, descending, nulls is not None and nulls.type == "NULLS_FIRST")

    def disjunction(self, span: Span, *operands: Node) -> Node:
        return syntax.Connective(span, "or", operands)

    def conjunction(self, span: Span, *operands: Node) -> Node:
        return syntax.Connective(span, "and", operands)

    def unary(self, span: Span, operator: Token, operand: Node) -> Node:
        if operator == "-" and isinstance(operand, syntax.Literal) and type(operand.value) in (int, float):
            return replace(operand, span=span, value=-operand.value)  # type: ignore[operator]
        return syntax.Unary(span, operator.lower(), operand)

    def binary(self, span: Span, left: Node, operator: Token, right: Node) -> Node:
        symbol = _SPELLINGS.get(operator, str(operator))
        # In parentheses, as in `flag = (ANY(mask))`, the call is an ordinary value.
        if operator.type == "COMPARISON" and isinstance(right, syntax.Call) and right.span.end == span.end:
            is_quantifier = right.function.path.upper() in ("ANY", "ALL")
            if is_quantifier and len(right.arguments) == 1 and not right.is_distinct:
                return syntax.Quantified(span, symbol, left, right.function, right.arguments[0])
        return syntax.Binary(span, symbol, left, right)

    def is_null(self, span: Span, operand: Node, negated: Token | None) -> Node:
        return _negated_if(negated, syntax.IsNull(span, operand))

    def is_null_word(self, span: Span, operand: Node, word: Token) -> Node:
        return self.is_null(span, operand, word if word.type == "NOTNULL" else None)

    def is_truth(self, span: Span, operand: Node, negated: Token | None, truth: Token) -> Node:
        return _negated_if(negated, syntax.IsTruth(span, operand, truth.type == "TRUE"))

    def between(self, span: Span, operand: Node, negated: Token | None, low: Node, high: Node) -> Node:
        return _negated_if(negated, syntax.Between(span, operand, low, high))

    def in_list(self, span: Span, operand: Node, negated: Token | None, *candidates: Node) -> Node:
        return _negated_if(negated, syntax.In(span, operand, candidates))

    def in_tensor(self, span: Span, operand: Node, negated: Token | None, container: Node) -> Node:
        return _negated_if(negated, syntax.In(span, operand, (container,), is_bare=True))

    def like(self, span: Span, text: Node, negated: Token | None, operator: Token, pattern: Node) -> Node:
        return _negated_if(negated, syntax.Binary(span, operator.lower(), text, pattern))

    def subscript(self, span: Span, operand: Node, *indexes: Node) -> Node:
        # In SQL `x::FLOAT[3]` names an array type, so it must not be read as the fourth element.
        if isinstance(operand, syntax.Cast) and operand.span.start == span.start and operand.span.text[-1] != ")":
            raise array_type_refusal(replace(span, start=operand.type_name.span.start))
        return syntax.Subscript(span, operand, indexes)

    def slice(self, span: Span, start: Node | None, stop: Node | None, step: Node | None = None) -> Node:
        return syntax.Slice(span, start, stop, step)

    def ellipsis(self, span: Span) -> Node:
        return syntax.Dots(span)

    def cast(self, span: Span, operand: Node, type_name: syntax.Name) -> Node:
        return syntax.Cast(span, operand, type_name)

    def double_precision(self, span: Span, _token: Token) -> Node:
        return syntax.Name(span, ("DOUBLE",))

    def call(self, span: Span, name: Token, distinct: Token | None, arguments: Any) -> Node:
        function = syntax.Name(replace(span, end=span.start + len(name)), (str(name),))
        has_star = isinstance(arguments, Token)
        return syntax.Call(span, function, () if has_star else arguments or (), has_star, distinct is not None)

    def case(self, span: Span, subject: Node | None, *rest: Any) -> Node:
        return syntax.Case(span, subject, rest[:-1], rest[-1])

    def parenthesized(self, _span: Span, expr: Node) -> Node:
        return expr

    def array(self, span: Span, items: tuple[Node, ...] | None) -> Node:
        return syntax.Array(span, items or ())

    def column(self, span: Span, *names: syntax.Name) -> Node:
        return syntax.Name(span, tuple(name.path for name in names), names[0].is_quoted)

    def name(self, span: Span, token: Token) -> Node:
        is_quoted = token.type == "QUOTED_NAME"
        return syntax.Name(span, (token[1:-1].replace('""', '"') if is_quoted else str(token),), is_quoted)

    def string(self, span: Span, token: Token) -> Node:
        return syntax.Literal(span, token[1:-1].replace("''", "'"))

    def number(self, span: Span, token: Token) -> Node:
        if not token.replace("_", "").isdigit():
            if math.isinf(float(token)):
                raise ParseError("this number is too large", span, "Infinity is written 'inf'::DOUBLE.")
            return syntax.Literal(span, float(token), str(token))
        if len(token) > 100:
            raise ParseError("this integer is too large", span)
        return syntax.Literal(span, int(token))

    def truth(self, span: Span, token: Token) -> Node:
        return syntax.Literal(span, token.type == "TRUE")

    def null(self, span: Span) -> Node:
        return syntax.Literal(span, None)

    def parameter(self, span: Span, token: Token) -> Node:
        self._parameters.append(syntax.Parameter(span, self._question_marks if token == "?" else token[1:]))
        self._question_marks += token == "?"
        return self._parameters[-1]


def _negated_if(negated: Token | None, node: Node) -> Node:
    return node if negated is None else syntax.Unary(node.span, "not", node)
