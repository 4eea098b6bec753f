"""A small dataset that uses every htype, every kind of dtype and every part of the format."""

import datetime
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import tql
from tests.storage import media
from tests.storage.nested import unnested

DICOM = Path(pytest.importorskip("pydicom").__file__).parent / "data" / "test_files" / "MR_small.dcm"


def pixels(rng, *shape, below=256):
    return rng.integers(below, size=shape, dtype=np.uint8)


def photo(rng, folder):
    exif, path = Image.Exif(), folder / f"{rng.integers(1 << 60)}.jpg"
    exif[0x0112] = int(rng.integers(1, 9))
    Image.fromarray(pixels(rng, 5, 7, 3)).save(path, exif=exif)
    return path


def clip(rng, folder):
    frames = media.moving_frames(3, 16, 16, rng.integers(99))
    return media.write_video(folder / f"{rng.integers(1 << 60)}.avi", frames, "mpeg4")


def points(rng, width):
    return rng.random((rng.integers(3, 6), width), np.float32)


# Each name's options, and how to draw a sample from a generator and a folder for files.
TENSORS = {
    "number": ({}, lambda rng, _: int(rng.integers(-300, 300))),
    "series": ({"max_chunk_size": 64}, lambda rng, _: rng.random(3)),
    "tiled": ({"max_chunk_size": 4096}, lambda rng, _: rng.integers(999, size=(rng.choice([2, 31]), 17))),
    "zstd": ({"chunk_compression": "zstd"}, lambda rng, _: rng.integers(3, size=300).astype("float16")),
    "lz4": ({"chunk_compression": "lz4"}, lambda rng, _: np.full(rng.integers(200), rng.random() + 1j)),
    "flags": ({}, lambda rng, _: rng.random(3) < 0.5),
    "about/words": ({"htype": "text"}, lambda rng, _: ["é", "", "dog"][rng.integers(3) :]),
    "about/json": ({"htype": "json"}, lambda rng, _: {"n": [int(rng.integers(9)), None]}),
    "bytes": ({"dtype": bytes}, lambda rng, _: rng.bytes(4) + b"\0"),
    "day": ({}, lambda rng, _: datetime.date(1969, 12, int(rng.integers(1, 31)))),
    "time": ({"dtype": "timestamp[ms, tz=Europe/Paris]"}, lambda rng, _: np.datetime64(int(rng.integers(9**9)), "ms")),
    "price": ({"dtype": "decimal(10,2)"}, lambda rng, _: Decimal(int(rng.integers(-999, 999))) / 100),
    "wide": ({"dtype": "decimal(38,3)"}, lambda rng, _: Decimal(int(rng.integers(-999, 999)) * 10**25)),
    "label": ({"htype": "class_label", "class_names": list("abc")}, lambda rng, _: "abc"[rng.integers(3)]),
    "vector": ({"htype": "embedding"}, lambda rng, _: rng.random(6)),
    "boxes": ({"htype": "bbox"}, lambda rng, _: rng.random((rng.integers(3), 4))),
    "keypoints": ({"htype": "keypoints"}, lambda rng, _: points(rng, 3)),
    "polygons": ({"htype": "polygon"}, lambda rng, _: [points(rng, 2), points(rng, 2)]),
    "cloud": ({"htype": "point_cloud"}, lambda rng, _: points(rng, 4)),
    "photo": ({"htype": "image", "downsample": 2}, lambda rng, folder: tql.read(photo(rng, folder))),
    "poster": (
        {"htype": "image", "sample_compression": "png", "max_chunk_size": 4096},
        lambda rng, _: pixels(rng, 45, rng.choice([4, 4, 31]), 3),
    ),
    "objects": ({"htype": "binary_mask", "sample_compression": "png"}, lambda rng, _: pixels(rng, 4, 5, 2) < 99),
    "segments": ({"htype": "segment_mask", "sample_compression": "png"}, lambda rng, _: rng.integers(999, size=(4, 5))),
    "video": ({"htype": "video"}, lambda rng, folder: tql.read(clip(rng, folder))),
    "audio": (
        {"htype": "audio", "sample_compression": "wav", "sample_rate": 8000},
        lambda rng, _: media.tone(rng.integers(20, 40), 2),
    ),
    "scan": ({"htype": "dicom"}, lambda rng, _: tql.read(DICOM)),
    "tracks": ({"htype": "sequence[bbox]"}, lambda rng, _: [points(rng, 4)[:2], points(rng, 4)]),
    "captions": ({"htype": "sequence[text]"}, lambda rng, _: [["é", "b"], ["c"] * rng.integers(3, 5)]),
    "frames": (
        {"htype": "sequence[image]", "sample_compression": "png"},
        lambda rng, _: [pixels(rng, 3, 4, 3), pixels(rng, 2, 4, 3)],
    ),
    "linked": ({"htype": "link[image]"}, lambda rng, folder: tql.link(photo(rng, folder))),
}


def create_tensors(ds):
    for name, (options, _) in TENSORS.items():
        ds.create_tensor(name, **options)


def draw_rows(rng, folder, count):
    """The first row has every tensor, and the others have some NULLs."""
    return [
        {name: draw(rng, folder) for name, (_, draw) in TENSORS.items() if not row or rng.random() < 0.8}
        for row in range(count)
    ]


def create(url, folder, storage_options=None):
    """A dataset with the branches "main" and "side", the tag "first" and the saved view "chosen"."""
    rng, ds = np.random.default_rng(0), tql.create(url, storage_options=storage_options)
    create_tensors(ds)
    ds.extend(draw_rows(rng, folder, 6))
    ds.commit("first")
    ds.tag("first")
    ds.checkout("side", create=True)
    ds.extend(draw_rows(rng, folder, 2))
    ds.commit("aside")
    ds.checkout("main")
    # Lone samples among NULLs fill an index page with few files.
    ds.create_tensor("sparse", max_chunk_size=64)
    ds.extend({"number": range(440)})
    for row in range(0, 440, 6):
        ds["sparse"][row : row + 1] = [row]
    ds["number"][2], ds["about/words"][3], ds["tiled"][0, 0, 0] = 7, ["changed"], -1
    Image.fromarray(pixels(rng, 45, 31, 3)).save(folder / "poster.png")
    ds["poster"][4] = tql.read(folder / "poster.png")
    ds["series"][6:14] = rng.random((8, 3))
    ds.delete([1, 10, *range(20, 400, 3)])
    ds.commit("changes")
    ds.query("SELECT number, photo WHERE number % 2 = 1 ORDER BY number DESC").save("chosen")
    return ds


def values_of(view):
    """Each column as plain lists."""
    return {name: unnested(view[name].numpy(aslist=True)) for name in view.columns}
