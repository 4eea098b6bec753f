"""Every error that TQL raises. Each says what is wrong, where, and what to try."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

_EXCERPT_WIDTH = 100


@dataclass(frozen=True)
class Span:
    """A stretch of a query's text."""

    query: str
    start: int
    end: int

    @property
    def text(self) -> str:
        return self.query[self.start : self.end]

    def underline(self) -> str:
        """The line on which the span starts, with carets beneath the span."""
        line_start = self.query.rfind("\n", 0, self.start) + 1
        line = self.query[line_start:].split("\n", 1)[0].replace("\t", " ").rstrip()
        column = self.start - line_start
        if len(line) > _EXCERPT_WIDTH:
            skipped = max(0, column - _EXCERPT_WIDTH // 2)
            line, column = line[skipped : skipped + _EXCERPT_WIDTH], column - skipped
        width = max(1, min(self.end - self.start, len(line) - column))
        label = ""
        if "\n" in self.query.strip():
            line_number = self.query.count("\n", 0, self.start) + 1
            label = f"line {line_number}: "
        return f"  {label}{line}\n  {' ' * (len(label) + column)}{'^' * width}"


class Error(Exception):
    """The root of every error that TQL raises."""

    __module__ = "tql"

    def __init_subclass__(cls) -> None:
        cls.__module__ = "tql"  # tracebacks then show the name that users catch

    def __init__(self, message: str, span: Span | None = None, hint: str | None = None) -> None:
        super().__init__(message)
        self.message, self.span, self.hint = message, span, hint

    def __str__(self) -> str:
        parts = [self.message, self.span and self.span.underline(), self.hint]
        return "\n".join(escaped(line) for part in parts if part for line in part.split("\n"))

    def at(self, span: Span | None) -> Self:
        """Place the error in the query, unless it already has a more exact place."""
        self.span = self.span or span
        return self

    def within(self, place: str) -> Self:
        """Say first where the error arose: a tensor, a row or a file."""
        self.message = f"{place}: {self.message}"
        self.args = (self.message,)
        return self


# The classes that DB-API 2.0 names. Each of TQL's own is one of them.


class Warning(Exception):
    """DB-API 2.0 names it, and keeps it apart from errors. TQL does not raise it."""

    __module__ = "tql"


class InterfaceError(Error):
    """A connection or a cursor was used after it was closed."""


class DatabaseError(Error):
    """Every error but an `InterfaceError`."""


class DataError(DatabaseError):
    """A value is at fault."""


class OperationalError(DatabaseError):
    """Storage, or another writer, is at fault."""


class IntegrityError(DatabaseError):
    """Rows would break a constraint of their table."""


class InternalError(DatabaseError):
    """DB-API 2.0 names it. TQL does not raise it."""


class ProgrammingError(DatabaseError):
    """The statement or the call is at fault."""


class NotSupportedError(DatabaseError):
    """What DB-API 2.0 calls an `UnsupportedError`."""


class ParseError(ProgrammingError):
    """The query is not well formed."""


class BindError(ProgrammingError):
    """The query names something that does not exist, or mixes types that do not fit."""


class ExecutionError(DataError):
    """A value made the query fail: an overflow, or shapes that do not broadcast."""


class UnsupportedError(NotSupportedError):
    """The request is valid, but TQL cannot do it."""


class ArgumentError(ProgrammingError, ValueError):
    """A function was called with an argument that it cannot use."""


class SampleError(DataError, ValueError):
    """A sample does not fit its tensor, or cannot be decoded."""


class UnknownNameError(ProgrammingError, KeyError):
    """No tensor, column or version has this name."""


class OutOfRangeError(ProgrammingError, IndexError):
    """An index is past the end."""


class StorageError(OperationalError):
    """A dataset or file cannot be found, read or written."""


class CorruptionError(StorageError):
    """Stored bytes are missing or are not the ones that were written."""


class LimitError(OperationalError):
    """A query, a value or a file is past one of the limits in docs/limits.md."""


class ConflictError(OperationalError):
    """Another writer committed a change that cannot be combined with this one."""


def escaped(line: str) -> str:
    """Stored text must not be able to send control codes to the terminal."""
    return line if line.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)


def suggest(name: str, known: Iterable[str], noun: str) -> str | None:
    """A hint for a name that was not found: the nearest known names, or else the first few."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    near = difflib.get_close_matches(name.casefold(), by_folded, n=3)
    if near:
        return "Did you mean " + " or ".join(f'"{by_folded[match]}"' for match in near) + "?"
    if not by_folded:
        return None
    shown = ", ".join(f'"{candidate}"' for candidate in list(by_folded.values())[:12])
    return f"The {noun} are {shown}{', ...' if len(by_folded) > 12 else '.'}"


def check_limit(seen: int, most: int, what: str, span: Span | None = None, hint: str | None = None) -> None:
    """The last {} in `what` stands for the size that was seen."""
    if seen > most:
        before, _, after = what.rpartition("{}")
        raise LimitError(f"{before}{seen:,}{after}, and the limit is {most:,}", span, hint)
