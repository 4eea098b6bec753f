"""Builds the syntax tree of expressions: one method for each rule of the grammar."""

from __future__ import annotations

import math
import re
from dataclasses import replace
from typing import Any

from tql.language import syntax
from tql.language.limits import MOST_NAME_PARTS
from tql.language.parsing.lexer import Token
from tql.language.parsing.unsupported import array_type_refusal, refusal
from tql.language.syntax import Node
from tql.storage.errors import ParseError, Span, check_limit

_SPELLINGS = {"==": "=", "<>": "!=", "^": "**"}
_BEFORE_A_QUANTIFIER = re.compile(r"(?:select|\()\Z", re.IGNORECASE)
_TRIMS = {"LEADING": "LTRIM", "TRAILING": "RTRIM", "BOTH": "TRIM"}


class ExpressionBuilder:
    def __init__(self, query: str) -> None:
        self._query = query
        self._parameters: list[syntax.Parameter] = []

    def _sequence(self, _span: Span, *items: Any) -> tuple[Any, ...]:
        return items

    order_by = arguments = when = weight = name_list = _sequence

    def order_key(self, span: Span, expr: Node | Token, direction: Token | None, nulls: Token | None) -> Node:
        key = syntax.AllColumns(expr.span(self._query)) if isinstance(expr, Token) else expr
        return syntax.OrderKey(span, key, is_word(direction, "DESC"), is_word(nulls, "FIRST"))

    def disjunction(self, span: Span, *operands: Node) -> Node:
        return syntax.Connective(span, "or", operands)

    def conjunction(self, span: Span, *operands: Node) -> Node:
        return syntax.Connective(span, "and", operands)

    def unary(self, span: Span, operator: Token, operand: Node) -> Node:
        if operator.text == "-" and isinstance(operand, syntax.Literal) and type(operand.value) in (int, float):
            return replace(operand, span=span, value=-operand.value)  # type: ignore[operator]
        return syntax.Unary(span, operator.text.lower(), operand)

    def binary(self, span: Span, left: Node, operator: Token, right: Node) -> Node:
        symbol = _SPELLINGS.get(operator.text, operator.text)
        if symbol in ("->", "->>"):
            return _call(span, "JSON_EXTRACT" if symbol == "->" else "JSON_EXTRACT_STRING", left, right)
        if symbol in ("~", "!~"):
            return _negated_if(symbol == "!~", _call(span, "REGEXP_FULL_MATCH", left, right))
        # In parentheses, as in `flag = (ANY(mask))`, the call is an ordinary value.
        if operator.kind == "COMPARISON" and isinstance(right, syntax.Call) and right.span.end == span.end:
            word = right.function.path.upper().replace("SOME", "ANY")
            if word in ("ANY", "ALL") and len(right.arguments) == 1 and not right.has_modifiers:
                return syntax.Quantified(
                    span, symbol, left, syntax.Name(right.function.span, (word,)), *right.arguments
                )
        return syntax.Binary(span, symbol, left, right)

    def is_null(self, span: Span, operand: Node, negated: Token | None) -> Node:
        return _negated_if(negated, syntax.IsNull(span, operand))

    def is_null_word(self, span: Span, operand: Node, word: Token) -> Node:
        return _negated_if(word.kind == "NOTNULL", syntax.IsNull(span, operand))

    def is_truth(self, span: Span, operand: Node, negated: Token | None, truth: Token) -> Node:
        return _negated_if(negated, syntax.IsTruth(span, operand, truth.kind == "TRUE"))

    def is_distinct(self, span: Span, left: Node, negated: Token | None, right: Node) -> Node:
        return _negated_if(negated, syntax.Binary(span, "is distinct from", left, right))

    def between(self, span: Span, operand: Node, negated: Token | None, low: Node, high: Node) -> Node:
        return _negated_if(negated, syntax.Between(span, operand, low, high))

    def in_list(self, span: Span, operand: Node, negated: Token | None, candidates: Any) -> Node:
        return _negated_if(negated, syntax.In(span, operand, candidates or ()))

    def in_query(self, span: Span, operand: Node, negated: Token | None, query: syntax.Query) -> Node:
        rows = syntax.Subquery(query.span, query)
        return _negated_if(negated, syntax.Quantified(span, "=", operand, syntax.Name(span, ("ANY",)), rows))

    def in_tensor(self, span: Span, operand: Node, negated: Token | None, container: Node) -> Node:
        return _negated_if(negated, syntax.In(span, operand, (container,), is_bare=True))

    def like(self, span: Span, text: Node, negated: Token | None, word: Token, pattern: Node, escape: Any) -> Node:
        if escape is not None:
            return _negated_if(negated, _call(span, f"{word.kind}_ESCAPE", text, pattern, escape))
        return _negated_if(negated, syntax.Binary(span, word.kind.lower(), text, pattern))

    def matches(self, span: Span, text: Node, negated: Token | None, word: Token, pattern: Node) -> Node:
        return _negated_if(negated, _call(span, "GLOB" if word.kind == "GLOB" else "REGEXP_FULL_MATCH", text, pattern))

    def at_time_zone(self, span: Span, time: Node, zone: Node) -> Node:
        return _call(span, "TIMEZONE", zone, time)

    def subscript(self, span: Span, operand: Node, *indexes: Node) -> Node:
        # In SQL `x::FLOAT[3]` names an array type, so it must not be read as the fourth element.
        if isinstance(operand, syntax.Cast) and _ends_with_type(operand, span):
            raise array_type_refusal(replace(span, start=operand.type_name.span.start))
        return syntax.Subscript(span, operand, indexes)

    def slice(self, span: Span, start: Node | None, stop: Node | None, step: Node | None = None) -> Node:
        return syntax.Slice(span, start, stop, step)

    def ellipsis(self, span: Span) -> Node:
        return syntax.Dots(span)

    def cast(self, span: Span, operand: Node, type_name: syntax.TypeName, *brackets: Span) -> Node:
        return syntax.Cast(span, operand, type_name, axes=len(brackets))

    def longer_cast(self, span: Span, operand: Node, brackets: Span) -> Node:
        if not (isinstance(operand, syntax.Cast) and _ends_with_type(operand, span)):
            raise ParseError("syntax error: a subscript cannot be empty", brackets)
        return replace(operand, span=span, axes=operand.axes + 1)

    def brackets(self, span: Span) -> Span:
        return span

    def try_cast(self, span: Span, operand: Node, type_name: syntax.TypeName, *brackets: Span) -> Node:
        return syntax.Cast(span, operand, type_name, is_try=True, axes=len(brackets))

    def type_name(self, span: Span, name: Token, *numbers: Token | None) -> syntax.TypeName:
        given = [number for number in numbers if number is not None]
        for number in given:
            if not number.text.isdigit() or len(number.text) > 18:
                raise ParseError("syntax error: a type's size is a whole number", number.span(self._query))
        return syntax.TypeName(span, " ".join(name.text.upper().split()), tuple(int(each.text) for each in given))

    def typed_literal(self, span: Span, name: Token, text: Node) -> Node:
        if name.text.upper() == "X" and name.end == text.span.start:
            if not re.fullmatch(r"([0-9a-fA-F]{2})*", digits := text.span.text[1:-1]):
                raise ParseError("syntax error: bytes are written as pairs of hexadecimal digits", span)
            escaped = syntax.Literal(text.span, re.sub("..", r"\\x\g<0>", digits))
            return syntax.Cast(span, escaped, syntax.TypeName(span, "BLOB"))
        if name.text.upper() in ("E", "B", "N") and name.end == text.span.start:
            raise refusal(f"a string with the prefix {name.text}", span)
        return syntax.Cast(span, text, self.type_name(name.span(self._query), name))

    def interval(self, span: Span, value: Node | Token, unit: Token | None) -> Node:
        value = self.number(value.span(self._query), value) if isinstance(value, Token) else value
        if unit is None:
            return syntax.Cast(span, value, syntax.TypeName(replace(span, end=span.start + 8), "INTERVAL"))
        return syntax.Interval(span, value, unit.text.lower())

    def call(self, span: Span, name: Token, quantifier: Token | None, arguments: Any, *modifiers: Any) -> Node:
        function, has_star = self.name(name.span(self._query), name), isinstance(arguments, Token)
        order, nulls, within_group, where, window = modifiers
        if order and within_group:
            raise ParseError("a call cannot have both ORDER BY and WITHIN GROUP", span)
        return syntax.Call(
            span,
            function,
            () if has_star else arguments or (),
            has_star,
            is_word(quantifier, "DISTINCT"),
            order or within_group or (),
            is_word(nulls, "IGNORE"),
            where,
            window,
            self._may_be_quantifier(name),
        )

    def call_on_query(self, span: Span, name: Token, query: Node) -> Node:
        function = self.name(name.span(self._query), name)
        return syntax.Call(span, function, (query,), may_be_quantifier=self._may_be_quantifier(name))

    def call_with_weights(self, span: Span, name: Token, *pairs: tuple[Node, Node]) -> Node:
        if name.text.upper() not in ("MAX_WEIGHT", "SUM_WEIGHT"):
            hint = "Only MAX_WEIGHT and SUM_WEIGHT take condition: weight."
            raise ParseError(f"syntax error: {name.text} takes no pairs", span, hint)
        return _call(span, name.text, *(part for pair in pairs for part in pair))

    def _may_be_quantifier(self, name: Token) -> bool:
        before = self._query[max(0, name.start - 200) : name.start].rstrip() if name.text.upper() == "ALL" else ""
        return bool(_BEFORE_A_QUANTIFIER.search(before))

    def call_with_from(self, span: Span, name: Token, firsts: tuple[Node, ...], second: Node, third: Any) -> Node:
        match name.text.upper(), firsts, third:
            case "SUBSTRING", (text,), _:
                return _call(span, "SUBSTRING", text, second, third)
            case "TRIM", (characters,), None:
                return _call(span, "TRIM", second, characters)
            case "EXTRACT", (syntax.Name() as part,), None:
                return _call(span, "DATE_PART", syntax.Literal(part.span, part.path), second)
            case "EXTRACT", (syntax.Literal() as part,), None:
                return _call(span, "DATE_PART", part, second)
        raise ParseError(f"syntax error: {name.text} cannot be called with FROM in this way", span)

    def trim(self, span: Span, name: Token, side: Token, characters: Node | None, text: Node) -> Node:
        if name.text.upper() != "TRIM":
            raise ParseError(f"syntax error: unexpected {side.text}", side.span(self._query))
        return _call(span, _TRIMS[side.kind], text, characters)

    def position(self, span: Span, part: Node, text: Node) -> Node:
        return _call(span, "STRPOS", text, part)

    def over(self, span: Span, window: syntax.Name | syntax.Window) -> Node:
        return syntax.Window(span, window, (), (), None) if isinstance(window, syntax.Name) else window

    def window(self, span: Span, base: syntax.Name | None, partition: Any, order: Any, frame: Any) -> Node:
        return syntax.Window(span, base, partition or (), order or (), frame)

    def frame(self, span: Span, unit: Token, *parts: Any) -> Node:
        start, end = parts[0], parts[1] if len(parts) == 3 else syntax.Bound(span, "current", None)
        return syntax.Frame(span, unit.kind.lower(), start, end, parts[-1] or "no others")

    def bound(self, span: Span, offset: Node | Token, side: Token) -> Node:
        kind = "current" if side.kind == "ROW" else side.kind.lower()
        return syntax.Bound(span, kind, None if isinstance(offset, Token) else offset)

    def exclusion(self, _span: Span, *words: Token) -> str:
        return " ".join(word.kind.lower() for word in words)

    def case(self, span: Span, subject: Node | None, *rest: Any) -> Node:
        return syntax.Case(span, subject, rest[:-1], rest[-1])

    def parenthesized(self, span: Span, items: tuple[Node, ...] | None) -> Node:
        return items[0] if items and len(items) == 1 else syntax.Row(span, items or ())

    def subquery(self, span: Span, query: syntax.Query) -> Node:
        return syntax.Subquery(span, query)

    def exists(self, span: Span, query: syntax.Query) -> Node:
        return syntax.Exists(span, query)

    def array_of_query(self, span: Span, _query: syntax.Query) -> Node:
        raise refusal("ARRAY(SELECT ...)", span, "Write (SELECT ARRAY_AGG(...) FROM ...).")

    def array(self, span: Span, items: tuple[Node, ...] | None) -> Node:
        return syntax.Array(span, items or ())

    def longer_path(self, span: Span, first: syntax.Name, last: syntax.Name) -> Node:
        check_limit(len(first.parts) + 1, MOST_NAME_PARTS, "this name has {} parts", span)
        return syntax.Name(span, first.parts + last.parts, first.is_quoted)

    def name(self, span: Span, token: Token) -> syntax.Name:
        is_quoted = token.kind == "QUOTED_NAME"
        return syntax.Name(span, (unquoted(token) if is_quoted else token.text,), is_quoted)

    def string(self, span: Span, token: Token) -> Node:
        return syntax.Literal(span, unquoted(token))

    def number(self, span: Span, token: Token) -> Node:
        if not token.text.replace("_", "").isdigit():
            if math.isinf(float(token.text)):
                raise ParseError("this number is too large", span, "Infinity is written 'inf'::DOUBLE.")
            return syntax.Literal(span, float(token.text), token.text)
        if len(token.text) > 100:
            raise ParseError("this integer is too large", span)
        return syntax.Literal(span, int(token.text))

    def truth(self, span: Span, token: Token) -> Node:
        return syntax.Literal(span, token.kind == "TRUE")

    def null(self, span: Span) -> Node:
        return syntax.Literal(span, None)

    def parameter(self, span: Span, token: Token) -> Node:
        if token.text[1:2].isdigit():
            raise refusal("a numbered parameter", span, "A parameter is ? or $name.")
        # A query that mixes the two styles is refused, so each earlier parameter is a ? too.
        self._parameters.append(syntax.Parameter(span, len(self._parameters) if token.text == "?" else token.text[1:]))
        return self._parameters[-1]


def unquoted(token: Token) -> str:
    quote = token.text[0]
    return token.text[1:-1].replace(quote * 2, quote)


def is_word(token: Token | None, word: str) -> bool:
    return token is not None and token.kind == word


def _ends_with_type(cast: syntax.Cast, whole: Span) -> bool:
    """Whether it is `x::TYPE` or `x::TYPE[]`, and starts the whole without parentheses."""
    last = cast.span.end
    return cast.span.start == whole.start and (last == cast.type_name.span.end or cast.span.query[last - 1] == "]")


def _call(span: Span, function: str, *arguments: Node | None) -> Node:
    return syntax.Call(span, syntax.Name(span, (function,)), tuple(each for each in arguments if each is not None))


def _negated_if(negated: Token | bool | None, node: Node) -> Node:
    return syntax.Unary(node.span, "not", node) if negated else node
