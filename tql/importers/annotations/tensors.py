"""The tensors that every importer of annotated images makes alike, so that the same queries work on each."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from tql.handles.arguments import check_flags
from tql.importers.format import CHANNELS, Option
from tql.importers.job import Job
from tql.storage.errors import check_limit

CATEGORY_IDS = "category_ids"
"""In the info of `labels`, what the source calls each class."""

MOST_CLASSES = 100_000
"""Of YOLO, where one number can stand for all below it."""
MOST_KEYPOINTS = 10_000
"""Every object gets room for as many as any has."""

OPTIONS = {
    "channels": CHANNELS,
    "images": Option(None, "The folder of images, if it is not found or lies outside the source."),
    "masks": Option(True, "Draw each object's polygons or run lengths as a mask.", bool),
}


def check_keypoints(count: int) -> None:
    check_limit(count, MOST_KEYPOINTS, "an object has {} keypoints")


def create_tensors(
    job: Job, present: Collection[str], classes: Mapping[str, Any], keypoints: Mapping[str, Any]
) -> tuple[str, ...]:
    """`images`, `paths` and those of `present`. `classes` has each name's id; `keypoints` has that tensor's options."""
    check_flags(masks=job.options["masks"])
    has_masks = "polygons" in present and job.options["masks"]
    kinds: dict[str, dict[str, Any]] = {
        "images": {"htype": "image", "channels": job.options["channels"]},
        "boxes": {"htype": "bbox"},
        "labels": {"htype": "class_label", "class_names": list(classes)},
        "masks": {"htype": "binary_mask"},
        "polygons": {"htype": "sequence[polygon]", "dimensions": 2, "ragged_items": True, "hidden": has_masks},
        "keypoints": {"htype": "keypoints", **keypoints},
        "iscrowd": {"dtype": "bool"},
        "scores": {"dtype": "float32"},
        "captions": {"htype": "text"},
        "split": {"htype": "text"},
        "paths": {"htype": "text", "hidden": True},
    }
    names = tuple(name for name in kinds if name in (*present, "images", "paths") or (name == "masks" and has_masks))
    for name in names:
        job.dataset.create_tensor(name, **kinds[name])
    if "labels" in names and list(classes.values()) != list(range(len(classes))):
        job.dataset["labels"].info[CATEGORY_IDS] = dict(classes)
    return names


def distinct_names(classes: Sequence[tuple[str, Any]], used: Collection[tuple[str, Any]]) -> list[str]:
    """Classes of one name get their ids behind it, so that no query silently finds only some of them.

    If just one of them has objects, it keeps the name.
    """
    namesakes: dict[str, list[tuple[str, Any]]] = {}
    for each in classes:
        namesakes.setdefault(each[0], []).append(each)
    names = []
    for name, number in classes:
        rivals = [each for each in namesakes[name] if each in used] or namesakes[name]
        unique = name if rivals == [(name, number)] else f"{name} ({number})"
        while unique != name and unique in namesakes:
            unique += "'"
        names.append(unique)
    return names
