"""The arguments of `create_tensor`, from the forms in which users have them to those that a spec records."""

from __future__ import annotations

import contextlib
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np

from tql.storage.errors import ArgumentError
from tql.storage.htypes.htype import Htype

_OF_CHUNKS = ("lz4", "zstd")
_ALIASES = {"jpg": "jpeg", "tif": "tiff", "dicom": "dcm"}


def parse_compressions(htype: Htype, of_samples: Any, of_chunks: Any) -> tuple[str | None, str | None]:
    """The `sample_compression` and the `chunk_compression`."""
    sample, chunk = _name_of(of_samples), _name_of(of_chunks)
    if chunk is not None and not _is_among(chunk, _OF_CHUNKS):
        hint = f"Pass sample_compression={chunk!r}." if _is_among(chunk, htype.compressions) else None
        raise ArgumentError(f"chunk_compression is one of 'lz4', 'zstd', None, not {of_chunks!r}", hint=hint)
    if _is_among(sample, _OF_CHUNKS):  # as Deep Lake's users write it
        if chunk not in (None, sample):
            message = f"sample_compression={sample!r} and chunk_compression={chunk!r} both compress chunks"
            raise ArgumentError(message, hint="Give one of them.")
        return None, sample
    if sample is not None and not _is_among(sample, htype.compressions):
        choices = ", ".join(map(repr, [*htype.compressions, *_OF_CHUNKS, None]))
        hint = "It says how arrays are stored. Files from tql.read keep their own format without it."
        message = f"sample_compression for htype {htype.name} is one of {choices}, not {of_samples!r}"
        raise ArgumentError(message, hint=hint if htype.compressions else None)
    return sample, chunk


def _name_of(compression: Any) -> Any:
    return _ALIASES.get(compression.lower(), compression.lower()) if isinstance(compression, str) else compression


def _is_among(name: Any, names: tuple[str, ...]) -> bool:
    return isinstance(name, str) and name in names


def plain_option(value: Any, depth: int = 2) -> Any:
    """In Python's own numbers and lists, which JSON holds. Anything else is left for the htype to refuse."""
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufUTO":
        value = value.tolist()
    if isinstance(value, list | tuple) and depth:
        return [plain_option(each, depth - 1) for each in value]
    if isinstance(value, Fraction | Decimal):
        with contextlib.suppress(ValueError, OverflowError):
            return int(value) if float(value).is_integer() else float(value)
    return value
