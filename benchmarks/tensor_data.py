"""The rows of the tensor benchmark: tiny images with boxes, labels, a model's outputs and an embedding."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

CLASSES = ["person", "car", "dog", "cat", "bicycle", *(f"class {number}" for number in range(5, 20))]
PERSON, DOG = CLASSES.index("person"), CLASSES.index("dog")
DIMENSION = 128
QUERY = np.random.default_rng(1).standard_normal(DIMENSION, np.float32)
RADIUS = 14.0
BATCH_ROWS = 50_000


def _lists(values: Any, lengths: NDArray[np.int64]) -> pa.Array:
    return pa.ListArray.from_arrays(np.concatenate([[0], np.cumsum(lengths)]), values)


def _arrays(values: NDArray[Any]) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])


def _batch(ids: NDArray[np.int64], rng: np.random.Generator) -> pa.Table:
    rows = len(ids)
    heights, widths = rng.integers(4, 9, (2, rows))
    pixels = _arrays(rng.integers(0, 256, (heights @ widths, 3), np.uint8))
    counts = 1 + rng.poisson(4, rows)
    boxes = rng.uniform([0, 0, 10, 10], [200, 200, 100, 100], (counts.sum(), 4)).astype(np.float32)
    # The model misses some boxes and finds some twice. No row is empty, which spares the peers a special case.
    finds, firsts = rng.choice(3, len(boxes), p=[0.15, 0.75, 0.1]), np.cumsum(counts) - counts
    finds[firsts] = 1
    found = np.add.reduceat(finds, firsts)
    predictions = boxes.repeat(finds, 0) + rng.uniform(-6, 6, (finds.sum(), 4)).astype(np.float32)
    shares = 1 / np.arange(1, len(CLASSES) + 1)
    labels = rng.choice(len(CLASSES), len(boxes), p=shares / shares.sum()).astype(np.int32)
    logits = rng.standard_normal((rows, len(CLASSES)), np.float32)
    logits[np.arange(rows), labels[firsts]] += 3
    columns = {
        "id": ids,
        "images": _lists(_lists(pixels, widths.repeat(heights)), heights),
        "boxes": _lists(_arrays(boxes), counts),
        "labels": _lists(labels, counts),
        "predictions": _lists(_arrays(predictions), found),
        "scores": _lists(rng.random(len(predictions), np.float32), found),
        "label": labels[firsts],
        "logits": _arrays(logits),
        "e": _arrays(rng.standard_normal((rows, DIMENSION), np.float32)),
    }
    return pa.table(columns)


def batches(rows: int) -> Iterator[pa.Table]:
    """The same rows at each call, in no order, so that no engine can skip a block."""
    rng = np.random.default_rng(0)
    for start in range(0, rows, BATCH_ROWS):
        yield _batch(np.arange(start, min(rows, start + BATCH_ROWS)), rng)
