"""A sample that comes as a file."""

from __future__ import annotations

import os
from dataclasses import dataclass, field

from tql.storage.errors import ArgumentError, StorageError


@dataclass(frozen=True)
class FileSample:
    path: str
    data: bytes = field(repr=False)


def read(path: str | os.PathLike[str]) -> FileSample:
    """A sample to be stored as the bytes of this file, without decoding it."""
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"tql.read takes a path, not a {type(path).__name__}")
    try:
        with open(os.path.expanduser(path), "rb") as file:
            return FileSample(os.fspath(path), file.read())
    except (OSError, ValueError) as error:
        raise StorageError(f"cannot read {os.fspath(path)}: {getattr(error, 'strerror', error)}") from error
