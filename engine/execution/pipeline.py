"""A table and the streaming operators that each of its morsels passes through."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass, replace
from typing import Protocol, TypeVar

from tql.engine.execution.pool import parallel_map
from tql.engine.execution.progress import reported
from tql.engine.execution.settings import settings
from tql.engine.operators.scan import morsels_of
from tql.engine.plan.expressions import ColumnRef, Expr
from tql.engine.tables.batch import Batch

Result = TypeVar("Result")


class Stage(Protocol):
    """What a pipeline must know about an operator or a sink to size its morsels."""

    @property
    def inputs(self) -> frozenset[ColumnRef]: ...

    @property
    def is_fused(self) -> bool: ...


class Operator(Stage, Protocol):
    def __call__(self, batch: Batch) -> Batch: ...


@dataclass(frozen=True)
class Pipeline:
    table: Batch
    skip_by: tuple[Expr, ...] = ()
    operators: tuple[Operator, ...] = ()

    def then(self, operator: Operator) -> Pipeline:
        return replace(self, operators=(*self.operators, operator))

    def run(self, sink: Callable[[Batch], Result], stages: Iterable[Stage] = ()) -> Generator[Result, None, None]:
        """The sink's result for each morsel, in order. There is always at least one, perhaps of no rows."""

        def process(rows: range) -> Result:
            batch = self.table.take(rows)
            for operator in self.operators:
                batch = operator(batch)
            return sink(batch)

        everything = [*self.operators, *stages]
        inputs = frozenset().union(*(stage.inputs for stage in everything))
        fused = all(stage.is_fused for stage in everything)
        size = settings.fused_morsel_bytes if fused else settings.vectorized_morsel_bytes
        morsels = morsels_of(self.table, inputs, self.skip_by, size)
        return reported(parallel_map(process, morsels), morsels)
