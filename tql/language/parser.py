"""From query text to a syntax tree."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from importlib import resources

from lark import Lark, Token, UnexpectedInput
from lark.lark import PostLex

from tql.language.diagnosis import diagnose
from tql.language.syntax import Statement
from tql.language.tree_builder import TreeBuilder
from tql.storage.errors import ArgumentError, ParseError, Span

_ENDS_A_VALUE = frozenset({"NAME", "QUOTED_NAME", "RPAR", "RSQB", "PARAMETER", "STRING", "NUMBER", "END", "NULL"})


class _SliceColons(PostLex):
    """Directly inside a subscript `::` is two colons of a slice, as in `t[::2]`; elsewhere it is a cast."""

    def process(self, stream: Iterator[Token]) -> Iterator[Token]:
        in_subscript, previous = [False], ""
        for token in stream:
            if token.type in ("LPAR", "LSQB"):
                in_subscript.append(token.type == "LSQB" and previous in _ENDS_A_VALUE)
            elif token.type in ("RPAR", "RSQB") and len(in_subscript) > 1:
                in_subscript.pop()
            if token.type == "_CAST" and in_subscript[-1]:
                yield from [token.update("_COLON", ":")] * 2
            else:
                yield token
            previous = token.type


@functools.cache
def _lark() -> Lark:
    grammar = resources.files(__package__).joinpath("grammar.lark").read_text()
    return Lark(grammar, parser="lalr", lexer="basic", postlex=_SliceColons(), propagate_positions=True)


def parse(query: str) -> Statement:
    if not isinstance(query, str):
        raise ArgumentError(f"a query is a string, not a {type(query).__name__}")
    try:
        query.encode()
    except UnicodeEncodeError as error:
        shown = query.encode(errors="replace").decode()
        raise ParseError("the query is not valid Unicode", Span(shown, error.start, error.end)) from None
    return _parse(query) if len(query) > 10_000 else _parse_remembering(query)


def _parse(query: str) -> Statement:
    try:
        return TreeBuilder(query).build(_lark().parse(query))
    except UnexpectedInput as error:
        raise diagnose(query, error, _lark()) from None


_parse_remembering = functools.lru_cache(maxsize=256)(_parse)
