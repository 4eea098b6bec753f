"""Writing a view as a dataset of its own."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from tql.engine.execution.reading import pieces_of, read_shapes, stored_readers
from tql.engine.plan.expressions import Expr, columns_of
from tql.engine.tables.batch import Batch
from tql.engine.tables.relation import Relation, stored_tensor
from tql.federation.decoded_parts import copying
from tql.handles.copied_tensors import rows_of_copy, spec_of_copy
from tql.handles.origins import (
    NO_TABLE,
    Origin,
    OutsideOrigin,
    QueryOrigin,
    Traced,
    VersionOrigin,
    steps_of,
    versions_of,
)
from tql.storage.allowance import real_location
from tql.storage.building import building
from tql.storage.errors import ArgumentError, Error
from tql.storage.lifecycle import Location, StorageOptions
from tql.storage.store import Store
from tql.storage.writing import schema_edits
from tql.storage.writing.draft import Draft
from tql.storage.writing.tensor_edits import batch_rows

_PIECE_BYTES = 32 << 20

Append = Callable[[Draft, Relation, Callable[[int], object]], None]


def materialize(
    view: Traced, store: Store, overwrite: bool, advance: Callable[[int], object], scheduler: Any, num_workers: Any
) -> None:
    append = _appending(view, scheduler, num_workers)
    versions, source = versions_of(view.origin), view.relation
    if any(real_location(version.store.url) == real_location(store.url) for version in versions):
        raise ArgumentError(f"a view of {store.url} cannot be materialized in its place", hint="Choose another place.")
    # Downsampled copies follow their tensor by themselves.
    hidden = {name: expr for name, expr in source.hidden.items() if not name.startswith("_tql/")}
    relation = replace(source, columns={**source.columns, **hidden})
    info = {**(versions[0].info if len(versions) == 1 else {}), "lineage": lineage_of(view.origin)}
    with building(store, overwrite, "Materialize a view") as transaction:
        transaction.draft.edit(lambda version: schema_edits.with_info(version, None, info))
        copy_into(transaction.draft, relation, hidden, advance, append)


def _appending(view: Traced, scheduler: Any, num_workers: Any) -> Append | None:
    if scheduler == "threads" and num_workers is None:  # the engine's own threads do the work
        return None
    from tql.parallel.materializing import append_on_workers  # which builds on this module
    from tql.parallel.workers import Workers

    workers = Workers.checked(scheduler, num_workers)
    for version in versions_of(view.origin):
        workers.require_reachable(version.store.url)
    return partial(append_on_workers, workers)


def copy_into(
    draft: Draft,
    relation: Relation,
    hidden: Container[str] = (),
    advance: Callable[[int], object] = int,
    append: Append | None = None,
) -> None:
    """A tensor for each column, and the rows a piece at a time."""
    for name, expr in relation.columns.items():
        _create_tensor(draft, name, relation.rows, expr, name in hidden)
    (append or append_rows)(draft, relation, advance)


@copying()
def append_rows(draft: Draft, relation: Relation, advance: Callable[[int], object] = int) -> None:
    for piece in pieces_in_memory(relation):
        _append(draft, piece)
        advance(len(piece))


def inherited_options(view: Traced, url: Location) -> StorageOptions:
    """Those of the view's datasets that are in the same kind of object store as `url`."""
    scheme, is_url, _ = str(url).partition("://")
    stores = [version.store for version in versions_of(view.origin) if version.store.is_bucket]
    found = [store.storage_options or None for store in stores if is_url and store.url.startswith(f"{scheme}://")]
    if any(options != found[0] for options in found):
        message = f"the view's datasets in {scheme}:// were opened with different storage_options"
        raise ArgumentError(message, hint="Pass the storage_options for the new dataset, or {} for none.")
    return found[0] if found else None


def _create_tensor(draft: Draft, name: str, rows: Batch, expr: Expr, hidden: bool) -> None:
    spec = spec_of_copy(name, rows, expr, hidden)
    try:
        draft.edit(lambda version: schema_edits.with_tensor(version, spec))
    except ArgumentError as error:
        error.hint = "Give the column another name with AS."
        raise
    if (stored := stored_tensor(rows, expr)) is not None:
        draft.edit(lambda version: schema_edits.with_info(version, name, stored[0].tensor.info))


def pieces_in_memory(relation: Relation) -> Iterator[Relation]:
    """Runs of rows that fit in memory. Averages do not tell, since a view may hold just the largest samples."""
    rows, exprs = relation.rows, relation.columns.values()
    inputs = {column: readers for column in columns_of(exprs) if (readers := stored_readers(rows, column))}
    # Arithmetic on pixels gives elements of eight times their size.
    widths = {
        column: sum(
            max(column.dtype.numpy.itemsize, e.dtype.numpy.itemsize) for e in exprs if column in columns_of([e])
        )
        for column in inputs
        if column.rank
    }
    for piece in pieces_of(relation, batch_rows(*(reader.tensor for readers in inputs.values() for reader in readers))):
        sizes = np.zeros(len(piece), np.int64)
        for column, width in widths.items():
            sizes += read_shapes(piece.rows, column).clip(0).prod(axis=1) * width
        cuts = np.flatnonzero(np.diff((sizes.cumsum() - sizes) // _PIECE_BYTES)) + 1
        yield from (piece.take(range(*ends)) for ends in pairwise([0, *cuts.tolist(), len(piece)]))


def _append(draft: Draft, piece: Relation) -> None:
    specs, columns = {}, {}
    for name, expr in piece.columns.items():
        try:
            specs[name], columns[name] = rows_of_copy(draft.specs[name], piece.rows, expr)
        except Error as error:
            raise error.within(f'column "{name}"') from error.__cause__
    draft.extend_conformed(specs.values(), columns, len(piece))


def lineage_of(origin: Origin) -> list[dict[str, Any]]:
    return [_described(step) for step in steps_of(origin) if step != NO_TABLE]


def _described(step: Origin) -> dict[str, Any]:
    match step:
        case VersionOrigin():
            unsaved = {"uncommitted": True} if step.has_changes else {}
            return {"dataset": step.store.url, "commit": step.commit, **unsaved}
        case QueryOrigin():
            return {"query": step.text} | ({"params": step.parameters} if step.parameters else {})
        case OutsideOrigin():
            return {"table": step.name}
    if isinstance(step.rows, range):
        return {"slice": [step.rows.start, step.rows.stop]}
    return {"chosen_rows": len(step.rows)}
