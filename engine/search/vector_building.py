"""Building a vector index: k-means on a sample, one pass that encodes, and a trial of how many lists a search needs."""

from __future__ import annotations

import math

import numpy as np

from tql.engine.execution.pool import parallel_map
from tql.engine.search.vector_codes import METRICS, encoded, rotated
from tql.engine.tables.draws import uniform
from tql.engine.vectorized.ordering import sorted_rows
from tql.storage.columns.column import DenseColumn, Rows, offsets_of, row_array
from tql.storage.columns.rows import in_steps
from tql.storage.columns.types import FLOAT32, INT64, UINT8, Array
from tql.storage.errors import UnsupportedError
from tql.storage.reading.tensor_reader import TensorReader
from tql.storage.search.writing import Parts

TRIED_COUNTS = (10, 100)

_SAMPLED_FOR_A_LIST = 48
_ROUNDS = 12
_TRIALS = 256
_TWIN_DISTANCE = 0.3  # of that to the centroid
_ROUNDING = 1e-5
_VALUES_AT_ONCE = 1 << 22
_LENGTHS = 1e-15, 1e15  # whose squares and products a float32 can hold


def build_vector_index(entries: TensorReader) -> Parts:
    count, dimension = entries.tensor.index.rows, entries.type.shape[0] or 0
    if count >= 2**32:
        raise UnsupportedError("a vector index cannot hold more than 2**32 rows")
    lists = math.isqrt(count)
    drawn = (uniform(0, np.arange(lists * _SAMPLED_FOR_A_LIST)) * count).astype(np.int64)
    sampled, sample, _ = _vectors(entries, np.unique(drawn))
    if not len(sample):
        return {}
    shuffled = np.argsort(uniform(1, sampled))
    sample, mean = sample[shuffled], sample.mean(axis=0, dtype=np.float64).astype(np.float32)
    # The trial's queries take no part in the clustering, as a user's do not.
    trials = min(_TRIALS, len(sample) // 2)
    centroids = _centroids(sample[trials:] - mean, lists) + mean
    turned, neighbours = rotated(centroids), _Neighbours(sample[:trials], centroids, mean)

    def encode(rows: Rows) -> tuple[Array, Array, Array, Array]:
        numbers, vectors, irregular = _vectors(entries, rows)
        owners = _nearest(vectors - mean, centroids - mean)
        return (
            encoded(vectors - centroids[owners], centroids[owners], turned[owners], numbers),
            owners,
            irregular,
            vectors,
        )

    parts = []
    for records, owners, irregular, vectors in parallel_map(
        encode, list(in_steps(range(count), _step(dimension, lists)))
    ):
        neighbours.meet(vectors, owners)
        parts.append((records, owners, irregular))
    records, owners, irregular = (np.concatenate(each) for each in zip(*parts, strict=True))
    parts.clear()
    return {
        "centroids": (DenseColumn(centroids), FLOAT32),
        "starts": (DenseColumn(offsets_of(np.bincount(owners, minlength=len(centroids)))), INT64),
        "records": (DenseColumn(records[sorted_rows([owners])]), UINT8),
        "irregular": (DenseColumn(irregular), INT64),
        "recalls": (DenseColumn(neighbours.recalls(centroids)), FLOAT32),
    }


def _step(*widths: int) -> int:
    return max(1, _VALUES_AT_ONCE // max(_TRIALS, *widths))


def is_regular(vectors: Array) -> Array:
    """False for those that are zero, or that codes cannot describe. They are candidates in every search."""
    with np.errstate(all="ignore"):
        lengths = np.sqrt(np.einsum("...i,...i->...", vectors, vectors))
    return np.asarray((lengths > _LENGTHS[0]) & (lengths < _LENGTHS[1]))


def _vectors(entries: TensorReader, rows: Rows) -> tuple[Array, Array, Array]:
    """The entries that are regular, their vectors, and the others that are not NULL."""
    column = entries.read(rows)
    present = np.flatnonzero(column.validity())
    with np.errstate(over="ignore"):
        vectors = column.take(present).values.reshape(len(present), entries.type.shape[0] or 0).astype(np.float32)
    numbers, regular = row_array(rows)[present], is_regular(vectors)
    return numbers[regular], vectors[regular], numbers[~regular]


def _nearest(vectors: Array, centroids: Array) -> Array:
    scores = vectors @ centroids.T
    scores -= 0.5 * np.einsum("ij,ij->i", centroids, centroids)
    return np.asarray(scores.argmax(axis=1))


def _centroids(sample: Array, lists: int) -> Array:
    """The sample is in random order. A centroid that no vector chooses is dropped."""
    centroids, step = sample[:lists], _step(lists)
    for _ in range(_ROUNDS):
        owners = np.concatenate([_nearest(sample[at : at + step], centroids) for at in range(0, len(sample), step)])
        sizes = np.bincount(owners)
        sizes = sizes[sizes > 0]
        sums = np.add.reduceat(sample[sorted_rows([owners])], offsets_of(sizes)[:-1])
        centroids = (sums / sizes[:, None]).astype(np.float32)
    return centroids


def distances(products: Array, squares: Array, metric: str) -> Array:
    """Numbers that order vectors as the metric does, from their products with a query and their squared lengths."""
    if metric == "l2":
        return np.asarray(squares - 2 * products)
    return np.asarray(-products if metric == "dot" else products * (-1 / np.sqrt(np.maximum(squares, 1e-37))))


def list_order(centroids: Array, squares: Array, queries: Array, metric: str) -> Array:
    """The lists for each query, the most promising first. All are float64, as long vectors may lie close together."""
    return np.argsort(distances(queries @ centroids.T, squares, metric), axis=-1)


class _Neighbours:
    """The lists that hold the true nearest neighbours of some stored vectors, under each metric."""

    def __init__(self, queries: Array, centroids: Array, mean: Array) -> None:
        self._queries, self._mean = queries, mean
        # A query's copies and near copies would be found at once, and say nothing of what other queries need.
        centred, residuals = queries - mean, queries - centroids[_nearest(queries - mean, centroids - mean)]
        squares = np.einsum("ij,ij->i", centred, centred)
        self._twins = _TWIN_DISTANCE**2 * np.einsum("ij,ij->i", residuals, residuals) - (1 - _ROUNDING) * squares
        shape = (len(METRICS), len(queries), max(TRIED_COUNTS))
        self._distances, self._lists = np.full(shape, np.inf, np.float32), np.zeros(shape, np.int64)

    def meet(self, vectors: Array, owners: Array) -> None:
        centred = vectors - self._mean
        near = (self._queries - self._mean) @ centred.T
        is_twin = distances(near, np.einsum("ij,ij->i", centred, centred), "l2") <= self._twins[:, None]
        products = near + (vectors @ self._mean) + ((self._queries - self._mean) @ self._mean)[:, None]
        for metric, best, lists in zip(METRICS, self._distances, self._lists, strict=True):
            own = centred if metric == "l2" else vectors
            found = distances(near if metric == "l2" else products, np.einsum("ij,ij->i", own, own), metric)
            for query, row in enumerate(found):
                better = np.flatnonzero(row < best[query, -1])
                if len(better := better[~is_twin[query, better]]):
                    both = np.concatenate([best[query], row[better]])
                    kept = np.argsort(both)[: best.shape[1]]
                    best[query], lists[query] = both[kept], np.concatenate([lists[query], owners[better]])[kept]

    def recalls(self, centroids: Array) -> Array:
        """For each metric and tried count, the share of the neighbours that lie in the first 1, 2, ... lists."""
        wide, rows = centroids.astype(np.float64), []
        for metric, best, lists in zip(METRICS, self._distances, self._lists, strict=True):
            order = list_order(wide, np.einsum("ij,ij->i", wide, wide), self._queries.astype(np.float64), metric)
            ranks = np.take_along_axis(np.argsort(order, axis=1), lists, axis=1)
            for count in TRIED_COUNTS:
                found = ranks[:, :count][np.isfinite(best[:, :count])]
                rows.append(np.cumsum(np.bincount(found, minlength=len(wide))) / max(1, len(found)))
        return np.array(rows, np.float32)
