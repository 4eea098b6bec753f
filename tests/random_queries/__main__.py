import argparse
import sys
import time
from collections import Counter

from tests.random_queries.comparison import Outcome
from tests.random_queries.modes import MODES, QUICK_MODES
from tests.random_queries.running import describe, shrunk, trials


def main():
    parser = argparse.ArgumentParser("python -m tests.random_queries", description="Compare TQL with DuckDB.")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--start", type=int, default=0, help="the number of the first query")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--mode", action="append", choices=MODES, help="by default, all that compile no loops")
    parser.add_argument("--shrink", action="store_true", help="reduce each mismatch, and print its tables")
    arguments = parser.parse_args()
    counts = {mode: Counter() for mode in arguments.mode or QUICK_MODES}
    started, last_shown = time.monotonic(), None
    for trial in trials(arguments.seed, range(arguments.start, arguments.start + arguments.count), list(counts)):
        counts[trial.mode][trial.outcome] += 1
        if trial.outcome.is_mismatch and last_shown != (last_shown := trial.number):
            smallest, script = shrunk(arguments.seed, trial) if arguments.shrink else (trial, "")
            print(describe(smallest), script, sep="\n", end="\n\n", flush=True)
    for mode, outcomes in counts.items():
        print(mode, *(f"{outcomes[each]:8} {each.value}" for each in Outcome if outcomes[each]), sep="\n")
    print(f"{time.monotonic() - started:.0f} s")
    return any(outcome.is_mismatch for outcomes in counts.values() for outcome in outcomes)


if __name__ == "__main__":
    sys.exit(main())
