"""Words a parse failure: what was found, what could stand there, or which SQL is not supported."""

from __future__ import annotations

import contextlib
import difflib
import re

from lark import Lark, Token, UnexpectedInput, UnexpectedToken

from tql.storage.errors import Error, ParseError, Span, UnsupportedError

_STATEMENTS = "INSERT|UPDATE|DELETE|CREATE|DROP|ALTER|SET|DESCRIBE|SHOW|BEGIN|COMMIT|ROLLBACK|COPY|WITH|VALUES"
_UNSUPPORTED = re.compile(
    r"((?:(?:INNER|LEFT|RIGHT|FULL|CROSS|NATURAL|OUTER|SEMI|ANTI)\s+)*JOIN|UNION|INTERSECT|EXCEPT|QUALIFY|WINDOW|OVER"
    r"|FILTER|EXCLUDE|ESCAPE|COLLATE|INTERVAL|TRY_CAST|ANALYZE|GROUPING\s+SETS|DISTINCT\s+(?:ON|FROM)"
    r"|(?:ARRANGE|SAMPLE|EXPAND|UNGROUP)\s+BY)\b",
    re.IGNORECASE,
)
_NEEDED = {"RPAR": '")"', "RSQB": '"]"', "BY": "BY", "THEN": "THEN", "END": "END", "NULL": "NULL", "SELECT": "SELECT"}
_QUOTES = {"'": "string", '"': "quoted name"}


def diagnose(query: str, error: UnexpectedInput, lark: Lark) -> Error:
    if not isinstance(error, UnexpectedToken):
        return _bad_character(query, error.pos_in_stream or 0)
    at_end = error.token.type == "$END"
    span = Span(query, len(query.rstrip()), len(query.rstrip()) + 1) if at_end else _span(query, error.token)
    before: list[Token] = []
    with contextlib.suppress(UnexpectedInput):
        for token in lark.lex(query):
            if _span(query, token).start >= span.start:
                break
            before.append(token)
    if unsupported := _unsupported(query, before, error.token):
        return unsupported
    if at_end and not before:
        return ParseError("the query is empty", hint="A query starts with SELECT.")
    found = "the query ends too soon" if at_end else f"unexpected {span.text}"
    keywords = {terminal.name for terminal in lark.terminals if terminal.pattern.value == terminal.name}
    return ParseError(f"syntax error: {found}", span, _hint(error, before, keywords))


def _span(query: str, token: Token) -> Span:
    return Span(query, token.start_pos or 0, token.end_pos or 0)


def _bad_character(query: str, position: int) -> Error:
    character = query[position]
    if character in _QUOTES:
        return ParseError(
            f"syntax error: this {_QUOTES[character]} is empty or is never closed", Span(query, position, len(query))
        )
    if number := re.compile(r"[0-9][\w.]*").match(query, position):
        return ParseError(f"syntax error: {number[0]} is not a number", Span(query, *number.span()))
    hints = {"&": "Write AND.", "|": "Write OR.", "!": "Write NOT.", "`": 'Quote a name with ", as in "my name".'}
    return ParseError(
        f"syntax error: unexpected {character!r}", Span(query, position, position + 1), hints.get(character)
    )


def _unsupported(query: str, before: list[Token], found: Token) -> Error | None:
    """Such a word is first taken for a name or an alias, so the parser stops up to a few tokens later."""
    if not before and re.fullmatch(_STATEMENTS, found, re.IGNORECASE):
        return UnsupportedError(f"{found.upper()} is not supported", _span(query, found), "A query starts with SELECT.")
    types = [token.type for token in before]
    if (found.type == "SELECT" and types[-1:] == ["LPAR"]) or (found.type == "LPAR" and types[-1:] == ["FROM"]):
        hint = "Run the inner query first, and query its result: view.query(...)."
        return UnsupportedError("subqueries are not supported", _span(query, found), hint)
    clauses = [kind for kind in types if kind in ("FROM", "WHERE", "GROUP", "ORDER", "HAVING", "LIMIT", "OFFSET")]
    if found.type == "COMMA" and clauses[-1:] == ["FROM"]:
        return UnsupportedError("joins are not supported", _span(query, found))
    nearby = before[-2:] if found.type == "$END" else [*before[-2:], found]
    if found.type == "AS":  # TRY_CAST(x AS ...) reads as a call up to here
        nearby += [token for token in before if token.upper() == "TRY_CAST"]
    for token in nearby:
        if match := _UNSUPPORTED.match(query, token.start_pos or 0):
            return UnsupportedError(
                f"{' '.join(match[0].upper().split())} is not supported", Span(query, *match.span())
            )
    return None


def _hint(error: UnexpectedToken, before: list[Token], keywords: set[str]) -> str | None:
    found, expected = error.token, error.accepts or error.expected
    # A misspelt keyword is taken for a name, and may then pass as an alias.
    for token in [found, *before[:-2:-1]]:
        near = difflib.get_close_matches(token.upper(), keywords, 1, cutoff=0.75) if token.type == "NAME" else []
        if near and (token is not found or near[0] in expected):
            return f"Did you mean {near[0]}{'' if token is found else f' instead of {token}'}?"
    if "NAME" in expected and "$END" not in expected:
        wanted = "a value" if "NUMBER" in expected else "a name"
        reserved = f' To use {found} as a name, quote it: "{found}".' if found.type in keywords else ""
        if "NUMBER" in expected or len(expected) <= 3:
            return f"Expected {wanted} here.{reserved}"
    if needed := [text for terminal, text in _NEEDED.items() if terminal in expected]:
        return f"Expected {' or '.join(needed)} here."
    if found.type == "COMPARISON":
        return "Comparisons cannot be chained: join them with AND, or use BETWEEN."
    return "The clauses come in the order SELECT, FROM, WHERE, GROUP BY, HAVING, ORDER BY, LIMIT, OFFSET."
