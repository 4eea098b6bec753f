"""A folder of images with one subfolder for each class, and perhaps a level of splits above those."""

from __future__ import annotations

import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from tql.engine.execution.pool import ordered_map, temporary_pool
from tql.engine.execution.settings import thread_count
from tql.importers.format import Format, Option
from tql.importers.job import Job
from tql.importers.places import Place
from tql.importers.progress import progress_bar
from tql.storage.codecs import images
from tql.storage.codecs.files import FileSample, read
from tql.storage.errors import ArgumentError, SampleError, StorageError

_ENDINGS = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff")
_SIGNATURE = re.compile(rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF....WEBP", re.DOTALL)
_SYSTEM_NAMES = {"thumbs.db", "desktop.ini", "__macosx", "@eadir", "$recycle.bin"}
_SPLIT = re.compile(r"(train|training|val|valid|validation|dev|eval|test|testing)\d*", re.IGNORECASE)
_FILES_AT_ONCE = 16

_Parts = tuple[str, ...]
"""A path from the source folder, as its names."""


@dataclass(frozen=True, slots=True)
class _Row:
    parts: _Parts
    split: str | None
    label: str | None


def _load(job: Job) -> None:
    dataset, channels, verify = job.dataset, job.options["channels"], job.options["verify"]
    if not isinstance(verify, bool):
        raise ArgumentError(f"verify is True or False, not {verify!r}")
    dataset.create_tensor("images", htype="image", channels=channels)
    rows = _rows_of(job, _find_images(job))
    class_ids = {name: index for index, name in enumerate(sorted({row.label for row in rows if row.label}))}
    if class_ids:
        dataset.create_tensor("labels", htype="class_label", class_names=list(class_ids))
    if rows[0].split is not None:
        dataset.create_tensor("split", htype="text")
    dataset.create_tensor("paths", htype="text", hidden=True)
    names = [*dataset.columns, "paths"]

    groups = [rows[start : start + _FILES_AT_ONCE] for start in range(0, len(rows), _FILES_AT_ONCE)]
    read_group = partial(_read_files, job.source.path, channels if verify else None)
    with (
        temporary_pool(thread_count(), "tql-ingest") as pool,
        progress_bar("Ingesting", len(rows), "images", job.progress) as advance,
    ):
        for group, files in zip(groups, ordered_map(pool, read_group, groups, thread_count() + 1), strict=True):
            for row, file in zip(group, files, strict=True):
                values = {
                    "images": file,
                    "labels": class_ids[row.label] if row.label else None,
                    "split": row.split,
                    "paths": _as_text("/".join(row.parts)),
                }
                dataset.append({name: values[name] for name in names})
            advance(len(group))


def _read_files(root: str, decoded_channels: int | None, rows: Sequence[_Row]) -> list[FileSample]:
    files = [read(os.path.join(root, *row.parts)) for row in rows]
    if decoded_channels is not None:
        # A file that was cut short has a good header, and would otherwise fail in the middle of an epoch.
        for file in files:
            try:
                sample = images.inspect(file.data, decoded_channels)
                images.decode_into(file.data, sample.hint, np.empty(sample.shape, np.uint8))
            except SampleError as error:
                error.hint = "Repair or remove the file. Nothing was imported."
                raise error.within(file.path) from error.__cause__
    return files


def _find_images(job: Job) -> list[_Parts]:
    found = []
    with progress_bar("Listing", None, "images", job.progress) as advance:
        for parts in _walk(job, (), ()):
            found.append(parts)
            advance(1)
    if not found:
        raise ArgumentError(
            f"no images in {job.source.path}",
            hint=f"Expected files such as cat/1.jpg and dog/2.png, ending in {', '.join(_ENDINGS)}.",
        )
    return found


def _walk(job: Job, parts: _Parts, ancestors: tuple[str, ...]) -> Iterator[_Parts]:
    folder = os.path.join(job.source.path, *parts)
    real = os.path.realpath(folder)
    if parts and real == os.path.realpath(job.dataset.url):
        return
    if real in ancestors:
        job.skip("/".join(parts), "link to a folder above it")
        return
    try:
        with os.scandir(folder) as listing:
            entries = sorted(listing, key=lambda entry: _as_text(entry.name))
        if parts and not entries:
            job.skip("/".join(parts), "empty folder")
        for entry in entries:
            path = (*parts, entry.name)
            if entry.name.startswith(".") or entry.name.casefold() in _SYSTEM_NAMES:
                job.skip("/".join(path), "hidden or system file")
            elif entry.is_dir():
                yield from _walk(job, path, (*ancestors, real))
            elif _is_image(entry):
                yield path
            else:
                job.skip("/".join(path), "not an image of a supported format")
    except OSError as error:
        raise StorageError(f"cannot read {error.filename or folder}: {error.strerror}") from error


def _is_image(entry: os.DirEntry[str]) -> bool:
    if entry.name.lower().endswith(_ENDINGS):
        # A broken link counts, so that it is named in an error. Reading a pipe would never end.
        return entry.is_file() or not os.path.exists(entry.path)
    if "." in entry.name or not entry.is_file():
        return False
    with open(entry.path, "rb") as file:
        return _SIGNATURE.match(file.read(12)) is not None


def _rows_of(job: Job, found: Sequence[_Parts]) -> list[_Row]:
    depth = int(_has_splits(found))
    parents_of_classes = {parts[:depth] for parts in found if len(parts) > depth + 1}
    rows = []
    for parts in found:
        in_class = len(parts) > depth + 1
        if len(parts) <= depth or (not in_class and parts[:depth] in parents_of_classes):
            job.skip("/".join(parts), "image outside the class folders")
        else:
            rows.append(
                _Row(parts, _as_text(parts[0]) if depth else None, _as_text(parts[depth]) if in_class else None)
            )
    return rows


def _has_splits(found: Sequence[_Parts]) -> bool:
    """One folder named "train" among others is a class, as it is in COCO and CIFAR-100."""
    folders = {parts[0] for parts in found if len(parts) > 1}
    splits = {name for name in folders if _SPLIT.fullmatch(name)}
    with_classes = {parts[0] for parts in found if len(parts) > 2}
    return bool(splits) and (splits == folders or len(splits & with_classes) > 1)


def _as_text(name: str) -> str:
    """A file's name as it is typed in a query: macOS stores accents apart, and old archives are not UTF-8."""
    return name if name.isascii() else unicodedata.normalize("NFC", os.fsencode(name).decode(errors="backslashreplace"))


IMAGE_FOLDER = Format(
    "image_folder",
    takes="a folder of images",
    recognises=lambda source: isinstance(source, Place) and source.is_folder(),
    load=_load,
    options={"channels": Option(3, "", int), "verify": Option(True, "", bool)},
)
