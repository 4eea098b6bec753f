"""One row's value in one column, or an item of it. Of a stored one, only what is asked for is read."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tql.engine.execution.columns import read_column
from tql.engine.execution.reading import naming_place, origin_of_row, read_shapes
from tql.engine.functions.items import item_type
from tql.engine.operators.sequences import collected
from tql.engine.plan.expressions import Constant, Expr, Subscript
from tql.engine.tables.batch import Batch
from tql.engine.tables.relation import stored_tensor
from tql.storage.codecs.codec import ByteRanges, Codec
from tql.storage.codecs.links import LinkCodec
from tql.storage.codecs.parts import Window
from tql.storage.codecs.sequences import PLAIN, SequenceCodec
from tql.storage.columns.column import Column, DenseColumn
from tql.storage.columns.python import column_of_samples
from tql.storage.columns.types import INT64, Array, ColumnType
from tql.storage.errors import ArgumentError, OutOfRangeError
from tql.viewer.columns import is_listed, kind_of, stored_item


class File(NamedTuple):
    """Stored bytes, which are read only when they are sliced, with what their codec needs."""

    codec: Codec
    data: ByteRanges
    hint: int
    shape: tuple[int, ...]

    def followed(self) -> File:
        """The file itself, in place of a link to it."""
        if not isinstance(self.codec, LinkCodec):
            return self
        return File(*self.codec.followed(self.data), self.hint, self.shape)


@dataclass(frozen=True, eq=False)
class Sample:
    row: Batch
    expr: Expr
    position: int | None = None
    """Which item it is of a sequence that is stored as one file."""

    @staticmethod
    def of(row: Batch, expr: Expr) -> Sample:
        return Sample(*origin_of_row(row, expr))

    @property
    def type(self) -> ColumnType:
        return self.expr.type if self.position is None else stored_item(self.expr.type)

    @property
    def kind(self) -> str:
        return kind_of(self.type, self.expr)

    @cached_property
    def shape(self) -> tuple[int, ...] | None:
        """None for NULL. Of a scalar it is ()."""
        if self.position is not None:
            return self._item_places[self.position][3]
        shape = tuple(read_shapes(self.row, self.expr)[0].tolist())
        return None if -1 in shape else shape

    def first(self) -> Sample:
        """Itself, or of a sequence the first item."""
        return self.item(0) if is_listed(self.type) else self

    def item(self, position: int) -> Sample:
        if not is_listed(self.type) or self.position is not None:
            raise ArgumentError("only a sequence has items")
        if position >= (length := (self.shape or (0,))[0]):
            raise OutOfRangeError(f"there is no item {position} among {length:,}")
        if sequence := collected(self.row, self.expr):
            return Sample.of(sequence.items.take(range(position, position + 1)), sequence.expr)
        if self._whole_file is not None:
            item = Sample(self.row, self.expr, position)
            vars(item).update(_whole_file=self._whole_file, _item_places=self._item_places)  # read once for all items
            return item
        return Sample(self.row, _indexed(self.expr, position, item_type(self.type)))

    @cached_property
    def _whole_file(self) -> File | None:
        if (stored := stored_tensor(self.row, self.expr)) is None or not stored[0].spec.encoded:
            return None
        found = stored[0].ranged_file(int(stored[1][0]))
        return found and File(stored[0].codec, *found)

    @cached_property
    def _item_places(self) -> list[tuple[int, int, int, tuple[int, ...]]]:
        assert self._whole_file is not None and isinstance(self._whole_file.codec, SequenceCodec)
        return self._whole_file.codec.item_table(self._whole_file.data, self._whole_file.hint)

    @cached_property
    def file(self) -> File | None:
        """None for an array, tiles or NULL. A link is not yet followed."""
        if (whole := self._whole_file) is None or self.position is None:
            return whole
        assert isinstance(whole.codec, SequenceCodec)
        start, stop, hint, shape = self._item_places[self.position]
        return None if hint == PLAIN else File(whole.codec.file_codec(), Window(whole.data, start, stop), hint, shape)

    def column(self, key: tuple[Any, ...] = ()) -> Column:
        """One row: the sample under a basic index of numbers and slices, in its stored form."""
        dtype, stored = self.type.dtype, stored_tensor(self.row, self.expr)
        if stored is not None and (key or self.position is not None):
            reader, position = stored[0], int(stored[1][0])
            with naming_place(reader, position):
                if (file := self._whole_file) is not None:
                    within = key if self.position is None else (self.position, *key)
                    array = file.codec.decode_part(file.data, file.hint, file.shape, dtype.numpy, within)
                    return column_of_samples([array], dtype, array.ndim)
                if (part := reader.read_part(position, key)) is not None:
                    return part
        if key and isinstance(key[0], int) and stored is None:  # the engine then reads one frame, where it can
            return Sample(self.row, _indexed(self.expr, key[0], item_type(self.type))).column(key[1:])
        whole = read_column(self.row, self.expr)
        return DenseColumn(whole.row(0)[key][None], None, whole.dictionary) if key else whole

    def array(self, key: tuple[Any, ...] = ()) -> Array:
        """Of numbers or truths, at their full width."""
        return np.asarray(self.column(key).row(0), self.type.dtype.numpy)


def _indexed(expr: Expr, position: int, result: ColumnType) -> Expr:
    steps: Any = ("index", *["all"] * (expr.rank - 1))
    return Subscript(result, steps, args=(expr, Constant(ColumnType(INT64), position)))
