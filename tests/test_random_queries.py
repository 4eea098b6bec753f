"""A slice of the random comparison with DuckDB. `python -m tests.random_queries` runs any number of queries."""

from collections import Counter

import pytest

from tests.random_queries.comparison import Outcome
from tests.random_queries.modes import QUICK_MODES
from tests.random_queries.running import describe, trials


@pytest.mark.parametrize(("numbers", "modes"), [(range(100), QUICK_MODES), (range(100, 108), ["fused"])])
def test_random_queries_agree_with_duckdb(numbers, modes):
    done = list(trials(0, numbers, modes))
    assert [describe(trial) for trial in done if trial.outcome.is_mismatch] == []
    assert Counter(trial.outcome for trial in done)[Outcome.SAME_ROWS] > 0.85 * len(done)
