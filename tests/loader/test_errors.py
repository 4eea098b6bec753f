import numpy as np
import pytest
from PIL import Image

import tql
from tests.loader.numbering import flat, ids

BAD = [4, 5, 13]
GOOD = [row for row in range(20) if row not in BAD]


@pytest.fixture(params=["truncated", "emptied link", "missing link"])
def damaged(request, tmp_path):
    """A dataset whose BAD rows cannot be decoded, and the pixels of all rows."""
    rng, paths, pixels = np.random.default_rng(0), [tmp_path / f"{row}.jpg" for row in range(20)], []
    for row, path in enumerate(paths):
        Image.fromarray(rng.integers(0, 256, (32, 32, 3), np.uint8)).save(path)
        with Image.open(path) as image:
            pixels.append(np.asarray(image))
        if row in BAD and request.param == "truncated":
            path.write_bytes(path.read_bytes()[:-300])
    is_linked = "link" in request.param
    with tql.create(tmp_path / "damaged") as ds:
        ds.create_tensor("id")
        ds.create_tensor("images", htype="link[image]" if is_linked else "image")
        ds.extend({"id": range(20), "images": list(map(tql.link if is_linked else tql.read, paths))})
    for row in BAD:
        paths[row].unlink() if request.param == "missing link" else paths[row].write_bytes(b"")
    return ds, np.array(pixels)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("column", ["images", "RANDOM_RESIZED_CROP(images, 8, 8, [1, 1]) AS x"])
def test_a_bad_image_raises_in_its_turn_and_names_the_tensor_and_the_datasets_row(damaged, workers, column):
    batches = iter(damaged[0].query(f"SELECT id, {column} WHERE id > 8").batches(2, num_workers=workers))
    assert ids([next(batches), next(batches)]) == [[9, 10], [11, 12]]
    with pytest.raises(tql.SampleError, match='tensor "images": row 13'):
        next(batches)


def test_an_empty_file_is_refused_when_it_is_written(memory_url, tmp_path):
    (tmp_path / "empty.jpg").touch()
    with tql.create(memory_url) as ds, pytest.raises(tql.SampleError, match=r"empty\.jpg"):
        ds.create_tensor("images", htype="image")
        ds.append({"images": tql.read(tmp_path / "empty.jpg")})


@pytest.mark.parametrize("transform", [None, dict])
def test_skipping_keeps_ranks_in_step_and_columns_together(damaged, plan, transform):
    ds, pixels = damaged
    options = {"shuffle": plan, "world_size": 3, "tail": "exact"}
    loaders = [ds.pytorch(2, rank=rank, on_error="skip", transform=transform, **options) for rank in range(3)]
    with pytest.warns(UserWarning, match="was skipped") as warned:
        shares = [list(loader) for loader in loaders]
    assert sorted(int(str(each.message).split()[1]) for each in warned) == BAD
    assert sum(loader.stats().skipped for loader in loaders) == len(BAD)
    for rank, share in enumerate(shares):
        steps = ids(ds.batches(2, rank=rank, tensors=["id"], **options))
        assert ids(share) == [[row for row in step if row in GOOD] for step in steps]
        assert all(np.array_equal(batch["images"], pixels[batch["id"].numpy()]) for batch in share)


@pytest.mark.filterwarnings("ignore:row . of the view was skipped")
@pytest.mark.parametrize("column", ["images", "images[:8] / 255", "RESIZE(images, 8, 8)", "AVG(images)"])
def test_a_step_of_bad_rows_alone_is_an_empty_batch_of_the_same_form(damaged, column):
    full, empty = damaged[0][2:6].query(f"SELECT {column} AS x").pytorch(2, on_error="skip")
    assert (empty["x"].shape, empty["x"].dtype) == ((0, *full["x"].shape[1:]), full["x"].dtype)


def test_rows_on_which_the_query_or_the_transform_fails_are_skipped(numbered):
    @tql.function
    def unless_seven(number) -> int:
        return 1 // (int(number) - 7)

    view = numbered(20).query("SELECT id, unless_seven(id) AS y")
    with pytest.raises(tql.ExecutionError, match="unless_seven"):
        list(view.batches(4))
    loader = view.batches(4, on_error="skip", transform=lambda sample: sample | {"z": 1 / int(sample["id"])})
    with pytest.warns(UserWarning, match="row [07] of the view") as warned:
        assert flat(loader) == [*range(1, 7), *range(8, 20)]
    assert len(warned) == 2


def test_a_transform_that_always_fails_is_not_skipped(numbered):
    with pytest.raises(tql.SampleError, match="KeyError"):
        numbered(20).batches(on_error="skip", transform=lambda sample: sample["idd"])


@pytest.mark.parametrize(("result", "message"), [(None, "not a NoneType"), ({"other": 1}, "the keys")])
def test_a_transform_that_changes_its_form_is_an_error_that_names_the_row(numbered, result, message):
    loader = numbered(100).batches(8, transform=lambda sample: result if sample["id"] == 41 else sample)
    with pytest.raises(tql.SampleError, match=f"{message}.* row 41 "):
        list(loader)


@pytest.mark.parametrize("workers", [0, 2])
def test_stop_iteration_in_collate_fn_does_not_end_the_epoch_quietly(numbered, workers):
    with pytest.raises(tql.SampleError, match="StopIteration"):
        list(numbered(9).batches(2, num_workers=workers, collate_fn=lambda samples: next(iter(()))))


def test_damage_to_the_dataset_is_never_skipped(tmp_path):
    with tql.create(tmp_path) as ds:
        ds.create_tensor("x")
        ds.extend({"x": np.random.default_rng(0).random((100, 200))})
    chunk = max((path for path in tmp_path.rglob("*") if path.is_file()), key=lambda path: path.stat().st_size)
    content = bytearray(chunk.read_bytes())
    content[len(content) // 2] ^= 1
    chunk.write_bytes(content)
    with pytest.raises(tql.CorruptionError):
        list(tql.open(tmp_path).batches(10, on_error="skip"))
