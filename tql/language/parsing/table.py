"""The LALR(1) table that Lark makes of the grammar.

That takes seconds, so the table is shipped beside the grammar. After a change to the grammar, run `make grammar`.
"""

from __future__ import annotations

import functools
import gzip
import json
import re
from pathlib import Path
from typing import Any, NamedTuple

from xxhash import xxh3_128_hexdigest

_FOLDER = Path(__file__).parent
_SOURCES = ("grammar.lark", "statements.lark")
_SHIPPED = _FOLDER / "table.json.gz"


class Rule(NamedTuple):
    name: str
    length: int
    method: str | None
    """The builder's method. None hands the children to the parent rule as its own."""
    children: list[tuple[int, bool] | None]
    """Each child's place and whether it is a list of children. None stands for an optional part that is absent."""
    passes_one_child: bool


class Table(NamedTuple):
    actions: list[dict[str, int]]
    """For each state and symbol: the next state, or the complement of the number of a rule to reduce by."""
    rules: list[Rule]
    keywords: frozenset[str]
    first_state: int
    last_state: int


@functools.cache
def parse_table() -> Table:
    _, actions, rules, keywords, first, last = _shipped()
    return Table(actions, [Rule(*rule) for rule in rules], frozenset(keywords), first, last)


def _shipped() -> Any:
    return json.loads(gzip.decompress(_SHIPPED.read_bytes()))


def _grammar() -> str:
    return "\n".join((_FOLDER / name).read_text() for name in _SOURCES)


def _digest(grammar: str) -> str:
    return xxh3_128_hexdigest(re.sub(r"//.*|\s", "", grammar).encode())


def _built(grammar: str) -> list[Any]:
    from lark import Lark
    from lark.common import ParserConf
    from lark.parsers.lalr_analysis import LALR_Analyzer, Shift

    # A terminal in capitals that is not declared is a keyword whose token the builder wants.
    rules_text = re.sub(r'//.*|"[^"]*"', "", grammar)
    declared = {name for line in re.findall("%declare (.*)", rules_text) for name in line.split()}
    named = sorted(set(re.findall(r"\b[A-Z][A-Z_]+\b", rules_text)) - declared)
    lark = Lark(grammar + "".join(f'\n{word}: "{word}"' for word in named), parser=None, lexer="basic")
    analyzer = LALR_Analyzer(ParserConf(lark.rules, {}, ["start"]), strict=True)
    analyzer.compute_lalr()  # type: ignore[no-untyped-call]
    table, numbers = analyzer.parse_table, {rule: number for number, rule in enumerate(lark.rules)}
    texts = {terminal.name: terminal.pattern.value for terminal in lark.terminals}
    actions = [
        {str(texts.get(symbol, symbol)): to if kind is Shift else ~numbers[to] for symbol, (kind, to) in items}
        for items in (sorted(row.items()) for _, row in sorted(table.states.items()))
    ]
    keywords = [text for text in texts.values() if text.isidentifier()]
    return [actions, [*map(_rule_of, lark.rules)], keywords, table.start_states["start"], table.end_states["start"]]


def _rule_of(rule: Any) -> Rule:
    name, symbols = str(rule.origin.name), iter(enumerate(rule.expansion))
    children: list[tuple[int, bool] | None] = []
    for is_absent in rule.options.empty_indices or [False] * len(rule.expansion):
        if is_absent:
            children.append(None)
            continue
        place, symbol = next(symbols)
        if not (symbol.is_term and symbol.filter_out):
            children.append((place, not symbol.is_term and symbol.name.startswith("_")))
    method = None if name.startswith("_") else str(rule.alias or name)
    return Rule(name, len(rule.expansion), method, children, bool(rule.options.expand1 and not rule.alias))


def rebuild() -> None:
    _SHIPPED.write_bytes(gzip.compress(json.dumps([_digest(_grammar()), *_built(_grammar())]).encode(), mtime=0))
