"""Stored text as the names of files: inside their folder, and apart from each other on any file system."""

from __future__ import annotations

import re
import unicodedata

from xxhash import xxh3_64_intdigest

# Separators, control codes, a drive's colon, and the dot that makes ".." or a hidden file.
_UNSAFE = re.compile(r"[/\\\x00-\x1f\x7f\ud800-\udfff]|(?<=\A[A-Za-z]):|\A\.")
_ENDING = re.compile(r"\.[A-Za-z0-9]{1,8}\Z")
_LONGEST_PART = 240  # bytes, of a file system's 255, which leaves room for a number
_LONGEST_PATH = 760  # of an object store's 1,024
_MOST_NAMED = 3


class Names:
    """It remembers a hash of each file's name, and each folder."""

    def __init__(self) -> None:
        self._taken: set[int] = set()
        self._folders: dict[tuple[str, str], str] = {}
        self._last_numbers: dict[int, int] = {}
        self._changed, self._examples = 0, list[str]()

    def claim(self, *parts: str) -> str:
        """A new file's path, from the names of its folders and its own. It is changed only if it must be."""
        folder, room = "", _LONGEST_PATH - _LONGEST_PART
        for part in parts[:-1]:
            if len(folder.encode()) + len(safe_part(part).encode()) > room:
                break
            if (folder, part) not in self._folders:
                self._folders[folder, part] = self._unused(folder, safe_part(part)) + "/"
            folder = self._folders[folder, part]
        path = self._unused(folder, safe_part(parts[-1]))
        if tuple(path.split("/")) != parts:
            self._changed += 1
            if len(self._examples) < _MOST_NAMED:
                self._examples.append(f"{'/'.join(parts)[:100]!r} as {path[:100]!r}")
        return path

    def notes(self) -> list[str]:
        what = f"{self._changed:,} unsafe or repeated name{'s' * (self._changed != 1)}"
        return [f"changed {what}: wrote {', '.join(self._examples)}"] if self._changed else []

    def _unused(self, folder: str, part: str) -> str:
        path = folder + part
        first = mark = _mark_of(path)
        while mark in self._taken:
            number = self._last_numbers[first] = self._last_numbers.get(first, 1) + 1
            stem, ending = split_ending(part)
            mark = _mark_of(path := f"{folder}{stem}_{number}{ending}")
        self._taken.add(mark)
        return path


def safe_part(name: str) -> str:
    name = _UNSAFE.sub("_", name) or "_"
    if len(name.encode()) <= _LONGEST_PART:
        return name
    stem, ending = split_ending(name)
    return stem.encode()[: _LONGEST_PART - len(ending)].decode(errors="ignore") + ending


def split_ending(name: str) -> tuple[str, str]:
    return (name[: found.start()], found[0]) if (found := _ENDING.search(name)) else (name, "")


def _mark_of(path: str) -> int:
    """macOS and Windows take names for the same that differ in case, or in how an accent is spelt."""
    return xxh3_64_intdigest(unicodedata.normalize("NFD", path).casefold().encode())
