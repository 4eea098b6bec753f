"""Ways in which queries of similar systems go wrong.

Top-k with zero vectors is in tests/engine/search, and the kernel cache and forks are in tests/engine/test_execution.py.
"""

import math
import signal
import subprocess
import sys
import textwrap

import numpy as np
import pyarrow as pa
import pytest

import tql
from tests.tql.query_tables import PET_ROWS, PETS, dataset


@pytest.mark.parametrize("helped_by", ["nothing", "statistics", "an index"])
def test_nulls_and_nans_in_negated_conditions(helped_by, mode):
    table = pa.table({"x": [1, 5, None], "y": [3, math.nan, 3]})
    if helped_by != "nothing":
        table = dataset({"x": {}, "y": {}}, [row.values() for row in table.to_pylist()])
    for name in "xy" * (helped_by == "an index"):
        table.create_index(name, "key")
    for condition in ("NOT (x < 2)", "y != 3"):
        view = tql.query(f"SELECT * FROM t WHERE {condition}", tables={"t": table})
        assert view.source_rows.tolist() == [1]
        assert ("key index" in view.explain()) == (helped_by == "an index" and mode != "unoptimized")


def test_slices_stay_within_their_row_and_pixels_do_not_wrap(mode):
    t, images = np.arange(12).reshape(3, 4), np.full((3, 20, 20, 3), 255, np.uint8)
    ds = dataset({"t": {}, "images": {"htype": "image"}}, list(zip(t, images, strict=True)))
    view = ds.query("SELECT t[1:], t[2:99], t[t % 2 = 1], SUM(t[2:99]), SUM(images)")
    expected = t[:, 1:], t[:, 2:99], t[:, 1::2], t[:, 2:].sum(axis=1), images.sum(axis=(1, 2, 3))
    assert [view[name].numpy().tolist() for name in view.columns] == [each.tolist() for each in expected]


def test_every_part_of_a_query_is_honoured(mode):
    ds = dataset(PETS, PET_ROWS)
    assert ds.query("SELECT * WHERE 'dog' = label").source_rows.tolist() == [1, 3]
    assert ds.query("SELECT * ORDER BY label, age DESC").source_rows.tolist() == [4, 0, 1, 3, 2, 5]
    assert ds.query("SELECT * WHERE id IN (SELECT age FROM dataset)").source_rows.tolist() == [1, 3]


@pytest.mark.parametrize("seed", range(5))
def test_chains_of_views_keep_their_rows_when_the_dataset_changes(seed, memory_url):
    rng = np.random.default_rng(seed)
    values = rng.integers(0, 50, (300, 3))
    with tql.create(memory_url) as ds:
        ds.create_tensor("t", max_chunk_size=512)
        ds.extend({"t": values})
    chain = [(ds[:], values)]
    for kind, axis, number in rng.integers(0, [3, 3, 9], (8, 3)).tolist():
        view, rows = chain[-1]
        if kind == 0:
            chain.append((view[(part := slice(number, None) if axis else slice(None, number, -1))], rows[part]))
        elif kind == 1:
            chain.append((view.query("SELECT * WHERE t[?] > ?", [axis, number]), rows[rows[:, axis] > number]))
        else:
            chain.append((view.query("SELECT * ORDER BY t[?] + 0", [axis]), rows[rows[:, axis].argsort(kind="stable")]))
    ds["t"][:100] = np.zeros((100, 3), int)
    ds.delete(range(50, 200))
    ds.cluster_by("t[0]")
    ds.commit()
    for view, rows in chain:
        assert [row["t"].tolist() for row in view] == rows.tolist()


def test_ctrl_c_ends_a_query_that_would_run_for_hours_and_the_dataset_still_works():
    script = """
        import tql
        from tql.engine.execution.progress import watching

        with tql.create("mem://long") as ds:
            ds.create_tensor("x")
            ds.extend({"x": range(100)})
        try:
            with watching(lambda done, total: done < total and print("running", flush=True)):
                ds.query("SELECT COUNT(*) FROM range(100_000_000_000) r WHERE SIN(range) > (SELECT 0)")
        except KeyboardInterrupt:
            print(len(ds.query("SELECT * WHERE x < 7")))
    """
    with subprocess.Popen(
        [sys.executable, "-c", textwrap.dedent(script)], stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            assert process.stdout.readline() == "running\n"
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=120)[0].split()[-1] == "7"
        finally:
            process.kill()
