"""A file or a folder to import, on disk or in a bucket. It pickles, so that a worker can read it."""

from __future__ import annotations

import io
import os
import posixpath
import stat
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

from tql.storage.codecs.files import FileSample
from tql.storage.errors import StorageError
from tql.storage.lifecycle import StorageOptions
from tql.storage.providers import provider_for
from tql.storage.providers.provider import MissingObjectError, Provider

_SYSTEM_NAMES = {"thumbs.db", "desktop.ini", "__macosx", "@eadir", "$recycle.bin"}
_READ_AHEAD = 8 << 20

Skip = Callable[[str, str], object]
"""Takes a name and the reason for leaving it out."""


class Place:
    __slots__ = ("_bucket", "_stamp", "path")

    def __init__(self, path: str, bucket: Provider | None = None, stamp: tuple[int, int] | None = None) -> None:
        self.path, self._bucket, self._stamp = path, bucket, stamp

    @staticmethod
    def at(location: str | os.PathLike[str], storage_options: StorageOptions = None) -> Place:
        """A local path is made absolute, since a worker may have another working directory."""
        path = os.fsdecode(location).removeprefix("file://")
        scheme, is_url, rest = path.partition("://")
        if not is_url:
            return Place(os.path.abspath(os.path.expanduser(path)))
        return Place(path.rstrip("/"), provider_for(f"{scheme}://{rest.partition('/')[0]}", storage_options))

    def __reduce__(self) -> tuple[Any, ...]:
        return Place, (self.path, self._bucket, self._stamp)

    def __repr__(self) -> str:
        return self.path

    def __truediv__(self, relative: str) -> Place:
        if self._bucket is None:
            return Place(os.path.normpath(os.path.join(self.path, relative)))
        key = posixpath.normpath(f"/{self._key}/{relative}").lstrip("/")
        return Place(f"{self._bucket.url}/{key}".rstrip("/"), self._bucket)

    @property
    def is_local(self) -> bool:
        return self._bucket is None

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def parent(self) -> Place:
        return self / ".."

    @property
    def _key(self) -> str:
        return self.path.partition("://")[2].partition("/")[2]

    @property
    def stamp(self) -> tuple[int, int]:
        """A file's size, and on disk the time of its last change. For a missing file it is (-1, 0)."""
        if self._stamp is None:
            try:
                if self._bucket is not None:
                    self._stamp = self._bucket.size(self._key), 0
                else:
                    status = os.stat(self.path)
                    self._stamp = status.st_size, status.st_mtime_ns
            except (OSError, ValueError, MissingObjectError):
                return -1, 0
        return self._stamp

    @property
    def size(self) -> int:
        return max(0, self.stamp[0])

    def is_file(self) -> bool:
        return os.path.isfile(self.path) if self._bucket is None else bool(self._key) and self.stamp[0] >= 0

    def is_folder(self) -> bool:
        return os.path.isdir(self.path) if self._bucket is None else any(self._bucket.list(self._key))

    def read(self, start: int = 0, stop: int | None = None) -> bytes:
        if self._bucket is not None:
            return self._bucket.get(self._key, start, stop)
        try:
            with open(self.path, "rb", buffering=0 if stop is None else -1) as file:
                if start:
                    file.seek(start)
                return file.read(-1 if stop is None else max(0, stop - start))
        except (OSError, ValueError) as error:
            raise _unreadable(self.path, error) from error

    def sample(self) -> FileSample:
        """The file as a value for a tensor."""
        return FileSample(self.path, self.read())

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        """It can seek, also in a bucket."""
        try:
            with open(self.path, "rb") if self._bucket is None else _buffered(self) as file:
                yield file
        except OSError as error:
            if error.errno is None:  # a parser's complaint, which its caller words
                raise
            raise _unreadable(self.path, error) from error

    def children(self) -> list[tuple[Place, bool]]:
        """What lies directly in a folder, without hidden and system files, each with whether it is a folder."""
        if self._bucket is None:
            found = {entry.name: entry.is_dir() for entry in _entries(self.path)}
        else:
            keys = (key[len(self._key) :].lstrip("/").partition("/") for key in self._bucket.list(self._key))
            found = {name: bool(slash) for name, slash, _ in keys}
        start = self.path.removesuffix("/") + "/"
        return [
            (Place(start + name, self._bucket), is_folder) for name, is_folder in found.items() if not _is_hidden(name)
        ]

    def walk(self, skip: Skip = lambda name, reason: None) -> Iterator[tuple[str, Place]]:
        """The files at any depth with their relative paths, sorted by those. It holds one folder's names at a time."""
        if self._bucket is None:
            yield from _walk(self.path, "", (), skip, self._left_out())
            return
        left_out = f"{self._left_out()}/"
        for key, size in self._bucket.objects(self._key):
            relative = key[len(self._key) :].lstrip("/")
            if any(map(_is_hidden, relative.split("/"))):
                skip(relative, "hidden or system file")
            elif not f"{self.path}/{relative}".startswith(left_out):
                yield as_text(relative), Place(f"{self.path}/{relative}", self._bucket, (size, 0))

    def _left_out(self) -> str:
        return "\0"


class Source(Place):
    """What is to be imported. Every format looks at it in turn, so it remembers what they found."""

    def __init__(self, place: Place, target: str) -> None:
        super().__init__(place.path, place._bucket)
        self._target = target
        self.notes: dict[str, Any] = {}

    def children(self) -> list[tuple[Place, bool]]:
        if "children" not in self.notes:
            self.notes["children"] = [each for each in super().children() if each[0].path != self._target]
        return list(self.notes["children"])

    def _left_out(self) -> str:
        """The new dataset may lie within its source."""
        return os.path.realpath(self._target) if self.is_local else self._target


def as_text(name: str) -> str:
    """A file's name as it is typed in a query: macOS stores accents apart, and old archives are not UTF-8."""
    return name if name.isascii() else unicodedata.normalize("NFC", os.fsencode(name).decode(errors="backslashreplace"))


def _is_hidden(name: str) -> bool:
    return name[:1] == "." or name.lower() in _SYSTEM_NAMES


def _entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as listing:
            return sorted(listing, key=lambda entry: as_text(entry.name) + "/" * entry.is_dir())
    except OSError as error:
        raise _unreadable(error.filename or folder, error) from error


def _walk(
    folder: str, prefix: str, ancestors: tuple[str, ...], skip: Skip, left_out: str
) -> Iterator[tuple[str, Place]]:
    if (real := os.path.realpath(folder)) == left_out and prefix:
        return
    if real in ancestors:
        skip(prefix[:-1], "link to a folder above it")
        return
    if not (entries := _entries(folder)) and prefix:
        skip(prefix[:-1], "empty folder")
    for entry in entries:
        relative = prefix + as_text(entry.name)
        if _is_hidden(entry.name):
            skip(relative, "hidden or system file")
        elif entry.is_dir():
            yield from _walk(entry.path, f"{relative}/", (*ancestors, real), skip, left_out)
        elif entry.is_file() or not _is_special(entry.path):  # a broken link counts, so that an error names it
            yield relative, Place(entry.path)
        else:
            skip(relative, "not a regular file")


def _is_special(path: str) -> bool:
    """Reading a pipe would never end."""
    try:
        return not stat.S_ISREG(os.stat(path).st_mode)
    except OSError:
        return False


def _unreadable(path: str, error: Exception) -> StorageError:
    return StorageError(f"cannot read {path}: {getattr(error, 'strerror', error)}")


def _buffered(place: Place) -> BinaryIO:
    return io.BufferedReader(_Ranges(place), _READ_AHEAD)


class _Ranges(io.RawIOBase):
    def __init__(self, place: Place) -> None:
        self._place, self._position = place, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._place.size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        if 0 <= self._place.stamp[0] <= self._position:
            return 0
        data = self._place.read(self._position, self._position + len(buffer))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
