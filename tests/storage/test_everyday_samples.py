"""Samples and options in the forms that users have them: taken where they have one meaning, and otherwise refused."""

import io
import json
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

import tql
from tests.storage.checking import assert_same, snapshot_of, stored

GRAY = np.random.default_rng(0).integers(256, size=(5, 7), dtype=np.uint8)
RGB = np.stack([GRAY, GRAY // 2, GRAY // 3], axis=-1)
CLIP = np.stack([GRAY, GRAY // 2])
WAYS = {
    "append": lambda ds, value: ds.append({"x": value}),
    "list": lambda ds, value: ds.extend({"x": [value.tolist()]}),
    "array": lambda ds, value: ds.extend({"x": value[None]}),
    "arrow": lambda ds, value: ds.extend({"x": pa.array([value.tolist()])}),
}


def spec_of(url, **options):
    stored(url, [], **options)
    return snapshot_of(url).readers["x"].spec


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"htype": "image", "sample_compression": "JPEG"}, ("jpeg", None)),
        ({"htype": "image", "sample_compression": "JPG"}, ("jpeg", None)),
        ({"htype": "image", "sample_compression": "tif"}, ("tiff", None)),
        ({"htype": "sequence[segment_mask]", "sample_compression": "PNG"}, ("png", None)),
        ({"htype": "dicom", "sample_compression": "dcm"}, ("dcm", None)),
        ({"htype": "link[dicom]", "sample_compression": "DICOM"}, ("dcm", None)),
        ({"sample_compression": "lz4"}, (None, "lz4")),
        ({"htype": "binary_mask", "sample_compression": "LZ4"}, (None, "lz4")),
        ({"htype": "text", "sample_compression": "zstd", "chunk_compression": "ZSTD"}, (None, "zstd")),
    ],
)
def test_compressions_go_by_their_other_names(memory_url, options, expected):
    spec = spec_of(memory_url, **options)
    assert (spec.sample_compression, spec.chunk_compression) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sample_compression": "lz4", "chunk_compression": "zstd"}, "both compress chunks"),
        ({"htype": "image", "sample_compression": "gif"}, "not 'gif'\n.*keep their own"),
        ({"htype": "image", "chunk_compression": "png"}, "not 'png'\n.*sample_compression"),
        ({"htype": "image", "sample_compression": ["png"]}, "sample_compression"),
        ({"htype": "image", "sample_compression": "jpeg", "dtype": "uint16"}, "uint8, not uint16"),
        ({"htype": "audio", "sample_rate": Fraction(1, 3)}, "positive int"),
        ({"htype": "image", "channels": np.True_}, "channels"),
        ({"htype": "video", "fps": Decimal("NaN")}, "fps"),
        ({"htype": "video", "fps": Fraction(10**400, 3)}, "fps"),
    ],
)
def test_options_without_a_meaning_are_refused(memory_url, options, message):
    with pytest.raises(tql.ArgumentError, match=message):
        spec_of(memory_url, **options)


@pytest.mark.parametrize(
    ("htype", "option", "given", "expected"),
    [
        ("image", "channels", np.uint8(1), 1),
        ("image", "downsample", np.array([4, 2]), [2, 4]),
        ("image", "downsample", (np.int32(2),), [2]),
        ("audio", "sample_rate", np.int64(8000), 8000),
        ("audio", "sample_rate", Fraction(8000), 8000),
        ("video", "fps", Fraction(30000, 1001), 30000 / 1001),
        ("video", "fps", np.float32(12.5), 12.5),
        ("video", "fps", Decimal("29.97"), 29.97),
        ("sequence[embedding]", "dimension", np.int64(3), 3),
        ("segment_mask", "ignore_index", np.uint8(255), 255),
        ("polygon", "dimensions", np.int64(3), 3),
        ("dicom", "all_axes", np.True_, True),
        ("keypoints", "keypoint_names", np.array(["a", "b"]), ["a", "b"]),
        ("keypoints", "connections", np.array([[0, 1]]), [[0, 1]]),
    ],
)
def test_options_may_be_any_kind_of_number(memory_url, htype, option, given, expected):
    spec = spec_of(memory_url, htype=htype, max_chunk_size=np.int64(999), **{option: given})
    assert json.dumps([spec.options[option], spec.max_chunk_size]) == json.dumps([expected, 999])


@pytest.mark.parametrize(
    ("kind", "channels"), [*(("tiff", count) for count in (1, 2, 3, 4)), *(("bmp", count) for count in (1, 3))]
)
def test_arrays_become_tiff_and_bmp_files(memory_url, kind, channels):
    pixels = np.dstack([RGB, GRAY // 4])[..., :channels]
    tensor = stored(memory_url, [pixels], htype="image", sample_compression=kind)["x"]
    with Image.open(io.BytesIO(tensor.tobytes(0)), formats=[kind]) as image:
        assert_same([tensor[0], np.atleast_3d(image)], [pixels, pixels])


def test_bmp_never_drops_an_alpha(memory_url, tmp_path):
    pixels = np.dstack([RGB, GRAY // 4])
    with pytest.raises(tql.SampleError, match="bmp cannot hold"):
        stored(memory_url, [pixels], htype="image", sample_compression="bmp")
    Image.fromarray(pixels).save(tmp_path / "a.png")
    ds = stored(memory_url, [tql.read(tmp_path / "a.png")], htype="image", sample_compression="bmp", channels=4)
    with ds:
        ds["x"][0, 0, 0] = pixels[0, 0] = 9
    assert_same([ds["x"][0]], [pixels])


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("options", "first", "given", "expected"),
    [
        ({"htype": "bbox"}, None, np.float32([1, 2, 3, 4]), np.float32([[1, 2, 3, 4]])),
        ({"htype": "sequence[bbox]"}, None, np.ones((2, 4), np.float32), np.ones((2, 1, 4), np.float32)),
        ({"htype": "keypoints"}, np.ones((2, 5, 3)), np.ones((5, 3)), np.ones((1, 5, 3), np.float32)),
        *(
            (options, first, given, expected)
            for compression in (None, "png")
            for options in [{"htype": "image", "sample_compression": compression}]
            for first, given, expected in [(GRAY[..., None], GRAY, GRAY[..., None]), (GRAY, GRAY[..., None], GRAY)]
        ),
        ({"htype": "segment_mask"}, None, GRAY[..., None], GRAY.astype(np.int32)),
        ({"htype": "segment_mask", "sample_compression": "png"}, GRAY, GRAY[..., None], GRAY.astype(np.int32)),
        ({"htype": "binary_mask"}, GRAY > 9, GRAY[..., None] > 99, GRAY > 99),
        ({"htype": "binary_mask"}, RGB > 9, GRAY > 99, GRAY[..., None] > 99),
        ({"htype": "video"}, None, CLIP, np.stack([CLIP] * 3, axis=-1)),
        ({"htype": "video"}, None, CLIP[..., None], np.stack([CLIP] * 3, axis=-1)),
    ],
)
def test_an_axis_of_one_may_be_there_or_not(memory_url, way, options, first, given, expected):
    with stored(memory_url, [first], **options) as ds:
        WAYS[way](ds, given)
    assert_same([tql.open(memory_url)["x"][1]], [expected])
    assert ds["x"].shapes()[1].tolist() == list(expected.shape)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("htype", "first", "given", "message"),
    [
        ("bbox", None, np.ones(8), r"not \(8,\)"),
        ("image", RGB, GRAY, "3 channels"),
        ("image", GRAY, RGB, r"the shape \(5, 7, 3\)"),
        ("segment_mask", None, RGB, r"not \(5, 7, 3\)"),
        ("binary_mask", GRAY > 9, RGB > 9, r"the shape \(5, 7, 3\)"),
        ("video", None, RGB, "one image or a gray video"),
        ("polygon", None, np.array([[0, 0, 0], [4, 0, 0], [0, 3, 0]]), "points in space"),
    ],
)
def test_a_shape_with_two_meanings_or_none_is_refused(memory_url, way, htype, first, given, message):
    with pytest.raises(tql.SampleError, match=f'tensor "x", row 1: .*{message}'):
        WAYS[way](stored(memory_url, [first], htype=htype), given)


@pytest.mark.parametrize("first", [GRAY, GRAY[..., None]])
@pytest.mark.parametrize("compression", [None, "png"])
def test_gray_files_and_pillow_images_follow_gray_arrays(memory_url, tmp_path, first, compression):
    Image.fromarray(GRAY).save(tmp_path / "a.png")
    given = [first, tql.read(tmp_path / "a.png"), Image.fromarray(GRAY), Image.fromarray(GRAY).convert("RGB")]
    options = {"htype": "image", "sample_compression": compression}
    assert_same(stored(memory_url, given, channels=1, **options)["x"][:], [first] * 4)
    if first.ndim == 2:
        assert_same(stored(memory_url, given[:3], **options)["x"][:], [first] * 3)


@pytest.mark.parametrize("url", ["s3://bucket/a.jpg", "gs://bucket/a.jpg", "https://user:secret@localhost/a.jpg"])
def test_read_says_that_it_takes_no_urls(url):
    with pytest.raises(tql.UnsupportedError, match=r"local files(.|\n)*Download") as caught:
        tql.read(url)
    assert ("tql.link" in str(caught.value)) != url.startswith("https") and "secret" not in str(caught.value)


def test_read_takes_a_file_url(tmp_path):
    (tmp_path / "a").write_bytes(b"abc")
    assert tql.read(f"file://{tmp_path}/a").data == b"abc"


@pytest.mark.parametrize("call", [tql.create, tql.open, tql.link])
@pytest.mark.parametrize("url", ["s3://bucket/\udc80", "gs://bucket/a\ud800", "az://bucket/\udfff/a", "a/\ud800"])
def test_a_location_that_cannot_be_encoded_is_refused(call, url):
    with pytest.raises(tql.ArgumentError, match="not valid Unicode") as caught:
        call(url)
    assert str(caught.value).isascii()


def test_an_endpoint_that_cannot_be_encoded_is_refused(memory_url):
    with pytest.raises(tql.ArgumentError, match="endpoint_url"):
        tql.create(memory_url, storage_options={"endpoint_url": "http://127.0.0.1/\ud800"})
