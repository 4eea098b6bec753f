"""Materializing a view on workers, each of which reads and writes the chunks of its own rows."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from tql.engine.tables.relation import Relation
from tql.handles.materializing import append_rows
from tql.parallel.assembly import Assembly
from tql.parallel.batches import RowBatches
from tql.parallel.grafts import append_piece, shared_specs
from tql.parallel.pieces import Filling, Piece
from tql.parallel.workers import Workers
from tql.storage.writing.draft import Draft


def append_on_workers(workers: Workers, draft: Draft, relation: Relation, advance: Callable[[int], object]) -> None:
    def add(piece: Piece, rows: range) -> None:
        # Values can change a tensor's definition, as the -1 of COALESCE(labels, -1) does, and only here.
        if None in shared_specs(draft, piece.version).values():
            append_rows(draft, relation.take(rows))
        else:
            append_piece(draft, piece.version)

    Assembly(draft, workers).run(partial(_fill, relation), RowBatches(relation), advance, len(relation), add=add)


def _fill(relation: Relation, filling: Filling, rows: range) -> None:
    append_rows(filling.draft, relation.take(rows))
