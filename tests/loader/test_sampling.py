import numpy as np
import pytest
import torch
from torch.utils import data

import tql
from tests.loader.numbering import flat, ids, interleaved


@pytest.mark.parametrize("kind", [list, tuple, np.array, torch.tensor, lambda rows: lambda epoch: iter(rows)])
def test_a_sampler_names_rows_of_the_view(numbered, kind):
    loader = numbered(10).query("SELECT id ORDER BY id DESC").batches(2, sampler=kind([3, 3, 0, 9, 1]))
    assert len(loader) == 3 and ids(loader) == ids(loader) == [[6, 6], [9, 0], [8]]


def test_a_function_is_asked_once_for_each_epoch_and_sets_its_length(numbered):
    asked = []
    loader = numbered(10).batches(2, sampler=lambda epoch: asked.append(epoch) or range(3 * epoch))
    assert [(len(loader), flat(loader)) for _ in range(3)] == [(0, []), (2, [0, 1, 2]), (3, [0, 1, 2, 3, 4, 5])]
    assert asked == [0, 1, 2]


@pytest.mark.parametrize(
    "make",
    [
        lambda: data.SequentialSampler(range(30)),
        lambda: data.RandomSampler(range(30), generator=torch.Generator().manual_seed(1)),
        lambda: data.WeightedRandomSampler(range(30), 45, generator=torch.Generator().manual_seed(1)),
        lambda: data.DistributedSampler(range(30), num_replicas=1, rank=0),
    ],
)
def test_torchs_samplers_give_what_they_give_the_stock_loader(numbered, make):
    loader, stock = numbered(30).pytorch(4, sampler=make()), data.DataLoader(range(30), 4, sampler=make())
    for epoch in range(3):
        if isinstance(stock.sampler, data.DistributedSampler):
            stock.sampler.set_epoch(epoch)
        assert len(loader) == len(stock) and ids(loader) == [batch.tolist() for batch in stock]


@pytest.mark.parametrize("kind", [data.RandomSampler, data.SubsetRandomSampler])
def test_an_unseeded_sampler_agrees_on_all_ranks_and_leaves_torchs_generator_alone(numbered, kind):
    ds, before = numbered(30), torch.get_rng_state()
    ranks = [ds.pytorch(4, sampler=kind(range(30)), rank=rank, world_size=3) for rank in range(3)]
    first, second = interleaved(ranks), interleaved(ranks)
    assert sorted(first) == sorted(second) == list(range(30)) and first != second
    assert torch.equal(torch.get_rng_state(), before)


def test_rows_are_drawn_in_proportion_to_their_weights(numbered):
    view = numbered(8000, max_chunk_size=8192).query("SELECT id, id % 4 AS weight")
    loader = view.batches(1000, weights="weight", tensors=["id"])
    first, second = flat(loader), flat(loader)
    counts = np.bincount(np.array(first) % 4)
    assert len(first) == 8000 and first != second and counts[0] == 0
    assert np.allclose(counts / 8000, np.arange(4) / 6, atol=0.02)
    assert np.mean(first) == pytest.approx(4000, rel=0.03)
    given = torch.arange(8000) % 4
    assert interleaved([view.batches(500, weights=given, rank=rank, world_size=2) for rank in range(2)]) == first


@pytest.mark.parametrize(
    "weight", ["id = 3", "(id = 3)::INT::DECIMAL(30, 2)", "(id = 3)::INT * 1e308", "(id = 3)::INT * 1e-320"]
)
def test_any_kind_of_number_is_a_weight(numbered, weight):
    assert flat(numbered(5).query(f"SELECT id, {weight} AS w").batches(5, weights="w")) == [3] * 5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sampler": [0], "shuffle": True}, "so shuffle cannot"),
        ({"sampler": [0], "weights": "id"}, "so weights cannot"),
        ({"sampler": iter([0])}, "gone through in each epoch"),
        ({"sampler": 3}, "not a int"),
        ({"sampler": [0, 3]}, "gave row 3, but the view has 3 rows"),
        ({"sampler": [-1]}, "gave row -1"),
        ({"sampler": [True, False, True]}, "not bool"),
        ({"sampler": [0.5]}, "not float64"),
        ({"sampler": lambda epoch: None}, "gives row numbers"),
        ({"sampler": data.BatchSampler(range(3), 2, False)}, "one by one"),
        ({"sampler": data.DistributedSampler(range(3), 2, 0), "rank": 0, "world_size": 2}, "would do again"),
        ({"weights": [1, 2]}, "the view has 3 rows"),
        ({"weights": [1, -1, 1]}, "that of row 1 is -1"),
        ({"weights": [1, 1, np.nan]}, "that of row 2 is nan"),
        ({"weights": [0, 0, 0]}, "all weights are zero"),
        ({"weights": ["a", "b", "c"]}, "a number for each row"),
        ({"weights": "idd"}, 'Did you mean "id"'),
        ({"weights": "pair"}, "one number for each row"),
        ({"weights": "gap"}, "row 1 is NULL"),
    ],
)
def test_bad_samplers_and_weights_are_refused(numbered, options, message):
    view = numbered(3).query("SELECT id, [id, id] AS pair, NULLIF(id, 1) AS gap")
    with pytest.raises(tql.Error, match=message):
        iter(view.batches(**options))
