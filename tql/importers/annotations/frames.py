"""The picture in which annotations were drawn, and how they get from there to the upright image."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tql.storage.columns.encoded import EncodedSample
from tql.storage.columns.types import Array
from tql.storage.errors import SampleError

COORDINATES = ("upright", "stored", "stated")
_MIRRORED = ((2, 3, 6, 7), (3, 4, 7, 8))
"""For x and for y, the EXIF codes that reverse it, after those from 5 on have swapped the two."""


class Frame(NamedTuple):
    width: int
    height: int
    turn: int
    """The EXIF code that makes it upright."""
    image_width: int
    image_height: int

    @property
    def is_plain(self) -> bool:
        return self.turn == 1 and self[:2] == self[3:]

    def points(self, points: Array) -> Array:
        """x and y are along the last axis."""
        if self.is_plain:
            return points
        order, size = [1, 0] if self.turn >= 5 else [0, 1], np.array(self[3:])
        moved = points[..., order] * (size / np.array(self[:2])[order])
        return np.where([self.turn in codes for codes in _MIRRORED], size - moved, moved)

    def boxes(self, boxes: Array) -> Array:
        if self.is_plain:
            return boxes
        one, other = self.points(boxes[:, :2]), self.points(boxes[:, :2] + boxes[:, 2:])
        return np.hstack([np.minimum(one, other), np.abs(other - one)])

    def masks(self, masks: Array) -> Array:
        """Of (objects, height, width). They are scaled by the nearest pixel."""
        masks = masks.swapaxes(1, 2) if self.turn >= 5 else masks
        for axis, length, codes in zip((2, 1), self[3:], _MIRRORED, strict=True):
            if masks.shape[axis] != length:
                masks = masks.take(((np.arange(length) + 0.5) * masks.shape[axis] / length).astype(int), axis)
            masks = np.flip(masks, axis) if self.turn in codes else masks
        return masks


def frame_of(image: EncodedSample, stated: tuple[int, int] | None, coordinates: str | None) -> tuple[Frame, bool]:
    """Also whether that is a guess, since a turned image has the stated size either way, or none is stated."""
    upright = image.shape[1], image.shape[0]
    stored = upright[::-1] if image.hint >= 5 else upright
    if coordinates == "stored" or (coordinates != "upright" and stated == stored != upright):
        return Frame(*stored, image.hint, *upright), False
    if coordinates == "upright" or stated is None or stated == upright:
        return Frame(*upright, 1, *upright), coordinates != "upright" and image.hint != 1 and stated in (None, stored)
    if coordinates == "stated":
        is_wide = stated[0] > stated[1]
        as_stored, as_upright = is_wide == (stored[0] > stored[1]), is_wide == (upright[0] > upright[1])
        turn = image.hint if as_stored and not as_upright else 1
        return Frame(*stated, turn, *upright), image.hint != 1 and as_stored == as_upright
    raise SampleError(
        f"the image is {upright[0]} x {upright[1]}, but its annotations state {stated[0]} x {stated[1]}",
        hint='If it was resized later, coordinates="stated" scales them. If only the size is wrong, pass '
        'coordinates="upright".',
    )
