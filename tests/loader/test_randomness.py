from itertools import islice

import numpy as np
import pytest

import tql


@pytest.fixture(scope="module")
def view(tmp_path_factory):
    """All rows have the same image, so that only their draws tell them apart."""
    image = np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)
    with tql.create(tmp_path_factory.mktemp("alike")) as ds:
        ds.create_tensor("id")
        ds.create_tensor("images", htype="image", sample_compression="jpeg")
        ds.extend({"id": range(24), "images": [image] * 24})
    return ds.query("SELECT id, RANDOM_FLIP(RANDOM_RESIZED_CROP(images, 8, 8)) AS x")


def with_noise(sample, rng):
    return sample | {"noise": rng.random()}


def draws(batches):
    rows = (zip(batch["id"].tolist(), batch["x"], batch["noise"], strict=True) for batch in batches)
    return [(row, crop.tobytes(), noise) for each in rows for row, crop, noise in each]


def test_workers_change_neither_the_order_nor_the_augmentations(view, plan):
    loaders = [view.batches(5, shuffle=plan, transform=with_noise, num_workers=count) for count in (0, 1, 5)]
    for _ in range(2):
        first, *others = map(draws, loaders)
        assert others == [first, first]


def test_a_rows_draws_depend_on_seed_and_epoch_but_not_on_order_batch_or_rank(view):
    loader = view.batches(5, transform=with_noise)
    first, second, reseeded = draws(loader), draws(loader), draws(view.batches(5, transform=with_noise, seed=1))
    _, crops, noises = zip(*first, *second, *reseeded, strict=True)
    assert len(set(noises)) == 72 and len(set(crops)) > 65
    ranks = [view.batches(3, shuffle=True, transform=with_noise, rank=rank, world_size=2) for rank in range(2)]
    assert sorted(draws(ranks[0]) + draws(ranks[1])) == first
    assert [row["x"].tobytes() for row in view] == list(crops[:24])


def test_a_resumed_loader_draws_what_the_first_would_have(view, plan):
    loader = view.batches(5, shuffle=plan, seed=7, transform=with_noise)
    loader.set_epoch(3)
    whole = draws(loader)
    loader.set_epoch(3)
    seen, resumed = draws(islice(loader, 2)), view.batches(3, shuffle=plan, transform=with_noise)
    resumed.load_state_dict(loader.state_dict())
    assert seen + draws(resumed) == whole


def test_a_generator_that_the_user_has_bound_is_left_alone(view):
    own = np.random.default_rng(0)
    (batch,) = view.batches(24, transform=lambda sample, rng=own: {"is_own": rng is own})
    assert batch["is_own"].all()
