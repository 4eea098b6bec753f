"""One column of a dataset or a view."""

from __future__ import annotations

from collections.abc import Iterator, MutableMapping
from dataclasses import replace
from types import EllipsisType
from typing import TYPE_CHECKING, Any

import numpy as np

from tql.engine.execution.reading import pieces_of, read_bytes, read_shapes, read_values
from tql.engine.plan.expressions import Expr
from tql.engine.tables.batch import Batch
from tql.engine.tables.relation import stored_tensor
from tql.handles.positions import is_single, positions_of
from tql.storage.columns.column import Column
from tql.storage.columns.python import for_user, samples_of, stacked
from tql.storage.columns.types import NULL, TEXT, Array, Shape
from tql.storage.errors import ArgumentError, Error, OutOfRangeError

if TYPE_CHECKING:
    from tql.handles.view import Queryable


class Tensor:
    """A sample for each row: a NumPy array, a scalar, a `str`, or None for NULL. Nothing is read until asked for."""

    __module__ = "tql"

    def __init__(self, owner: Queryable, name: str) -> None:
        self._owner, self.name = owner, name

    def _resolve(self, key: Any = slice(None)) -> tuple[Batch, Expr]:
        relation = self._owner._relation()
        return relation.rows.take(positions_of(key, len(relation))), relation.column(self.name)

    @property
    def _expr(self) -> Expr:
        return self._owner._relation().column(self.name)

    @property
    def dtype(self) -> np.dtype[Any] | None:
        """None until a sample has settled it."""
        dtype = self._expr.dtype
        return None if dtype == NULL else np.dtype(str) if dtype == TEXT else dtype.numpy

    @property
    def htype(self) -> str:
        return self._expr.type.htype

    @property
    def class_names(self) -> list[str]:
        """The name of each class id."""
        return list(self._expr.type.class_names)

    @property
    def info(self) -> MutableMapping[str, Any]:
        """Your own metadata about the tensor. It is committed with the data."""
        return self._owner._info_of(self.name)

    @property
    def shape(self) -> Shape:
        """The number of rows, then each axis of a sample. None is a length that may vary."""
        return (len(self), *self._expr.type.shape)

    def __len__(self) -> int:
        return len(self._owner)

    def __repr__(self) -> str:
        return f"Tensor({self.name!r}, {self._expr.type}, htype={self.htype}, {len(self)} rows)"

    def __getitem__(self, key: Any) -> Any:
        rows, within = (key[0], key[1:]) if isinstance(key, tuple) and key else (key, ())
        batch, expr = self._resolve(rows)
        if within and not expr.rank:
            raise OutOfRangeError(f'tensor "{self.name}": its samples are scalars, which have no axis to index')
        try:
            return _read_indexed(batch, expr, within, is_single(rows))
        except Error:
            raise
        except (IndexError, TypeError, ValueError) as error:
            raise OutOfRangeError(f'tensor "{self.name}": {error}') from None

    def __setitem__(self, key: Any, value: Any) -> None:
        self._owner._assign(self.name, key, value)

    def __iter__(self) -> Iterator[Any]:
        relation, expr = self._owner._relation(), self._expr
        for piece in pieces_of(replace(relation, columns={self.name: expr}), most_rows=4096):
            yield from samples_of(read_values(piece.rows, expr))

    def numpy(self, aslist: bool = False) -> Any:
        """Every sample: one array if all have one shape and none is NULL, and otherwise a list."""
        return samples_of(read_values(*self._resolve())) if aslist else self[:]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if isinstance(samples := self[:], list):
            message = f'the samples of "{self.name}" differ in shape or are NULL, so they are not one array'
            raise ArgumentError(message, hint="numpy() gives them as a list.")
        return np.asarray(samples, dtype)

    def shapes(self) -> Array:
        """An int64 array of (rows, axes), with -1 for a NULL sample. No stored sample is read."""
        return read_shapes(*self._resolve())

    def tobytes(self, index: int) -> bytes | None:
        """The file that a sample was stored from, or else its raw elements. None for NULL."""
        if not is_single(index):
            raise ArgumentError(f"tobytes takes one row number, not {index!r}")
        return read_bytes(*self._resolve(index))


def _read_indexed(rows: Batch, expr: Expr, within: tuple[Any, ...], single: bool) -> Any:
    is_basic = all(map(_is_basic_index, within))
    if single and within and is_basic and (part := _read_stored_part(rows, expr, within)) is not None:
        return samples_of(for_user(part, expr.dtype))[0]
    column = read_values(rows, expr)
    if not single and is_basic and (array := stacked(column)) is not None:
        return array[:, *within].copy() if within else array
    samples = samples_of(column)
    if within:
        samples = [None if sample is None else sample[within] for sample in samples]
    return samples[0] if single else _stacked_if_equal(samples, column.values.dtype) if within else samples


def _read_stored_part(row: Batch, expr: Expr, within: tuple[Any, ...]) -> Column | None:
    if (stored := stored_tensor(row, expr)) is None:
        return None
    reader, positions = stored
    return reader.read_part(int(positions[0]), within)


def _is_basic_index(index: Any) -> bool:
    """Whether it means the same with an axis of rows before it. An index array may move that axis."""
    return isinstance(index, int | np.integer | slice | EllipsisType | None) and not isinstance(index, bool)


def _stacked_if_equal(samples: list[Any], dtype: np.dtype[Any]) -> Any:
    equal = all(sample is not None for sample in samples) and len({np.shape(sample) for sample in samples}) == 1
    return np.array(samples, dtype) if equal else samples
