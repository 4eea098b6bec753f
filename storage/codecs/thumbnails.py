"""Pixels of any dtype, with any number of channels, as a small JPEG or PNG for people to look at."""

from __future__ import annotations

import colorsys
import io
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from PIL import Image

from tql.storage.columns.types import Array

_JPEG_QUALITY = 85
_MOST_PNG_PIXELS = 64 * 64  # so few are enlarged on the screen, and JPEG's blocks would be too
_OVERSAMPLING = 4
_GOLDEN_ANGLE = 137.508


class Thumbnail(NamedTuple):
    data: bytes
    media_type: str
    width: int
    height: int


def fitted(height: int, width: int, side: int) -> tuple[int, int]:
    """The height and width at which the longer is `side`. Nothing is enlarged."""
    scale = min(1.0, side / max(height, width))
    return max(1, round(height * scale)), max(1, round(width * scale))


def sampling_steps(height: int, width: int, side: int) -> tuple[slice, slice]:
    """Every so many pixels of a large image, which still leaves several for each one of the thumbnail."""
    step = max(1, max(height, width) // (side * _OVERSAMPLING))
    return slice(None, None, step), slice(None, None, step)


def image_thumbnail(pixels: Array, size: tuple[int, int], stretch: bool = False) -> Thumbnail:
    """Of (height, width) or (height, width, channels). With `stretch`, the least value is black whatever the dtype."""
    pixels = np.atleast_3d(pixels)
    # In any other dtype, a fourth channel may as well be infrared.
    has_alpha = pixels.dtype == np.uint8 and pixels.shape[2] in (2, 4)
    if not has_alpha:
        pixels = pixels[:, :, : 3 if pixels.shape[2] >= 3 else 1]
    if stretch or pixels.dtype != np.uint8:
        pixels = in_eight_bits(pixels[sampling_steps(pixels.shape[0], pixels.shape[1], max(size))], stretch)
    image = Image.fromarray(pixels[:, :, 0] if pixels.shape[2] == 1 else pixels)
    image = image.resize(size[::-1], Image.Resampling.BICUBIC, reducing_gap=2.0)
    return _saved(image, "png" if has_alpha or size[0] * size[1] <= _MOST_PNG_PIXELS else "jpeg")


def in_eight_bits(pixels: Array, stretch: bool) -> Array:
    """Floats from 0 to 1, and colours from 0 to 255, keep their brightness. Others span their own range."""
    values = pixels.astype(np.float64)
    finite = values[np.isfinite(values)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 1.0)
    if low >= 0 and not stretch:
        if high <= 1 and pixels.dtype.kind in "fb":
            low, high = 0, 1
        elif high <= 255 and pixels.shape[2] == 3:
            low, high = 0, 255
    if low == high:
        low, high = min(0, low), max(high, np.iinfo(pixels.dtype).max if pixels.dtype.kind in "iu" else 1)
    # Halved, since the distance between two floats may be no float.
    shares = (np.clip(values, low, high) / 2 - low / 2) / (high / 2 - low / 2 or 1)
    return np.asarray(np.nan_to_num(shares) * 255 + 0.5, np.uint8)


def mask_thumbnail(mask: Array, size: tuple[int, int], clear_ids: Collection[int] = ()) -> Thumbnail:
    """Class ids of (height, width), or truths with or without an axis of objects, in their colours.

    What is false, negative or among `clear_ids` is transparent. Where objects overlap, the smallest shows.
    """
    rows, columns = ((2 * np.arange(new) + 1) * old // (2 * new) for old, new in zip(mask.shape[:2], size, strict=True))
    mask = np.atleast_3d(mask[rows[:, None], columns])
    if mask.dtype == np.bool_:
        ids = np.full(size, -1)
        for number in np.argsort(-mask.sum(axis=(0, 1)), kind="stable").tolist():
            ids[mask[:, :, number]] = number
    else:
        ids = mask[:, :, 0]
    present, places = np.unique(ids, return_inverse=True)
    colours = [(0, 0, 0, 0) if each < 0 or each in clear_ids else (*colour_of(each), 255) for each in present.tolist()]
    return _saved(Image.fromarray(np.array(colours, np.uint8)[places.reshape(size)]), "png")


def colour_of(number: int) -> tuple[int, ...]:
    """In CSS, hsl(210 + 137.508 * number, 70%, 55%): numbers that are close get hues that are far apart."""
    hue = (210 + _GOLDEN_ANGLE * number) % 360
    return tuple(round(255 * share) for share in colorsys.hls_to_rgb(hue / 360, 0.55, 0.7))


def _saved(image: Image.Image, format: str) -> Thumbnail:
    output = io.BytesIO()
    image.save(output, format, quality=_JPEG_QUALITY)
    return Thumbnail(output.getvalue(), f"image/{format}", *image.size)
