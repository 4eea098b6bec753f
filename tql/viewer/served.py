"""What is served, and the rows that a request selects of it. A query here can name nothing else."""

from __future__ import annotations

import functools
from dataclasses import dataclass

from tql.engine.functions.making_times import stopped_clock
from tql.engine.plan.reuse import watching_reuse
from tql.engine.tables.relation import Relation, relation_of_snapshot
from tql.handles.catalog import OWN_NAME
from tql.handles.origins import Traced, VersionOrigin, versions_of
from tql.handles.saving import load_view
from tql.language import syntax
from tql.language.binder.chance import drawing
from tql.language.parsing.parser import parse
from tql.language.running import run_statement
from tql.storage.commits.heads import Head, find_version, resolve
from tql.storage.commits.refs import Refs, catch_up, read_refs
from tql.storage.errors import ArgumentError, BindError, Error, UnsupportedError
from tql.storage.reading.snapshot import Snapshot
from tql.storage.store import Store
from tql.storage.versions.names import check_known
from tql.viewer.parameters import Selection, checked_query


@dataclass(frozen=True)
class History:
    """Where a dataset's handle stood when serving began."""

    store: Store
    head: Head
    changes: Snapshot | None
    """What it held, if that was not committed."""
    version: str | None
    """The name of what is shown by default. A branch is followed as it moves."""

    def newest_refs(self) -> Refs:
        return catch_up(self.store, self.head.refs)

    def refs_at(self, sequence: int) -> Refs:
        return self.head.refs if sequence == self.head.refs.sequence else read_refs(self.store, sequence)

    def find(self, version: str) -> Head:
        return find_version(self.store, version or self.version or self.head.commit.id, self.head.refs)


@dataclass(frozen=True)
class Result:
    source: Relation
    relation: Relation
    is_by_chance: bool = False
    """Whether another run might give other rows."""


@dataclass(frozen=True)
class Served:
    shown: Traced
    history: History | None
    """None for a view."""

    @functools.cached_property
    def stores(self) -> set[Store]:
        return {each.store for each in versions_of(self.shown.origin)}

    def versions(self) -> History:
        if self.history is None:
            raise ArgumentError("a view has no versions or saved views", hint="Show its dataset for those.")
        return self.history

    def select(self, version: str, view: str, query: str) -> Selection:
        """What the names stand for now."""
        query = checked_query(query) if query.strip() else ""
        if query:
            _query_of(query)
        if self.history is None and not (version or view):
            return Selection("", "", query, 0)
        history = self.versions()
        if view:
            if version:
                raise ArgumentError("a saved view has a version of its own, so it takes no other")
            check_known(refs := history.newest_refs(), "views", view)
            return Selection(refs.views[view].commit, view, query, refs.sequence)
        head = history.find(version)
        # Otherwise a result is still good after the log has grown.
        names = head.refs if "version" in query.lower() else history.head.refs
        return Selection(head.commit.id if version or history.version else "", "", query, names.sequence)

    def result(self, selection: Selection) -> Result:
        source = self._source(selection)
        if not selection.query:
            return Result(source, source)

        @functools.cache  # so that every mention sees the same rows
        def at_version(version: str) -> Relation:
            if selection.view:
                raise BindError("a saved view has no versions")
            return self._version(version, selection)

        def look_up(table: syntax.Source | None) -> tuple[str, Relation]:
            if table is not None and not _is_own(table):
                message = "a query in the viewer can read only the dataset that is served"
                raise BindError(message, table.table.span, f"Write FROM {OWN_NAME}, or leave FROM out.")
            if table is None or table.version is None:
                return OWN_NAME, source
            try:
                return OWN_NAME, at_version(str(table.version.value))
            except Error as error:
                raise error.at(table.version.span) from None

        with stopped_clock(selection.run), drawing(selection.run) as chance, watching_reuse() as reuse:
            relation = run_statement(_query_of(selection.query), None, look_up).relation
        if not chance.is_repeatable:
            message = "the viewer cannot run a volatile function, as it must be able to get the same rows again"
            raise UnsupportedError(message, hint="Run the query in Python, and call show() on its view.")
        return Result(source, relation, not reuse.is_possible)

    def _source(self, selection: Selection) -> Relation:
        if selection.view:
            history = self.versions()
            check_known(refs := history.refs_at(selection.names), "views", selection.view)
            return load_view(history.store, selection.view, refs.views[selection.view], read_only=True)[0].relation
        origin = self.shown.origin
        is_shown = isinstance(origin, VersionOrigin) and origin.commit == selection.commit and not origin.has_changes
        return self.shown.relation if is_shown or not selection.commit else self._version(selection.commit, selection)

    def _version(self, version: str, selection: Selection) -> Relation:
        history = self.versions()
        commit = resolve(history.store, history.refs_at(selection.names), version).commit
        return relation_of_snapshot(Snapshot(history.store, commit.version))


def _query_of(text: str) -> syntax.Statement:
    if not isinstance((statement := parse(text)).body, syntax.Query):
        hint = "A query starts with SELECT or WITH."
        raise UnsupportedError("the viewer is read-only, and runs nothing but queries", statement.body.span, hint)
    return statement


def _is_own(table: syntax.Source) -> bool:
    return table.call is None and isinstance(table.table, syntax.Name) and table.table.path.casefold() == OWN_NAME
