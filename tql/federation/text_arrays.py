"""Looking at a whole array of text at once. Its bytes answer most questions many times sooner than a pattern does."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tql.storage.columns.small_arrays import numpy_of
from tql.storage.columns.types import Array

MISSING_MARKS = ("NA", "N/A", "n/a", "#N/A", "NULL", "null", "None", "\\N")
"""What R, spreadsheets, databases and Python write for a missing value."""

_SAMPLE = 64  # Arrow words an error for each value that a cast refuses, so a few are tried first


def layout_of(texts: pa.Array) -> tuple[Array, Array]:
    """Where each text starts and the last one ends, and their bytes."""
    _, ends, data = texts.buffers()
    width = np.dtype(np.int32 if texts.type == pa.string() else np.int64)
    offsets = np.frombuffer(ends, width, len(texts) + 1, texts.offset * width.itemsize)
    characters = np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]]
    return offsets - offsets[0] if offsets[0] else offsets, characters


def matches(texts: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(texts, f"^(?:{pattern})$")


def all_match(texts: pa.Array, pattern: str) -> bool:
    return pc.all(matches(texts, pattern), min_count=0).as_py()


def first_of(texts: pa.Array) -> str | None:
    return next((text for text in texts[:_SAMPLE].to_pylist() if text is not None), None) or pc.first(texts).as_py()


def cast(texts: pa.Array, wanted: pa.DataType) -> pa.Array | None:
    try:
        texts[:_SAMPLE].cast(wanted)
        return texts.cast(wanted)
    except pa.ArrowInvalid:
        return None


def with_nulls(texts: pa.Array, nulls: Array) -> pa.Array:
    """Those that are NULL already stay so."""
    if not nulls.any():
        return texts
    valid = np.concatenate([np.zeros(texts.offset, bool), ~nulls & numpy_of(texts.is_valid())])
    buffers = [pa.py_buffer(np.packbits(valid, bitorder="little")), *texts.buffers()[1:]]
    return pa.Array.from_buffers(texts.type, len(texts), buffers, offset=texts.offset)


def bare(texts: pa.Array, marks: tuple[str, ...]) -> pa.Array:
    """As a typed column sees them: without spaces around them, and NULL for a blank or one of the marks."""
    offsets, data = layout_of(texts)
    if data.min(initial=255) <= ord(" ") and _ends_of(offsets, data).min() <= ord(" "):
        offsets, data = layout_of(texts := pc.ascii_trim(texts, " \t"))
    texts = with_nulls(texts, offsets[1:] == offsets[:-1])
    if marks and data.max(initial=0) > ord("9"):
        # Every mark starts with a letter or the like, which few typed values do.
        firsts = data.take(offsets[:-1], mode="clip")
        if len(rows := np.flatnonzero((firsts > ord("9")) | (firsts == ord("#")))):
            is_marked = np.zeros(len(texts), bool)
            is_marked[rows] = numpy_of(pc.is_in(texts.take(rows), pa.array(marks, texts.type)))
            return with_nulls(texts, is_marked)
    return texts


def _ends_of(offsets: Array, data: Array) -> Array:
    """The lesser of each text's first and last byte. An empty text has its neighbours'."""
    return np.asarray(np.minimum(data.take(offsets[:-1], mode="clip"), data.take(offsets[1:] - 1, mode="clip")))
