"""Cuts a query into tokens."""

from __future__ import annotations

import re
from collections.abc import Container
from typing import NamedTuple

from tql.language.limits import MOST_TOKENS
from tql.storage.errors import Span, check_limit


class Token(NamedTuple):
    kind: str
    """A terminal of the grammar. For a keyword or punctuation, that is its own text in upper case."""
    text: str
    start: int
    end: int

    def span(self, query: str) -> Span:
        return Span(query, self.start, self.end)


END, UNKNOWN = "$END", "$UNKNOWN"
_RESERVED = """
    AND ARRAY AS ASC BETWEEN CASE CAST CREATE CROSS DESC DISTINCT ELSE END EXCEPT FALSE FETCH FOR FROM FULL GROUP HAVING
    ILIKE IN INNER INTERSECT INTO IS ISNULL JOIN LATERAL LEFT LIKE LIMIT NATURAL NOT NOTNULL NULL OFFSET ON OR ORDER
    OUTER QUALIFY RETURNING RIGHT SELECT THEN TRUE UNION USING WHEN WHERE WITH ALL
"""
RESERVED = frozenset(_RESERVED.split())
ALSO_FUNCTIONS = frozenset({"ALL", "LEFT", "RIGHT"})
_UNITS = "DECADE YEAR QUARTER MONTH WEEK DAY HOUR MINUTE SECOND MILLISECOND MICROSECOND"
_UNIT_WORDS = frozenset(f"{_UNITS} {_UNITS.replace(' ', 'S ')}S CENTURY CENTURIES MILLENNIUM MILLENNIA".split())

_PATTERNS = {
    "TYPE_PHRASE": r"(?i:DOUBLE\s+PRECISION|CHAR(?:ACTER)?\s+VARYING|TIME(?:STAMP)?\s+WITH(?:OUT)?\s+TIME\s+ZONE)\b",
    "_ON_CONFLICT": r"(?i:ON\s+CONFLICT(?=\s*\(|\s+DO\b))",
    **{f"_{word}_BY": rf"(?i:{word}\s+BY)\b" for word in ("ARRANGE", "SAMPLE", "EXPAND", "UNGROUP")},
    "NAME": r"[^\W\d]\w*",
    "NUMBER": r"(?:[0-9]++(?:_[0-9]+)*+(?:\.(?!\.)[0-9]*+)?+|\.[0-9]++)(?:[eE][+-]?[0-9]+)?(?!\w)",
    "PUNCTUATION": r"[(),;\[\]]|\.\.\.|\.|::?",
    "COMMENT": r"--[^\r\n]*|(?s:/\*.*?\*/)",
    "OPEN_COMMENT": r"(?s:/\*.*)",  # to the end, or each later one would look for the end again
    "OPERATOR": r"\|\||<<|>>|->>?|!~|[&|](?![&|])",
    "COMPARISON": r"==?|!=|<>|<=?|>=?",
    "PLUS": r"\+",
    "MINUS": "-",
    "POWER": r"\*\*|\^",
    "STAR": r"\*",
    "DIVISION": r"//|/(?!\*)|%",
    "TILDE": "~(?!~)",
    "STRING": "'(?:[^']++|'')*+'",
    "QUOTED_NAME": '"(?:[^"]++|"")++"',
    "PARAMETER": r"\?|\$\w+",
    "OTHER": r"[0-9]\w*|\S",
}
# The lookahead spares each space a try of every pattern.
_TOKEN = re.compile(r"(?=\S)(?:" + "|".join(f"(?P<{kind}>{pattern})" for kind, pattern in _PATTERNS.items()) + ")")
_ENDS_A_VALUE = frozenset({"QUOTED_NAME", ")", "]", "PARAMETER", "STRING", "NUMBER", "END", "NULL"})
_STARTS_A_QUERY = frozenset({"SELECT", "WITH", "VALUES"})
_FOLLOWS_A_QUERY = frozenset(
    {"UNION", "EXCEPT", "INTERSECT", "ORDER", "_ARRANGE_BY", "_SAMPLE_BY", "LIMIT", "OFFSET", ")"}
)


def tokenize(query: str, keywords: Container[str]) -> list[Token]:
    """The last token is END. What is no token has the kind UNKNOWN, which no rule takes."""
    tokens: list[Token] = []
    kind = ""
    for match in _TOKEN.finditer(query):
        previous, text = kind, match[0]
        kind = match.lastgroup or ""
        if kind == "NAME":
            if previous != "." and text.isascii():
                word = text.upper()
                kind = word if word in keywords else "UNIT" if word in _UNIT_WORDS else kind
        elif kind == "PUNCTUATION":
            kind = text
        elif kind == "COMMENT":
            kind = previous
            continue
        elif kind in ("OTHER", "OPEN_COMMENT"):
            kind = UNKNOWN
        tokens.append(Token(kind, text, *match.span()))
        if len(tokens) > MOST_TOKENS:
            hint = "Pass a long list as one parameter, or rows as a table."
            check_limit(len(tokens), MOST_TOKENS, "this is the query's token {}", tokens[-1].span(query), hint)
    end = len(query.rstrip())
    tokens.append(Token(END, "", end, end + 1))
    _mark_query_parentheses(tokens)
    return _with_slice_colons(tokens) if "::" in query else tokens


def _mark_query_parentheses(tokens: list[Token]) -> None:
    """One token of lookahead cannot tell `((SELECT 1) + 1)` from `((SELECT 1) UNION ...)`."""
    closings: list[int] = []
    inner_closing = 0
    for at in range(len(tokens) - 2, -1, -1):
        if (kind := tokens[at].kind) == ")":
            closings.append(at)
        elif kind == "(":
            first = tokens[at + 1].kind
            is_query = first in _STARTS_A_QUERY and (first != "VALUES" or tokens[at + 2].text == "(")
            if first == "_QUERY_OPEN" and (following := tokens[inner_closing + 1].kind) in _FOLLOWS_A_QUERY:
                is_query = following not in ("ORDER", ")") or not _opens_arguments(tokens, at)
            if is_query:
                tokens[at] = tokens[at]._replace(kind="_QUERY_OPEN")
            inner_closing = closings.pop() if closings else len(tokens) - 2


def _opens_arguments(tokens: list[Token], at: int) -> bool:
    """In `FIRST((SELECT 1) ORDER BY x)` the order is the aggregate's."""
    name = tokens[at - 1]
    is_function = name.kind in ("NAME", "FIRST", "LAST") and name.text.upper() not in ("ANY", "SOME")
    return is_function and tokens[at - 2].kind != "INTO"


def _with_slice_colons(tokens: list[Token]) -> list[Token]:
    """Directly inside a subscript `::` is two colons of a slice, as in `t[::2]`; elsewhere it is a cast."""
    result: list[Token] = []
    in_subscript, after_value = [False], False
    for token in tokens:
        if token.text in ("(", "["):
            in_subscript.append(token.kind == "[" and after_value)
        elif token.kind in (")", "]") and len(in_subscript) > 1:
            in_subscript.pop()
        result += [token._replace(kind=":")] * 2 if token.kind == "::" and in_subscript[-1] else [token]
        after_value = token.kind in _ENDS_A_VALUE or (token.text.isidentifier() and token.kind not in RESERVED)
    return result
