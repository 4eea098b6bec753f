"""The text index: each row's number of words, and for each word the entries that have it and how often."""

from __future__ import annotations

from bisect import bisect_right
from functools import cached_property

import numpy as np
import pyarrow as pa

from tql.engine.execution.pool import parallel_map
from tql.engine.search.keys import FENCE_STEP, fences_of, read_fences
from tql.engine.search.words import words_of
from tql.engine.vectorized.ordering import sort_arrays, sorted_rows
from tql.storage.columns.column import DenseColumn, offsets_of
from tql.storage.columns.rows import NO_ROWS, in_steps
from tql.storage.columns.types import INT64, TEXT, Array, ColumnType
from tql.storage.reading.tensor_reader import TensorReader
from tql.storage.search.coverage import Coverage
from tql.storage.search.writing import Parts

_TEXT_AT_ONCE = 4 << 20


class TextIndex:
    takes = "one text for each row"

    def __init__(self, coverage: Coverage) -> None:
        self.coverage = coverage
        self._lengths: Array | None = None

    @staticmethod
    def fits(values: ColumnType) -> bool:
        return values.dtype == TEXT and not values.rank

    @staticmethod
    def build(entries: TensorReader) -> Parts:
        def counted(rows: range) -> tuple[pa.Array, Array, Array, Array, Array]:
            words = words_of(entries.read(rows))
            coded = words.flat.dictionary_encode()
            pairs = coded.indices.to_numpy().astype(np.int64) * len(rows) + words.owners
            pairs, counts = np.unique(pairs, return_counts=True)
            codes, owners = np.divmod(pairs, len(rows))
            return coded.dictionary, codes.astype(np.int32), owners + rows.start, counts.astype(np.int32), words.lengths

        step = max(1, _TEXT_AT_ONCE // entries.tensor.row_size)
        batches = [rows for rows in in_steps(range(entries.tensor.index.rows), step) if isinstance(rows, range)]
        dictionaries, codes, owners, counts, lengths = zip(*parallel_map(counted, batches), strict=True)
        coded = pa.concat_arrays(dictionaries).dictionary_encode()
        if not len(coded):
            return {}
        terms = DenseColumn(np.arange(len(coded.dictionary), dtype=np.int32), None, coded.dictionary)
        terms = terms.take(in_order := sorted_rows(sort_arrays(terms)))
        ranks = np.argsort(in_order).astype(np.int32)[coded.indices.to_numpy()]
        starts = offsets_of(np.array([len(each) for each in dictionaries]))
        places = np.concatenate([ranks[start + each] for start, each in zip(starts, codes, strict=False)])
        order = sorted_rows([places])
        numbers = {
            "starts": offsets_of(np.bincount(places)),
            "entries": np.concatenate(owners)[order],
            "counts": np.concatenate(counts)[order],
            "lengths": np.concatenate(lengths),
        }
        parts = {name: (DenseColumn(values), INT64) for name, values in numbers.items()}
        return {"words": (terms, TEXT), "fences": (fences_of(terms), TEXT), **parts}

    def lengths(self, rows: int) -> Array:
        """For each of the tensor's rows, or -1 if it is NULL or the index does not cover it."""
        if self._lengths is None:
            self.coverage.require(self.coverage.rows_in("lengths") == self.coverage.entries)
            by_entry = np.append(self.coverage.read("lengths"), -1).astype(np.int32)
            self._lengths = by_entry[self.coverage.entries_of(range(rows))]
        return self._lengths

    @cached_property
    def _fences(self) -> list[str]:
        return read_fences(self.coverage, "words")[:-1]

    def postings(self, word: str) -> tuple[Array, Array]:
        """The covered rows that have the word, and how often."""
        coverage, first = self.coverage, max(0, bisect_right(self._fences, word) - 1) * FENCE_STEP
        near = coverage.part("words").read(range(first, min(first + FENCE_STEP, coverage.rows_in("words"))))
        if (place := near.strings().index(word).as_py()) < 0:
            return NO_ROWS, NO_ROWS
        span = range(*coverage.read("starts", range(first + place, first + place + 2)).tolist())
        rows = coverage.rows_of(coverage.read("entries", span))
        return rows[rows >= 0], coverage.read("counts", span)[rows >= 0]
