"""The one type that flows through the engine: row positions in sources, and computed columns.

A source's columns are read only when an expression asks for them. Filtering, sorting and limiting
move positions, so a tensor that is merely selected is never read at all.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np

from tql.engine.tables.fields import Field, MemoryField, PositionField, padded
from tql.storage.columns.column import Column, Rows, concat, row_array
from tql.storage.columns.rows import chosen_from
from tql.storage.columns.types import Array


@dataclass(frozen=True, eq=False)
class Source:
    fields: Mapping[int, Field]
    rows: Rows
    is_table: bool = False
    """A dataset or an Arrow table, as opposed to columns that a query computed."""

    def take(self, rows: Rows) -> Source:
        return Source(self.fields, chosen_from(self.rows, rows), self.is_table)

    def with_null_row(self) -> Source:
        """With one more row, the last, that is NULL in every column."""
        fields = {column_id: padded(each) for column_id, each in self.fields.items()}
        return Source(fields, np.append(row_array(self.rows), -1), self.is_table)

    def take_or_null(self, rows: Array) -> Source:
        """As `take`, but -1 gives a row of NULLs."""
        return self.with_null_row().take(rows)

    def is_same_table(self, other: Source) -> bool:
        return not {*map(id, self.fields.values())}.isdisjoint(
            id(each) for each in other.fields.values() if not isinstance(each, PositionField)
        )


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
        return Batch(self.length, self.sources, {**self.computed, **columns})

    def with_source(self, fields: Mapping[int, Field]) -> Batch:
        return Batch(self.length, (*self.sources, Source(fields, range(self.length))), self.computed)

    def beside(self, other: Batch) -> Batch:
        """With the columns of another batch of the same length."""
        return Batch(self.length, self.sources + other.sources, {**other.computed, **self.computed})

    def with_null_row(self) -> Batch:
        """With one more row that is NULL in every column. It is the last, so `take` finds it at -1."""
        return Batch(self.length + 1, tuple(source.with_null_row() for source in self.as_table().sources))

    def tables(self) -> list[Source]:
        return [source for source in self.sources if source.is_table]

    def without_tables(self) -> Batch:
        """The same rows, no longer counting as the origin of those that they are joined to."""
        return replace(self, sources=tuple(Source(source.fields, source.rows) for source in self.sources))

    def renumbered(self, ids: Iterable[tuple[int, int]]) -> Batch:
        """Only the columns that are second in these pairs, each under the id that is first."""
        pairs, sources = list(ids), []
        for source in self.as_table().sources:
            if fields := {new: source.fields[old] for new, old in pairs if old in source.fields}:
                sources.append(Source(fields, source.rows, source.is_table))
                pairs = [(new, old) for new, old in pairs if new not in fields]
        return Batch(self.length, tuple(sources))

    def shifted(self, offset: int) -> Batch:
        """With the offset added to each column's id."""
        sources = (Source({i + offset: f for i, f in s.fields.items()}, s.rows, s.is_table) for s in self.sources)
        return Batch(self.length, tuple(sources))

    def only(self, column_ids: Set[int]) -> Batch:
        """Without what none of these columns needs."""
        sources = tuple(source for source in self.sources if not column_ids.isdisjoint(source.fields))
        return Batch(self.length, sources, {key: each for key, each in self.computed.items() if key in column_ids})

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
        replace(source, rows=concat_rows([batch.sources[position].rows for batch in batches]))
        for position, source in enumerate(batches[0].sources)
    )
    computed = {key: concat([batch.computed[key] for batch in batches]) for key in batches[0].computed}
    return Batch(sum(map(len, batches)), sources, computed)


def concat_rows(parts: Sequence[Rows]) -> Rows:
    parts = [part for part in parts if len(part)] or parts[:1]
    ranges = [part for part in parts if isinstance(part, range)]
    if len(ranges) == len(parts) and all(a.stop == b.start for a, b in pairwise(ranges)):
        return range(ranges[0].start, ranges[-1].stop)
    return np.concatenate([row_array(part) for part in parts])
