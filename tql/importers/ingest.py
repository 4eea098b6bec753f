"""`tql.ingest`: choose the format, check its options, and commit all of the source or none of it."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from tql.handles import opening
from tql.handles.arguments import check_flags
from tql.handles.dataset import Dataset
from tql.importers import annotations as annotated
from tql.importers import tables, text_tables, webdataset
from tql.importers.format import Format
from tql.importers.image_folder import IMAGE_FOLDER
from tql.importers.job import Job
from tql.importers.places import Place
from tql.storage.building import building
from tql.storage.errors import ArgumentError, UnsupportedError, suggest
from tql.storage.lifecycle import StorageOptions, store_at

FORMATS = {
    each.name: each
    for each in (*annotated.FORMATS, *webdataset.FORMATS, *text_tables.FORMATS, *tables.FORMATS, IMAGE_FOLDER)
}
"""In the order in which they are tried."""

_MOST_SKIPPED_NAMED = 5


def ingest(
    source: Any,
    url: str | os.PathLike[str],
    *,
    format: str | None = None,
    overwrite: bool = False,
    storage_options: StorageOptions = None,
    progress: bool | None = None,
    on_error: str = "raise",
    **options: Any,
) -> Dataset:
    """A committed dataset from a folder of images, an Arrow table or stream, or a DataFrame.

    A folder takes the options `channels` and `verify`; a table takes `columns` and `tensors`.
    If the import fails, `url` stays as it was. What is left out is named in a warning.
    """
    check_flags(overwrite=overwrite)
    if not isinstance(progress, bool | None):
        raise ArgumentError(f"progress is True, False or None, not {progress!r}")
    if isinstance(source, str | os.PathLike):
        source = _existing_place(source, storage_options)
    chosen = _choose_format(source, format)
    for option in options:
        if option not in chosen.options:
            hint = suggest(option, [*chosen.options, "format", "overwrite", "storage_options", "progress"], "options")
            raise ArgumentError(f'the format {chosen.name} has no option "{option}"', hint=hint)
    with building(store_at(url, storage_options), overwrite, f"Ingest {chosen.takes}") as transaction:
        options = {name: each.default for name, each in chosen.options.items()} | options
        job = Job(source, Dataset(transaction), options, storage_options, progress, on_error)
        chosen.load(job)
    if job.skipped:
        warnings.warn(_describe_skipped(job.skipped), stacklevel=2)
    return opening.open(url, storage_options=storage_options)


def _existing_place(source: str | os.PathLike[str], storage_options: StorageOptions) -> Place:
    place = Place.at(source, storage_options)
    if not (place.is_file() or place.is_folder()):
        place.read(0, 1)
    return place


def _choose_format(source: Any, name: str | None) -> Format:
    if name is not None and not (isinstance(name, str) and name in FORMATS):
        raise ArgumentError(f'no format named "{name}"', hint=suggest(str(name), FORMATS, "formats"))
    candidates = list(FORMATS.values()) if name is None else [FORMATS[name]]
    for candidate in candidates:
        if ((name and candidate.accepts) or candidate.recognises)(source):
            return candidate
    if isinstance(source, Place):
        described = f"the {'folder' if source.is_folder() else 'file'} {source}"
    else:
        described = f"a value of type {type(source).__name__}"
    if name is not None:
        raise ArgumentError(f"the format {name} takes {FORMATS[name].takes}, not {described}")
    hint = f"tql.ingest takes {', or '.join(each.takes for each in candidates)}."
    raise UnsupportedError(f"cannot ingest {described}", hint=hint)


def _describe_skipped(skipped: Mapping[str, Sequence[str]]) -> str:
    lines = []
    for reason, names in skipped.items():
        rest = len(names) - _MOST_SKIPPED_NAMED
        listed = ", ".join(map(repr, names[:_MOST_SKIPPED_NAMED])) + (f" and {rest:,} more" if rest > 0 else "")
        lines.append(f"skipped {len(names):,} ({reason}): {listed}")
    return "\n".join(lines)
