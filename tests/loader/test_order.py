import numpy as np
import pytest

import tql


@pytest.fixture
def numbered(memory_url):
    def make(rows):
        with tql.create(memory_url, overwrite=True) as ds:
            ds.create_tensor("id", dtype="int64", max_chunk_size=512)
            ds.extend({"id": np.arange(rows)})
        return ds

    return make


def ids(loader):
    return [batch["id"].tolist() for batch in loader]


def flat(loader):
    return [each for batch in ids(loader) for each in batch]


def test_without_shuffling_rows_come_in_order(numbered):
    ds = numbered(7)
    assert ids(ds.batches(3)) == [[0, 1, 2], [3, 4, 5], [6]]
    assert ids(ds.batches(3, drop_last=True)) == [[0, 1, 2], [3, 4, 5]]
    assert ids(ds.query("SELECT id ORDER BY id DESC LIMIT 4").batches(3)) == [[6, 5, 4], [3]]


def test_an_empty_view_has_no_batches(numbered):
    loader = numbered(5).query("SELECT * WHERE id < 0").batches(2, shuffle=True, transform=lambda sample: sample)
    assert (len(loader), ids(loader)) == (0, [])


def test_the_order_depends_on_seed_and_epoch_alone(numbered):
    ds = numbered(300)
    orders = [flat(ds.batches(size, shuffle=True, seed=3, num_workers=n)) for size, n in [(7, 0), (7, 1), (32, 5)]]
    assert orders[0] == orders[1] == orders[2]
    assert sorted(orders[0]) == list(range(300)) != orders[0]
    assert flat(ds.batches(7, shuffle=True, seed=4)) != orders[0]


def test_each_pass_is_a_new_epoch_and_set_epoch_repeats_one(numbered):
    loader = numbered(100).batches(10, shuffle=True)
    epochs = [flat(loader) for _ in range(3)]
    assert len({tuple(epoch) for epoch in epochs}) == 3
    loader.set_epoch(1)
    assert next(iter(loader))["id"].tolist() == epochs[1][:10]
    assert flat(loader) == epochs[2]


def test_with_several_ranks_a_peek_does_not_advance_the_epoch(numbered):
    ds = numbered(100)
    peeking, other = (ds.batches(10, shuffle=True, rank=0, world_size=2) for _ in range(2))
    next(iter(peeking))
    first = flat(peeking)
    assert first == flat(other)
    assert flat(peeking) == flat(other) != first


def test_data_sorted_by_class_is_mixed_as_by_a_random_permutation(numbered):
    def mixing(order):
        return np.mean([len(set(batch // 100)) for batch in np.reshape(order, (-1, 50))])

    order = flat(numbered(10_000).batches(50, shuffle=True))
    assert mixing(order) == pytest.approx(mixing(np.random.default_rng(0).permutation(10_000)), rel=0.02)
    assert abs(np.corrcoef(order[:-1], order[1:])[0, 1]) < 0.04


@pytest.mark.parametrize("rows", [1, 7, 101])
@pytest.mark.parametrize("ranks", [1, 2, 3, 8])
@pytest.mark.parametrize("tail", ["pad", "drop", "exact"])
def test_ranks_take_equal_steps_and_share_the_rows(numbered, rows, ranks, tail):
    ds = numbered(rows)
    loaders = [ds.batches(3, shuffle=True, tail=tail, rank=rank, world_size=ranks) for rank in range(ranks)]
    steps = [ids(loader) for loader in loaders]
    assert len({len(each) for each in [*steps, *loaders]}) == 1
    seen = [row for each in steps for batch in each for row in batch]
    if tail == "exact":
        assert sorted(seen) == list(range(rows))
    elif tail == "pad":
        assert set(seen) == set(range(rows)) and len(seen) < rows + ranks
        assert all(batch for each in steps for batch in each)
    else:
        assert len(set(seen)) == len(seen) == rows // (3 * ranks) * 3 * ranks


def test_a_step_holds_the_same_rows_on_any_number_of_ranks(numbered):
    ds = numbered(96)

    def global_batches(ranks):
        steps = [ids(ds.batches(12 // ranks, shuffle=True, rank=rank, world_size=ranks)) for rank in range(ranks)]
        return [sorted(row for batch in step for row in batch) for step in zip(*steps, strict=True)]

    assert global_batches(1) == global_batches(3) == global_batches(4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 0}, "batch_size is an integer of at least 1"),
        ({"shufle": True}, 'Did you mean "shuffle"'),
        ({"shuffle": "yes"}, "shuffle is one of"),
        ({"ragged": "stack"}, "ragged is one of"),
        ({"rank": 2, "world_size": 2}, "rank must be below"),
        ({"world_size": 2}, "must be given together"),
        ({"tensors": "id"}, "tensors is a list"),
        ({"tensors": ["idd"]}, 'Did you mean "id"'),
        ({"drop_last": True, "tail": "pad"}, "contradicts"),
        ({"transform": 3}, "transform is a function"),
    ],
)
def test_bad_options_are_refused_at_once(numbered, options, message):
    with pytest.raises(tql.Error, match=message):
        numbered(3).batches(**options)
