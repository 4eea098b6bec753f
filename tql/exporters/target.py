"""Where an export goes. Files are written to a new, hidden folder, and take their places once all are whole."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from tql.exporters.names import Names
from tql.storage.errors import StorageError
from tql.storage.lifecycle import is_dataset
from tql.storage.providers.provider import Provider
from tql.storage.store import Store

MANIFEST = ".tql-export"
"""Starts the name of a file that lists what an export has put in a folder, a name on each line."""
ONLY_FILE = "file"
_BUFFER_BYTES = 1 << 20


class Target(ABC):
    """One file, or a folder. No stored name ever meets what was there before, so none can follow a link out of it."""

    _staging: str

    def __init__(self, url: str, is_folder: bool, overwrite: bool) -> None:
        self.url, self.is_folder, self._overwrite = url, is_folder, overwrite
        self.names = Names()
        self._last_folder = ""

    def claim(self, *parts: str) -> str:
        """A safe and unused name for `open` or `write`. The parts are folders and then a file, and may be any text."""
        return self.names.claim(*parts)

    @contextmanager
    def open(self, name: str | None = None) -> Iterator[BinaryIO]:
        """A new file under a name from `claim`. If the target is one file, it takes no name."""
        with self._create(name, _BUFFER_BYTES) as file:
            yield file
        self._finished(name or ONLY_FILE)

    def write(self, name: str, data: bytes) -> None:
        with self._create(name, -1) as file:
            file.write(data)
        self._finished(name)

    def _create(self, name: str | None, buffer_bytes: int) -> BinaryIO:
        assert (name is not None) == self.is_folder
        if name is not None and any(part[:1] in ("", ".") for part in name.split("/")):
            raise ValueError(f"{name!r} is not a name from claim()")
        path = os.path.join(self._staging, name or ONLY_FILE)
        if (folder := os.path.dirname(path)) != self._last_folder:
            os.makedirs(folder, exist_ok=True)
            self._last_folder = folder
        return open(path, "xb", buffer_bytes)

    @contextmanager
    def writing(self) -> Iterator[None]:
        """What the block writes is in place when it ends. If it fails, the place is as it was."""
        try:
            try:
                self._begin()
                yield
                self._publish()
            except BaseException:
                with suppress(OSError, StorageError):  # the first error is the one to report
                    self._discard()
                raise
        except OSError as error:
            raise StorageError(f"cannot write {self.url}: {error.strerror or error}") from error

    @abstractmethod
    def _begin(self) -> None:
        """Refuse a place that may not be written, and make `_staging`."""

    @abstractmethod
    def _finished(self, name: str) -> None: ...

    @abstractmethod
    def _publish(self) -> None: ...

    @abstractmethod
    def _discard(self) -> None: ...

    def _check_replacing(self, above: Iterable[Provider], foreign: str | None = None) -> None:
        """`above` is the place and the folders that hold it. `foreign` is something in it that no export wrote."""
        for folder in above:
            with suppress(StorageError):  # whoever may write here need not be allowed to read there
                if not is_dataset(Store(folder, None)):
                    continue
                place = "is" if folder.url == self.url else f"lies in {folder.url}, which is"
                break
        else:
            if foreign is not None:
                message = f"{self.url} holds files that are not an export's, such as {foreign}"
                raise StorageError(message, hint="Choose a new or empty folder.")
            if not self._overwrite:
                raise self._exists()
            return
        raise StorageError(f"{self.url} {place} a dataset", hint="Choose another path.")

    def _exists(self) -> StorageError:
        return StorageError(f"{self.url} already exists", hint="Replace it with overwrite=True.")

    def _wrong_kind(self, found: str) -> StorageError:
        wanted = "a folder" if self.is_folder else "one file"
        return StorageError(f"{self.url} is {found}, and this export writes {wanted}", hint="Choose another path.")


def listed_in(manifest: bytes) -> list[str]:
    return manifest.decode(errors="replace").split("\n")[:-1]
