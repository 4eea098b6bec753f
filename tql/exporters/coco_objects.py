"""A row's objects as COCO annotations. What still equals its source is written as it was, and the rest as it is now."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tql.importers.annotations.coco_rows import CocoObject, key_of, values_of
from tql.importers.annotations.frames import Frame
from tql.importers.annotations.segmentation import Runs, decimals_of, draw, runs_of
from tql.storage.columns.types import Array
from tql.storage.errors import SampleError

GEOMETRY = ("bbox", "segmentation", "keypoints")


class Annotation(NamedTuple):
    label: str
    source: CocoObject | None
    changes: dict[str, Any]
    """Keys of its records with their new values. None removes one."""
    is_posed: bool
    """Whether it has a keypoint that is labelled."""


def origins(now: Sequence[Sequence[Hashable]], before: Sequence[Sequence[Hashable]]) -> list[int | None]:
    """For each item, the one that it was: by the first of its keys that another has, or else by its place."""
    found, free = list[int | None]([None] * len(now)), dict.fromkeys(range(len(before)))
    for level in range(len(now[0]) if now else 0):
        waiting: dict[Hashable, list[int]] = {}
        for at in free:
            waiting.setdefault(before[at][level], []).append(at)
        unmatched = [at for at, origin in enumerate(found) if origin is None]
        for at in sorted(unmatched, key=lambda at: at not in waiting.get(now[at][level], ())):
            if twins := waiting.get(now[at][level]):
                found[at] = origin = at if at in twins else twins[0]
                twins.remove(origin)
                del free[origin]
    is_edited = len(now) == len(before)
    return [at if origin is None and is_edited and at in free else origin for at, origin in enumerate(found)]


@dataclass
class RowObjects:
    boxes: Array
    """x, y, width and height."""
    labels: Sequence[str]
    samples: Mapping[str, Any]
    """The row's other tensors that are not NULL, with the objects along the first axis."""
    hidden: frozenset[str]
    """Those of them that the view does not show, and that may therefore be out of date."""
    size: tuple[int, int]
    """The image's height and width."""
    sources: Sequence[CocoObject]
    frame: Frame
    is_other_image: bool

    def annotations(self) -> tuple[list[Annotation], bool]:
        """Also whether any coordinates have changed. All are then those of the upright image."""
        found = [self._annotation(at, self.is_other_image) for at in range(len(self.boxes))]
        has_moved = any(each.changes.get(key) for each in found for key in GEOMETRY)
        if has_moved and not self.frame.is_plain:
            found = [self._annotation(at, True) for at in range(len(self.boxes))]
        return found, has_moved or self.is_other_image

    @cached_property
    def _before(self) -> dict[str, Any]:
        """The samples as they were imported."""
        keypoints = self.samples["keypoints"].shape[1] if "keypoints" in self.samples else 0
        names = ["boxes", *(name for name in self.samples if name != "annotation_ids")]
        before = {name: values_of(self.sources, self.frame, name, keypoints) for name in names}
        return before | {"annotation_ids": [key_of(each.get("id")) for each in self.sources]}

    @cached_property
    def _origins(self) -> list[int | None]:
        """An object that has another class and lies elsewhere is a new one, though it took another's place."""

        def is_kept(at: int, slot: int) -> bool:
            one, other = self.boxes[at], self._before["boxes"][slot]
            has_overlap = (np.minimum(one[:2] + one[2:], other[:2] + other[2:]) >= np.maximum(one[:2], other[:2])).all()
            return bool(has_overlap) or self.labels[at] == self.sources[slot].label

        return [slot if slot is not None and is_kept(at, slot) else None for at, slot in enumerate(self._slots)]

    @cached_property
    def _slots(self) -> list[int | None]:
        def keys(boxes: Array, labels: Sequence[str]) -> list[tuple[Hashable, ...]]:
            corners = map(tuple, boxes.astype(np.float32).tolist())
            return [((box, label), box) for box, label in zip(corners, labels, strict=True)]

        return origins(
            keys(self.boxes, self.labels), keys(self._before["boxes"], [each.label for each in self.sources])
        )

    @cached_property
    def _unedited(self) -> set[str]:
        return {name for name, sample in self.samples.items() if self.sources and _same(sample, self._before[name])}

    @cached_property
    def _places(self) -> dict[str, Sequence[int | None]]:
        """Where each object is in each sample. One that was not edited follows the objects that it was made for."""
        places: dict[str, Sequence[int | None]] = {}
        for name, sample in self.samples.items():
            if name in self._unedited:
                places[name] = self._origins if name in self.hidden else self._slots
            elif len(sample) == len(self.boxes):
                places[name] = range(len(sample))
            elif name in self.hidden or not len(sample):
                places[name] = [None] * len(self.boxes)
            else:
                hint = f'Give each box one, or select the columns without "{name}".'
                raise SampleError(f'there are {len(self.boxes)} boxes, but "{name}" has {len(sample)}', hint=hint)
        return places

    def _now(self, name: str, at: int) -> Any:
        place = self._places[name][at] if name in self.samples else None
        return None if place is None else self.samples[name][place]

    def _is_unchanged(self, name: str, at: int) -> bool:
        origin, now = self._origins[at], self._now(name, at)
        if origin is None or now is None:
            return False
        return name in self._unedited or _same(now, self._before[name][origin])

    def _annotation(self, at: int, anew: bool) -> Annotation:
        """With `anew`, the source's coordinates no longer hold."""
        origin, box = self._origins[at], self.boxes[at]
        source = None if origin is None else self.sources[origin]
        has_moved = origin is None or not _same(box.astype(np.float32), self._before["boxes"][origin])
        changes: dict[str, Any] = {"bbox": box.tolist()} if anew or has_moved else {}
        outline, area = self._segmentation(at, source, anew, has_moved)
        if outline is not None:
            changes["segmentation"] = outline
        if area or ("bbox" in changes and not (outline is None and source and source.segmentation())):
            changes["area"] = area or round(float(box[2] * box[3]), 10)
        elif outline == [] and self._now("masks", at) is not None:
            changes["area"] = round(float(box[2] * box[3]), 10)
        for name, key in (("iscrowd", "iscrowd"), ("scores", "score"), ("area", "area"), ("annotation_ids", "id")):
            value = self._now(name, at)
            if value is not None and not self._is_unchanged(name, at) and (source or name not in self.hidden):
                changes[key] = value if key == "id" else _number(value)
        points = self._now("keypoints", at)
        if points is None or anew or not self._is_unchanged("keypoints", at):
            changes |= _keypoints(points) if points is not None or (source and source.get("keypoints")) else {}
        return Annotation(self.labels[at], source, changes, points is not None and bool(points.any()))

    def _segmentation(self, at: int, source: CocoObject | None, anew: bool, has_moved: bool) -> tuple[Any, float]:
        """As COCO spells it, with its area. It is None if the source's still holds."""
        if not anew and self._is_unchanged("masks", at):
            return None, 0
        polygons = [decimals_of(np.asarray(each)) for each in self._now("polygons", at) or ()]
        spelt = [each.reshape(-1).tolist() for each in polygons]
        if (mask := self._now("masks", at)) is not None:
            if mask.shape != self.size:
                message = (
                    f"the image is {self.size[1]} x {self.size[0]}, but its masks are {mask.shape[1]} x {mask.shape[0]}"
                )
                raise SampleError(message, hint="Resize them alike, or select the columns without the masks.")
            is_outlined = _same(draw([polygons], *self.size)[0], mask)
            return spelt if is_outlined else runs_of(mask) if mask.any() else [], int(mask.sum())
        if "polygons" in self.hidden or "polygons" not in self.samples:
            return [] if source is None or source.segmentation() else None, 0
        if source and self._is_unchanged("polygons", at):
            is_runs = isinstance(source.segmentation(), Runs)
            if not (anew or (is_runs and has_moved)):
                return None, 0
            if is_runs and not (has_moved or self.is_other_image):
                mask = values_of([source], self.frame, "masks")[0]
                return runs_of(mask), int(mask.sum())
        return spelt, _area_of(polygons)


def _area_of(polygons: Sequence[Array]) -> float:
    doubled = (each[:, 0] @ np.roll(each[:, 1], 1) - each[:, 1] @ np.roll(each[:, 0], 1) for each in polygons)
    return round(float(sum(map(abs, doubled))) / 2, 4)


def _keypoints(points: Array | None) -> dict[str, Any]:
    if points is None:
        return {"keypoints": None, "num_keypoints": None}
    points = decimals_of(points)
    if points.shape[1] == 2:
        points = np.column_stack([points, 2 * (points > 0).any(axis=1)])
    points[~np.isfinite(points).all(axis=1)] = 0
    spelt = [int(each) if each.is_integer() else each for each in points.reshape(-1).tolist()]
    return {"keypoints": spelt, "num_keypoints": int((points[:, 2] > 0).sum())}


def _number(value: Any) -> int | float | None:
    if isinstance(value, np.floating):
        return float(decimals_of(np.asarray(value))) if np.isfinite(value) else None
    return int(value)


def _same(one: Any, other: Any) -> bool:
    if isinstance(other, str):
        return key_of(one) == other
    if isinstance(other, list):
        return len(one) == len(other) and all(map(_same, one, other))
    return np.array_equal(one, other, equal_nan=np.asarray(other).dtype.kind == "f")
