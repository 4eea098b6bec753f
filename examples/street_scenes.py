"""A small made-up detection dataset for the query examples, with a model's guesses, embeddings and captions."""

import uuid
from typing import Any

import numpy as np

import tql

CLASSES = ["car", "person", "bicycle", "dog"]
SHARES = [0.6, 0.25, 0.1, 0.05]
PLACES = ["on a wet road", "at a crossing", "in the park", "under a bridge", "at night"]


def make_rows(count: int = 2000) -> list[dict[str, Any]]:
    rng = np.random.default_rng(0)
    looks, rows = rng.normal(size=(len(CLASSES), 32)), []
    for number in range(count):
        labels = rng.choice(len(CLASSES), rng.integers(1, 6), p=SHARES)
        boxes = rng.uniform(4, 30, (len(labels), 4)).astype(np.float32)
        rows.append(
            {
                "id": number,
                "images": rng.integers(0, 256, (16, 16, 3), np.uint8),
                "labels": labels,
                "boxes": boxes,
                "model/boxes": np.abs(boxes + rng.normal(0, rng.exponential(1), boxes.shape)).astype(np.float32),
                "embedding": (looks[labels[0]] + rng.normal(size=32)).astype(np.float32),
                "caption": f"a {CLASSES[labels[0]]} {rng.choice(PLACES)}",
            }
        )
    for copy in range(count - 5, count):  # photos that were taken twice
        rows[copy]["embedding"] = rows[copy // 7]["embedding"] + rng.normal(0, 0.05, 32).astype(np.float32)
    return rows


def make_dataset() -> tql.Dataset:
    with tql.create(f"mem://{uuid.uuid4().hex}") as ds:
        ds.create_tensor("id")
        ds.create_tensor("images", htype="image")
        ds.create_tensor("labels", htype="class_label", class_names=CLASSES)
        ds.create_tensor("boxes", htype="bbox")
        ds.create_tensor("model/boxes", htype="bbox")
        ds.create_tensor("embedding", htype="embedding")
        ds.create_tensor("caption", htype="text")
        ds.extend(make_rows())
    return ds
