"""One query from text to result: parse, bind, optimize, execute."""

from __future__ import annotations

from collections.abc import Callable

import pyarrow as pa

from tql.engine.execution.executor import execute
from tql.engine.optimizer import optimize
from tql.engine.plan.explain import explain
from tql.engine.plan.nodes import Output
from tql.engine.tables.relation import Relation, relation_of_arrow
from tql.language import syntax
from tql.language.binder.constants import Parameters, parameter_constants
from tql.language.binder.scope import Scope
from tql.language.binder.select import bind_select
from tql.language.parser import parse

Catalog = Callable[[syntax.Source | None], tuple[str, Relation]]
"""Finds the table that a FROM clause, or the lack of one, stands for, and its name."""


def plan_query(statement: syntax.Statement, parameters: Parameters, catalog: Catalog) -> Output:
    constants = parameter_constants(statement.parameters, parameters)
    source = statement.select.source
    name, relation = catalog(source)
    scope = Scope(source.alias.path if source and source.alias else name, relation)
    return optimize(bind_select(statement.select, scope, constants))


def run_query(text: str, parameters: Parameters, catalog: Catalog) -> tuple[Relation, str]:
    """The result, and the plan that produced it."""
    statement = parse(text)
    plan = plan_query(statement, parameters, catalog)
    described = explain(plan)
    if statement.is_explain:
        return relation_of_arrow(pa.table({"plan": described.splitlines()})), described
    return execute(plan), described
