"""Cuts what is typed or piped into statements and dot commands, by the language's own tokens."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tql.language.parsing.lexer import END, UNKNOWN, Token, tokenize
from tql.language.parsing.table import parse_table

COMMENT, OPEN_COMMENT, OPEN_STRING, OPEN_NAME = "$COMMENT", "$OPEN_COMMENT", "$OPEN_STRING", "$OPEN_NAME"
_OPENINGS = {"'": OPEN_STRING, '"': OPEN_NAME, "/*": OPEN_COMMENT}
# Whoever tries one of the bare words is told the commands, and is not left waiting for a semicolon.
COMMAND = re.compile(r"\s*(\.[^\W\d]|\\\w|(exit|quit|help)\s*;?\s*$)", re.IGNORECASE)


def tokens_of(text: str) -> Iterator[Token]:
    """With comments, and with one last token for a string, a name or a comment that is not closed yet."""
    done = 0
    for token in tokenize(text.replace('""', "__"), parse_table().keywords):  # an empty name opens nothing
        if text[done : len(text) if token.kind == END else token.start].strip():
            stop = len(text) if token.kind == END else token.start
            yield Token(COMMENT, text[done:stop], done, stop)
        if token.kind == END:
            return
        for opening, kind in _OPENINGS.items() if token.kind == UNKNOWN else ():
            if text.startswith(opening, token.start):
                yield Token(kind, text[token.start :], token.start, len(text))
                return
        if token.start >= done:  # the two colons of a slice are one piece of text
            yield token._replace(text=text[token.start : token.end])
        done = token.end


class Entry(NamedTuple):
    text: str
    line: int
    """Where it starts, counted from 1."""
    is_command: bool = False
    is_ended: bool = True


def entries_of(lines: Iterable[str]) -> Iterator[Entry]:
    """Each comes as soon as its last line has been read. Lines keep their ends. Only the last may lack its `;`."""
    parts: list[str] = []
    unclosed, first_line, number = "", 0, 0
    for number, line in enumerate(lines, 1):
        if not (parts or unclosed) and COMMAND.match(line):
            yield Entry(line.strip(), number, is_command=True)
            continue
        if unclosed and ("*/" if unclosed[0] == "/" else unclosed[0]) not in line:
            unclosed += line
            continue
        text, unclosed = unclosed + line, ""
        start, stop = 0 if parts else None, len(text)
        for token in tokens_of(text):
            if token.kind in _OPENINGS.values():
                unclosed, stop = token.text, token.start
            elif token.kind == ";":
                if start is not None:
                    yield Entry("".join([*parts, text[start : token.start]]), first_line)
                parts, start = [], None
            elif start is None and token.kind != COMMENT:
                start, first_line = token.start, number - text.count("\n", token.start, len(text) - 1)
        if start is not None:
            parts.append(text[start:stop])
    if parts or unclosed:
        first_line = first_line if parts else number - unclosed.count("\n", 0, -1)
        yield Entry("".join([*parts, unclosed]), first_line, is_ended=False)


def entries_typed(text: str) -> list[Entry]:
    return list(entries_of(line + "\n" for line in text.split("\n")))
