"""The work on one image's pixels. Pillow does what it can, as it releases the GIL."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image

from tql.storage.columns.types import Array

Resampler = Callable[[Array, Array], None]
"""Fills its second argument, whose shape says what is wanted, from the first."""

_BILINEAR = Image.Resampling.BILINEAR


def crop(image: Array, output: Array) -> None:
    output[...] = image


def window_of(image: Array, window: Array) -> Array:
    """Zeros where it reaches beyond the image."""
    x, y, width, height = window.tolist()
    part = image[max(y, 0) : y + height, max(x, 0) : x + width]
    if part.shape[:2] == (height, width):
        return part
    padded = np.zeros((height, width, *image.shape[2:]), image.dtype)
    padded[max(-y, 0) :, max(-x, 0) :][: part.shape[0], : part.shape[1]] = part
    return padded


def nearest(image: Array, output: Array) -> None:
    rows, columns = map(_nearest_positions, image.shape[:2], output.shape[:2])
    output[...] = image.take(rows, axis=0).take(columns, axis=1)


@functools.lru_cache(maxsize=1024)
def _nearest_positions(length: int, wanted: int) -> Array:
    """Pillow chooses them, so that its ties are ours, whatever the type of the pixels."""
    positions = Image.fromarray(np.arange(length, dtype=np.int32)[None])
    return np.asarray(positions.resize((wanted, 1), Image.Resampling.NEAREST))[0]


def bilinear_with_alpha(image: Array, output: Array) -> None:
    """In 8-bit RGBA, a transparent pixel lends its neighbours no colour."""
    if image.shape[2:] == (4,):
        output[...] = _by_pillow(image, output)
    else:
        bilinear(image, output)


def bilinear(image: Array, output: Array) -> None:
    """Each channel apart. When shrinking, the filter widens to take in every pixel."""
    if image.shape == output.shape:
        output[...] = image
    elif image.dtype == np.uint8 and image.shape[2:] == (3,):
        output[...] = _by_pillow(image, output)
    elif image.ndim == 3:
        for channel in range(image.shape[2]):
            bilinear(image[:, :, channel], output[:, :, channel])
    elif image.dtype == np.uint8:
        output[...] = _by_pillow(image, output)
    elif np.can_cast(image.dtype, np.float32):
        output[...] = _rounded(_by_pillow(image.astype(np.float32), output), output.dtype)
    else:  # Pillow has nothing that is this precise
        output[...] = _rounded(_stretched(_stretched(image.T, output.shape[1]).T, output.shape[0]), output.dtype)


def _by_pillow(image: Array, output: Array) -> Array:
    return np.asarray(Image.fromarray(image).resize((output.shape[1], output.shape[0]), _BILINEAR))


def _stretched(plane: Array, wanted: int) -> Array:
    """Along the first axis, with Pillow's triangular filter, in float64."""
    step = len(plane) / wanted
    centres, reach = (np.arange(wanted)[:, None] + 0.5) * step, max(step, 1.0)
    taps = np.floor(centres - reach).astype(np.int64) + np.arange(int(2 * reach) + 2)
    weights = np.maximum(1 - np.abs(taps + 0.5 - centres) / reach, 0) * ((taps >= 0) & (taps < len(plane)))
    weights /= weights.sum(axis=1, keepdims=True)
    result = np.zeros((wanted, plane.shape[1]))
    for positions, weight in zip(taps.T, weights.T, strict=True):
        counts = weight > 0  # or a NaN would spread further than the filter reaches
        result[counts] += plane[positions[counts]] * weight[counts, None]
    return result


def _rounded(values: Array, dtype: np.dtype[Any]) -> Array:
    if dtype.kind == "f":
        return values
    if dtype.kind == "b":
        return values >= 0.5
    limits = np.iinfo(dtype)
    highest = limits.max if dtype.itemsize < 8 else np.nextafter(float(limits.max), 0)
    return np.asarray(np.clip(np.rint(values), limits.min, highest))


def to_rgb(image: Array, output: Array) -> None:
    image = np.atleast_3d(image)
    output[...] = image[:, :, : 3 if image.shape[2] >= 3 else 1]


def to_gray(image: Array, output: Array) -> None:
    image, plane = np.atleast_3d(image), np.atleast_3d(output)[:, :, 0]
    if image.shape[2] < 3:
        plane[...] = image[:, :, 0]
    elif image.dtype == np.uint8:
        plane[...] = np.asarray(Image.fromarray(image).convert("L"))
    else:
        plane[...] = _rounded(image[:, :, :3] @ np.array([299.0, 587.0, 114.0]) / 1000, output.dtype)
