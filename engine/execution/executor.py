"""From a plan to its rows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tql.engine.execution.columns import read_column
from tql.engine.execution.pipeline import Pipeline
from tql.engine.execution.profile import Profile
from tql.engine.functions.casts import cast
from tql.engine.functions.limbs import narrowed
from tql.engine.kernels.compiler import note_new_query
from tql.engine.operators.aggregate import aggregate
from tql.engine.operators.arguments import distinct_arguments
from tql.engine.operators.distinct import distinct, limit_within, set_operation
from tql.engine.operators.filter import FilterOperator
from tql.engine.operators.grouping_sets import aggregate_for_each, aggregate_sets
from tql.engine.operators.join import JoinOperator, full_join, one_row
from tql.engine.operators.limit import limit
from tql.engine.operators.project import ProjectOperator
from tql.engine.operators.rearranging import arrange, expand, sample
from tql.engine.operators.recursion import recursion
from tql.engine.operators.sequences import collect
from tql.engine.operators.sort import sort
from tql.engine.operators.union import union
from tql.engine.operators.unnest import unnest
from tql.engine.operators.window import window
from tql.engine.plan import clauses, nodes, searches
from tql.engine.plan.expressions import Expr, columns_of
from tql.engine.search.bm25 import with_relevance
from tql.engine.search.keys import KeyIndex
from tql.engine.search.kinds import opened_index
from tql.engine.search.nearest import nearest
from tql.engine.tables.batch import Batch, Source, concat_batches
from tql.engine.tables.draws import DrawField
from tql.engine.tables.fields import PositionField
from tql.engine.tables.relation import Relation
from tql.storage.columns.types import INT64, INT128


def execute(plan: nodes.Output, profile: Profile | None = None) -> Relation:
    note_new_query()
    rows = _Execution(profile).rows_of(plan.child)
    columns = {name: _plain_integer_if_possible(rows, expr) for name, expr in plan.columns}
    return Relation(rows.keeping({column.id for column in columns_of(columns.values())}), columns)


def _plain_integer_if_possible(rows: Batch, expr: Expr) -> Expr:
    """A sum leaves the engine with two limbs only if some row needs them."""
    if expr.dtype == INT128 and (not len(rows) or narrowed(read_column(rows, expr).values).dtype != INT128.numpy):
        return cast(expr, INT64)
    return expr


class _Execution:
    def __init__(self, profile: Profile | None) -> None:
        self._profile = profile
        self._slots: dict[nodes.Slot, Batch] = {}
        self._counts: Counter[nodes.Plan] = Counter()

    def rows_of(self, node: nodes.Plan) -> Batch:
        if self._profile is None:
            return self._run(node).as_table()
        with self._profile.timing(node):
            rows = self._run(node).as_table()
        if not _streams(node):
            self._profile.count(node, len(rows))
        return rows

    def _run(self, node: nodes.Plan) -> Batch:
        match node:
            case _ if _streams(node):
                pipeline = self._pipeline_of(node)
                return concat_batches(list(pipeline.run(lambda batch: batch))) if pipeline.operators else pipeline.table
            case nodes.Fetch() | nodes.Output():
                return self.rows_of(node.child)
            case nodes.Aggregate():
                return self._aggregate(node)
            case nodes.Sort():
                return sort(self._pipeline_of(node.child), node.keys, node.keep)
            case nodes.Limit():
                return self._limit(node)
            case nodes.Window():
                return window(self.rows_of(node.child), node.columns)
            case nodes.Distinct():
                return distinct(self.rows_of(node.child), node.keys)
            case nodes.Join():
                return full_join(node, self.rows_of(node.left), self.rows_of(node.right))
            case nodes.Union():
                return union(node, [self.rows_of(branch) for branch in node.branches])
            case nodes.SetOperation():
                return set_operation(node, self.rows_of(node.left), self.rows_of(node.right))
            case nodes.Recursion():
                return self._recursion(node, None)
            case nodes.OneRow():
                return one_row(self.rows_of(node.child), node.span)
            case nodes.Reference():
                return self._referenced(node)
            case nodes.Arguments():
                rows, self._slots[node.slot] = distinct_arguments(self.rows_of(node.child), node)
                return rows
            case nodes.Lookup():
                rows = self.rows_of(node.child)
                numbers = rows.read(node.number.id).values.astype(np.int64)
                return self._referenced(node.source).take(numbers).beside(rows)
        return self._run_clause(node)

    def _run_clause(self, node: nodes.Plan) -> Batch:
        rows = self.rows_of(node.children[0])
        match node:
            case clauses.Arrange():
                return arrange(rows, node)
            case clauses.Sample():
                return sample(rows, node)
            case clauses.Expand():
                self._slots[node.slot] = rows
                return expand(rows, self.rows_of(node.right).read(node.number.id).values, node)
            case clauses.Kept():
                self._slots[node.slot] = rows
                return rows
            case clauses.Collect():
                return collect(rows, self._slots[node.slot], node)
            case searches.KeyLookup():
                index, source = opened_index(rows, node.column, KeyIndex), rows.source_of(node.column.id)
                assert index and source and isinstance(source.rows, range)
                return index.look_up(rows, source.rows, node.column, node.conditions)
            case searches.Nearest():
                return nearest(rows, node)
            case searches.Relevance():
                return with_relevance(rows, node)
            case clauses.Drawn():
                return rows.with_source({node.draw.id: DrawField()})
            case clauses.Counted():
                first = self._counts[node]
                self._counts[node] += len(rows)
                numbers = Source({node.number.id: PositionField()}, range(first, first + len(rows)))
                return rows.beside(Batch(len(rows), (numbers,)))
        raise AssertionError(f"{type(node).__name__} cannot be run")

    def _pipeline_of(self, node: nodes.Plan) -> Pipeline:
        match node:
            case nodes.Scan():
                pipeline = Pipeline(node.table, node.skip_by)
            case nodes.Filter():
                pipeline = self._pipeline_of(node.child)
                pipeline = pipeline.then(FilterOperator(node.conditions, len(pipeline.table)))
            case nodes.Project():
                pipeline = self._pipeline_of(node.child)
                pipeline = pipeline.then(ProjectOperator({r.id: e for r, e in node.columns}, len(pipeline.table)))
            case nodes.Join() if _streams(node):
                pipeline = self._pipeline_of(node.left)  # first, since it may fill a slot that the right side reads
                pipeline = pipeline.then(JoinOperator(node, self.rows_of(node.right)))
            case clauses.Unnest():
                pipeline = unnest(self.rows_of(node.child), node)
            case nodes.Numbered():
                is_scan = isinstance(
                    node.child.child if isinstance(node.child, nodes.Filter) else node.child, nodes.Scan
                )
                pipeline = (
                    self._pipeline_of(node.child)
                    if is_scan and not node.is_exact
                    else Pipeline(self.rows_of(node.child))
                )
                pipeline = replace(pipeline, table=pipeline.table.with_source({node.number.id: PositionField()}))
            case _:
                return Pipeline(self.rows_of(node))
        return pipeline if self._profile is None else pipeline.then(self._profile.counter(node))

    def _aggregate(self, node: nodes.Aggregate) -> Batch:
        calls = len(self._slots[node.for_each]) if node.for_each else 0
        if node.sets:
            return aggregate_sets(self.rows_of(node.child), node, calls)
        if isinstance(node.child, nodes.Filter) and not node.for_each and self._profile is None:
            return aggregate(self._pipeline_of(node.child.child), node.child.conditions, node)
        return aggregate_for_each(self._pipeline_of(node.child), node, calls)

    def _limit(self, node: nodes.Limit) -> Batch:
        if node.within:
            return limit_within(self.rows_of(node.child), node.within, node.count, node.offset)
        below, conditions = node.child, tuple[Expr, ...]()
        if isinstance(node.child, nodes.Filter):
            below, conditions = node.child.child, node.child.conditions
        if isinstance(below, nodes.Recursion) and node.count is not None:  # which might never end by itself
            rows = self._recursion(below, node.count + node.offset, conditions)
            return limit(Pipeline(rows), node.count, node.offset)
        return limit(self._pipeline_of(node.child), node.count, node.offset)

    def _recursion(self, node: nodes.Recursion, enough: int | None, conditions: Sequence[Expr] = ()) -> Batch:
        def step(rows: Batch) -> Batch:
            self._slots[node.slot] = rows
            return self.rows_of(node.right)

        return recursion(node, self.rows_of(node.left), step, enough, conditions)

    def _referenced(self, node: nodes.Reference) -> Batch:
        if node.slot.definition and node.slot not in self._slots:
            self._slots[node.slot] = self.rows_of(node.slot.definition)
        rows = self._slots[node.slot].renumbered(node.ids)
        return rows.with_source({node.number.id: PositionField()}) if node.number else rows


def _streams(node: nodes.Plan) -> bool:
    if isinstance(node, nodes.Join):
        return node.kind != "full"
    return isinstance(node, nodes.Scan | nodes.Filter | nodes.Project | nodes.Numbered | clauses.Unnest)
