"""Variance, covariance and regression, from moments around the mean, which keep their digits when it is large."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tql.engine.functions import reductions
from tql.engine.functions.aggregate_states import as_float, require_row_values
from tql.engine.functions.casts import cast
from tql.engine.functions.registry import function
from tql.engine.kernels.moments import moments_of
from tql.engine.plan.accumulators import Mergeable
from tql.engine.plan.expressions import Accumulate, Columnwise, Expr
from tql.storage.columns.column import Column, DenseColumn, both_valid
from tql.storage.columns.types import FLOAT64, INT64, Array, ColumnType


@dataclass(frozen=True)
class _Moments(Mergeable):
    """The state is the count, each variable's mean, and sums of products of distances from the means."""

    variables: int
    products: tuple[tuple[int, int], ...]
    name: str = "moments"

    @property
    def size(self) -> int:
        return 1 + self.variables + len(self.products)

    def singles(self, values: Sequence[Array]) -> Array:
        zeros = [np.zeros(len(values[0]))] * len(self.products)
        return np.stack([np.ones(len(values[0])), *values, *zeros]).T

    def of_groups(self, values: Sequence[Column], groups: Array | None, count: int, result: ColumnType) -> Column:
        arrays, valid = [column.values for column in values], both_valid([column.valid for column in values])
        states = moments_of(arrays, groups, count, valid)
        return super().of_groups(values, groups, count, result) if states is None else DenseColumn(states)

    def merge(self, states: Array, groups: Array | None, count: int) -> Array:
        counts, means, sums = self._parts(states)
        if len(states) and (merged := moments_of(list(means), groups, count, counts, list(sums))) is not None:
            return merged
        groups = np.zeros(len(states), np.int64) if groups is None else groups
        if not states[:, 0].all():
            states, groups = states[states[:, 0] > 0], groups[states[:, 0] > 0]
        counts, means, sums = self._parts(states)
        new_counts, new_means = np.bincount(groups, counts, count), []
        for mean in means:
            # Measured from one of the group's own values, equal values have exactly that mean, and no variance.
            origin = np.zeros(count)
            origin[groups] = np.where(np.isfinite(mean), mean, 0)
            shift = np.bincount(groups, counts * (mean - origin[groups]), count)
            new_means.append(origin + shift / np.maximum(new_counts, 1))
        distances = [mean - new_mean[groups] for mean, new_mean in zip(means, new_means, strict=True)]
        new_sums = [
            np.bincount(groups, total + counts * distances[a] * distances[b], count)
            for total, (a, b) in zip(sums, self.products, strict=True)
        ]
        return np.stack([new_counts, *new_means, *new_sums], axis=1)

    def combine(self, left: Array, right: Array) -> Array:
        (left_counts, left_means, left_sums), (right_counts, right_means, right_sums) = map(self._parts, (left, right))
        counts, gaps = left_counts + right_counts, right_means - left_means
        share = right_counts / np.maximum(counts, 1)
        means = np.where(np.isfinite(gaps), left_means + gaps * share, left_means * (1 - share) + right_means * share)
        weight = left_counts * share
        between = np.stack([weight * gaps[a] * gaps[b] for a, b in self.products])
        return np.concatenate([counts[None], means, left_sums + right_sums + between]).T

    def _parts(self, states: Array) -> tuple[Array, Array, Array]:
        return states[:, 0], states.T[1 : 1 + self.variables], states.T[1 + self.variables :]


_OF_ONE = _Moments(1, ((0, 0),))
_OF_TWO = _Moments(2, ((0, 0), (1, 1), (0, 1)))


class _Sums(NamedTuple):
    """The state by name. A lone variable is both `x` and `y`."""

    n: Array
    mean_y: Array
    mean_x: Array
    yy: Array
    xx: Array
    xy: Array


_FORMULAS: dict[str, Callable[[_Sums], tuple[Array, Array]]] = {
    "var_samp": lambda s: (s.yy / (s.n - 1), s.n > 1),
    "var_pop": lambda s: (np.where(s.n > 1, s.yy / s.n, 0), s.n > 0),
    "stddev_samp": lambda s: (np.sqrt(s.yy / (s.n - 1)), s.n > 1),
    "stddev_pop": lambda s: (np.where(s.n > 1, np.sqrt(s.yy / s.n), 0), s.n > 0),
    "covar_samp": lambda s: (s.xy / (s.n - 1), s.n > 1),
    "covar_pop": lambda s: (s.xy / s.n, s.n > 0),
    "corr": lambda s: (s.xy / (np.sqrt(s.xx) * np.sqrt(s.yy)), s.n > 0),
    "regr_slope": lambda s: (s.xy / s.xx, s.n > 0),
    "regr_intercept": lambda s: (s.mean_y - s.xy / s.xx * s.mean_x, (s.n > 1) & (s.xx != 0)),
    "regr_r2": lambda s: (np.where(s.yy == 0, 1, s.xy / s.xx * s.xy / s.yy), (s.n > 1) & (s.xx != 0)),
    "regr_count": lambda s: (s.n, s.n >= 0),
    "regr_avgx": lambda s: (s.mean_x, s.n > 0),
    "regr_avgy": lambda s: (s.mean_y, s.n > 0),
    "regr_sxx": lambda s: (np.where(s.n > 1, s.xx, 0), s.n > 0),
    "regr_syy": lambda s: (np.where(s.n > 1, s.yy, 0), s.n > 0),
    "regr_sxy": lambda s: (s.xy, s.n > 0),
}
"""Each gives the values, and where they are not NULL."""


def _statistic(name: str, *args: Expr) -> Expr:
    require_row_values(*args)
    moments = _OF_ONE if len(args) == 1 else _OF_TWO
    state = Accumulate(ColumnType(FLOAT64, (moments.size,)), moments, args=tuple(map(as_float, args)))
    return Columnwise(ColumnType(FLOAT64), name, _apply_formula, (name,), makes_nulls=True, args=(state,))


def _apply_formula(states: Column, name: str) -> Column:
    parts = states.values.reshape(len(states), -1).T
    values, valid = _FORMULAS[name](_Sums(*(parts if len(parts) == _OF_TWO.size else parts[[0, 1, 1, 2, 2, 2]])))
    return DenseColumn(np.ascontiguousarray(values), None if valid.all() else valid)


@function("STDDEV", "STDDEV_SAMP", example="STDDEV(score)")
def deviation(x: Expr, axis: Expr | None = None) -> Expr:
    """The sample standard deviation (NumPy's `ddof=1`): of a scalar over the group, and of a tensor
    within the row. NULL for fewer than two values."""
    return reductions.row_deviation(x, axis) if x.rank or axis else _statistic("stddev_samp", x)


def _define_for_one(description: str, *names: str) -> None:
    def build(x: Expr) -> Expr:
        return _statistic(names[0].lower(), x)

    build.__doc__ = description
    function(*names, example=f"{names[0]}(score)")(build)


def _define_for_pairs(description: str, name: str) -> None:
    def build(y: Expr, x: Expr) -> Expr:
        result = _statistic(name.lower(), y, x)
        return cast(result, INT64) if name == "REGR_COUNT" else result

    build.__doc__ = description
    function(name, example=f"{name}(score, id)")(build)


_define_for_one("The population standard deviation.", "STDDEV_POP")
_define_for_one("The sample variance. NULL for fewer than two values.", "VAR_SAMP", "VARIANCE")
_define_for_one("The population variance.", "VAR_POP")
_define_for_pairs("The sample covariance. Here and below, a row counts if neither value is NULL.", "COVAR_SAMP")
_define_for_pairs("The population covariance.", "COVAR_POP")
_define_for_pairs("Pearson's correlation. NaN if either value never changes.", "CORR")
_define_for_pairs("The slope of the least-squares line. NaN if `x` never changes.", "REGR_SLOPE")
_define_for_pairs("That line's value where `x` is 0. NULL if `x` never changes.", "REGR_INTERCEPT")
_define_for_pairs("The share of the variance of `y` that the line explains.", "REGR_R2")
_define_for_pairs("The number of pairs.", "REGR_COUNT")
_define_for_pairs("The mean of `x`.", "REGR_AVGX")
_define_for_pairs("The mean of `y`.", "REGR_AVGY")
_define_for_pairs("The sum of the squared distances of `x` from its mean.", "REGR_SXX")
_define_for_pairs("The sum of the squared distances of `y` from its mean.", "REGR_SYY")
_define_for_pairs("The sum of the products of both distances.", "REGR_SXY")
