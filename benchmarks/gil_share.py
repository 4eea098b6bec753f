"""The share of some work's time in which its thread holds the GIL, sampled from outside by py-spy.

py-spy stops the process at random moments, at a known mean rate, and records the stack only if the GIL is held. The
share is the samples recorded inside the work, over those that its duration gave. It counts C code that keeps the GIL,
which timing Python's frames would miss. py-spy has to start the process, since it may not attach to another.
"""

from __future__ import annotations

import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from benchmarks.timing import seconds

_RATE = 200

Preparation = Callable[[], Callable[[], object]]


def gil_share(prepare: Preparation, py_spy: str) -> float | None:
    """`prepare` is pickled, and returns the work, which must stay on its thread. None if sampling fails."""
    with tempfile.TemporaryDirectory() as scratch:
        job, stacks, duration = (Path(scratch, name) for name in ("job", "stacks", "duration"))
        job.write_bytes(pickle.dumps(prepare))
        options = ["--gil", "--idle", "--rate", str(_RATE), "--format", "raw", "--output", stacks]
        # Its exit status is no guide: it may fail at reaping a child that it has recorded well.
        subprocess.run(
            [py_spy, "record", *options, "--", sys.executable, "-m", "benchmarks.gil_share", job, duration], stdout=2
        )
        if not (stacks.exists() and duration.exists()):
            return None
        lines = [line for line in stacks.read_text().splitlines() if _sampled.__name__ in line]
        return min(1, sum(int(line.rpartition(" ")[2]) for line in lines) / (_RATE * float(duration.read_text())))


def _sampled(work: Callable[[], object]) -> float:
    return seconds(work)


if __name__ == "__main__":
    Path(sys.argv[2]).write_text(str(_sampled(pickle.loads(Path(sys.argv[1]).read_bytes())())))
