"""Kernels trust a tensor's type, so a chunk that contradicts it must not reach them."""

from __future__ import annotations

import numpy as np

from tql.storage.chunks.chunk import Chunk
from tql.storage.columns.types import Array
from tql.storage.commits.version import TensorVersion
from tql.storage.index.statistics import shape_bounds


def check_elements(tensor: TensorVersion, chunk: Chunk) -> None:
    spec, dtype = tensor.spec, tensor.spec.dtype
    if spec.encoded != (chunk.encoding == "files") or chunk.shapes.shape[1] != spec.rank:
        raise chunk.damaged("its encoding or rank is not its tensor's")
    if not spec.encoded and chunk.dtype is not None:
        kinds = "iu" if dtype.numpy.kind in "iu" else "iuV" if dtype.numpy.kind == "V" else dtype.numpy.kind
        if chunk.dtype.kind not in kinds or dtype.is_coded == (chunk.encoding == "plain"):
            raise chunk.damaged(f"its values are not {dtype}")


def check_chunk(tensor: TensorVersion, chunk: Chunk) -> None:
    check_elements(tensor, chunk)
    shapes = chunk.shapes[:1] if chunk.shape is not None else chunk.shapes
    if chunk.valid is not None and chunk.shape is None:
        shapes = shapes[chunk.valid]
    if not are_within_bounds(tensor, shapes):
        raise chunk.damaged("its shapes are outside its tensor's bounds")


def are_within_bounds(tensor: TensorVersion, shapes: Array) -> bool:
    if not len(shapes):
        return True
    lows, highs = shape_bounds(shapes)
    least, greatest = tensor.summary.shape_bounds or ((), ())
    return len(least) == len(lows) and not (np.less(lows, least).any() or np.greater(highs, greatest).any())
