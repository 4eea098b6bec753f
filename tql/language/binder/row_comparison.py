"""Compares `(a, b)` with `(c, d)`, by the first pair that differs."""

from __future__ import annotations

from collections.abc import Sequence

from tql.engine.functions.comparison import compare
from tql.engine.functions.conditionals import is_not_distinct
from tql.engine.functions.logic import connect, is_null, is_truth
from tql.engine.plan.expressions import Expr
from tql.language.binder.operators import binary
from tql.storage.errors import BindError


def compare_rows(operator: str, left: Sequence[Expr], right: Sequence[Expr]) -> Expr:
    """As in DuckDB, a NULL inside a row is a value, which equals itself and comes after all others."""
    pairs = _pairs(left, right)
    if operator in ("!=", "is distinct from"):
        return connect("or", [binary("is distinct from", a, b) for a, b in pairs])
    if operator == "=":
        return connect("and", [is_not_distinct(a, b) for a, b in pairs])
    result = None
    for a, b in reversed(pairs if operator[0] == "<" else [pair[::-1] for pair in pairs]):
        less = connect("or", [is_truth(compare("<", a, b), True), compare("<", is_null(a), is_null(b))])
        ties = [is_not_distinct(a, b), result] if result else [is_not_distinct(a, b)] if "=" in operator else []
        result = connect("or", [less, connect("and", ties)]) if ties else less
    assert result is not None
    return result


def compare_with_subquery(operator: str, left: Sequence[Expr], right: Sequence[Expr]) -> Expr:
    """Here a NULL leaves an equality unknown."""
    tests = [compare(operator, a, b) for a, b in _pairs(left, right)]
    if len(tests) == 1 or operator in ("=", "!="):
        return connect("and" if operator == "=" else "or", tests)
    return compare_rows(operator, left, right)


def _pairs(left: Sequence[Expr], right: Sequence[Expr]) -> list[tuple[Expr, Expr]]:
    if len(left) != len(right) or not left:
        raise BindError(f"a row of {len(left)} cannot be compared with a row of {len(right)}")
    return list(zip(left, right, strict=True))
