"""Small JPEG files of every kind, and what Pillow makes of them."""

import io

import numpy as np
from PIL import Image, ImageOps

BILINEAR = Image.Resampling.BILINEAR


def picture(height, width, seed=0):
    """Smooth colours with noise on top, so that blocks have both few and many values."""
    rng = np.random.default_rng(seed)
    smooth = Image.fromarray(rng.integers(0, 256, (height // 9 + 2, width // 9 + 2, 3), np.uint8))
    smooth = np.asarray(smooth.resize((width, height), BILINEAR))
    noise = rng.normal(0, 40, smooth.shape) * (smooth[:, :, :1] > 128)
    return np.clip(smooth + noise, 0, 255).astype(np.uint8)


def file_of(pixels, kind="jpeg", mode="RGB", turn=1, **options):
    if turn != 1:
        options["exif"] = Image.Exif()
        options["exif"][0x0112] = turn
    Image.fromarray(pixels).convert(mode).save(output := io.BytesIO(), kind, **options)
    return output.getvalue()


def opened(file, scale=1, mode="RGB"):
    image = Image.open(io.BytesIO(file))
    if scale > 1:
        image.draft(None, (image.width // scale, image.height // scale))
    return ImageOps.exif_transpose(image).convert(mode)


def resized(image, height, width, box=None):
    """Along the rows first, in every version of Pillow."""
    left, top, right, bottom = box or (0, 0, *image.size)
    rows = image.resize((width, image.height), BILINEAR, (left, 0, right, image.height))
    return np.asarray(rows.resize((width, height), BILINEAR, (0, top, width, bottom)))


def resized_window(file, height, width, window=None, mode="RGB"):
    """The window is its left, top, right and bottom edges in the upright image."""
    size, header = opened(file).size, Image.open(io.BytesIO(file))
    left, top, right, bottom = window or (0, 0, *size)
    most = min((right - left) // width, (bottom - top) // height) if header.format == "JPEG" else 1
    scale = max(scale for scale in (1, 2, 4, 8) if scale <= max(most, 1))
    # The reduced image's last pixel is not full, and a turn may bring it to the front.
    turn = header.getexif().get(0x0112, 1)
    shift = np.multiply(np.negative(size) % scale, (turn in (2, 3, 6, 7), turn in (3, 4, 7, 8)))
    box = (np.array([left, top, right, bottom]) + np.tile(shift, 2)) / scale
    cover = np.concatenate([np.floor(box[:2]), np.ceil(box[2:])]).astype(int)
    return resized(opened(file, scale, mode).crop(tuple(cover)), height, width, tuple(box - np.tile(cover[:2], 2)))
