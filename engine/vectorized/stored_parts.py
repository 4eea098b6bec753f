"""A subscript of a stored tensor, read from only the tiles or video frames that it covers."""

from __future__ import annotations

from collections.abc import Sequence

from tql.engine.plan.expressions import Subscript
from tql.engine.vectorized.subscripts import numpy_key
from tql.storage.columns.column import Column, unpadded_null_column
from tql.storage.errors import Error, SampleError
from tql.storage.reading.tensor_reader import TensorReader


def read_part(reader: TensorReader, row: int, expr: Subscript, bounds: Sequence[int]) -> Column:
    """For a row that the reader `has_parts` of."""
    try:
        part = reader.read_part(row, numpy_key(bounds, expr.steps))
    except SampleError as error:
        raise error.within(f'tensor "{reader.spec.name}": row {row}') from error.__cause__
    except IndexError as error:
        if isinstance(error, Error):
            raise
        part = None  # an index out of range
    return unpadded_null_column(expr.type, 1) if part is None else part
