"""What a statement runs with: the table that it writes, and the means to run the queries that it is made of."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from tql.engine.tables.batch import Batch
from tql.engine.tables.relation import Relation, relation_of_snapshot
from tql.language import commands, syntax
from tql.language.binder.constants import Parameters, parameter_values
from tql.language.binder.scope import match_name
from tql.language.running import Catalog, Options, StoredQuery, describe_statement, run_statement
from tql.storage.columns.types import ColumnType
from tql.storage.commits.version import Version
from tql.storage.errors import BindError, suggest
from tql.storage.reading.snapshot import Snapshot
from tql.storage.schema import TensorSpec
from tql.storage.writing.consolidating import consolidated
from tql.storage.writing.draft import Draft


class Target:
    """A table that statements write. Whoever runs one undoes it if it fails."""

    def __init__(self, name: str, draft: Draft) -> None:
        self.name, self.draft = name, draft
        self._joined: Version | None = None
        self._read: tuple[Snapshot, Relation] | None = None

    def snapshot(self) -> Snapshot:
        draft = self.draft
        if draft.version() is not self._joined:
            draft.edit(lambda version: consolidated(draft.writer.store, version))
            self._joined = draft.version()
        return draft.snapshot()

    def relation(self) -> Relation:
        snapshot = self.snapshot()
        if self._read is None or self._read[0] is not snapshot:
            self._read = snapshot, relation_of_snapshot(snapshot)
        return self._read[1]

    def find(self, name: syntax.Name) -> TensorSpec | None:
        return self.draft.specs.get(match_name(name.path, self.draft.specs, name.span) or "")

    def spec_of(self, name: syntax.Name) -> TensorSpec:
        if (spec := self.find(name)) is None:
            hint = suggest(name.path, self.draft.specs, "columns")
            raise BindError(f'"{self.name}" has no column named "{name.path}"', name.span, hint)
        return spec

    def specs_of(self, names: Iterable[syntax.Name]) -> list[TensorSpec]:
        specs: dict[str, TensorSpec] = {}
        for name in names:
            if (spec := self.spec_of(name)).name in specs:
                raise BindError(f'the column "{spec.name}" is named twice', name.span)
            specs[spec.name] = spec
        return list(specs.values())


@dataclass(frozen=True)
class Context:
    statement: syntax.Statement
    parameters: Parameters
    catalog: Catalog
    options: Options

    def run(self, query: syntax.Query) -> Relation:
        return run_statement(*self._around(query), self.catalog, self.options).relation

    def describe(self, query: syntax.Query) -> dict[str, ColumnType]:
        return describe_statement(*self._around(query), self.catalog, self.options)

    def explain(self, query: syntax.Query) -> str:
        statement, parameters = self._around(query)
        return run_statement(replace(statement, is_explain=True), parameters, self.catalog, self.options).explain()

    def value_of(self, parameter: syntax.Parameter) -> Any:
        return parameter_values(self.statement.parameters, self.parameters)[parameter.key]

    def _around(self, query: syntax.Query) -> tuple[syntax.Statement, Parameters]:
        """Parameters of the statement's other parts are left out: a file can be written, but is no value in a query."""
        if isinstance(write := self.statement.body, commands.Write) and write.common_tables:
            query = syntax.Query(query.span, query, write.common_tables, write.is_recursive)
        parameters = self.parameters
        if self.statement.parameters:
            used = {node.key for node in commands.nodes_in(query) if isinstance(node, syntax.Parameter)}
            given = parameter_values(self.statement.parameters, parameters)
            values = {key: value if key in used else None for key, value in given.items()}
            parameters = values if isinstance(parameters, Mapping) else list(values.values())
        return replace(self.statement, body=query, is_explain=False), parameters

    def select(
        self,
        items: Iterable[syntax.Node],
        name: str,
        relation: Relation,
        where: syntax.Node | None = None,
        others: syntax.Node | None = None,
    ) -> tuple[Context, syntax.Query]:
        """A query of the relation, and the context that knows it. Bare expressions get names that none can mention."""
        span = self.statement.span
        own = syntax.Name(span, ("\0",))  # nor can a common table hide this one

        def catalog(source: syntax.Source | None) -> tuple[str, Relation | StoredQuery]:
            return (name, relation) if source is not None and source.table is own else self.catalog(source)

        listed = tuple(
            item
            if isinstance(item, syntax.SelectItem | syntax.Star)
            else syntax.SelectItem(item.span, item, syntax.Name(item.span, (f"#{number}",)))
            for number, item in enumerate(items)
        )
        for node in (node for item in listed for node in syntax.walk(item)):
            if isinstance(node, syntax.Call) and node.function.path.upper() == "UNNEST":
                raise BindError("UNNEST gives several values, where one is needed", node.span, "Use it in a SELECT.")
        source: syntax.Node = syntax.Source(span, own, alias=syntax.Name(span, (name,)))
        if others is not None:
            source = syntax.Join(others.span, "cross", source, others)
        return replace(self, catalog=catalog), syntax.Query(span, syntax.Select(span, listed, source, where))

    def evaluate(self, items: Iterable[syntax.Node], rows: int) -> Relation:
        """Expressions that name no column, once for each row."""
        context, query = self.select(items, "values", Relation(Batch(rows), {}))
        return context.run(query)
