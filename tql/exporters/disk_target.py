"""An export to a local path. It is put in place by renaming."""

from __future__ import annotations

import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from tql.exporters.target import MANIFEST, ONLY_FILE, Target, listed_in
from tql.storage.ids import new_id
from tql.storage.providers.local import LocalProvider
from tql.storage.providers.provider import UNFINISHED

_NAMES_AT_ONCE = 4096


class DiskTarget(Target):
    def __init__(self, path: str, is_folder: bool, overwrite: bool) -> None:
        super().__init__(os.path.realpath(path) if is_folder else path, is_folder, overwrite)
        self._staging, self._new_folders, self._unlisted = "", list[Path](), list[str]()

    def _begin(self) -> None:
        self._check()
        # A folder that exists stays, since it may be a mount or the working directory.
        home = Path(self.url) if self.is_folder and os.path.isdir(self.url) else Path(self.url).parent
        self._new_folders = [folder for folder in (home, *home.parents) if not os.path.lexists(folder)]
        self._staging = os.path.join(home, UNFINISHED + new_id())
        os.makedirs(self._staging)

    def _check(self) -> None:
        if not os.path.lexists(self.url):
            return
        mode, parents = os.lstat(self.url).st_mode, Path(os.path.realpath(self.url)).parents
        if not (stat.S_ISDIR if self.is_folder else stat.S_ISREG)(mode):
            kinds = {stat.S_IFDIR: "a folder", stat.S_IFREG: "a file", stat.S_IFLNK: "a link"}
            raise self._wrong_kind(kinds.get(stat.S_IFMT(mode), "a device or a pipe"))
        above = [LocalProvider(str(folder)) for folder in ([self.url] if self.is_folder else []) + [*parents]]
        if not self.is_folder:
            self._check_replacing(above)
        elif _entries(self.url):
            manifests = Path(self.url).glob(f"{MANIFEST}*")
            listed = {name for path in manifests if path.is_file() for name in listed_in(path.read_bytes())}
            self._check_replacing(above, next(_unlisted(self.url, "", listed), None))

    def _finished(self, name: str) -> None:
        self._unlisted.append(name)
        if len(self._unlisted) >= _NAMES_AT_ONCE:
            self._extend_manifest()

    def _extend_manifest(self) -> None:
        with open(os.path.join(self._staging, MANIFEST), "ab") as file:
            file.write("".join(f"{name}\n" for name in self._unlisted).encode())
        self._unlisted.clear()

    def _publish(self) -> None:
        self._check()  # again, for what has appeared meanwhile
        if not self.is_folder:
            self._publish_file(os.path.join(self._staging, ONLY_FILE))
            return
        self._extend_manifest()
        if os.path.dirname(self._staging) == self.url:
            self._swap_entries()
        else:
            os.rename(self._staging, self.url)

    def _publish_file(self, path: str) -> None:
        with suppress(FileNotFoundError):
            shutil.copymode(self.url, path)  # a private file stays private
            with open(path, "rb") as file:  # or a crash could leave neither the old bytes nor the new
                os.fsync(file.fileno())
        os.replace(path, self.url)
        os.rmdir(self._staging)

    def _swap_entries(self) -> None:
        old = os.path.join(self.url, UNFINISHED + new_id())
        # The manifest leaves last and comes first, so that whatever a kill leaves can be replaced.
        moves = [(self.url, old, name) for name in reversed(_entries(self.url))]
        moves += [(self._staging, self.url, name) for name in _entries(self._staging)]
        done = []
        os.mkdir(old)
        try:
            for source, target, name in moves:
                done.append((source, target, name))
                os.rename(os.path.join(source, name), os.path.join(target, name))
        except BaseException:
            for source, target, name in reversed(done):
                if not os.path.lexists(os.path.join(source, name)):
                    os.rename(os.path.join(target, name), os.path.join(source, name))
            os.rmdir(old)
            raise
        shutil.rmtree(old)
        os.rmdir(self._staging)

    def _discard(self) -> None:
        shutil.rmtree(self._staging, ignore_errors=True)
        for folder in self._new_folders:
            with suppress(OSError):
                folder.rmdir()


def _entries(folder: str) -> list[str]:
    """The manifest first. Other hidden ones, such as .git, are left alone, as no export writes any."""
    names = os.listdir(folder)
    return [name for name in names if name.startswith(MANIFEST)] + [name for name in names if name[0] != "."]


def _unlisted(root: str, prefix: str, listed: set[str]) -> Iterator[str]:
    with os.scandir(os.path.join(root, prefix)) as entries:
        for entry in entries:
            if not prefix and entry.name[0] == "." and (entry.is_file() or not entry.name.startswith(MANIFEST)):
                continue
            if entry.is_dir(follow_symlinks=False):
                yield from _unlisted(root, f"{prefix}{entry.name}/", listed)
            elif prefix + entry.name not in listed or not entry.is_file(follow_symlinks=False):
                yield prefix + entry.name
