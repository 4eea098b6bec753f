"""The tars that a source names: one, those of a folder, or those of a glob or a range such as {000..009}."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from tql.federation.files import files_at, is_glob
from tql.importers.job import Job
from tql.importers.places import Place
from tql.importers.tar_fields import kind_of
from tql.storage.errors import ArgumentError, StorageError

_ENDINGS = (".tar", ".tar.gz", ".tgz")
_NOTES = (".json", ".md", ".txt", ".idx", ".yaml", ".yml")
_BRACES = re.compile(r"\{(?:(\d+)\.\.(\d+)|([^{}]*,[^{}]*))\}")
_FILES_TO_JUDGE_BY = 300
_MOST_SHARDS = 1_000_000


def is_tar(path: str) -> bool:
    return path.lower().endswith(_ENDINGS)


def names_shards(source: Any) -> bool:
    """A folder counts if tars are its data: img2dataset puts a table beside each, and a photo rules it out."""
    if not isinstance(source, Place):
        return False
    if not source.is_folder():
        return is_tar(source.path)
    paths = [path for path, _ in islice(source.walk(), _FILES_TO_JUDGE_BY)]
    tars = {_stem(path) for path in paths if is_tar(path)}
    others = [path.lower() for path in paths if _stem(path) not in tars and not path.lower().endswith(_NOTES)]
    return len(tars) > len(others) and all(kind_of(path) == "bytes" for path in others)


def shards_of(job: Job) -> list[tuple[str, Place]]:
    """Each with its path below what all have in common."""
    source: Place = job.source

    def skip(path: str, reason: str) -> None:
        if not path.startswith(".tql-export"):
            job.skip(path, reason)

    if source.is_file():
        return [(source.name, source)]
    if source.is_folder():
        shards = []
        for path, file in source.walk(skip):
            shards.append((path, file)) if is_tar(path) else skip(path, "not a tar")
        if not shards:
            raise ArgumentError(f"no tars in {source}", hint=f"Expected files that end in {', '.join(_ENDINGS)}.")
        return shards
    patterns = list(islice(_expanded(source.path), _MOST_SHARDS + 1))
    if len(patterns) > _MOST_SHARDS:
        raise ArgumentError(f"{source} names more than {_MOST_SHARDS:,} files")
    paths = [path for each in patterns for path in _matching(each, job)]
    common = posixpath.commonprefix([path[: path.rfind("/") + 1] for path in paths]).rpartition("/")[0]
    folder = Place.at(common or "/", job.storage_options)
    shards = [(path[len(common) + 1 :], folder / path[len(common) + 1 :]) for path in paths]
    for _, shard in shards:
        if not shard.is_file():
            raise StorageError(f"{shard} does not exist", hint="Check the range, or use * for whichever are there.")
    return shards


def _stem(path: str) -> str:
    return re.sub(r"\.[^/]*\Z", "", path)


def _matching(pattern: str, job: Job) -> list[str]:
    return [file.path for file in files_at(pattern, job.storage_options)] if is_glob(pattern) else [pattern]


def _expanded(pattern: str) -> Iterator[str]:
    """As a shell does it: {08..10} keeps its width, and {a,b} gives each."""
    if (found := _BRACES.search(pattern)) is None:
        yield pattern
        return
    first, last, listed = found.groups()
    if listed is None:
        width, step = max(len(each) * each.startswith("0") for each in (first, last)), 1 - 2 * (int(first) > int(last))
        choices: Any = (f"{number:0{width}}" for number in range(int(first), int(last) + step, step))
    for choice in choices if listed is None else listed.split(","):
        for rest in _expanded(pattern[found.end() :]):
            yield pattern[: found.start()] + choice + rest
