"""From query text to a syntax tree, without recursion: a query may nest deeply."""

from __future__ import annotations

import functools
from typing import Any

from tql.language.limits import MOST_CHARACTERS
from tql.language.parsing.diagnosis import diagnose
from tql.language.parsing.lexer import ALSO_FUNCTIONS, END, RESERVED, Token, tokenize
from tql.language.parsing.statement_builder import StatementBuilder
from tql.language.parsing.table import Table, parse_table
from tql.language.parsing.unsupported import refusal
from tql.language.syntax import Statement
from tql.storage.errors import ArgumentError, ParseError, Span, check_limit

LONGEST_REMEMBERED = 16_000
"""Up to this length, a text that was parsed lately gives the very same tree."""

_States = tuple[int, Any]
"""The parser's state, and those below it. Looking ahead copies none, however deep the query is."""


def parse(query: str) -> Statement:
    first, *others = parse_script(query)
    if others:
        raise refusal("a second statement", others[0].span, "Run one query at a time.")
    return first


def parse_script(script: str) -> tuple[Statement, ...]:
    """One or more statements, with semicolons between them."""
    if not isinstance(script, str):
        raise ArgumentError(f"a query is a string, not a {type(script).__name__}")
    check_limit(len(script), MOST_CHARACTERS, "the query has {} characters", hint="Pass long values as parameters.")
    try:
        script.encode()
    except UnicodeEncodeError as error:
        shown = script.encode(errors="replace").decode()
        raise ParseError("the query is not valid Unicode", Span(shown, error.start, error.end)) from None
    if statements := _parse(script) if len(script) > LONGEST_REMEMBERED else _parse_remembering(script):
        return statements
    raise ParseError("the query is empty", hint="A query starts with SELECT.")


def _parse(query: str) -> tuple[Statement, ...]:
    table, builder = parse_table(), StatementBuilder(query)
    actions, rules, tokens = table.actions, table.rules, tokenize(query, table.keywords)
    states: _States = table.first_state, None
    end, flexible = 0, _flexible_kinds()
    values: list[Any] = []
    starts: list[int] = []
    for at, token in enumerate(tokens):
        if token.kind in flexible:
            token = tokens[at] = _read_in_place(table, states, tokens[at - 1], token, tokens[at + 1])
        elif token.kind in RESERVED and tokens[at - 1].kind == "AS" and not _after(table, states, token.kind):
            token = tokens[at] = token._replace(kind="NAME") if _after(table, states, "NAME") else token
        kind, before = token.kind, states
        while (action := actions[states[0]].get(kind)) is not None and action < 0:
            name, length, method, places, passes_one_child = rules[~action]
            if length == 1 and (state := _past_renamings(states[1][0], states[0], kind)) != states[0]:
                states = state, states[1]
                continue
            first = len(values) - length
            children: list[Any] = []
            for place in places:
                if place is None:
                    children.append(None)
                elif place[1]:
                    children = children + values[first + place[0]] if children else values[first + place[0]]
                else:
                    children.append(values[first + place[0]])
            start = starts[first] if length else token.start
            if method is None:
                value: Any = children
            elif passes_one_child and len(children) == 1:
                value = children[0]
            else:
                value = getattr(builder, method)(Span(query, start, end), *children)
            for _ in range(length):
                states = states[1]
            values[first:], starts[first:] = [value], [start]
            states = actions[states[0]][name], states
            if states[0] == table.last_state and kind == END:
                return tuple(value)
        if action is None:
            terminals = (symbol for symbol in actions[before[0]] if not symbol.islower())
            raise diagnose(query, tokens, at, {each for each in terminals if _after(table, before, each)})
        states = action, states
        values.append(token)
        starts.append(token.start)
        end = token.end
    raise AssertionError("the last token ends the query or is refused")


_parse_remembering = functools.lru_cache(maxsize=256)(_parse)


@functools.cache
def _past_renamings(below: int, state: int, kind: str) -> int:
    """Past the rules that only pass one child on: a plain value goes through one for each level of precedence."""
    table = parse_table()
    while (action := table.actions[state].get(kind)) is not None and action < 0:
        name, length, _, places, passes_one_child = table.rules[~action]
        if not (length == 1 and passes_one_child and len(places) == 1 and places[0] and not places[0][1]):
            break
        state = table.actions[below][name]
    return state


@functools.cache
def _flexible_kinds() -> frozenset[str]:
    return (parse_table().keywords - RESERVED) | ALSO_FUNCTIONS | {"UNIT", "_QUERY_OPEN"}


def _read_in_place(table: Table, states: _States, previous: Token, token: Token, following: Token) -> Token:
    """A word that is not reserved is a keyword only where it fits as one, together with the next token."""
    own = _after(table, states, token.kind)
    if token.kind == "_QUERY_OPEN":
        return token if own else token._replace(kind="(")
    if not _after(table, states, "NAME"):
        return token
    if token.kind in ALSO_FUNCTIONS:
        is_keyword = following.text != "(" and previous.kind != "AS"
    else:
        kinds = [following.kind]
        if following.kind in _flexible_kinds():
            kinds.append("(" if following.text == "(" else "NAME")
        is_keyword = own is not None and any(_after(table, own, kind) for kind in kinds)
    return token if is_keyword else token._replace(kind="NAME")


def _after(table: Table, states: _States, kind: str) -> _States | None:
    """The parser's states once it has taken a token of this kind, if it can."""
    while (action := table.actions[states[0]].get(kind)) is not None and action < 0:
        rule = table.rules[~action]
        for _ in range(rule.length):
            states = states[1]
        states = table.actions[states[0]][rule.name], states
        if states[0] == table.last_state and kind == END:
            return states
    return None if action is None else (action, states)
