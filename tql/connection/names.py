"""Which table or view a name means in a connection: a registered one, a temporary one, or else a lasting one."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

from tql.connection.schemas import Schema
from tql.connection.tables import Entry, SqlView, StoredTable, Table
from tql.engine.tables.relation import Relation
from tql.federation.files import files_at, is_glob
from tql.federation.formats import paths_of_call
from tql.handles import catalog
from tql.handles.origins import Origin, OutsideOrigin, Traced
from tql.language import syntax
from tql.language.parsing.parser import parse
from tql.language.running import StoredQuery
from tql.storage.allowance import Allowance
from tql.storage.errors import BindError, CorruptionError, Error, UnsupportedError, suggest
from tql.storage.lifecycle import StorageOptions

VIEWS_MADE_HERE: set[str] = set()
"""The texts of the views that this program has created. Any other may be a stranger's."""


def plain_name(name: syntax.Name) -> str:
    """`main.t` is `t`."""
    if len(name.parts) > 1 and [part.casefold() for part in name.parts[:-1]] != ["main"]:
        raise UnsupportedError("a schema other than main is not supported", name.span)
    return name.parts[-1]


class Names:
    def __init__(self, main: Schema, storage_options: StorageOptions, allowance: Allowance | None = None) -> None:
        self.main, self.temporary, self.storage_options = main, Schema(), storage_options
        self.allowance = allowance or Allowance.of(None)
        self.registered: dict[str, tuple[str, catalog.Table]] = {}
        self.default: Callable[[], Table] | None = None
        """Gives the table of a statement that names none."""

    def find(self, name: syntax.Name) -> tuple[Schema, Entry] | None:
        """Among the tables and views that statements have made."""
        text = plain_name(name)
        if text.casefold() in self.registered:
            hint = "Call unregister, or change the object itself."
            raise BindError(f'"{text}" is registered from outside, and can only be read', name.span, hint)
        try:
            schemas = (self.temporary, self.main)
            return next(((schema, entry) for schema in schemas if (entry := schema.find(text)) is not None), None)
        except Error as error:
            raise error.at(name.span) from None

    def table(self, name: syntax.Name) -> Table:
        if (found := self.find(name)) is None:
            raise self.unknown(name, "table")
        if isinstance(found[1], SqlView):
            raise BindError(f'"{found[1].name}" is a view, and not a table', name.span)
        return found[1]

    def tables(self) -> Iterator[Table]:
        return (each for schema in (self.temporary, self.main) for each in schema.entries() if isinstance(each, Table))

    def listed(self) -> list[str]:
        names = [entry.name for schema in (self.temporary, self.main) for entry in schema.entries()]
        return sorted([*names, *(name for name, _ in self.registered.values())])

    def unknown(self, name: syntax.Name, kind: str) -> BindError:
        return BindError(f'no {kind} named "{name.parts[-1]}"', name.span, suggest(name.path, self.listed(), "tables"))


class Lookup:
    """The catalog of one statement."""

    def __init__(self, names: Names) -> None:
        self._names = names
        self._outside: catalog.TableCatalog | None = None
        self._others_views: dict[str, str] = {}
        """The name of each by its text."""
        self.found: dict[syntax.Source | None, tuple[str, Origin]] = {}

    def __call__(self, source: syntax.Source | None) -> tuple[str, Relation | StoredQuery]:
        name, (rows, origin) = self._look_up(source)
        self.found[source] = name, origin
        return name, rows

    def origins(self) -> Iterator[Origin]:
        """Of the tables that have been looked up by the time that this is read."""
        for _, origin in self.found.values():
            yield origin

    def _look_up(self, source: syntax.Source | None) -> tuple[str, tuple[Relation | StoredQuery, Origin]]:
        if source is None and self._names.default:
            table = self._names.default()
            return table.name, (table.relation(), table.origin())
        if source is None or source.call is not None or not isinstance(name := source.table, syntax.Name):
            return self._elsewhere(source and self._allowed(source))
        if registered := self._names.registered.get(plain_name(name).casefold()):
            return self._elsewhere(replace(source, table=replace(name, parts=(registered[0],))))
        if (found := self._names.find(name)) is None:
            if name.is_quoted and any(mark in name.path for mark in "./"):  # a path
                return self._elsewhere(self._allowed(source))
            raise self._names.unknown(name, "table")
        entry = found[1]
        if source.version is not None:
            if not isinstance(entry, StoredTable):
                raise BindError(f'"{entry.name}" is not a dataset, so it has no versions', source.version.span)
            try:
                return entry.name, catalog.version_of(entry.transaction.store, str(source.version.value))
            except Error as error:
                raise error.at(source.version.span) from None
        if isinstance(entry, SqlView):
            return entry.name, (self._query_of(entry), OutsideOrigin(entry.name))
        return entry.name, (entry.relation(), entry.origin())

    def _query_of(self, view: SqlView) -> StoredQuery:
        if not isinstance((statement := parse(view.text)).body, syntax.Query) or statement.parameters:
            raise CorruptionError(f'the view "{view.name}" is no plain query')
        if view.text not in VIEWS_MADE_HERE:
            self._others_views[view.text] = view.name
        return StoredQuery(statement, view.column_names)

    def _allowed(self, source: syntax.Source) -> syntax.Source:
        """A source that has paths. They are links if a stored view names them."""
        if (view := self._others_views.get(source.span.query)) is None:
            return source
        try:
            if source.call is not None:
                paths = paths_of_call(source.call.name, source.call.arguments)
            else:
                paths = [source.table.path if isinstance(source.table, syntax.Name) else str(source.table.value)]
            for path in paths:
                self._names.allowance.require(path, f'the view "{view}"')
                if "://" not in path.removeprefix("file://") and is_glob(path):  # it may match symbolic links
                    for file in files_at(path):
                        self._names.allowance.require(file.path, f'the view "{view}"')
        except Error as error:
            raise error.at(source.span) from None
        return source

    def _elsewhere(self, source: syntax.Source | None) -> tuple[str, Traced]:
        if self._outside is None:
            registered = dict(self._names.registered.values())
            self._outside = catalog.TableCatalog(registered, None, self._names.storage_options, self._names.allowance)
        return self._outside.look_up(source)
