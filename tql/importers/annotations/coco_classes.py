"""The categories of several COCO files as one list of classes, and their keypoints as one tensor's."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any

from tql.importers.annotations.coco_files import CocoFile
from tql.importers.annotations.tensors import distinct_names


def classes_of(files: Mapping[str, CocoFile]) -> tuple[dict[str, dict[str, str]], dict[str, Any]]:
    """Each file's class names by category id, and all names in order with their first category id.

    Files may number their categories differently, so they share a class by its name.
    """
    names = {
        path: {
            key: key if record.get("name") is None else str(record["name"]) for key, record in file.categories.items()
        }
        for path, file in files.items()
    }
    repeated = {name for each in names.values() for name, count in Counter(each.values()).items() if count > 1}
    identities = {
        path: {key: (name, key if name in repeated else "") for key, name in each.items()}
        for path, each in names.items()
    }
    ids: dict[tuple[str, str], Any] = {}
    for path, file in files.items():
        for key in sorted(file.categories, key=lambda key: (0, int(key), "") if key.isdecimal() else (1, 0, key)):
            ids.setdefault(identities[path][key], file.categories[key]["id"])
    used = {identities[path].get(key) for path, file in files.items() for key in file.used_categories}
    distinct = dict(zip(ids, distinct_names(list(ids), {each for each in used if each}), strict=True))
    by_file = {path: {key: distinct[identity] for key, identity in each.items()} for path, each in identities.items()}
    return by_file, {distinct[identity]: number for identity, number in ids.items()}


def keypoint_options(files: Collection[CocoFile]) -> tuple[int, dict[str, Any]]:
    """The number of points, and the tensor's options. It has names only if all categories agree on them."""
    count = max(file.most_keypoints for file in files)
    posed = [each for file in files for each in file.categories.values() if each.get("keypoints")]
    names, skeleton = (posed[0]["keypoints"], posed[0].get("skeleton") or []) if posed else (None, [])
    if not isinstance(names, list) or len(names) < count or any(each["keypoints"] != names for each in posed):
        return count, {}
    try:
        first = 0 if any(0 in pair for pair in skeleton) else 1  # COCO counts from 1, but some tools do not
        pairs = [[int(a) - first, int(b) - first] for a, b in skeleton]
    except (TypeError, ValueError):
        pairs = []
    fits = all(0 <= end < len(names) for pair in pairs for end in pair)
    return len(names), {"keypoint_names": list(map(str, names)), "connections": pairs if pairs and fits else None}
