"""A folder of images, audio, video or DICOM: with a subfolder for each class, splits above those, or a table."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import islice
from typing import Any

from tql.importers.folder_layout import Layout
from tql.importers.folder_metadata import Metadata, is_table, metadata_of
from tql.importers.format import Format, Option
from tql.importers.job import Item, Job
from tql.importers.media_kinds import IMAGES, KINDS, Kind
from tql.importers.places import Place, Skip, Source
from tql.importers.progress import progress_bar
from tql.storage.codecs.files import link
from tql.storage.errors import ArgumentError, StorageError

_FILES_TO_JUDGE_BY = 2000


def _is_folder(source: Any) -> bool:
    return isinstance(source, Source) and source.is_folder()


def _recognises(kind: Kind, source: Any) -> bool:
    """By the commonest kind among the first files. A folder with none is told that it has no images."""
    if not _is_folder(source):
        return False
    if "kind" not in source.notes:
        kinds = (next((each for each in KINDS[::-1] if each.has(file)), None) for _, file in source.walk())
        counts = Counter(islice(filter(None, kinds), _FILES_TO_JUDGE_BY))
        source.notes["kind"] = max(KINDS, key=counts.__getitem__) if counts else IMAGES
    return source.notes["kind"] is kind


def _load(kind: Kind, job: Job) -> None:
    dataset, is_linked = job.dataset, job.options["link"]
    if not isinstance(is_linked, bool):
        raise ArgumentError(f"link is True or False, not {is_linked!r}")
    options = {"image": {"channels": job.options.get("channels")}, "dicom": {"all_axes": True}}.get(kind.htype, {})
    dataset.create_tensor(kind.tensor, htype=f"link[{kind.htype}]" if is_linked else kind.htype, **options)
    layout, tables = _surveyed(kind, job)
    metadata = metadata_of(job, tables, (path for path, _ in _files(kind, job.source)), kind.tensor)
    classes = [] if "labels" in metadata.columns or (metadata.tables and len(layout.classes) == 1) else layout.classes
    if classes:
        dataset.create_tensor("labels", htype="class_label", class_names=classes)
    if layout.has_splits and "split" not in metadata.columns:
        dataset.create_tensor("split", htype="text")
    metadata.create_tensors()
    dataset.create_tensor("paths", htype="text", hidden=True)
    items = _items(kind, job, layout, {name: at for at, name in enumerate(classes)}, metadata)
    job.add(items, partial(_linked_row if is_linked else _row, kind.tensor), layout.files, kind.plural.split()[-1])
    metadata.fill()


def _surveyed(kind: Kind, job: Job) -> tuple[Layout, dict[str, Place]]:
    """The folders are walked twice, so that the names of all files are never held at once."""
    folders, tables = Counter[str](), {}
    with progress_bar("Listing", None, "files", job.progress) as advance:
        for count, (path, file) in enumerate(job.source.walk(), 1):
            if kind.has(file):
                folders[path.rpartition("/")[0]] += 1
            elif path.count("/") < 2 and is_table(path):
                tables[path] = file
            if not count % 1000:
                advance(1000)
    if not folders:
        hint = f"Expected files such as cat/1{kind.endings[0]}, ending in {', '.join(kind.endings)}."
        raise ArgumentError(f"no {kind.plural} in {job.source}", hint=hint)
    return Layout(folders), tables


def _files(kind: Kind, folder: Place, skip: Skip = lambda name, reason: None) -> Iterator[tuple[str, Place]]:
    for path, file in folder.walk(skip):
        if kind.has(file):
            yield path, file
        else:
            skip(path, f"not {kind.one} of a supported format")


def _items(kind: Kind, job: Job, layout: Layout, ids: Mapping[str, int], metadata: Metadata) -> Iterator[Item]:
    def skip(path: str, reason: str) -> None:
        if path not in metadata.tables:
            job.skip(path, 'a table that metadata="..." could join to the files' if is_table(path) else reason)

    has_split, last = layout.has_splits and "split" not in metadata.columns, None
    for path, file in _files(kind, job.source, skip):
        if (folder := path.rpartition("/")[0]) != last:
            last, is_astray, (split, label) = folder, layout.is_astray(folder), layout.split_and_class(folder)
            if ids and label and label not in ids:
                raise StorageError(f"{job.source / folder} got its first file during the import", hint="Run it again.")
            common = ({"labels": ids[label]} if ids and label else {}) | ({"split": split} if has_split else {})
        if is_astray and path not in metadata.rows:
            job.skip(path, "outside the class folders")
        else:
            yield Item(path, (file, {**common, "paths": path}), (file,))


def _row(tensor: str, data: tuple[Place, dict[str, Any]]) -> dict[str, Any]:
    return {tensor: data[0].sample(), **data[1]}


def _linked_row(tensor: str, data: tuple[Place, dict[str, Any]]) -> dict[str, Any]:
    return {tensor: link(data[0].path), **data[1]}


_OPTIONS = {
    "metadata": Option(None, "A table with a row for each file, if it is not named metadata.csv or the like."),
    "link": Option(False, "Leave the files where they are, and store links to them.", bool),
}
_CHANNELS = Option(3, "Read images as gray (1), RGB (3, the default) or RGBA (4).", int)

FORMATS = tuple(
    Format(
        f"{kind.htype}_folder",
        takes=f"a folder of {kind.plural}",
        recognises=partial(_recognises, kind),
        load=partial(_load, kind),
        options=_OPTIONS | ({"channels": _CHANNELS} if kind is IMAGES else {}),
        accepts=_is_folder,
    )
    for kind in KINDS
)
