"""What FROM can name: the handle being queried, the tables passed in, or a dataset's path."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from tql.engine.tables.batch import Batch
from tql.engine.tables.relation import Relation, relation_of_arrow, relation_of_snapshot
from tql.handles.origins import NO_TABLE, Origin, OutsideOrigin, QueryOrigin, Traced, VersionOrigin, versions_of
from tql.handles.outside_tables import as_arrow_table
from tql.handles.saved_parameters import encoded_parameters
from tql.language import syntax
from tql.language.binder.constants import Parameters
from tql.language.binder.scope import match_name
from tql.language.running import run_query
from tql.storage.commits.heads import find_version
from tql.storage.errors import BindError, Error, UnsupportedError, suggest
from tql.storage.lifecycle import open_store
from tql.storage.reading.snapshot import Snapshot
from tql.storage.store import Store

OWN_NAME = "dataset"
_TABLE_FILES = (".parquet", ".csv", ".tsv", ".jsonl", ".json", ".arrow")


@dataclass(frozen=True)
class Table:
    traced: Callable[[], Traced]
    store: Store | None = None
    """Where its other versions are, if it is a dataset."""
    is_handle: bool = True

    @staticmethod
    def of_outside(name: str, value: Any) -> Table:
        return Table(
            lambda: Traced(relation_of_arrow(as_arrow_table(value, f'the table "{name}"')), OutsideOrigin(name))
        )


@dataclass(frozen=True)
class TableCatalog:
    tables: Mapping[str, Table] = field(default_factory=dict)
    default: str | None = None
    """The table of a query without FROM. If there is none, such a query has one row."""

    def run(self, text: str, parameters: Parameters) -> tuple[Traced, str]:
        """A query's result, and its plan."""
        origins: list[Origin] = []
        names: list[str] = []

        def look_up(source: syntax.Source | None) -> tuple[str, Relation]:
            name, (relation, origin) = self._look_up(source)
            origins.append(origin)
            names.append(name)
            return name, relation

        relation, plan = run_query(text, parameters, look_up)
        return Traced(relation, QueryOrigin(tuple(origins), tuple(names), text, encoded_parameters(parameters))), plan

    def _look_up(self, source: syntax.Source | None) -> tuple[str, Traced]:
        if source is None and self.default:
            return self.default, self.tables[self.default].traced()
        if source is None:
            return "", Traced(Relation(Batch(1), {}), NO_TABLE)
        try:
            name, table = self._find(source.table)
            if source.version is None:
                return name, table.traced()
        except Error as error:
            raise error.at(source.table.span) from None
        try:
            if table.store is None:
                raise BindError(f'"{name}" is not a dataset, so it has no versions')
            # A handle that may not write must not gain that right by naming a version.
            is_read_only = table.is_handle and any(each.is_read_only for each in versions_of(table.traced().origin))
            return name, version_of(table.store, str(source.version.value), is_read_only)
        except Error as error:
            raise error.at(source.version.span) from None

    def _find(self, reference: syntax.Name | syntax.Literal) -> tuple[str, Table]:
        if isinstance(reference, syntax.Name):
            if (name := match_name(reference.path, self.tables, reference.span)) is not None:
                return name, self.tables[name]
            if not reference.is_quoted:
                hint = suggest(reference.path, self.tables, "tables") or "A dataset's path has quotes: FROM 'path'."
                raise BindError(f'no table named "{reference.path}"', hint=hint)
        path = reference.path if isinstance(reference, syntax.Name) else str(reference.value)
        if path.lower().endswith(_TABLE_FILES) and not os.path.isdir(path):
            hint = "Read it into an Arrow table, and pass that to tql.query in tables=."
            raise UnsupportedError(f"querying a {os.path.splitext(path)[1]} file is not supported", hint=hint)
        store = open_store(path)
        return os.path.basename(store.url), Table(lambda: version_of(store, None), store, is_handle=False)


def version_of(store: Store, name: str | None, is_read_only: bool = False) -> Traced:
    commit = find_version(store, name).commit
    origin = VersionOrigin(store, commit.id, commit.version.info, is_read_only=is_read_only)
    return Traced(relation_of_snapshot(Snapshot(store, commit.version)), origin)
