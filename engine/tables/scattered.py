"""Reading many scattered rows of a stored column of scalars, without sorting them by chunk."""

from __future__ import annotations

from bisect import bisect_right
from itertools import pairwise

import numpy as np
import pyarrow as pa

from tql.engine.execution.settings import settings
from tql.engine.kernels.gathering import Pieces
from tql.engine.tables.carried import carried_values
from tql.engine.tables.fields import Field, MemoryField
from tql.storage.columns.column import Column, DenseColumn, Rows, both_valid, offsets_of
from tql.storage.columns.types import Array
from tql.storage.reading.padded_reader import PaddedReader
from tql.storage.reading.tensor_reader import TensorReader

_FEWEST_ROWS_IN_A_CHUNK = 256  # on average; with fewer, most of a chunk's blocks would be checked for nothing
_MOST_PASSED_OVER = 4096  # rows, for each that is read


def holds_scalars(field: Field) -> bool:
    """Of which a range costs little to read, and cannot fail for the values that it has."""
    if isinstance(field, MemoryField):
        return not field.column.rank
    return isinstance(field, TensorReader) and not field.type.rank and not field.spec.encoded


def read_field(field: Field, rows: Rows) -> Column:
    if (carried := carried_values()) is not None and (values := carried.read(field, rows)) is not None:
        return values
    is_many = not isinstance(rows, range) and 16 * len(rows) >= settings.large_rows
    if not (is_many and isinstance(field, TensorReader) and holds_scalars(field)) or field.store.provider.is_remote:
        return field.read(rows)
    assert not isinstance(rows, range)
    if not isinstance(field, PaddedReader):
        return _gathered(field, rows) or field.read(rows)
    if (present := rows >= 0).all():
        return read_field(field.unpadded, rows)
    if not present.any():
        return field.read(rows)
    column = read_field(field.unpadded, np.where(present, rows, rows[present.argmax()]))
    return column.with_valid(both_valid([column.valid, present]))


def _gathered(reader: TensorReader, rows: Array) -> Column | None:
    if reader.deletions.count or not len(rows):
        return None
    cuts = reader.boundaries()
    cuts = cuts[bisect_right(cuts, int(rows.min())) - 1 : bisect_right(cuts, int(rows.max())) + 1]
    fewest = min(_FEWEST_ROWS_IN_A_CHUNK, settings.large_rows // 16)
    if len(cuts) < 3 or len(rows) < max(fewest * len(cuts), (cuts[-1] - cuts[0]) // _MOST_PASSED_OVER):
        return None
    if not (pieces := Pieces(np.array(cuts), rows)).is_ready:
        return None
    columns = [reader.read(range(*piece)) for piece in pairwise(cuts)]
    arrays = [column.values for column in columns]
    if reader.type.dtype.is_coded and len({array.dtype for array in arrays}) > 1:
        width = max(array.itemsize for array in arrays)  # no code is negative
        arrays = [(a if a.itemsize == width else a.astype(f"u{width}")).view(f"u{width}") for a in arrays]
    if (values := pieces.values(arrays)) is None:
        return None
    valid = None
    if any(column.valid is not None for column in columns):
        ones = np.ones(max(b - a for a, b in pairwise(cuts)), bool)
        if (valid := pieces.values([ones if each.valid is None else each.valid for each in columns])) is None:
            return None
    if columns[0].dictionary is None:
        return DenseColumn(values, valid)
    dictionaries = [column.dictionary for column in columns if column.dictionary is not None]
    firsts = offsets_of(np.array([len(each) for each in dictionaries]))
    if firsts[-1] <= len(rows):
        return DenseColumn(
            np.add(pieces.per_row(firsts), values, dtype=np.int32, casting="unsafe"),
            valid,
            pa.concat_arrays(dictionaries),
        )
    strings = pieces.strings(dictionaries, values)
    return None if strings is None else DenseColumn(np.arange(len(rows), dtype=np.int32), valid, strings)
