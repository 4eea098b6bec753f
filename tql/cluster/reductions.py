"""What a worker makes of its share of a pipeline's rows, with the operators that finish the step on the driver."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass

from tql.engine.execution.pipeline import Pipeline, Stage
from tql.engine.kernels.gathering import compacted
from tql.engine.operators.aggregate import MorselAggregator
from tql.engine.operators.distinct import distinct
from tql.engine.operators.merging import merged
from tql.engine.operators.partials import GatheredRows, Partial
from tql.engine.operators.top_k import Selection, first_rows_of
from tql.engine.plan import nodes
from tql.engine.plan.accumulators import Mergeable
from tql.engine.plan.caching import cached_property
from tql.engine.plan.expressions import Accumulate, ColumnRef, Expr, columns_of
from tql.engine.tables.batch import Batch, concat_batches
from tql.engine.tables.relation import computed_column
from tql.storage.columns.column import Column
from tql.storage.columns.types import Array

PackedPartial = tuple[list[Column], list[Array | None], list[tuple[Array, list[Column]] | None], bool]
"""By place and not by expression: one that has been pickled twice may no longer equal itself."""


@dataclass(frozen=True)
class KeptRows:
    """All of them, or no more than a LIMIT could use."""

    enough: int | None = None

    @property
    def inputs(self) -> frozenset[ColumnRef]:
        return frozenset()

    def of(self, pipeline: Pipeline) -> Iterator[Batch]:
        rows = 0
        with closing(pipeline.run(Batch.retained, enough=self.enough)) as batches:
            for batch in batches:
                yield batch if self.enough is None else batch.take(range(min(len(batch), self.enough - rows)))
                rows += len(batch)
                if self.enough is not None and rows >= self.enough:
                    return


@dataclass(frozen=True)
class FirstRows:
    keys: Sequence[nodes.SortKey]
    count: int
    guess: object

    @property
    def inputs(self) -> frozenset[ColumnRef]:
        return frozenset(key.column for key in self.keys)

    def of(self, pipeline: Pipeline) -> Iterator[Batch]:
        yield first_rows_of(Selection(self.keys, self.count, pipeline, self.guess).run(pipeline), self.keys, self.count)


@dataclass(frozen=True)
class DistinctRows:
    keys: Sequence[Expr]

    @property
    def is_fused(self) -> bool:
        return True

    @property
    def inputs(self) -> frozenset[ColumnRef]:
        return columns_of(self.keys)

    def of(self, pipeline: Pipeline) -> Iterator[Batch]:
        yield distinct(concat_batches(list(pipeline.run(Batch.retained, [self]))), self.keys)


@dataclass(frozen=True)
class Groups:
    conditions: Sequence[Expr]
    keys: list[Expr]
    states: list[Accumulate]
    expected_rows: int

    @property
    def inputs(self) -> frozenset[ColumnRef]:
        return columns_of([*self.conditions, *self.keys, *self.states])

    @cached_property
    def _aggregator(self) -> MorselAggregator:
        return MorselAggregator(self.conditions, self.keys, self.states, self.expected_rows)

    def packed_from(self, pipeline: Pipeline) -> list[PackedPartial]:
        partials = [partial for each in pipeline.run(self._aggregator, [self._aggregator]) for partial in each]
        if len(partials) > 1 and all(isinstance(state.accumulator, Mergeable) for state in self.states):
            partials = [self._as_one(partials)]
        return list(map(self._packed, partials))

    def _as_one(self, partials: list[Partial]) -> Partial:
        exprs = [*self.keys, *self.states]
        refs = [(computed_column(at, "partial", each.type, each.nullable), each) for at, each in enumerate(exprs)]
        keys, states = tuple(refs[: len(self.keys)]), tuple(refs[len(self.keys) :])
        groups = merged(partials, nodes.Aggregate(nodes.Plan(), keys, states, is_ordered=False))
        values = {state: groups.read(ref.id).values for state, (ref, _) in zip(self.states, states, strict=True)}
        return Partial([groups.read(ref.id) for ref, _ in keys], values, {})

    def _packed(self, partial: Partial) -> PackedPartial:
        def gathered(state: Accumulate) -> tuple[Array, list[Column]] | None:
            if (found := partial.rows.get(state)) is None:
                return None
            return found[0], [slimmed(found[1][arg]) for arg in state.args[1:]]

        states = [partial.states.get(state) for state in self.states]
        return list(map(slimmed, partial.keys)), states, list(map(gathered, self.states)), partial.is_sorted

    def unpacked(self, packed: PackedPartial) -> Partial:
        keys, arrays, gathered, is_sorted = packed
        states = {state: array for state, array in zip(self.states, arrays, strict=True) if array is not None}
        rows: dict[Accumulate, GatheredRows] = {
            state: (found[0], dict(zip(state.args[1:], found[1], strict=True)))
            for state, found in zip(self.states, gathered, strict=True)
            if found is not None
        }
        return Partial(keys, states, rows, is_sorted).retained()


Reduction = KeptRows | FirstRows | DistinctRows | Groups


def reduction_for(stages: Sequence[Stage], enough: int | None, rows: int) -> Reduction:
    match stages:
        case [MorselAggregator() as sink]:
            return Groups(sink.conditions, sink.keys, sink.states, rows)
        case [Selection() as sink]:
            return FirstRows(sink.keys, sink.count, sink.guess)
        case [DistinctRows() as sink]:
            return sink
    return KeptRows(enough)


def slimmed(column: Column) -> Column:
    """For sending: a few strings must not take their chunk's whole dictionary along."""
    return column.compact() if column.rank else compacted(column)
