"""Query, then train: the COCO sample from files to batches."""

import shutil

import numpy as np
import pytest
import torch
from PIL import Image

import tql
from tests.boxes import mean_best_overlap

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


def test_the_worst_predictions_cropped_and_grouped_by_label(coco, tmp_path, mode):
    path, rows = coco
    rng, ds = np.random.default_rng(0), tql.open(shutil.copytree(path, tmp_path / "copy"))
    truths = [np.array(row["boxes"], np.float32).reshape(-1, 4) for row in rows]
    guesses = [
        (b + rng.normal(0, rng.uniform(0, 0.5), b.shape) * b[:, [2, 3, 2, 3]]).clip(1).astype("f4") for b in truths
    ]
    ds.create_tensor("model/boxes", htype="bbox")
    ds["model/boxes"][:] = guesses
    ds.commit()
    view = ds.query("""
        SELECT images[64:320, 64:320] AS crop, NORMALIZE(boxes, [64, 64, 256, 256]) AS targets
        FROM dataset
        WHERE IOU(boxes, "model/boxes") < 0.5
        ORDER BY IOU(boxes, "model/boxes")
        ARRANGE BY labels[0]
    """)

    scores = list(map(mean_best_overlap, truths, guesses))
    worst = sorted((number for number in range(len(rows)) if scores[number] < 0.5), key=scores.__getitem__)
    labels = [rows[number]["labels"][0] for number in worst]
    expected = sorted(worst, key=lambda number: labels.index(rows[number]["labels"][0]))
    assert view.source_rows.tolist() == expected != worst and 10 < len(expected) < 40
    batches = list(view.pytorch(batch_size=4))
    crops, targets = ([each for batch in batches for each in batch[name]] for name in ("crop", "targets"))
    for number, crop, target in zip(expected, crops, targets, strict=True):
        with Image.open(rows[number]["path"]) as image:
            assert np.array_equal(crop.numpy(), np.asarray(image.convert("RGB"))[64:320, 64:320])
        assert np.allclose(target.numpy(), (truths[number] - [64, 64, 0, 0]) / 256)
