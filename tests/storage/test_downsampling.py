"""Downsampled images are the means that Pillow's `reduce` gives."""

import json

import numpy as np
import pytest
from PIL import Image

import tql
from tests.storage.checking import stored
from tql.storage.codecs.decoding import decode_column
from tql.storage.codecs.links import LinkedFiles
from tql.storage.columns.encoded import Tiles
from tql.storage.htypes import define_tensor, htype_named
from tql.storage.writing.conforming import conform_column

LINKS = LinkedFiles(None)
PIXELS = [np.random.default_rng(0).integers(256, size=(*size, 3), dtype=np.uint8) for size in ((90, 131), (3, 1))]


def derived(values, htype="image", dtype=None, compression=None, **options):
    """The conformed column, and each companion's decoded rows."""
    spec = define_tensor("x", htype, dtype, compression, None, None, False, 5000, options)
    spec, column = conform_column(spec, values, 0, LINKS)
    results = []
    for companion in htype_named(htype).companions(spec):
        assert companion.is_internal and not htype_named(companion.htype).companions(companion)
        assert json.loads(json.dumps(companion.options)) == companion.options
        small = htype_named(htype).derive(spec, companion, column, LINKS)
        if companion.encoded:
            small = decode_column(htype_named("image").codec(companion, LINKS), small, np.uint8, range(len(small)))
        results.append([small.row(at) if valid else None for at, valid in enumerate(small.validity())])
    return column, results


def assert_reduced(found, pixels, factor):
    expected = np.asarray(Image.fromarray(pixels).reduce(factor))
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    assert np.abs(found.astype(float) - expected).max() <= (1 if pixels.dtype == np.uint8 else 1e-6)


@pytest.mark.parametrize("way", ["plain", "png", "files", "links"])
def test_each_factor_has_a_companion(tmp_path, way):
    values = PIXELS
    if way in ("files", "links"):
        for at, pixels in enumerate(PIXELS):
            Image.fromarray(pixels).save(tmp_path / f"{at}.webp", lossless=True)
        values = [(tql.read if way == "files" else tql.link)(tmp_path / f"{at}.webp") for at in range(2)]
    htype, compression = "link[image]" if way == "links" else "image", "png" if way == "png" else None
    column, results = derived([values[0], None, values[1]], htype, None, compression, downsample=(7, 2, 7))
    assert way != "png" or isinstance(column.files[0], Tiles)
    for factor, (large, null, tiny) in zip((2, 7), results, strict=True):
        assert_reduced(large, PIXELS[0], factor)
        assert_reduced(tiny, PIXELS[1], factor)
        assert null is None


def test_floats_without_channels():
    depths = np.random.default_rng(0).random((2, 10, 11), np.float32)
    (rows,) = derived(depths, dtype="float32", downsample=4)[1]
    assert_reduced(rows[1], depths[1], 4)


def test_files_with_alpha_in_a_jpeg_tensor(tmp_path):
    Image.new("RGBA", (8, 8), (1, 2, 3, 4)).save(tmp_path / "a.png")
    ((small,),) = derived([tql.read(tmp_path / "a.png")], compression="jpeg", channels=4, downsample=8)[1]
    assert small.tolist() == [[[1, 2, 3, 4]]]


def test_copies_are_hidden_and_follow_their_rows(memory_url):
    ds = stored(memory_url, [None, *PIXELS], htype="image", sample_compression="png", downsample=4)
    small = ds["x"].downsampled(4)
    assert ds.columns == ["x"] and small[0] is None and small.htype == "image"
    assert_reduced(small[1], PIXELS[0], 4)
    assert_reduced(ds[::-1]["x"].downsampled(4)[0], PIXELS[1], 4)
    with ds:
        ds["x"][2] = PIXELS[0]
    assert_reduced(small[2], PIXELS[0], 4)


def test_a_factor_that_was_not_asked_for_is_refused(memory_url):
    tensor = stored(memory_url, [None], htype="image", downsample=[2, 4])["x"]
    with pytest.raises(tql.UnknownNameError, match="no image yet"):
        tensor.downsampled(2)
    with pytest.raises(tql.ArgumentError, match=r"factors \[2, 4\]"):
        tensor.downsampled(3)
    for factor in (1, 2.0, True, "4", [2, 0]):
        with pytest.raises(tql.ArgumentError, match="downsample is a factor"):
            stored(memory_url, [], htype="image", downsample=factor)
