"""The work on one image's pixels. Pillow does it, as it releases the GIL, until there is enough for kernels."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image

from tql.engine.execution.settings import settings
from tql.storage.columns.types import Array

Resampler = Callable[[Array, Array], None]
"""Fills its second argument, whose shape says what is wanted, from the first."""

Box = tuple[float, float, float, float]
"""x, y, width and height."""

_BILINEAR = Image.Resampling.BILINEAR
_WORTH_LOADING = 24_000_000
_pixels_seen = 0


def are_kernels_worth_loading(pixels: int) -> bool:
    """Counts this work. They change no pixel, and loading them costs what they save on some hundred photos."""
    global _pixels_seen
    _pixels_seen += pixels
    return _pixels_seen >= _WORTH_LOADING if settings.fusion == "auto" else settings.fusion == "always"


@functools.cache
def _kernels() -> Any:
    from tql.engine.kernels import resampling

    return resampling


def copy(image: Array, flip: bool, output: Array, use_kernels: bool) -> None:
    if not flip or image.ndim == 2 or image.shape[2] > 4:
        output[...] = image[:, ::-1] if flip else image
    elif use_kernels and image.dtype == np.uint8 and image.shape[2] == 3:
        _kernels().mirror(image, output)
    else:  # NumPy is slow where its innermost loop is over the channels
        for channel in range(image.shape[2]):
            output[:, :, channel] = image[:, ::-1, channel]


def resize_part(
    resampler: Resampler,
    image: Array,
    box: Box,
    size: tuple[int, int],
    corner: tuple[int, int],
    flip: bool,
    output: Array,
    use_kernels: bool,
) -> None:
    """Makes the box this high and wide, and writes the part of that from the corner (x, y).

    Only for 8 bits and a bilinear filter may the box be less than the image.
    """
    channels = image.shape[2] if image.ndim == 3 else 1
    has_alpha = resampler is bilinear_with_alpha and channels == 4
    is_compiled = use_kernels and resampler is not nearest and not has_alpha
    if is_compiled and min(image.shape[1], output.shape[1]) * channels >= _kernels().LANES:
        _kernels().resample(image, box, size, corner, flip, output)
        return
    is_all = not flip and output.shape[:2] == tuple(size)
    whole = output if is_all else np.empty((*size, *image.shape[2:]), output.dtype)
    if box == (0, 0, image.shape[1], image.shape[0]):
        resampler(image, whole)
    elif has_alpha:
        whole[...] = _by_pillow(image, whole, box)
    else:
        _bilinear_in_eight_bits(image, whole, box)
    if not is_all:
        copy(whole[corner[1] :, corner[0] :][: output.shape[0], : output.shape[1]], flip, output, False)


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
    elif image.dtype == np.uint8:
        _bilinear_in_eight_bits(image, output, (0, 0, image.shape[1], image.shape[0]))
    elif image.ndim == 3:
        for channel in range(image.shape[2]):
            bilinear(image[:, :, channel], output[:, :, channel])
    elif np.can_cast(image.dtype, np.float32):
        output[...] = _rounded(_by_pillow(image.astype(np.float32), output), output.dtype)
    else:  # Pillow has nothing that is this precise
        output[...] = _rounded(_stretched(_stretched(image.T, output.shape[1]).T, output.shape[0]), output.dtype)


def _bilinear_in_eight_bits(image: Array, output: Array, box: Box) -> None:
    """Along the rows first. Left to itself, Pillow chooses the order by its version, and that changes the rounding."""
    if image.shape[2:] not in ((), (3,)):
        for channel in range(image.shape[2]):
            _bilinear_in_eight_bits(image[:, :, channel], output[:, :, channel], box)
        return
    (x, y, width, height), (down, across) = box, output.shape[:2]
    rows = Image.fromarray(image).resize((across, len(image)), _BILINEAR, (x, 0, x + width, len(image)))
    output[...] = np.asarray(rows.resize((across, down), _BILINEAR, (0, y, across, y + height)))


def _by_pillow(image: Array, output: Array, box: Box | None = None) -> Array:
    edges = box and (box[0], box[1], box[0] + box[2], box[1] + box[3])
    return np.asarray(Image.fromarray(image).resize((output.shape[1], output.shape[0]), _BILINEAR, edges))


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
