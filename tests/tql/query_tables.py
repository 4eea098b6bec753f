"""The tables that the golden queries and the documentation's examples run on."""

import math
import uuid

import numpy as np

import tql

CLASSES = ["cat", "dog", "bird"]


def dataset(tensors, rows):
    """Tiny chunks, and a commit after every second row, which ends every tensor's chunk."""
    ds = tql.create(f"mem://{uuid.uuid4().hex}")
    for name, options in tensors.items():
        ds.create_tensor(name, **options, max_chunk_size=64)
    for number, row in enumerate(rows):
        ds.append(dict(zip(tensors, row, strict=True)))
        if number % 2:
            ds.commit()
    ds.commit()
    return ds


def image(height, width, value):
    return np.full((height, width, 3), value, np.uint8)


PETS = {
    "id": {"dtype": "int64"},
    "name": {"htype": "text"},
    "label": {"htype": "class_label", "class_names": CLASSES},
    "guess": {"htype": "class_label", "class_names": ["dog", "cat", "fox"]},
    "age": {"dtype": "uint8"},
    "score": {"dtype": "float64"},
}
PET_ROWS = [
    (0, "Tom", "cat", "cat", 3, 0.5),
    (1, "Rex", "dog", "dog", 200, 0.25),
    (2, "Pip", "bird", "fox", None, math.nan),
    (3, "Ace", "dog", "cat", 3, None),
    (4, None, "cat", None, 7, 1.0),
    (5, "rex", None, "dog", 1, 0.25),
]
PHOTOS = {
    "id": {"dtype": "int64"},
    "images": {"htype": "image", "sample_compression": "png"},
    "labels": {"htype": "class_label", "class_names": CLASSES},
    "boxes": {"htype": "bbox"},
    "embedding": {"htype": "embedding"},
    "t": {"dtype": "int64"},
    "caption": {"htype": "text"},
    "score": {"dtype": "float32"},
}
PHOTO_ROWS = [
    (0, image(2, 3, 200), ["cat", "dog"], [[0, 0, 10, 20], [5, 5, 2, 2]], [1, 0, 0], [1, 2, 3, 4], "a cat", 0.1),
    (1, image(4, 2, 10), [], np.zeros((0, 4)), [0, 0, 0], [5, 6, 7, 8], "nothing", 0.5),
    (2, None, None, None, None, None, None, None),
    (3, image(1, 1, 255), ["dog"], [[1, 1, 100, 100]], [3, 4, 0], [9, 10, 11, 12], "A big dog", 0.75),
]
WORDS = ["split", "index", "sample", "time", "version", "label", "text", "first", "nulls", "any", "model/score"]


def all_tables():
    pets, photos = dataset(PETS, PET_ROWS), dataset(PHOTOS, PHOTO_ROWS)
    return {
        "pets": pets,
        "photos": photos,
        "no_pets": dataset(PETS, []),
        "no_photos": dataset(PHOTOS, []),
        "blanks": dataset(
            {"id": {}, "untyped": {}, "number": {"dtype": "int32"}, "word": PETS["name"], "boxes": PHOTOS["boxes"]},
            [(number, None, None, None, None) for number in range(3)],
        ),
        "gaps": dataset({"x": {}, "y": {}}, [(1, 3.0), (5, math.nan), (None, 3.0)]),
        "words": dataset({word: {} for word in [*WORDS, "order", "Case", "CASE"]}, [range(14), range(100, 114)]),
        "extremes": dataset(
            {"big": {"dtype": "int64"}, "unsigned": {"dtype": "uint64"}},
            [(2**63 - 1, 2**64 - 1), (2**63 - 1, 2**63), (-1, 0)],
        ),
        "dogs": pets.query("SELECT id, name, age * 2 AS twice, label WHERE label = 'dog' ORDER BY name"),
        "kinds": pets.query("SELECT label, COUNT(*) AS n, SUM(age) AS years GROUP BY label"),
        "crops": photos.query("SELECT id, images[:2, :2] AS crop, boxes[:, 2] AS widths, labels"),
    }
