"""The tars that a source names: one, those of a folder, or those of a glob or a range such as {000..009}."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from tql.importers.globs import files_named_by, is_pattern
from tql.importers.job import Job
from tql.importers.places import Place
from tql.importers.tables.table_files import Found
from tql.importers.tar_fields import kind_of
from tql.storage.errors import ArgumentError, StorageError

_ENDINGS = (".tar", ".tar.gz", ".tgz")
_NOTES = (".json", ".md", ".txt", ".idx", ".yaml", ".yml")
_BRACES = re.compile(r"\{(?:(\d+)\.\.(\d+)|([^{}]*,[^{}]*))\}")
_FILES_TO_JUDGE_BY = 300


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


def shards_of(job: Job) -> list[Found]:
    source: Place = job.source
    if source.is_file():
        return [Found(source.name, source)]
    if source.is_folder() or not _BRACES.search(source.path):
        found = files_named_by(source, job.skip)
    else:
        found = _in_braces(source)
    shards = []
    for path, file in found:
        if is_tar(path):
            shards.append(Found(path, file))
        else:
            job.skip(path, "not a tar")
    if not shards:
        raise ArgumentError(f"no tars at {source}", hint=f"Expected files that end in {', '.join(_ENDINGS)}.")
    return shards


def _in_braces(source: Place) -> Iterator[tuple[str, Place]]:
    """Each with its path from the last folder before a brace."""
    pattern = source.path[source.path.rfind("/", 0, source.path.index("{")) + 1 :]
    folder = source / "/".join([".."] * len(pattern.split("/")))
    for path in _expanded(pattern):
        if not ((place := folder / path).is_file() or is_pattern(place)):
            raise StorageError(f"{place} does not exist", hint="Check the range, or use * for whichever are there.")
        for _, file in files_named_by(place):
            yield file.path[len(folder.path) :].lstrip("/"), file


def _stem(path: str) -> str:
    return re.sub(r"\.[^/]*\Z", "", path)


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
