import numpy as np
import pytest
import torch
from PIL import Image

import tql
from tests.storage.nested import unnested

BOX_COUNTS = [0, 1, 37, 2, 2, 2]


@pytest.fixture
def photos(tmp_path):
    """A dataset in which the last three rows happen to agree in every shape, and its pixels."""
    rng = np.random.default_rng(0)
    pixels = []
    with tql.create(tmp_path / "photos") as ds:
        ds.create_tensor("images", htype="image")
        ds.create_tensor("label", htype="class_label")
        ds.create_tensor("boxes", htype="bbox")
        ds.create_tensor("caption", htype="text")
        ds.create_tensor("score")
        for row, count in enumerate(BOX_COUNTS):
            path = tmp_path / f"{row}.{'png' if row % 2 else 'jpg'}"
            Image.fromarray(rng.integers(0, 256, (min(row, 3) + 8, 12, 3), np.uint8)).save(path)
            with Image.open(path) as image:
                pixels.append(np.asarray(image))
            ds.append(
                {
                    "images": tql.read(path),
                    "label": "ab"[row % 2],
                    "boxes": np.full((count, 4), row),
                    "caption": f"photo {row}",
                    "score": None if row == 0 else row / 2,
                }
            )
    return ds, pixels


def test_the_whole_view_decides_each_columns_form(photos):
    ds, pixels = photos
    first, last = ds.pytorch(3)
    for batch in (first, last):
        assert {name: type(value) for name, value in batch.items()} == {
            "images": list,
            "label": torch.Tensor,
            "boxes": list,
            "caption": list,
            "score": list,
        }
    assert first["label"].dtype == torch.int64 and first["label"].tolist() == [0, 1, 0]
    assert [tuple(boxes.shape) for boxes in first["boxes"]] == [(0, 4), (1, 4), (37, 4)]
    assert first["caption"] == ["photo 0", "photo 1", "photo 2"]
    assert first["score"] == [None, 0.5, 1.0]
    assert all(np.array_equal(a, b) for a, b in zip(first["images"] + last["images"], pixels, strict=True))


def test_a_view_of_equal_shapes_is_stacked_but_boxes_never_are(photos):
    ds, pixels = photos
    (batch,) = ds[3:].pytorch(3)
    assert batch["images"].dtype == torch.uint8 and np.array_equal(batch["images"], pixels[3:])
    assert batch["score"].tolist() == [1.5, 2.0, 2.5]
    assert isinstance(batch["boxes"], list)
    assert isinstance(next(iter(ds[3:].query("SELECT boxes * 2 AS b").batches(3)))["b"], list)


def test_crops_are_stacked_and_can_be_changed_in_place(photos, mode):
    ds, pixels = photos
    view = ds.query("SELECT images[:4, ::-3] / 255 AS crop, images[0, 0, 0] AS corner")
    (batch,) = view.batches(6)
    assert batch["crop"].dtype == np.float32 and batch["crop"].flags.c_contiguous
    assert np.allclose(batch["crop"], [each[:4, ::-3] / 255 for each in pixels])
    batch["corner"] += 1
    assert next(iter(view.batches(6)))["corner"].tolist() == [each[0, 0, 0] for each in pixels]


def test_an_index_out_of_range_in_one_row_makes_the_column_a_list(photos):
    first, last = photos[0].query("SELECT boxes[0] AS box").batches(3)
    assert first["box"][0] is None and first["box"][1].tolist() == [1] * 4
    assert isinstance(last["box"], list)


def test_padding_comes_with_lengths(photos):
    ds, pixels = photos
    first, last = ds.pytorch(3, ragged="pad", tensors=["boxes", "images"])
    assert list(first) == ["boxes", "boxes_lengths", "images", "images_lengths"] == list(last)
    assert first["boxes"].shape == (3, 37, 4) and first["boxes_lengths"].tolist() == [0, 1, 37]
    assert first["boxes"].sum(dim=(1, 2)).tolist() == [0, 4, 37 * 8]
    assert np.array_equal(first["images"][0, :8], pixels[0]) and not first["images"][0, 8:].any()
    with pytest.raises(tql.ArgumentError, match="boxes_lengths"):
        ds.query("SELECT boxes, 1 AS boxes_lengths").batches(ragged="pad")


@pytest.mark.parametrize("transform", [None, dict])
def test_an_empty_batch_has_the_form_of_the_others(photos, transform):
    view = photos[0].query("SELECT images[:4] AS crop, boxes, label, caption LIMIT 1")
    options = {"tail": "exact", "world_size": 2, "ragged": "pad", "transform": transform}
    (full,), (empty,) = (view.pytorch(2, rank=rank, **options) for rank in range(2))
    assert {name: type(value) for name, value in empty.items()} == {name: type(value) for name, value in full.items()}
    assert empty["crop"].shape == (0, 4, 12, 3) and empty["crop"].dtype == torch.uint8
    assert empty["boxes_lengths"].shape == (0,) and empty["label"].dtype == torch.int64


def test_a_transform_can_give_a_ragged_column_one_shape(photos):
    ds, pixels = photos

    def transform(sample):
        image = torch.from_numpy(sample["images"][:8]).permute(2, 0, 1)
        return {"x": image, "boxes": sample["boxes"], "wide": sample["boxes"][:, 2:], "n": len(sample["boxes"])}

    first, last = ds.pytorch(3, transform=transform)
    assert np.array_equal(first["x"], [each[:8].transpose(2, 0, 1) for each in pixels[:3]])
    assert last["n"].tolist() == [2, 2, 2]
    assert isinstance(last["boxes"], list) and isinstance(last["wide"], list)


def test_a_transform_that_changes_boxes_leaves_them_a_list(photos):
    (batch,) = photos[0][3:].batches(3, transform=lambda sample: {"boxes": sample["boxes"][:1]})
    assert isinstance(batch["boxes"], list)


def test_a_transform_gives_one_dtype_in_every_batch(numbered):
    loader = numbered(40).batches(8, transform=lambda sample: {"y": 0 if sample["id"] < 20 else 0.5})
    assert {batch["y"].dtype for batch in loader} == {np.dtype("float64")}


def test_an_empty_list_does_not_turn_tokens_into_floats(numbered):
    batches = list(numbered(6).batches(2, ragged="pad", transform=lambda sample: {"x": [7] * int(sample["id"] // 3)}))
    assert [batch["x"].tolist() for batch in batches] == [[[], []], [[0], [7]], [[7], [7]]]
    assert {batch["x"].dtype for batch in batches} == {np.dtype("int64")}


def test_arrays_within_a_transforms_dicts_and_tuples_become_tensors(numbered):
    (batch,) = numbered(1).pytorch(transform=lambda sample: {"target": {"pair": (np.ones(2), "text")}})
    array, text = batch["target"][0]["pair"]
    assert torch.equal(array, torch.ones(2, dtype=torch.float64)) and text == "text"


@pytest.mark.parametrize("odd", [np.ones(2), np.ones(5), None], ids=["short", "long", "NULL"])
def test_one_odd_row_in_a_hundred_shows_whether_a_transform_evens_out_shapes(memory_url, monkeypatch, odd):
    def transform(sample):
        return {"x": np.ones(3), "renamed": sample["x"]}

    monkeypatch.setattr("tql.loader.layout._ROWS_AT_A_TIME", 30)
    with tql.create(memory_url) as ds:
        ds.create_tensor("x")
        ds.extend({"x": [odd if row == 41 else np.ones(3) for row in range(100)]})
    batches = list(ds.batches(50, transform=transform))
    assert [(batch["x"].shape, type(batch["renamed"])) for batch in batches] == [((50, 3), list)] * 2
    assert unnested(batches[0]["renamed"][41]) == unnested(odd)


@pytest.mark.parametrize("ragged", ["list", "pad"])
@pytest.mark.parametrize("transform", [None, dict])
def test_boxes_with_a_null_are_a_list_in_every_batch(memory_url, ragged, transform):
    boxes = [np.full((count, 4), count) for count in [0, 1, 37, *[2] * 36]]
    boxes.insert(3, None)
    with tql.create(memory_url) as ds:
        ds.create_tensor("boxes", htype="bbox")
        ds.extend({"boxes": boxes})
    batches = list(ds.pytorch(4, ragged=ragged, transform=transform))
    assert all(list(batch) == ["boxes"] and type(batch["boxes"]) is list for batch in batches)
    assert [unnested(each) for batch in batches for each in batch["boxes"]] == unnested(boxes)
    assert batches[0]["boxes"][0].shape == (0, 4)


def test_collate_fn_gets_the_samples(photos):
    loader = photos[0].pytorch(4, transform=lambda sample: (sample["caption"], sample["score"]), collate_fn=dict)
    assert list(loader)[1] == {"photo 4": 2.0, "photo 5": 2.5}


@pytest.mark.parametrize("workers", [0, 2])
def test_a_failing_transform_names_the_row(memory_url, workers):
    with tql.create(memory_url) as ds:
        ds.create_tensor("x")
        ds.extend({"x": list(range(100))})
    with pytest.raises(tql.SampleError, match="row 41 ") as caught:
        list(ds.batches(8, num_workers=workers, transform=lambda sample: {"y": 1 / (int(sample["x"]) - 41)}))
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
    with pytest.raises(tql.SampleError, match=r'"y" the shape \(2,\) in row 41 '):
        list(ds.batches(8, transform=lambda sample: {"y": np.zeros(1 + (sample["x"] == 41))}))


def test_a_loader_keeps_the_rows_that_it_was_made_with(photos):
    ds, _ = photos
    loader = ds.batches(4, tensors=["label"])
    with ds:
        ds.append({"label": "a"})
    assert sum(len(batch["label"]) for batch in loader) == 6


@pytest.mark.parametrize("start_method", ["fork", "spawn", "forkserver"])
def test_the_stock_data_loader_works_after_the_parent_has_queried(photos, start_method):
    ds, pixels = photos
    view = ds.query("SELECT images[:4, :4] AS crop, label WHERE ANY(boxes[:, 2] > 0) ORDER BY score DESC")
    view.to_arrow()
    loader = torch.utils.data.DataLoader(
        view.torch_dataset(), batch_size=2, num_workers=1, multiprocessing_context=start_method, timeout=120
    )
    assert np.array_equal(torch.cat([batch["crop"] for batch in loader]), [each[:4, :4] for each in pixels[:0:-1]])
