"""Which rows can meet a condition, judged by block statistics alone. In doubt, a block is kept."""

from __future__ import annotations

import math
import operator
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from tql.engine.functions.casts import without_lossless_casts
from tql.engine.plan.equalities import MIRRORED
from tql.engine.plan.expressions import ColumnRef, Columnwise, Constant, Expr, IsNull, Logical, Map
from tql.engine.tables.batch import Batch
from tql.storage.index.statistics import Block

Ranges = list[tuple[int, int]]
BlockTest = tuple[ColumnRef, Callable[[Block], bool]]

_NEGATED = {"=": "!=", "!=": "=", "<": ">=", "<=": ">", ">": "<=", ">=": "<"}


@dataclass(frozen=True, eq=False)
class Within(Expr):
    """A column lies between two stored values. It only rules blocks out, and is never evaluated."""

    low: Any
    high: Any


def can_skip_by(condition: Expr, negated: bool = False) -> bool:
    match condition:
        case Map(name="not"):
            return can_skip_by(condition.args[0], not negated)
        case Logical():
            needed = any if (condition.operator == "and") != negated else all
            return needed(can_skip_by(arg, negated) for arg in condition.args)
    return _block_test(condition, negated) is not None


def candidate_ranges(table: Batch, conditions: Sequence[Expr]) -> Ranges:
    everything = [(0, len(table))] if len(table) else []
    return _covered([everything, *(_ranges(table, condition, False) for condition in conditions)], len(conditions) + 1)


def _ranges(table: Batch, condition: Expr, negated: bool) -> Ranges:
    """The rows at which the condition may be true or, if `negated`, false. NULL is neither."""
    match condition:
        case Map(name="not"):
            return _ranges(table, condition.args[0], not negated)
        case Logical():
            needed = len(condition.args) if (condition.operator == "and") != negated else 1
            return _covered((_ranges(table, arg, negated) for arg in condition.args), needed)
    if found := _block_test(condition, negated):
        column, may_hold = found
        source = table.source_of(column.id)
        if source and isinstance(source.rows, range) and (blocks := source.fields[column.id].blocks()) is not None:
            ranges: Ranges = []
            start = -source.rows.start
            for block in blocks:
                if may_hold(block):
                    first = ranges.pop()[0] if ranges and ranges[-1][1] == start else start
                    ranges.append((first, start + block.rows))
                start += block.rows
            return ranges
    return [(0, len(table))]


def _block_test(condition: Expr, negated: bool) -> BlockTest | None:
    match condition:
        case IsNull(args=(ColumnRef() as column,)):
            return column, (lambda b: b.nulls != b.rows) if negated else (lambda b: b.nulls != 0)
        case Within(args=(ColumnRef() as column,)):
            at_least, at_most = _comparison_test(">=", condition.low), _comparison_test("<=", condition.high)
            return column, lambda block: at_least(block) and at_most(block)
        case ColumnRef():
            return condition, _comparison_test("=", not negated)
        case Columnwise(name="in", args=(values,), parameters=(members,)) if not negated:
            if isinstance(listed := without_lossless_casts(values), ColumnRef) and all(m == m for m in members):
                return listed, _membership_test(sorted(members))
        case Map(args=(left, right)) | Columnwise(args=(left, right)) if condition.name in MIRRORED:
            comparison = _NEGATED[condition.name] if negated else condition.name
            if isinstance(left, Constant):
                left, right, comparison = right, left, MIRRORED[comparison]
            left = without_lossless_casts(left)
            if isinstance(left, ColumnRef) and isinstance(right, Constant) and right.value is not None:
                is_nan = isinstance(right.value, float) and math.isnan(right.value)
                return None if is_nan else (left, _comparison_test(comparison, right.value))
    return None


def _comparison_test(comparison: str, value: Any) -> Callable[[Block], bool]:
    nan_matches = comparison in (">", ">=", "!=")  # NaN is the largest number
    low_test = {"<": operator.lt, "<=": operator.le, "=": operator.le}.get(comparison)
    high_test = {">": operator.gt, ">=": operator.ge, "=": operator.ge}.get(comparison)

    def may_hold(block: Block) -> bool:
        if block.nulls == block.rows:
            return False
        if block.nans and nan_matches:
            return True
        if comparison == "!=":
            return not block.low == block.high == value
        low_fits = low_test is None or block.low is None or low_test(block.low, value)
        return bool(low_fits and (high_test is None or block.high is None or high_test(block.high, value)))

    return may_hold


def _membership_test(members: Sequence[Any]) -> Callable[[Block], bool]:
    def may_hold(block: Block) -> bool:
        first = 0 if block.low is None else bisect_left(members, block.low)
        return (
            block.nulls != block.rows and first < len(members) and (block.high is None or members[first] <= block.high)
        )

    return may_hold


def _covered(range_lists: Iterable[Ranges], needed: int) -> Ranges:
    """The rows that lie in at least `needed` of the lists."""
    steps: dict[int, int] = {}
    for ranges in range_lists:
        for start, stop in ranges:
            steps[start] = steps.get(start, 0) + 1
            steps[stop] = steps.get(stop, 0) - 1
    result, depth, start = [], 0, 0
    for row in sorted(steps):
        if depth < needed <= depth + steps[row]:
            start = row
        elif depth + steps[row] < needed <= depth:
            result.append((start, row))
        depth += steps[row]
    return result
