"""One query from text to result: parse, bind, optimize, execute."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import pyarrow as pa

from tql.engine.execution.executor import execute
from tql.engine.execution.profile import Profile
from tql.engine.optimizer import optimize
from tql.engine.plan.explain import explain
from tql.engine.plan.nodes import Output
from tql.engine.tables.relation import Relation, relation_of_arrow
from tql.language import syntax
from tql.language.binder.constants import Parameters, parameter_constants
from tql.language.binder.context import Catalog, Context, Options, StoredQuery
from tql.language.binder.planned import with_draws
from tql.language.binder.queries import bind_query
from tql.language.binder.scope import with_unique_names
from tql.language.parsing.parser import parse
from tql.storage.columns.types import ColumnType
from tql.storage.errors import UnsupportedError

__all__ = ["Catalog", "Options", "StoredQuery", "describe_statement", "run_query", "run_statement"]

_DEFAULTS = Options()


def run_query(text: str, parameters: Parameters, catalog: Catalog) -> tuple[Relation, str]:
    return run_statement(parse(text), parameters, catalog)


def run_statement(
    statement: syntax.Statement, parameters: Parameters, catalog: Catalog, options: Options = _DEFAULTS
) -> tuple[Relation, str]:
    """The result, and the plan that produced it."""
    with _refusing_deep_nesting(statement):
        plan = optimize(_bound(statement, parameters, catalog, options))
        described = explain(plan)
        if not statement.is_explain:
            return execute(plan), described
        if statement.is_analyze:
            execute(plan, profile := Profile())
            described = explain(plan, profile.describe)
    return relation_of_arrow(pa.table({"plan": described.splitlines()})), described


def describe_statement(
    statement: syntax.Statement, parameters: Parameters, catalog: Catalog, options: Options = _DEFAULTS
) -> dict[str, ColumnType]:
    with _refusing_deep_nesting(statement):
        return {name: expr.type for name, expr in _bound(statement, parameters, catalog, options).columns}


def _bound(statement: syntax.Statement, parameters: Parameters, catalog: Catalog, options: Options) -> Output:
    if not isinstance(statement.body, syntax.Query):
        word = statement.body.span.text.split()[0].upper()
        raise UnsupportedError(f"{word} is not supported here", statement.body.span, "Run it on a tql.connect().")
    constants = parameter_constants(statement.parameters, parameters)
    context = Context(catalog, constants, options, statement.mentions, bind_query)
    bound = with_draws(bind_query(statement.body, context), context)
    return Output(bound.plan, tuple(with_unique_names(bound.columns).items()))


@contextlib.contextmanager
def _refusing_deep_nesting(statement: syntax.Statement) -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise UnsupportedError("the query is nested too deeply, or joins too many tables", statement.span) from None
