"""Functions of images and masks, which are (height, width) or (height, width, channels)."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from tql.engine.functions import image_geometry as geometry
from tql.engine.functions import pixels
from tql.engine.functions.building import is_untyped_null, mismatch, null_of, require_numbers
from tql.engine.functions.casts import as_integer
from tql.engine.functions.registry import function
from tql.engine.plan.expressions import Columnwise, Constant, Expr
from tql.engine.vectorized.cuts import Cuts, cutting, shapes_of_images
from tql.engine.vectorized.subscripts import shape_matrix
from tql.storage.columns.column import Column, DenseColumn, from_flat, sizes_of
from tql.storage.columns.types import BOOL, NULL, UINT8, ColumnType, Shape
from tql.storage.errors import BindError, ExecutionError

_KEPT_HTYPES = ("image", "segment_mask", "binary_mask", "class_label")
_EXPECTED = "an image, of the shape (height, width) or (height, width, channels)"
_CHANNELS = "gray, gray with alpha, RGB or RGBA, in 1 to 4 channels"


def _htype_of(x: Expr) -> str:
    return x.type.htype.removeprefix("link[").removesuffix("]") if x.type.htype.startswith("link[") else x.type.htype


def is_mask(x: Expr) -> bool:
    """Whether the values name things, so that none may be blended with another."""
    return x.type.holds_labels or x.dtype == BOOL


def may_be_boxes(x: Expr) -> bool:
    is_plain_list = _htype_of(x) == "generic" and x.type.shape[1:] == (4,) and not is_mask(x)
    return x.type.box_format is not None or x.rank == 1 or is_plain_list


def as_image(x: Expr) -> Expr:
    if is_untyped_null(x):
        return null_of(ColumnType(UINT8, (None, None, None)))
    require_numbers(x)
    if x.rank not in (2, 3) or x.dtype == NULL:
        raise mismatch(_EXPECTED, x)
    if _htype_of(x) not in (*_KEPT_HTYPES, "generic", "dicom") or x.type.box_format:
        kind = "boxes" if x.type.box_format else f"samples of the htype {x.type.htype}"
        raise BindError(f"expected an image, but these are {kind}", x.span)
    return x


def image_type(image: Expr, shape: Shape) -> ColumnType:
    return replace(image.type, shape=shape, htype=_htype_of(image) if _htype_of(image) in _KEPT_HTYPES else "generic")


def as_size(image: Expr, height: Expr, width: Expr) -> tuple[ColumnType, Expr, Expr]:
    """The image's type at this size, and the two lengths as int64."""
    lengths, known = [], []
    for given in (height, width):
        if given.rank:
            raise mismatch("one integer as a height or a width", given)
        lengths.append(length := as_integer(given))
        known.append(length.value if isinstance(length, Constant) else None)
    try:
        geometry.checked_sizes(*(np.array([1 if length is None else length]) for length in known))
    except ExecutionError as error:
        raise BindError(error.message, hint=error.hint) from None
    return image_type(image, (*known, *image.type.shape[2:])), lengths[0], lengths[1]


def resampler_for(image: Expr) -> pixels.Resampler:
    if is_mask(image):
        return pixels.nearest
    # In any other tensor, a fourth channel may as well be infrared.
    return pixels.bilinear_with_alpha if _htype_of(image) == "image" and image.dtype == UINT8 else pixels.bilinear


def _cropped_shapes(shapes: Column, heights: Column, widths: Column, *_options: Any) -> Column:
    return DenseColumn(np.hstack([geometry.checked_sizes(heights.values, widths.values), shape_matrix(shapes)[:, 2:]]))


def resized_shapes(shapes: Column, heights: Column, widths: Column, *_options: Any) -> Column:
    given = shape_matrix(shapes)
    geometry.require_pixels(given[given[:, 2:].all(axis=1), :2])  # the masks of no objects need none
    return _cropped_shapes(shapes, heights, widths)


@cutting
def _resize(images: Cuts, heights: Column, widths: Column, fill: pixels.Resampler) -> Cuts:
    return images.resized(resized_shapes(shapes_of_images(images), heights, widths).values[:, :2], fill)


@function("RESIZE", example="RESIZE(images, 2, 2)")
def resize(image: Expr, height: Expr, width: Expr) -> Expr:
    """The image at this size and in its own dtype, by Pillow's bilinear filter, which averages when it shrinks.

    Masks, class labels and booleans take the nearest pixel. A stored JPEG, also one that is sliced, cropped or flipped
    first, is decoded at 1/2, 1/4 or 1/8 of its size if that leaves at least the height and the width. Its pixels then
    differ slightly from those of decoding it in full, but are the same however the query is run.
    """
    image = as_image(image)
    result, *size = as_size(image, height, width)
    parameters, args = (resampler_for(image),), (image, *size)
    return Columnwise(result, "resize", _resize, parameters, may_fail=True, shape_rule=resized_shapes, args=args)


@cutting
def _center_crop(images: Cuts, heights: Column, widths: Column) -> Cuts:
    wanted = geometry.checked_sizes(heights.values, widths.values)
    return images.cropped(geometry.central_windows(images.row_shapes()[:, :2], wanted))


@function("CENTER_CROP", example="CENTER_CROP(images, 2, 2)")
def center_crop(image: Expr, height: Expr, width: Expr) -> Expr:
    """The middle of the image, of exactly this size: a smaller image is padded with zeros, as in torchvision."""
    image = as_image(image)
    result, *size = as_size(image, height, width)
    args = (image, *size)
    return Columnwise(result, "center_crop", _center_crop, may_fail=True, shape_rule=_cropped_shapes, args=args)


def _recoloured_shapes(shapes: Column, result: ColumnType, *_options: Any) -> Column:
    given = shape_matrix(shapes)
    if (wrong := ((given[:, 2:] < 1) | (given[:, 2:] > 4)).any(axis=1) & given[:, :2].all(axis=1)).any():
        raise ExecutionError(f"expected {_CHANNELS}, but this image has {given[np.argmax(wrong), 2]}")
    return DenseColumn(np.hstack([given[:, :2], np.tile(np.array(result.shape[2:], np.int64), (len(given), 1))]))


def _recolour(images: Column, result: ColumnType, fill: pixels.Resampler) -> Column:
    """Each row is made in its place in one buffer."""
    shapes, dtype = _recoloured_shapes(shapes_of_images(images), result).values, result.dtype.numpy
    try:
        output = from_flat(np.empty(sizes_of(shapes).sum(), dtype), shapes)
        for row in range(len(images)):
            if (place := output.row(row)).size:
                fill(images.row(row).astype(dtype, copy=False), place)
    except MemoryError:
        raise ExecutionError("there is not enough memory for images of this size") from None
    return output


def _recoloured(name: str, image: Expr, channels: Shape, fill: pixels.Resampler) -> Expr:
    if image.type.holds_labels or _htype_of(image) == "binary_mask":
        raise BindError("expected an image, but this is a mask, which has no colours", image.span)
    if image.rank == 3 and image.type.shape[2] not in (None, 1, 2, 3, 4):
        raise mismatch(_CHANNELS, image)
    result = image_type(image, (*image.type.shape[:2], *channels))
    return Columnwise(
        result, name, _recolour, (result, fill), may_fail=True, shape_rule=_recoloured_shapes, args=(image,)
    )


@function("TO_RGB", example="TO_RGB(images[:, :, 0])")
def to_rgb(image: Expr) -> Expr:
    """The image in three channels: gray is repeated, and alpha is dropped."""
    return _recoloured("to_rgb", as_image(image), (3,), pixels.to_rgb)


@function("TO_GRAY", example="TO_GRAY(images)")
def to_gray(image: Expr) -> Expr:
    """0.299 R + 0.587 G + 0.114 B in one channel, in the image's dtype and with as many axes. Alpha is dropped."""
    image = as_image(image)
    return _recoloured("to_gray", image, (1,) * (image.rank - 2), pixels.to_gray)
