"""Streams a relation as batches. Each thread builds a whole batch, and batches come out in order."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tql.engine.execution.pool import ordered_map, temporary_pool
from tql.engine.execution.reading import list_depth, read_rows, read_samples, read_values
from tql.engine.plan.expressions import ColumnRef, Expr
from tql.engine.tables.batch import Batch
from tql.engine.tables.draws import drawn_anew
from tql.engine.tables.relation import Relation
from tql.loader import order, transforms
from tql.loader.collate import collate_column, collate_samples, lengths_key
from tql.loader.layout import Layout, layout_of
from tql.loader.options import LoaderOptions, whole_number
from tql.storage.columns.column import Column, Rows, row_array
from tql.storage.columns.python import for_user
from tql.storage.errors import ArgumentError

_PROBED_ROWS = 16


class Loader:
    """An iterable of batches, each a dict by column name. A batch stays valid for as long as it is kept."""

    def __init__(self, relation: Relation, options: LoaderOptions, convert: Callable[[Any], Any] | None = None) -> None:
        names = relation.columns if options.tensors is None else options.tensors
        self._relation = replace(relation, columns={name: relation.column(name) for name in names})
        self._options, self._convert = options, convert
        self._epoch, self._epoch_is_unused = 0, True
        self._layouts = {} if options.collate_fn else self._decide_layouts()

    def __len__(self) -> int:
        return order.step_count(len(self._relation), self._options)

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch, and so the shuffled order, of the next pass."""
        self._epoch, self._epoch_is_unused = whole_number("epoch", epoch, 0), True

    def __iter__(self) -> Iterator[Any]:
        # With several ranks only a finished pass counts: one rank peeking at a batch must not leave the others behind.
        if not self._epoch_is_unused and self._options.world_size == 1:
            self._epoch += 1
        self._epoch_is_unused = False
        return self._pass(self._epoch)

    def _pass(self, epoch: int) -> Iterator[Any]:
        steps, workers = order.steps(len(self._relation), self._options, epoch), self._options.num_workers
        rows = drawn_anew(self._relation.rows, self._options.seed, epoch)
        batch = partial(self._batch, replace(self._relation, rows=rows))
        if workers:
            with temporary_pool(workers, "tql-loader") as pool:
                yield from ordered_map(pool, batch, steps, ahead=2 * workers)
        else:
            yield from map(batch, steps)
        if self._epoch == epoch and not self._epoch_is_unused:
            self.set_epoch(epoch + 1)

    def _batch(self, whole: Relation, positions: Rows) -> Any:
        relation, options = whole.take(positions), self._options
        if options.transform is None and options.collate_fn is None:
            batch: dict[str, Any] = {}
            for name, expr in relation.columns.items():
                if list_depth(relation.rows, expr):
                    batch |= collate_samples(name, read_samples(relation.rows, expr), self._layouts[name])
                else:
                    batch |= collate_column(name, _read(relation.rows, expr), self._layouts[name])
        else:
            samples, rows = read_rows(relation), row_array(positions).tolist()
            if options.transform is not None:
                samples = transforms.transformed(options.transform, samples, rows)
            if options.collate_fn is not None:
                return options.collate_fn(samples)
            batch = transforms.collate_results(samples, self._layouts, rows)
        return batch if self._convert is None else {name: self._convert(value) for name, value in batch.items()}

    def _decide_layouts(self) -> dict[str, Layout]:
        relation, options = self._relation, self._options
        layouts = {name: layout_of(relation.rows, expr, options.ragged) for name, expr in relation.columns.items()}
        if options.transform is not None:
            rows = np.linspace(0, len(relation) - 1, min(len(relation), _PROBED_ROWS)).astype(np.int64)
            samples = read_rows(relation.take(rows))
            shapes = {name: transforms.shapes_in(samples, name) for name in layouts}  # a transform may change its input
            results = transforms.transformed(options.transform, samples, rows.tolist())
            layouts = transforms.layouts_after(layouts, shapes, results, options.ragged)
        for name, layout in layouts.items():
            if layout.form == "pad" and lengths_key(name) in layouts:
                raise ArgumentError(f'the lengths of "{name}" would hide the column "{lengths_key(name)}": rename it')
        return layouts


def _read(rows: Batch, expr: Expr) -> Column:
    # A stored tensor is read in one piece, so that images are decoded straight into the batch.
    return for_user(rows.read(expr.id), expr.dtype) if isinstance(expr, ColumnRef) else read_values(rows, expr)
