"""Saving a view in its dataset, and loading it.

The steps that made the view are recorded. If its columns are all stored tensors, its rows are too,
and loading it runs no query.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from tql.engine.functions.making_times import stopped_clock
from tql.engine.tables.relation import Relation, relation_of_snapshot, stored_tensor
from tql.handles.origins import Origin, QueryOrigin, RowsOrigin, Traced, VersionOrigin, queries_of, sources_of, steps_of
from tql.handles.saved_parameters import decoded_parameters
from tql.handles.working import isolated
from tql.language import syntax
from tql.language.binder.chance import drawing
from tql.language.running import run_query
from tql.storage import records
from tql.storage.columns.column import Rows, row_array
from tql.storage.columns.rows import all_of
from tql.storage.columns.types import Array
from tql.storage.commits.commit import read_commit
from tql.storage.commits.refs import ViewRef
from tql.storage.errors import ArgumentError, CorruptionError, StorageError, UnsupportedError, check_limit
from tql.storage.reading.snapshot import Snapshot
from tql.storage.reading.tensor_reader import TensorReader
from tql.storage.store import Store
from tql.storage.versions import saved_views

MOST_SAVED_DEPTH, MOST_SAVED_STEPS = 100, 10_000


def save_view(name: str, view: Traced) -> None:
    _check_size(view.origin)
    version, numbers = _only_version(view.origin), list[Array]()

    def rows_to_json(rows: Rows) -> dict[str, list[int]]:
        if isinstance(rows, range):
            return {"range": [rows.start, rows.stop]}
        numbers.append(rows)
        return {"numbers": [(stop := sum(map(len, numbers))) - len(rows), stop]}

    def step_to_json(step: Origin) -> dict[str, Any] | None:
        if isinstance(step, RowsOrigin):
            return {"source": step_to_json(step.source), "rows": rows_to_json(step.rows)}
        if isinstance(step, QueryOrigin):
            decoded_parameters(step.parameters)  # so that one which cannot be loaded is refused now
            sources = list(map(step_to_json, step.sources))
            query = {"query": step.text, "params": step.parameters, "time": step.time, "seed": step.seed}
            return {"sources": sources, "names": step.names, **query}
        return None

    recipe = {"queries": queries_of(view.origin), "rows": len(view.relation), "steps": step_to_json(view.origin)}
    if (rows := view.relation.source_rows()) is not None and (names := _stored_names(view.relation, rows)):
        recipe["stored"] = {"columns": names[0], "hidden": names[1], "rows": rows_to_json(rows)}
    elif any(isinstance(step, QueryOrigin) and step.seed is None for step in steps_of(view.origin)):
        message = "a view that shows what a volatile function gave cannot be saved: loading it would call that again"
        raise UnsupportedError(message, hint="materialize(url) keeps the values.")
    saved_views.save_view(version.store, name, version.commit, recipe, all_of(numbers))


def _check_size(origin: Origin) -> None:
    """The recipe is a tree, in which a view that is read twice stands twice."""
    depths, sizes = dict[int, int](), dict[int, int]()
    for step in steps_of(origin):
        depths[id(step)] = max((1 + depths[id(each)] for each in sources_of(step)), default=0)
        sizes[id(step)] = 1 + sum(sizes[id(each)] for each in sources_of(step))
    hint = "materialize(url) writes it as a dataset of its own, and ds[view.source_rows] has its rows in one step."
    check_limit(depths[id(origin)], MOST_SAVED_DEPTH, "this view was made in {} steps, one on another", hint=hint)
    check_limit(sizes[id(origin)], MOST_SAVED_STEPS, "saving this view would record {} steps", hint=hint)


def _only_version(origin: Origin) -> VersionOrigin:
    starts = [step for step in steps_of(origin) if not isinstance(step, RowsOrigin | QueryOrigin)]
    versions = {(step.store.url, step.commit) if isinstance(step, VersionOrigin) else None for step in starts}
    if len(versions) != 1 or not isinstance(version := starts[0], VersionOrigin):
        hint = "materialize(url) writes it as a dataset of its own."
        raise UnsupportedError("only a view of one version of one dataset can be saved", hint=hint)
    if version.is_read_only:
        raise StorageError(f"{version.store.url} was opened with read_only=True")
    if version.has_changes:
        raise ArgumentError("a view of uncommitted changes cannot be saved", hint="Commit, and make the view again.")
    return version


def _stored_names(relation: Relation, rows: Array) -> list[dict[str, str]] | None:
    """The tensor behind each column and each hidden column, if all are stored tensors at these rows.

    A subquery or LAG gives a stored tensor too, but at other rows.
    """
    names = []
    for columns in (relation.columns, relation.hidden):
        found = {name: stored_tensor(relation.rows, expr) for name, expr in columns.items()}
        at_rows = {name: each[0] for name, each in found.items() if each and np.array_equal(row_array(each[1]), rows)}
        names.append({name: reader.spec.name for name, reader in at_rows.items()})
        if len(names[-1]) < len(found):
            return None
    return names


@isolated
def load_view(store: Store, name: str, ref: ViewRef, read_only: bool) -> tuple[Traced, str]:
    saved, version = saved_views.read_view(store, ref.record), read_commit(store, ref.commit).version
    whole, start = (
        relation_of_snapshot(Snapshot(store, version)),
        VersionOrigin(store, ref.commit, version.info, False, read_only),
    )

    def rows_of(record: dict[str, list[int]]) -> Rows:
        if "range" in record:
            return range(*record["range"])
        if not (places := range(*record["numbers"])):
            return row_array(places)
        return TensorReader(store, saved.numbers).read(places).values.astype("int64")

    def step_of(record: dict[str, Any] | None) -> Origin:
        if record is None:
            return start
        if "query" in record:
            sources, names = tuple(map(step_of, record["sources"])), tuple(map(str, record["names"]))
            when = record.get("time"), record.get("seed", 0)
            return QueryOrigin(sources, names, str(record["query"]), record["params"], *when)
        return RowsOrigin(step_of(record["source"]), rows_of(record["rows"]))

    with records.well_formed(f'the saved view "{name}" of {store.url}'):
        origin, stored = step_of(saved.recipe["steps"]), saved.recipe.get("stored")
        if stored is not None:
            columns, hidden = ({n: whole.column(t) for n, t in stored[part].items()} for part in ("columns", "hidden"))
            relation = _taken(replace(whole, columns=columns, hidden=hidden), rows_of(stored["rows"]))
    relation = _replayed(origin, whole) if stored is None else relation
    if len(relation) != saved.recipe["rows"]:
        raise CorruptionError(f'the saved view "{name}" had {saved.recipe["rows"]} rows, but now gives {len(relation)}')
    return Traced(relation, origin), f'Saved view "{name}" at commit {ref.commit}'


def _replayed(origin: Origin, whole: Relation) -> Relation:
    if isinstance(origin, RowsOrigin):
        return _taken(_replayed(origin.source, whole), origin.rows)
    if not isinstance(origin, QueryOrigin):
        return whole
    tables = [(name, _replayed(source, whole)) for name, source in zip(origin.names, origin.sources, strict=True)]
    in_order = iter(tables)

    def catalog(source: syntax.Source | None) -> tuple[str, Relation]:
        """By name where that tells, since a later release may ask for the tables in another order."""
        written, following = source.table.span.text.casefold() if source else None, next(in_order, None)
        named = [each for each in tables if each[0].casefold() == written]
        if found := named[0] if len(named) == 1 else following:
            return found
        raise CorruptionError("a saved view's query names a table that was not saved with it")

    with stopped_clock(origin.time), drawing(origin.seed):
        return run_query(origin.text, decoded_parameters(origin.parameters), catalog)[0]


def _taken(relation: Relation, rows: Rows) -> Relation:
    numbers = np.array([rows.start, rows.stop - 1]) if isinstance(rows, range) else rows
    if len(rows) and not 0 <= numbers.min() <= numbers.max() < len(relation):
        raise CorruptionError("a saved view names rows that its version lacks")
    return relation.take(rows)
