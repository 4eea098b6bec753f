"""A table and the streaming operators that each of its morsels passes through."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Protocol, TypeVar

from tql.engine.execution.pool import parallel_map
from tql.engine.execution.progress import reported
from tql.engine.execution.settings import settings
from tql.engine.operators.scan import morsels_of
from tql.engine.plan.expressions import ColumnRef, Expr
from tql.engine.tables.batch import Batch

Result = TypeVar("Result")


class Stage(Protocol):
    """What a pipeline must know about an operator or a sink to size its morsels. It may also have a `user_batch`."""

    @property
    def inputs(self) -> frozenset[ColumnRef]: ...

    @property
    def is_fused(self) -> bool: ...


class Operator(Stage, Protocol):
    def __call__(self, batch: Batch, /) -> Batch | Iterator[Batch]:
        """An operator that may multiply rows gives one or more batches of a bounded size."""


@dataclass(frozen=True)
class Pipeline:
    table: Batch
    skip_by: tuple[Expr, ...] = ()
    operators: tuple[Operator, ...] = ()

    def then(self, operator: Operator) -> Pipeline:
        return Pipeline(self.table, self.skip_by, (*self.operators, operator))

    def run(
        self, sink: Callable[[Batch], Result], stages: Iterable[Stage] = (), enough: int | None = None
    ) -> Generator[Result, None, None]:
        """The sink's results, in order. There is always at least one, perhaps of no rows.

        A morsel's rows after the first `enough` may be left out.
        """

        def process(rows: range) -> list[Result]:
            results, count = [], 0
            for batch in _through(self.table.take(rows), self.operators):
                results.append(sink(batch))
                count += len(batch)
                if enough is not None and count >= enough:
                    break
            return results

        everything = [*self.operators, *stages]
        inputs = frozenset().union(*(stage.inputs for stage in everything))
        fused = all(stage.is_fused for stage in everything)
        size = settings.fused_morsel_bytes if fused and enough is None else settings.vectorized_morsel_bytes
        batches = [batch for stage in everything if (batch := getattr(stage, "user_batch", None)) is not None]
        morsels = morsels_of(self.table, inputs, self.skip_by, size, max(batches, default=None))
        with closing(reported(parallel_map(process, morsels), morsels)) as each_morsel:
            for results in each_morsel:
                yield from results


def _through(batch: Batch, operators: Sequence[Operator]) -> Iterator[Batch]:
    for done, operator in enumerate(operators, 1):
        result = operator(batch)
        if not isinstance(result, Batch):
            for part in result:
                yield from _through(part, operators[done:])
            return
        batch = result
    yield batch
