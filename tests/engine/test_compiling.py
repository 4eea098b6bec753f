"""Who compiles a kernel, and when. Each program is a new process on a kernel cache that starts empty."""

import os
import subprocess
import sys
import textwrap

import numpy as np
import pytest

import tql

ROWS = 400_000
PRELUDE = """
    import sys
    import tql
    from tql.engine.kernels import compiler

    ds = tql.open(sys.argv[1])

    def ask():
        answer = ds.query("SELECT SUM(a * 2 + b) AS s WHERE a > b")[0]["s"]
        print(answer, "numba" in sys.modules, bool(compiler._loaded))
"""


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    a, b = np.random.default_rng(0).integers(0, 100, (2, ROWS)).astype(np.float64)
    with tql.create(tmp_path_factory.mktemp("numbers")) as ds:
        ds.create_tensor("a", dtype="float64")
        ds.create_tensor("b", dtype="float64")
        ds.extend({"a": a, "b": b})
    return ds.url, str((a * 2 + b)[a > b].sum())


def steps_of(stored, cache, script):
    """After each right answer: whether Numba has been imported, and whether a kernel has been loaded."""
    command = [sys.executable, "-c", textwrap.dedent(PRELUDE) + textwrap.dedent(script), stored[0]]
    environment = os.environ | {"TQL_CACHE_DIR": str(cache)}
    output = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, timeout=300, check=True).stdout
    lines = [line.split() for line in output.splitlines()]
    assert {line[0] for line in lines} == {stored[1]}
    return [(line[1] == "True", line[2] == "True") for line in lines]


def test_a_first_query_leaves_its_kernel_to_a_helper_and_the_next_process_loads_it(stored, tmp_path):
    script = """
        import os, time
        os.setpriority = os.sched_setscheduler = lambda *_: None  # or busy cores would starve the helper
        ask()
        ordered = [compiler._path_of(each.recipe) for each in compiler._missing.values() if each.is_ordered]
        assert ordered
        while not all(path.exists() for path in ordered):
            time.sleep(0.02)
        ask()
    """
    assert steps_of(stored, tmp_path, script) == [(False, False), (False, True)]
    assert steps_of(stored, tmp_path, "ask()") == [(False, True)]


def test_the_third_query_waits_for_a_kernel_that_no_helper_has_left(stored, tmp_path):
    script = f"""
        compiler.compile_later = lambda *_: None
        compiler._WORTH_A_WAIT = {ROWS}  # which the first query has missed already
        for _ in range(3):
            ask()
    """
    assert steps_of(stored, tmp_path, script) == [(False, False), (False, False), (True, True)]
    assert list(tmp_path.rglob("*.o"))
