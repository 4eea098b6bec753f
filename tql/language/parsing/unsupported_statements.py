"""The parts of statements other than queries that TQL does not run, recognised only to be refused by name."""

from __future__ import annotations

import re
from collections.abc import Sequence

from tql.language.parsing.lexer import Token
from tql.storage.errors import Span, UnsupportedError

_OBJECTS = "SCHEMA|DATABASE|SEQUENCE|MACRO|FUNCTION|TYPE|TRIGGER|SECRET|(?:MATERIALIZED|RECURSIVE) VIEW|VIRTUAL TABLE"
_OF_COLUMNS = (
    r"REFERENCES|AUTO_?INCREMENT|GENERATED|DEFERRABLE|ON CONFLICT|USING COMPRESSION|WITHOUT ROWID|STRICT|ON COMMIT"
    r"|WITH (?:NO )?DATA|PARTITIONED BY|(?:STRUCT|MAP|UNION|ENUM)(?=\s*\()"
)
_INDEX = "CREATE (?:UNIQUE )?INDEX"
_CONSTRUCTS = [
    # How the statement starts, what stands where the parser stopped, and its name, in which {} is that text.
    ("CREATE", _OBJECTS, "CREATE {}"),
    ("DROP", _OBJECTS, "DROP {}"),
    ("DROP", ",", "dropping several things at once"),
    ("ALTER", f"{_OBJECTS}|INDEX", "ALTER {}"),
    ("ALTER", "(?:DROP|RENAME) CONSTRAINT|DROP PRIMARY KEY", "{}"),
    ("ALTER", r",(?=\s*(?:ADD|DROP|ALTER|RENAME)\b)", "more than one change in an ALTER"),
    (_INDEX, "WHERE", "a partial index"),
    (_INDEX, "USING|WITH", "choosing the kind of an index"),
    ("CREATE|ALTER", _OF_COLUMNS, "{}"),
    ("CREATE|ALTER", r"AS(?=\s*\((?!\s*SELECT))", "a generated column"),
    ("CREATE", r"\(\s*LIKE", "CREATE TABLE LIKE"),
    ("INSERT", "OR (?:ABORT|FAIL|ROLLBACK)", "INSERT {}"),
    ("INSERT", "ON DUPLICATE KEY", "{}"),
    ("UPDATE", "OR (?:ABORT|FAIL|ROLLBACK|REPLACE|IGNORE)", "UPDATE {}"),
    ("UPDATE|DELETE", "LIMIT|ORDER BY", "{} in an UPDATE or a DELETE"),
    ("COPY", "FROM DATABASE", "COPY FROM DATABASE"),
    ("COPY", "STD(?:OUT|IN)|PROGRAM", "COPY with {}"),
    ("BEGIN|START", "READ (?:ONLY|WRITE)|ISOLATION LEVEL|DEFERRED|IMMEDIATE|EXCLUSIVE", "BEGIN {}"),
    ("ROLLBACK", "TO", "a savepoint"),
    ("SET|RESET", "GLOBAL|LOCAL|VARIABLE|TIME ZONE", "SET {}"),
    ("SHOW", "ALL|TABLES FROM|CREATE", "SHOW {}"),
    ("EXPLAIN", r"QUERY PLAN|VERBOSE|\(\s*(?:ANALYZE|FORMAT)", "an option of EXPLAIN other than a bare ANALYZE"),
]


def find_in_statement(query: str, before: Sequence[Token], found: Token) -> UnsupportedError | None:
    """Such a word may first be taken for a name, so the parser stops up to two tokens later."""
    first = max((at + 1 for at, token in enumerate(before) if token.kind == ";"), default=0)
    tokens = [*before[first:], found]
    is_in_query = any(token.kind == "SELECT" for token in tokens)
    for start, construct, name in _CONSTRUCTS:
        if _match(start, query, tokens[0]):
            for token in tokens[-1:] if is_in_query else tokens[-3:]:
                if match := _match(construct, query, token):
                    words = " ".join(match[0].upper().split())
                    return UnsupportedError(f"{name.format(words)} is not supported", Span(query, *match.span()))
    return None


def _match(pattern: str, query: str, token: Token) -> re.Match[str] | None:
    whole_words = rf"(?:{pattern})(?:(?<!\w)|\b)".replace(" ", r"\s+")
    return re.compile(whole_words, re.IGNORECASE).match(query, token.start)
