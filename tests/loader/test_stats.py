import time

import pytest

import tql


@pytest.fixture
def spend(monkeypatch):
    """Time passes only when this is called."""
    spent = []
    monkeypatch.setattr(time, "perf_counter", lambda: float(sum(spent)))
    return spent.append


@pytest.mark.parametrize("slow", ["decode", "transform", "collate", "training"])
def test_time_is_booked_where_it_is_spent(numbered, spend, slow):
    seconds = {"decode": 1, "transform": 1, "collate": 1, "training": 1} | {slow: 200}

    def stage(name, value):
        spend(seconds[name])
        return value

    @tql.function
    def slowly_decoded(number) -> int:
        return stage("decode", int(number))

    loader = (
        numbered(10)
        .query("SELECT slowly_decoded(id) AS id")
        .batches(2, num_workers=0, transform=lambda s: stage("transform", s), collate_fn=lambda s: stage("collate", s))
    )
    for batch in loader:
        stage("training", batch)
    stats = loader.stats()
    stages = {
        "decode": 10 * seconds["decode"],
        "transform": 10 * seconds["transform"],
        "collate": 5 * seconds["collate"],
    }
    assert stats.stages == stages | {"fetch": 0, "device": 0}
    assert (stats.waited, stats.training) == (sum(stages.values()), 5 * seconds["training"])
    assert stats.bottleneck == slow and str(stats).endswith(f"Bottleneck: {slow}")


def test_counts_are_of_what_was_handed_out_in_all_passes(numbered):
    loader = numbered(10).batches(4, num_workers=2)
    before = loader.stats()
    list(loader)
    next(iter(loader))
    assert (loader.stats().batches, loader.stats().samples, loader.stats().skipped) == (4, 14, 0)
    assert before.batches == 0 and str(before).startswith("0 samples")
