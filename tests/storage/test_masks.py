"""A mask's pixels are ids, and come back as they are."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

import tql
from tests.storage.checking import assert_same, stored
from tql.storage.htypes import define_tensor

IDS = np.random.default_rng(0).integers(200, size=(9, 13), dtype=np.uint8)


def with_palette(ids):
    image = Image.frombytes("P", ids.shape[::-1], ids.tobytes())
    image.putpalette(np.random.default_rng(1).integers(256, size=768, dtype=np.uint8).tobytes())
    return image


def file_of(tmp_path, image, name="mask.png", **options):
    image.save(tmp_path / name, **options)
    return tql.read(tmp_path / name)


@pytest.mark.parametrize("first", [[], [np.zeros((1, 1), int)]], ids=["files", "arrays"])
def test_palette_gray_and_deep_masks_keep_their_ids(memory_url, tmp_path, first):
    deep = IDS.astype(np.uint16) * 329
    files = [
        *(file_of(tmp_path, with_palette(IDS), f"mask.{kind}") for kind in ("png", "bmp", "tiff")),
        file_of(tmp_path, with_palette(IDS), transparency=3),
        *(file_of(tmp_path, Image.fromarray(IDS).convert(mode)) for mode in ("L", "LA", "RGB", "RGBA")),
        with_palette(IDS),
        *(file_of(tmp_path, Image.fromarray(deep), f"mask.{kind}") for kind in ("png", "tiff")),
        Image.fromarray(deep),
        deep,
    ]
    tensor = stored(memory_url, first + files, htype="segment_mask")["x"]
    assert_same(tensor[len(first) :], [IDS.astype(np.int32)] * 9 + [deep.astype(np.int32)] * 4)
    assert first or tensor.tobytes(0) == files[0].data


@pytest.mark.parametrize("pattern", ["*3p*.png", "*0g08.png", "*0g16.png"])
def test_other_peoples_palette_and_deep_files_keep_their_ids(memory_url, samples, pattern):
    paths = sorted((samples / "pngsuite").glob(pattern))
    tensor = stored(memory_url, [tql.read(path) for path in paths], htype="segment_mask", dtype="uint16")["x"]
    assert paths and (tensor[0].max() > 255) == ("16" in pattern)
    assert_same(tensor.numpy(aslist=True), [np.asarray(Image.open(path)).astype(np.uint16) for path in paths])


def test_a_mask_turns_upright_as_its_photo_does(memory_url, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    file = file_of(tmp_path, with_palette(IDS), exif=exif)
    expected = np.asarray(ImageOps.exif_transpose(Image.open(file.path)))
    assert_same(stored(memory_url, [file], htype="segment_mask", dtype="uint8")["x"][:], [expected])
    assert expected.shape == (13, 9)


@pytest.mark.parametrize("compression", [None, "png"])
@pytest.mark.parametrize("axes", [(), (3,), (1,), (0,)])
def test_binary_masks_are_kept_exactly(memory_url, compression, axes):
    masks = [np.random.default_rng(size).random((size, 11, *axes)) < 0.5 for size in (1, 8)]
    assert_same(stored(memory_url, masks, htype="binary_mask", sample_compression=compression)["x"][:], masks)


def test_any_value_but_zero_in_a_binary_mask_file_is_true(memory_url, tmp_path):
    mask = IDS > 99
    images = [Image.fromarray(mask), Image.fromarray(mask * np.uint8(255)), with_palette(mask.astype(np.uint8))]
    given = [*(file_of(tmp_path, image) for image in images), *images]
    tensor = stored(memory_url, given, htype="binary_mask")["x"]
    assert_same(tensor[:], [mask] * 6)
    assert tensor[0].view(np.uint8).max() == 1


def test_an_array_becomes_a_png_of_its_ids(memory_url):
    tensor = stored(memory_url, [IDS * np.int64(300)], htype="segment_mask", sample_compression="png")["x"]
    assert np.array_equal(np.asarray(Image.open(io.BytesIO(tensor.tobytes(0)))), IDS * np.int64(300))


@pytest.mark.parametrize("htype", ["binary_mask", "segment_mask"])
@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, "zstd"), ({"sample_compression": "png"}, None), ({"chunk_compression": "lz4"}, "lz4")],
)
def test_masks_are_compressed_by_default(htype, options, expected):
    compressions = options.get("sample_compression"), options.get("chunk_compression")
    assert define_tensor("x", htype, None, *compressions, None, False, 999, {}).chunk_compression == expected


def test_class_names_bound_the_ids_and_serve_queries(memory_url, tmp_path):
    options = {"htype": "segment_mask", "class_names": ["sky", "road"]}
    ids = np.array([[0, 1, 255]], np.uint8)
    for sample in (ids, file_of(tmp_path, with_palette(ids))):
        with pytest.raises(tql.SampleError, match="no class has the id 255"):
            stored(memory_url, [sample], **options)
    ds = stored(memory_url, [ids, ids[:, :1]], ignore_index=255, **options)
    assert ds["x"].class_names == ["sky", "road"]
    assert ds.query("SELECT * WHERE ANY(x = 'road')").source_rows.tolist() == [0]


def test_what_would_change_an_id_is_refused(memory_url, tmp_path):
    colours = Image.fromarray(np.stack([IDS, IDS, IDS // 2], axis=-1))
    for sample, options, message in [
        (file_of(tmp_path, Image.fromarray(IDS), "mask.jpg"), {}, "lossless"),
        (file_of(tmp_path, Image.fromarray(IDS), "mask.tiff", compression="jpeg"), {}, "JPEG"),
        (file_of(tmp_path, colours), {}, "one value for each pixel"),
        (colours, {}, "one value for each pixel"),
        (file_of(tmp_path, Image.fromarray(IDS.astype(np.uint16) + 300)), {"dtype": "uint8"}, "cannot hold"),
        ([[-1]], {"sample_compression": "png"}, "0 to 65535, not -1"),
        ([[0.5]], {}, "cannot hold"),
        ([[0]], {"sample_compression": "jpeg"}, "sample_compression"),
    ]:
        with pytest.raises(tql.Error, match=message):
            stored(memory_url, [sample], htype="segment_mask", **options)


def packed_lines(ids, bits):
    return np.packbits(np.unpackbits(ids[..., None], axis=-1)[..., -bits:].reshape(len(ids), -1), axis=-1)


def gray_png(ids, bits):
    header = struct.pack(">IIB4x", *ids.shape[::-1], bits)
    lines = zlib.compress(np.pad(packed_lines(ids, bits), ((0, 0), (1, 0))).tobytes())
    chunks = [b"IHDR" + header, b"IDAT" + lines, b"IEND"]
    framed = (struct.pack(">I", len(each) - 4) + each + struct.pack(">I", zlib.crc32(each)) for each in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def gray_tiff(ids, bits, photometric):
    lines = packed_lines(ids, bits).tobytes()
    tags = {256: ids.shape[1], 257: len(ids), 258: bits, 262: photometric, 273: 8, 279: len(lines)}
    table = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    return b"II*\0" + struct.pack("<I", 8 + len(lines)) + lines + struct.pack("<H", len(tags)) + table + bytes(4)


@pytest.mark.parametrize("bits", [2, 4, 8])
def test_gray_of_few_bits_or_with_white_as_zero_keeps_its_ids(memory_url, tmp_path, bits):
    ids, files = IDS & np.uint8(2**bits - 1), []
    for data in (gray_png(ids, bits), gray_tiff(ids, bits, 1), gray_tiff(ids, bits, 0)):
        (tmp_path / "mask").write_bytes(data)
        files.append(tql.read(tmp_path / "mask"))
    assert_same(stored(memory_url, files, htype="segment_mask", dtype="uint8")["x"][:], [ids] * 3)


def test_a_pillow_mask_turns_upright_as_its_file_does(memory_url, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    file = file_of(tmp_path, with_palette(IDS), exif=exif)
    with Image.open(file.path) as image:
        tensor = stored(memory_url, [file, image], htype="segment_mask", dtype="uint8")["x"]
    assert_same(tensor[:], [np.rot90(IDS, -1)] * 2)


@pytest.mark.parametrize("kind", ["tiff", "gif", "png"])
def test_a_mask_of_several_pages_is_refused(memory_url, tmp_path, kind):
    file = file_of(tmp_path, with_palette(IDS), f"many.{kind}", save_all=True, append_images=[with_palette(IDS // 2)])
    with Image.open(file.path) as image:
        for sample in (file, image):
            with pytest.raises(tql.SampleError, match="several pages or frames"):
                stored(memory_url, [sample], htype="segment_mask")
