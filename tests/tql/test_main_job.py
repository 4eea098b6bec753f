"""Query, then train: the COCO sample from files to batches."""

import shutil

import numpy as np
import pytest
import torch
from PIL import Image

import tql

QUERY = """
    SELECT images[100:164, -64:] AS crop, labels
    WHERE CONTAINS(labels, 'person') AND SHAPE(images)[0] >= 400 AND ANY(boxes[:, 2] * boxes[:, 3] > 9000)
"""


def matching(rows):
    return [
        number
        for number, row in enumerate(rows)
        if "person" in row["labels"] and row["height"] >= 400 and any(w * h > 9000 for _, _, w, h in row["boxes"])
    ]


def test_the_query_finds_the_rows_that_python_finds(coco, mode):
    path, rows = coco
    expected = matching(rows)
    assert 0 < len(expected) < len(rows)
    assert tql.open(path).query(QUERY).source_rows.tolist() == expected


def test_filtering_and_planning_batches_need_no_image_chunk(coco, tmp_path):
    path, rows = coco
    copy = shutil.copytree(path, tmp_path / "copy")
    largest = max(copy.glob("tensors/*/chunks/*"), key=lambda chunk: chunk.stat().st_size)
    shutil.rmtree(largest.parent)

    view = tql.open(copy).query(QUERY)
    assert view.source_rows.tolist() == matching(rows)
    assert view["crop"].shapes().tolist() == [[64, 64, 3]] * len(view)
    loader = view.pytorch(4)
    with pytest.raises(tql.CorruptionError, match='tensor "images"'):
        next(iter(loader))


def test_only_the_chosen_images_are_read(coco):
    path, rows = coco
    ds = tql.open(path)
    view = ds.query(QUERY)
    after_query = ds.io_stats().bytes_read
    assert after_query < min(row["path"].stat().st_size for row in rows)
    list(view.batches(4))
    chosen = sum(rows[number]["path"].stat().st_size for number in matching(rows))
    assert chosen <= ds.io_stats().bytes_read - after_query < 1.01 * chosen


def test_batches_hold_the_pixels_that_pillow_decodes(coco):
    path, rows = coco
    ds = tql.open(path)
    batches = list(ds.query(QUERY).pytorch(batch_size=4))
    crops = torch.cat([batch["crop"] for batch in batches])
    labels = [each for batch in batches for each in batch["labels"]]
    names = ds["labels"].class_names
    for crop, ids, number in zip(crops, labels, matching(rows), strict=True):
        with Image.open(rows[number]["path"]) as image:
            assert np.array_equal(crop.numpy(), np.asarray(image.convert("RGB"))[100:164, -64:])
        assert [names[each] for each in ids] == rows[number]["labels"]
