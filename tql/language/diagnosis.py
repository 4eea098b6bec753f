"""Words a parse failure: what was found, and what could stand there."""

from __future__ import annotations

import contextlib
import difflib
import re

from lark import Lark, Token, UnexpectedInput, UnexpectedToken

from tql.language.unsupported import find_unsupported, span_of
from tql.storage.errors import Error, ParseError, Span

_NEEDED = {"RPAR": '")"', "RSQB": '"]"', "BY": "BY", "THEN": "THEN", "END": "END", "NULL": "NULL", "SELECT": "SELECT"}
_QUOTES = {"'": "string", '"': "quoted name"}
_INSTEAD = {
    "&": "Write AND.",
    "|": "Write OR.",
    "!": "Write NOT.",
    "~": "Write NOT, or LIKE to match text.",
    "`": 'Quote a name with ", as in "my name".',
    "$": "A parameter is ? or $name.",
}


def diagnose(query: str, error: UnexpectedInput, lark: Lark) -> Error:
    if not isinstance(error, UnexpectedToken):
        return _bad_character(query, error.pos_in_stream or 0)
    at_end = error.token.type == "$END"
    span = Span(query, len(query.rstrip()), len(query.rstrip()) + 1) if at_end else span_of(query, error.token)
    before: list[Token] = []
    with contextlib.suppress(UnexpectedInput):
        for token in lark.lex(query):
            if span_of(query, token).start >= span.start:
                break
            before.append(token)
    if unsupported := find_unsupported(query, before, error.token):
        return unsupported
    if before and query.startswith("/*", before[-1].start_pos):
        return ParseError("syntax error: this comment is never closed", Span(query, span.start - 1, span.end))
    if at_end and not before:
        return ParseError("the query is empty", hint="A query starts with SELECT.")
    found = "the query ends too soon" if at_end else f"unexpected {span.text}"
    keywords = {terminal.name for terminal in lark.terminals if terminal.pattern.value == terminal.name}
    return ParseError(f"syntax error: {found}", span, _hint(error, before, keywords))


def _bad_character(query: str, position: int) -> Error:
    character = query[position]
    if character in _QUOTES:
        return ParseError(
            f"syntax error: this {_QUOTES[character]} is empty or is never closed", Span(query, position, len(query))
        )
    if number := re.compile(r"[0-9][\w.]*").match(query, position):
        return ParseError(f"syntax error: {number[0]} is not a number", Span(query, *number.span()))
    return ParseError(
        f"syntax error: unexpected {character!r}", Span(query, position, position + 1), _INSTEAD.get(character)
    )


def _hint(error: UnexpectedToken, before: list[Token], keywords: set[str]) -> str | None:
    found, expected = error.token, error.accepts or error.expected
    # A misspelt keyword is taken for a name, and may then pass as an alias.
    for token in [found, *before[:-2:-1]]:
        near = difflib.get_close_matches(token.upper(), keywords, 1, cutoff=0.75) if token.type == "NAME" else []
        if near and (token is not found or near[0] in expected):
            return f"Did you mean {near[0]}{'' if token is found else f' instead of {token}'}?"
    if "NUMBER" in expected or ("NAME" in expected and "$END" not in expected):
        wanted = "a value" if "NUMBER" in expected else "a name"
        reserved = f' To use {found} as a name, quote it: "{found}".' if found.type in keywords else ""
        if "NUMBER" in expected or len(expected) <= 3:
            return f"Expected {wanted} here.{reserved}"
    if needed := [text for terminal, text in _NEEDED.items() if terminal in expected]:
        return f"Expected {' or '.join(needed)} here."
    if found.type == "COMPARISON":
        return "Comparisons cannot be chained: join them with AND, or use BETWEEN."
    return "The clauses come in the order SELECT, FROM, WHERE, GROUP BY, HAVING, ORDER BY, LIMIT, OFFSET."
