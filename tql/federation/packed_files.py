"""Files whose names end in .gz, .zst or .zip, read as the one file that they hold."""

from __future__ import annotations

import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO, cast

import pyarrow as pa

from tql.storage.errors import StorageError

PACKINGS = {".gz": "gzip", ".zst": "zstd", ".zip": "zip"}


def is_packed(path: str) -> bool:
    return os.path.splitext(path)[1].lower() in PACKINGS


@contextmanager
def unpacked(path: str, stored: BinaryIO) -> Iterator[BinaryIO]:
    if (packing := PACKINGS.get(os.path.splitext(path)[1].lower())) is None:
        yield stored
        return
    import zipfile  # slow to import

    try:
        if packing != "zip":
            yield cast(BinaryIO, pa.CompressedInputStream(pa.PythonFile(stored, "r"), packing))
            return
        with zipfile.ZipFile(stored) as archive:
            members = [each for each in archive.infolist() if not (each.is_dir() or _is_hidden(each.filename))]
            if len(members) != 1:
                raise StorageError(f"{path} holds {len(members)} files, not one", hint="Unpack it first.")
            with archive.open(members[0]) as member:
                yield cast(BinaryIO, member)
    # Python's zipfile raises a RuntimeError for a password or a method that it lacks.
    except (pa.ArrowException, OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise StorageError(f"{path} cannot be unpacked as {packing}: {error}") from None


def _is_hidden(name: str) -> bool:
    return name.startswith("__MACOSX/") or name.rpartition("/")[2].startswith(".")
