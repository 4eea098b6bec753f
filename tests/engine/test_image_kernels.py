"""The kernels on JPEG files and on pixels, against Pillow."""

import numpy as np
import pytest
from PIL import Image

from tests.engine.functions.photo_files import file_of, opened, picture, resized
from tql.engine.kernels.jpeg_cropping import cropped_jpeg
from tql.engine.kernels.resampling import resample
from tql.storage.codecs.images import decode_plain_jpeg

KINDS = [
    {"subsampling": "4:4:4", "quality": 100},
    {"subsampling": "4:2:2", "quality": 30, "optimize": True},
    {"subsampling": "4:2:0", "quality": 95, "optimize": True},
    {"subsampling": "4:2:0", "restart_marker_blocks": 3},
    {"subsampling": "4:4:4", "restart_marker_blocks": 1, "optimize": True},
    {"subsampling": "4:2:2", "restart_marker_rows": 1},
    {"mode": "L", "optimize": True},
    {"keep_rgb": True},
]


def window_in(rng, width, height):
    (left, right), (top, bottom) = (np.sort(rng.choice(n + 1, 2, replace=False)).tolist() for n in (width, height))
    return left, top, right - left, bottom - top


def pixels_of(file, window, scale, left=0, top=0):
    x, y, width, height = np.subtract(window, (left, top, 0, 0))
    image = np.asarray(opened(file, scale))
    return image[y // scale : -(-(y + height) // scale), x // scale : -(-(x + width) // scale)]


@pytest.mark.parametrize("options", KINDS, ids=str)
def test_a_cropped_jpeg_decodes_to_the_same_pixels(options):
    rng, cropped = np.random.default_rng(0), 0
    for seed in range(6):
        width, height = rng.integers(90, 170, 2).tolist()
        file = file_of(picture(height, width, seed), **options)
        for scale in (1, 1, 1, 2, 2, 4, 8):
            window = window_in(rng, width, height)
            if window[3] >= scale and (piece := cropped_jpeg(file, (width, height), window, scale)):
                cropped += 1
                assert opened(piece[0].tobytes()).size == piece[3:]
                found = pixels_of(piece[0].tobytes(), window, scale, *piece[1:3])
                np.testing.assert_array_equal(found, pixels_of(file, window, scale))
    assert cropped > 25


def test_what_is_not_a_whole_baseline_jpeg_is_declined():
    pixels, window = picture(64, 80), (8, 8, 30, 20)
    file = file_of(pixels)
    others = [file_of(pixels, progressive=True), file_of(pixels, mode="CMYK"), file_of(pixels[1:])]
    for other in [*others, *(file[:size] for size in range(0, len(file), 7))]:
        assert cropped_jpeg(other, (80, 64), window, 1) is None


@pytest.mark.parametrize("options", KINDS[:5], ids=str)
def test_a_damaged_jpeg_is_declined_or_stays_as_it_is(options):
    rng, file = np.random.default_rng(1), file_of(picture(64, 80), **options)
    for _ in range(300):
        damaged, window = bytearray(file), window_in(rng, 80, 64)
        damaged[rng.integers(2, 700 if rng.random() < 0.5 else len(file))] = rng.choice([0, 255, rng.integers(256)])
        piece = cropped_jpeg(damaged, (80, 64), window, 1)
        if piece and (found := decode_plain_jpeg(piece[0].data, (piece[4], piece[3], 3), 1)) is not None:
            found = found[window[1] - piece[2] :, window[0] - piece[1] :][: window[3], : window[2]]
            np.testing.assert_array_equal(found, pixels_of(bytes(damaged), window, 1))


@pytest.mark.parametrize("channels", [1, 2, 3, 5])
def test_resampling_is_pillows(channels):
    rng = np.random.default_rng(2)
    for _ in range(60):
        height, width, *size = rng.integers([1, 16, 1, 16], rng.choice([40, 200], 4)).tolist()
        image = rng.integers(0, 256, (height + 3, width + 2, channels), np.uint8)[1:-2, 2:]
        image = np.where(image > 60, 255, image) if rng.random() < 0.2 else image[:: rng.choice([1, -1])]
        left, top, right, bottom = (rng.integers(0, 4, 4) / 8 * [1, 1, -1, -1] + [0, 0, width, height]).tolist()
        planes = [Image.fromarray(image[:, :, channel]) for channel in range(channels)]
        expected = np.dstack([resized(plane, *size, (left, top, right, bottom)) for plane in planes])
        x, y, flip = int(rng.integers(size[1] - 15)), int(rng.integers(size[0])), bool(rng.integers(2))
        found = np.empty_like(expected[y:, x:], order="C")
        resample(image, (left, top, right - left, bottom - top), size, (x, y), flip, found)
        np.testing.assert_array_equal(found, expected[y:, x:][:, :: -1 if flip else 1])
