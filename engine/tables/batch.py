"""The one type that flows through the engine: row positions in sources, and computed columns.

A source's columns are read only when an expression asks for them. Filtering, sorting and limiting
move positions, so a tensor that is merely selected is never read at all.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np

from tql.engine.tables.fields import Field, MemoryField
from tql.storage.columns.column import Column, Rows, concat, row_array
from tql.storage.columns.rows import chosen_from


@dataclass(frozen=True, eq=False)
class Source:
    fields: Mapping[int, Field]
    rows: Rows
    is_table: bool = False
    """A dataset or an Arrow table, as opposed to columns that a query computed."""

    def take(self, rows: Rows) -> Source:
        return Source(self.fields, chosen_from(self.rows, rows), self.is_table)


@dataclass(frozen=True, eq=False)
class Batch:
    length: int
    sources: tuple[Source, ...] = ()
    computed: Mapping[int, Column] = field(default_factory=dict)

    def __len__(self) -> int:
        return self.length

    def source_of(self, column_id: int) -> Source | None:
        return next((source for source in self.sources if column_id in source.fields), None)

    def has(self, column_id: int) -> bool:
        return column_id in self.computed or self.source_of(column_id) is not None

    def read(self, column_id: int) -> Column:
        source = self.source_of(column_id)
        return self.computed[column_id] if source is None else source.fields[column_id].read(source.rows)

    def take(self, rows: Rows) -> Batch:
        computed = {column_id: column.take(rows) for column_id, column in self.computed.items()}
        return Batch(len(rows), tuple(source.take(rows) for source in self.sources), computed)

    def with_columns(self, columns: Mapping[int, Column]) -> Batch:
        return replace(self, computed={**self.computed, **columns})

    def with_source(self, fields: Mapping[int, Field]) -> Batch:
        return replace(self, sources=(*self.sources, Source(fields, range(self.length))))

    def keeping(self, column_ids: Set[int]) -> Batch:
        """Without the computed sources that none of these columns is in, such as sort keys."""
        return replace(self, sources=tuple(s for s in self.sources if s.is_table or column_ids & s.fields.keys()))

    def as_table(self) -> Batch:
        """The same rows with the computed columns as one more source, so that they too are read late."""
        if not self.computed:
            return self
        fields = {column_id: MemoryField(column) for column_id, column in self.computed.items()}
        return Batch(self.length, self.sources).with_source(fields)


def concat_batches(batches: Sequence[Batch]) -> Batch:
    """Batches that came from one table through the same operators, in order."""
    if len(batches) == 1:
        return batches[0]
    sources = tuple(
        replace(source, rows=_concat_rows([batch.sources[position].rows for batch in batches]))
        for position, source in enumerate(batches[0].sources)
    )
    computed = {key: concat([batch.computed[key] for batch in batches]) for key in batches[0].computed}
    return Batch(sum(map(len, batches)), sources, computed)


def _concat_rows(parts: Sequence[Rows]) -> Rows:
    parts = [part for part in parts if len(part)] or parts[:1]
    ranges = [part for part in parts if isinstance(part, range)]
    if len(ranges) == len(parts) and all(a.stop == b.start for a, b in pairwise(ranges)):
        return range(ranges[0].start, ranges[-1].stop)
    return np.concatenate([row_array(part) for part in parts])
