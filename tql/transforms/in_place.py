"""Writing a transform's results to the rows that they came from."""

from __future__ import annotations

import numpy as np

from tql.engine.tables.relation import Relation, stored_tensor
from tql.handles.dataset import Dataset
from tql.handles.origins import Traced, versions_of
from tql.parallel.grafts import place_piece
from tql.storage.columns.column import Rows
from tql.storage.columns.types import Array
from tql.storage.commits.version import Version
from tql.storage.errors import ArgumentError
from tql.storage.reading.snapshot import Snapshot
from tql.storage.reading.tensor_reader import TensorReader
from tql.storage.schema import DELETED, ROW_ID
from tql.storage.writing.draft import Draft
from tql.transforms.filling import CLEARED


def in_stored_order(source: Traced, target: Dataset) -> tuple[Relation, Array, Array]:
    """The source's rows as they lie in the target, their numbers in the source, and those in the target."""
    if (rows := source.relation.source_rows()) is None or not _has_rows_of(source, target):
        hint = "Query the dataset as it is now, without joining or grouping."
        raise ArgumentError(f"in place, the source must be rows of the present version of {target.url}", hint=hint)
    order = np.argsort(rows, kind="stable")
    if len(repeated := np.flatnonzero(np.diff(rows := rows[order]) == 0)):
        raise ArgumentError(f"in place, the source cannot hold row {rows[repeated[0]]} of the dataset twice")
    return source.relation.take(order), order, rows


def _has_rows_of(source: Traced, target: Dataset) -> bool:
    draft, (table,) = target._draft(), source.relation.rows.tables()
    readers = [each for each in table.fields.values() if isinstance(each, TensorReader)]
    if readers and readers[0].deletions is draft.snapshot().deletions:
        return True
    is_unmoved = all(draft.version().tensors[name] is draft.base.tensors[name] for name in (ROW_ID, DELETED))
    places = {(each.store.url, each.commit, each.has_changes) for each in versions_of(source.origin)}
    return bool(readers) and is_unmoved and places == {(target.url, target.commit_id, False)}


def own_columns(relation: Relation, draft: Draft) -> set[str]:
    stored = {
        name: stored_tensor(relation.rows, relation.column(name)) for name in (*relation.columns, *relation.hidden)
    }
    return {name for name, spec in draft.specs.items() if (found := stored.get(name)) and found[0].spec.id == spec.id}


def write_in_place(draft: Draft, results: Version, rows: Array | None) -> None:
    """The results have a row for each of these rows, or with None for each row of the draft."""
    readers, places = Snapshot(draft.writer.store, results).readers, dict[str, tuple[Rows, Rows]]()
    everything = range(results.rows)
    for name in results.specs:
        if not name.startswith(CLEARED):
            given = readers[name].validity(everything)
            if CLEARED + name in readers:
                given = given | readers[CLEARED + name].validity(everything)
            sources: Rows = everything if given.all() else np.flatnonzero(given)
            if len(sources) or name not in draft.specs:
                places[name] = sources if rows is None else rows[given], sources
    place_piece(draft, results, places)
