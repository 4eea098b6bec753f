"""A pipeline as workers get it: its operators once, and a range of its table with each task."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from tql.cluster.reach import is_stored, obstacle
from tql.cluster.reductions import Groups, KeptRows, PackedPartial, Reduction, slimmed
from tql.cluster.tasks import packed_error
from tql.engine.execution.pipeline import Operator, Pipeline
from tql.engine.execution.profile import Profile, RowCounter
from tql.engine.execution.settings import configured
from tql.engine.kernels.compiler import running_query
from tql.engine.operators.filter import FilterOperator
from tql.engine.operators.join import JoinOperator
from tql.engine.operators.project import ProjectOperator
from tql.engine.operators.scan import Share
from tql.engine.plan import nodes
from tql.engine.plan.caching import cached_property
from tql.engine.tables.batch import Batch, Source, concat_batches
from tql.engine.tables.carried import CarriedField, distinct_positions, without_padding
from tql.engine.tables.fields import Field
from tql.engine.tables.scattered import read_field
from tql.storage.columns.column import Column, Rows

MOST_BROADCAST_BYTES = 128 << 20

Recipe = Callable[[], Operator] | None
"""An operator holds locks and compiled loops, so each worker makes its own. None counts rows, for EXPLAIN ANALYZE."""


class Task(NamedTuple):
    rows: Batch
    """With only the fields whose values go along."""
    share: Share


class PackedRows(NamedTuple):
    length: int
    positions: list[Rows]
    """In each source."""
    computed: dict[int, Column]
    carried: dict[int, CarriedField]


class Answer(NamedTuple):
    rows: PackedRows | None
    partials: list[PackedPartial]
    counts: list[int]
    error: list[bytes] | None = None
    """It arose after these rows, which may be enough for a LIMIT."""


@dataclass(frozen=True, eq=False)
class Fragment:
    fields: Sequence[Mapping[int, Field]]
    """Of each source of the table, those that a worker reads for itself."""
    recipes: Sequence[Recipe]
    reduction: Reduction
    carried: Set[int]
    """The table's columns whose values go back with the rows."""
    settings: Mapping[str, Any]
    shape: int

    @cached_property
    def _operators(self) -> list[Operator | None]:
        return [recipe and recipe() for recipe in self.recipes]

    def __call__(self, task: Task) -> Answer:
        with configured(**self.settings), running_query(lambda: self.shape):
            profile = Profile()
            operators = tuple(each or profile.counter(nodes.Plan()) for each in self._operators)
            answer = self._answer(Pipeline(with_fields(task.rows, self.fields), (), operators, share=task.share))
        return answer._replace(counts=[profile.rows_of(c.node) for c in operators if isinstance(c, RowCounter)])

    def _answer(self, pipeline: Pipeline) -> Answer:
        if isinstance(self.reduction, Groups):
            return Answer(None, self.reduction.packed_from(pipeline), [])
        batches, failure = list[Batch](), None
        try:
            batches += self.reduction.of(pipeline)
        except Exception as error:
            if not batches or not isinstance(self.reduction, KeptRows) or self.reduction.enough is None:
                raise
            failure = packed_error(error)
        return Answer(self._packed(concat_batches(batches)), [], [], failure)

    def _packed(self, rows: Batch) -> PackedRows:
        carried = {}
        for source, fields in zip(rows.sources, self.fields, strict=False):
            if ids := self.carried & fields.keys():
                positions = distinct_positions(source.rows)
                if len(positions) and positions[0] < 0:  # the row of NULLs that an outer join adds
                    positions = positions[1:]
                for column_id in ids if len(positions) else ():
                    carried[column_id] = _carried(without_padding(fields[column_id]), positions)
        computed = {key: slimmed(column) for key, column in rows.computed.items()}
        return PackedRows(len(rows), [source.rows for source in rows.sources], computed, carried)


def _carried(field: Field, positions: Rows) -> CarriedField:
    return CarriedField(slimmed(read_field(field, positions)), positions)


def sent_rows(rows: Batch, ids: Set[int], referenced: Set[int] = frozenset()) -> Batch:
    """The same rows of the same sources, with the values of these columns, references to those, and no others."""
    sources = []
    for source in rows.sources:
        fields = {key: field for key, field in source.fields.items() if key in referenced}
        if own := ids & source.fields.keys():
            positions = distinct_positions(source.rows)
            fields |= {key: _carried(source.fields[key], positions) for key in own}
        sources.append(Source(fields, source.rows, source.is_table))
    return Batch(len(rows), tuple(sources), {key: slimmed(column) for key, column in rows.computed.items()})


def with_fields(sent: Batch, fields: Sequence[Mapping[int, Field]]) -> Batch:
    """Rows that were sent, with more fields for each source."""
    pairs = zip(fields, sent.sources, strict=True)
    return replace(sent, sources=tuple(Source({**own, **each.fields}, each.rows, each.is_table) for own, each in pairs))


def broadcast_fields(rows: Batch, read: Set[int], wide: Set[int]) -> tuple[set[int], set[int]]:
    """Of a join's right side, the columns that go as values, and those that go as references.

    Stored scalars go as values too: these rows may be a few from all over a table that each worker would then read.
    """
    fields = {key: field for source in rows.sources for key, field in source.fields.items() if key in read}
    referenced = {key for key, each in fields.items() if not obstacle(each) and (key in wide or not is_stored(each))}
    return fields.keys() - referenced, referenced


def recipe_of(operator: Operator, rows: int, read: Set[int], wide: Set[int]) -> Recipe:
    """`read` are all the columns that the fragment reads."""
    match operator:
        case FilterOperator():
            filters = [each for each in operator.filters if each.keys.values.nbytes <= MOST_BROADCAST_BYTES]
            return partial(FilterOperator, operator.conditions, rows, filters)
        case ProjectOperator():
            return partial(ProjectOperator, operator.columns, rows)
        case JoinOperator(node=node):
            bare = replace(node, left=_Columns(node.left.column_ids), right=_Columns(node.right.column_ids))
            right = sent_rows(operator.given, *broadcast_fields(operator.given, read, wide))
            return partial(_join, bare, right, operator.added)
    assert isinstance(operator, RowCounter)
    return None


@dataclass(frozen=True, eq=False)
class _Columns(nodes.Plan):
    """Stands for a join's side, whose plan holds whole tables."""

    ids: frozenset[int]

    def _added(self) -> Sequence[int]:
        return list(self.ids)


def _join(node: nodes.Join, right: Batch, added: Mapping[int, Field]) -> JoinOperator:
    join = JoinOperator(node, right)
    for column_id, field in added.items():
        join = join.with_right_field(column_id, field)
    return join
