"""What may be typed at the cursor: keywords, functions, tables, columns, class names, paths and commands."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from tql.engine.functions.registry import callable_functions
from tql.handles.catalog import OWN_NAME
from tql.language.parsing.lexer import RESERVED, UNKNOWN, Token
from tql.language.parsing.table import parse_table
from tql.shell.commands import COMMANDS, as_name
from tql.shell.sessions import ShellSession
from tql.shell.splitting import COMMENT, OPEN_COMMENT, OPEN_NAME, OPEN_STRING, tokens_of
from tql.storage.columns.types import ColumnType
from tql.storage.errors import Error
from tql.storage.lifecycle import MARKER

_STARTS = """
    SELECT WITH VALUES INSERT UPDATE DELETE CREATE ALTER DROP TRUNCATE COPY DESCRIBE SHOW EXPLAIN BEGIN COMMIT ROLLBACK
    SET RESET
"""
_PHRASES = ("ARRANGE BY", "SAMPLE BY", "EXPAND BY", "UNGROUP BY", "CONFLICT")
"""Those that the lexer takes as one token, so that they are not among the grammar's keywords."""
_BEFORE_A_TABLE = frozenset({"FROM", "JOIN", "INTO", "UPDATE", "TABLE", "DESCRIBE", "TRUNCATE", "COPY"})
_AFTER_TABLES = frozenset({"WHERE", "GROUP", "ORDER", "HAVING", "QUALIFY", "LIMIT", "SELECT", "SET", "RETURNING"})
_LONGEST_FROM = 200  # tokens, so that a long list of values stays cheap
_DOT_COMMAND = re.compile(r"\s*(\.\w*)(\s+)?(.*)")


class Choice(NamedTuple):
    text: str
    replaces: int
    """How many characters before the cursor."""
    note: str = ""


def choices_at(text: str, cursor: int, session: ShellSession) -> list[Choice]:
    before = text[:cursor]
    if command := _DOT_COMMAND.fullmatch(before):
        name, space, argument = command.groups()
        if not space:
            return list(_starting(name, {each: COMMANDS[each].description for each in COMMANDS}))
        if name == ".schema":
            return choices_at(f"FROM {argument}", len(argument) + 5, session)
        return list(_starting(argument, dict.fromkeys(COMMANDS[name].choices if name in COMMANDS else (), "")))
    found: dict[str, Choice] = {}
    for choice in _in_statement(before, text[cursor:], session):
        if choice.text.isprintable():
            found.setdefault(choice.text, choice)
    return list(found.values())


def _in_statement(before: str, after: str, session: ShellSession) -> Iterator[Choice]:
    tokens = list(tokens_of(before + "x"))  # so that there is a word at the cursor, even an empty one
    *earlier, current = tokens
    if current.kind in (COMMENT, OPEN_COMMENT, "PARAMETER"):
        return
    typed = current.text[:-1]
    earlier = _statement_of(reversed(earlier))[::-1]
    quote = typed[0] if current.kind in (OPEN_STRING, OPEN_NAME) else ""
    is_closed = bool(quote) and quote in after.partition("\n")[0] and after.count(quote) % 2 == 1
    rest = after.partition(quote)[2] if is_closed else re.sub(r"\A\w+", "", after)
    wants_table = _is_before_a_table(earlier)
    if current.kind == OPEN_STRING and (wants_table or _is_before_a_path(earlier)):
        yield from _paths(typed[1:].replace("''", "'"), is_closed)
        return
    if wants_table:
        with suppress(Error):
            yield from _names(typed, dict.fromkeys(session.table_names(), "table"), is_closed)
        return
    if not earlier and not quote:
        yield from _words(typed, dict.fromkeys(_STARTS.split(), ""))
        return
    tables = _tables_in([*earlier, current._replace(kind=UNKNOWN, text="?"), *_statement_of(tokens_of(rest))], session)
    columns = {name: each for table in tables.values() for name, each in table.items()}
    if current.kind == OPEN_STRING:
        yield from _class_names(typed, earlier, columns, is_closed)
    elif len(earlier) > 1 and earlier[-1].kind == ".":
        owner = _unquoted(earlier[-2]).casefold()
        group = {
            name.partition("/")[2]: each for name, each in columns.items() if name.casefold().startswith(owner + "/")
        }
        yield from _names(typed, _described(tables.get(owner, group)), is_closed)
    else:
        yield from _names(typed, _described(columns), is_closed)
        if typed and not quote:  # or else hundreds of words would bury the columns
            keywords = [word for word in (*parse_table().keywords, *_PHRASES) if re.fullmatch("[A-Z][A-Z_ ]+", word)]
            yield from _words(typed, dict.fromkeys(sorted(keywords), ""))
            functions = sorted(callable_functions().items())
            yield from _words(typed, {f"{name}(": each.usage(name) for name, each in functions})


def _statement_of(tokens: Iterable[Token]) -> list[Token]:
    """Up to the first semicolon, without comments."""
    found = []
    for token in tokens:
        if token.kind == ";":
            break
        found += [token] * (token.kind != COMMENT)
    return found


def _is_before_a_table(earlier: list[Token]) -> bool:
    if not earlier or earlier[-1].kind != ",":
        is_a_tables_word = bool(earlier) and earlier[-1].kind in _BEFORE_A_TABLE
        return is_a_tables_word and not (len(earlier) > 1 and earlier[-2].kind in ("DISTINCT", "UNIT"))
    depth = 0
    for token in reversed(earlier):
        depth += {")": 1, "(": -1}.get(token.text, 0)
        if depth < 0 or (depth == 0 and token.kind in _AFTER_TABLES):
            return False
        if depth == 0 and token.kind == "FROM":
            return True
    return False


def _is_before_a_path(earlier: list[Token]) -> bool:
    """As in COPY ... TO, and in FROM read_csv(."""
    if len(earlier) > 2 and earlier[-1].text == "(":
        return earlier[-2].kind == "NAME" and _is_before_a_table(earlier[:-2])
    return bool(earlier) and earlier[0].kind == "COPY" and earlier[-1].kind == "TO"


def _tables_in(tokens: list[Token], session: ShellSession) -> dict[str, dict[str, ColumnType]]:
    """The columns of each, by its alias or else its name, in lower case."""
    sources: dict[str, str] = {}
    for at, token in enumerate(tokens):
        is_source = (_is_name(token) or token.kind == "STRING") and token.kind != "SET"
        if is_source and _is_before_a_table(tokens[max(0, at - _LONGEST_FROM) : at]):
            source, following = token.text, tokens[at + 1 : at + 5]
            if [each.kind for each in following[:2]] == ["VERSION", "STRING"]:
                source, following = f"{source} VERSION {following[1].text}", following[2:]
            following = following[1:] if following and following[0].kind == "AS" else following
            aliases = [each for each in following[:1] if each.kind in ("NAME", "QUOTED_NAME")]
            sources |= {_unquoted(name).casefold(): source for name in (token, *aliases)}
    if session.names.default and not any(token.kind == "FROM" for token in tokens):
        sources.setdefault(OWN_NAME, OWN_NAME)
    columns = {}
    for source in set(sources.values()):
        with suppress(Error):  # it may be half typed, or be a name from WITH
            columns[source] = session.columns_of(source)
    return {name: columns[source] for name, source in sources.items() if source in columns}


def _is_name(token: Token) -> bool:
    return token.kind == "QUOTED_NAME" or (token.text.isidentifier() and token.kind not in RESERVED)


def _unquoted(token: Token) -> str:
    quote = token.text[0]
    return token.text[1:-1].replace(quote * 2, quote) if quote in "'\"" else token.text


def _described(columns: dict[str, ColumnType]) -> dict[str, str]:
    return {name: str(each) if each.htype == "generic" else each.htype for name, each in columns.items()}


def _starting(typed: str, notes: dict[str, str]) -> Iterator[Choice]:
    return (Choice(text, len(typed), note) for text, note in notes.items() if text.lower().startswith(typed.lower()))


def _words(typed: str, notes: dict[str, str]) -> Iterator[Choice]:
    """In the case in which they were begun."""
    return (each._replace(text=each.text.lower()) if typed.islower() else each for each in _starting(typed, notes))


def _names(typed: str, notes: dict[str, str], is_closed: bool) -> Iterator[Choice]:
    if typed.startswith('"'):
        return _quoted(typed, notes, is_closed)
    return (each._replace(text=as_name(each.text)) for each in _starting(typed, notes))


def _quoted(typed: str, notes: dict[str, str], is_closed: bool) -> Iterator[Choice]:
    """`typed` starts with its quote."""
    quote = typed[0]
    spelled = {text.replace(quote, quote * 2) + quote * (not is_closed): note for text, note in notes.items()}
    return _starting(typed[1:], spelled)


def _class_names(typed: str, earlier: list[Token], columns: dict[str, ColumnType], is_closed: bool) -> Iterator[Choice]:
    """Those of the column that was named last, or else of all."""
    by_name = {name.rpartition("/")[2].casefold(): name for name in columns} | {n.casefold(): n for n in columns}
    named = (by_name.get(_unquoted(token).casefold()) for token in reversed(earlier) if _is_name(token))
    last = next(filter(None, named), None)
    owners = [last] if last else list(columns)
    return _quoted(typed, {name: owner for owner in owners for name in columns[owner].class_names}, is_closed)


def _paths(typed: str, is_closed: bool) -> Iterator[Choice]:
    """A file or a dataset ends the string, and any other folder leads on."""
    folder, start = os.path.split(typed)
    with suppress(OSError, ValueError), os.scandir(os.path.expanduser(folder) or ".") as entries:
        for entry in sorted(entries, key=lambda each: each.name):
            if entry.name.startswith(start) and (start or not entry.name.startswith(".")):
                is_a_dataset = os.path.exists(os.path.join(entry.path, MARKER))
                ending = "/" if entry.is_dir() and not is_a_dataset else "'" * (not is_closed)
                spelled = entry.name.replace("'", "''") + ending
                yield Choice(spelled, len(start.replace("'", "''")), "dataset" * is_a_dataset)
