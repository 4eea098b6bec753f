"""What a query reads and how it runs, which its result alone does not show."""

import os
import pickle
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest

import tql
from tql.engine.execution.pool import ordered_map, parallel_map, stop_if_abandoned
from tql.engine.execution.progress import watching
from tql.engine.execution.settings import configured
from tql.engine.fused import loops

ROWS = 100_000


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    rng = np.random.default_rng(0)
    columns = {"id": np.arange(ROWS), "x": rng.random(ROWS), "e": rng.random((ROWS, 80), np.float32)}
    with tql.create(tmp_path_factory.mktemp("stored")) as ds:
        for name in columns:
            ds.create_tensor(name, max_chunk_size=1 << 18)
        ds.extend(columns)
    return ds.url, columns


def run_counting(url, query):
    ds = tql.open(url)
    before = ds.io_stats().bytes_read
    view = ds.query(query)
    return view, ds.io_stats().bytes_read - before


@pytest.fixture
def kernels(monkeypatch):
    """The source and result of each fused loop that runs."""
    calls, run = [], loops.try_source

    def recording(source, arguments, callees):
        calls.append((source, run(source, arguments, callees)))
        return calls[-1][1]

    monkeypatch.setattr(loops, "try_source", recording)
    return calls


def test_blocks_that_cannot_match_are_not_read(stored):
    view, read = run_counting(stored[0], "SELECT * WHERE id BETWEEN 50000 AND 50009")
    assert view.source_rows.tolist() == list(range(50_000, 50_010))
    assert read < ROWS * 4 / 10


def test_a_wide_tensor_is_read_only_for_rows_that_cheaper_conditions_keep(stored):
    url, columns = stored
    view, read = run_counting(url, "SELECT id WHERE MAX(e) > 0.99 AND x < 0.01")
    expected = (columns["e"].max(axis=1) > np.float32(0.99)) & (columns["x"] < 0.01)
    assert view.source_rows.tolist() == np.flatnonzero(expected).tolist()
    assert read < columns["e"].nbytes / 10


def test_a_selected_tensor_is_not_read_by_a_sort(stored):
    url, columns = stored
    view, read = run_counting(url, "SELECT e ORDER BY x DESC LIMIT 5")
    assert read < 1.1 * columns["x"].nbytes
    assert np.array_equal(view["e"].numpy(), columns["e"][np.argsort(-columns["x"])[:5]])


def test_a_limit_stops_the_scan(stored):
    url, columns = stored
    view, read = run_counting(url, "SELECT id WHERE e[0] > 0.5 LIMIT 3")
    assert view.source_rows.tolist() == np.flatnonzero(columns["e"][:, 0] > 0.5)[:3].tolist()
    assert read < columns["e"].nbytes / 2


def test_a_filtered_aggregate_is_one_loop_that_serves_any_literals(stored, kernels):
    url, columns = stored
    with configured(fusion="always"):
        for bound in (0.31415, 0.27182):
            row = tql.open(url).query(f"SELECT SUM(x * id) AS secret WHERE x < {bound}")[0]
            assert row["secret"] == pytest.approx((columns["x"] * columns["id"])[columns["x"] < bound].sum())
    (source,) = {source for source, _ in kernels if "states" in source}
    assert not any("kept" in source for source, _ in kernels)
    assert "31415" not in source and "secret" not in source


@pytest.mark.parametrize("text", ["SELECT SUM(x) AS n WHERE x > 1", "SELECT x + 2 AS n WHERE x > 2 AND x < 9"])
def test_a_loop_is_written_once_for_a_plan_and_serves_no_other(text, monkeypatch):
    written, source = [], loops.Code.source
    monkeypatch.setattr(loops.Code, "source", lambda code: written.append(code) or source(code))
    for values, expected in [([1, 2, 3], 5), ([1.0, None, 2.75, 2.0], 4.75)]:
        rows = tql.query("SELECT * FROM t", tables={"t": pa.table({"x": values})})
        with configured(fusion="always"):
            assert rows.query(text)[0]["n"] == expected
            assert written
            written.clear()
            assert rows.query(text)[0]["n"] == expected
        assert not written


def test_large_work_is_fused_and_small_work_is_not(stored, kernels):
    ds = tql.open(stored[0])
    assert len(ds[:100].query("SELECT id WHERE SUM(e * e) > 0")) == 100
    assert not kernels
    for _ in range(2):
        assert len(ds.query("SELECT id WHERE SUM(e * e) > 0")) == ROWS
    assert kernels


def test_a_fault_in_a_row_that_is_left_out_does_not_leave_the_fused_loop(stored, kernels):
    with configured(fusion="always"):
        view = tql.open(stored[0]).query("SELECT id WHERE id != 7 AND 100 % (id - 7) = 0 AND id < 10")
    assert view.source_rows.tolist() == [2, 3, 5, 6, 8, 9]
    assert kernels and all(count >= 0 for _, count in kernels)


def test_a_fault_in_a_fused_loop_is_reported_with_its_values(stored):
    with configured(fusion="always"), pytest.raises(tql.ExecutionError, match=r"100 % 0(.|\n)*\^\^\^"):
        tql.open(stored[0]).query("SELECT id WHERE 100 % (id - 7) = 0")


def test_morsels_run_on_several_threads_and_come_back_in_order():
    both_running = threading.Barrier(2, timeout=30)
    with configured(threads=2):
        assert list(parallel_map(lambda item: (both_running.wait(), item)[1], range(8))) == list(range(8))


def test_progress_counts_up_to_the_rows_scanned(stored):
    reports = []
    small_morsels = configured(vectorized_morsel_bytes=100_000, fused_morsel_bytes=100_000)
    with small_morsels, watching(lambda done, total: reports.append((done, total))):
        tql.open(stored[0]).query("SELECT id WHERE e[0] > 0.5")
    assert len(reports) > 1 and reports == sorted(reports) and reports[-1] == (ROWS, ROWS)


def test_an_interrupted_query_leaves_the_dataset_usable(stored):
    def interrupt(done, total):
        raise KeyboardInterrupt

    ds = tql.open(stored[0])
    with watching(interrupt), pytest.raises(KeyboardInterrupt):
        ds.query("SELECT id WHERE e[0] >= 0")
    assert len(ds.query("SELECT id WHERE e[0] >= 0")) == ROWS


def test_a_view_pickles_its_rows_and_not_its_data(stored):
    url, columns = stored
    view = tql.open(url).query("SELECT e[:2] * 2 AS twice WHERE x < 0.001 ORDER BY x")
    view["twice"].numpy()
    data = pickle.dumps(view)
    assert len(data) < 20_000
    assert np.array_equal(pickle.loads(data)["twice"].numpy(), columns["e"][view.source_rows, :2] * 2)


FUSED_QUERY = """
    import sys, tql
    from tql.engine.execution.settings import configured

    def count():
        with configured(fusion="always", threads=2):
            return len(tql.open(sys.argv[1]).query("SELECT id WHERE e[0] < 2 AND e[1] < 2"))
"""


def start_python(url, cache, script):
    command = [sys.executable, "-c", textwrap.dedent(FUSED_QUERY) + textwrap.dedent(script), url]
    environment = os.environ | {"TQL_CACHE_DIR": str(cache)}
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)


def output_of(process):
    with process:
        try:
            return process.communicate(timeout=300)[0].split()
        finally:
            process.kill()


@pytest.mark.slow
def test_processes_share_a_cold_kernel_cache_and_survive_its_damage(stored, tmp_path):
    racers = [start_python(stored[0], tmp_path, "print(count())") for _ in range(16)]
    assert [output_of(each) for each in racers] == [[str(ROWS)]] * 16

    compiled = list(tmp_path.rglob("*.o"))
    times = [each.stat().st_mtime_ns for each in compiled]
    assert output_of(start_python(stored[0], tmp_path, "print(count())")) == [str(ROWS)]
    assert compiled and [each.stat().st_mtime_ns for each in compiled] == times

    for each in compiled:
        each.write_bytes(each.read_bytes()[:100])
    assert output_of(start_python(stored[0], tmp_path, "print(count())")) == [str(ROWS)]


def test_queries_work_without_a_cache_folder_and_across_a_fork(stored, tmp_path):
    (tmp_path / "file").touch()
    script = """
        import os
        print(count(), flush=True)
        if not os.fork():
            print(count(), flush=True)
            os._exit(0)
        os.wait()
        print(count())
    """
    assert output_of(start_python(stored[0], tmp_path / "file" / "cache", script)) == [str(ROWS)] * 3


def test_a_small_query_on_scalars_does_not_load_numba(stored, tmp_path):
    script = """
        view = tql.open(sys.argv[1])[:1000].query("SELECT id % 3, AVG(x) WHERE x >= 0 GROUP BY 1 ORDER BY 2")
        print(len(view.to_arrow()), "numba" in sys.modules)
    """
    assert output_of(start_python(stored[0], tmp_path, script)) == ["3", "False"]


def test_ctrl_c_stops_long_work_on_other_threads():
    steps, second_runs = [], threading.Event()

    def work(item):
        if item == 0:
            assert second_runs.wait(60)
            raise KeyboardInterrupt
        try:
            while True:
                second_runs.set()
                stop_if_abandoned()
        finally:
            steps.append("stopped")

    with ThreadPoolExecutor(2) as pool, pytest.raises(KeyboardInterrupt):
        list(ordered_map(pool, work, [0, 1], ahead=2))
    assert steps == ["stopped"]


@pytest.mark.parametrize(
    "cheap",
    ["BM25_SIMILARITY(word, '5') > 0", "id < (SELECT MIN(id) + 1 FROM dataset)", "RANDOM(1) < 0.05", "L2_NORM(e) = 0"],
)
@pytest.mark.parametrize("fusion", ["never", "always"])
def test_no_image_is_decoded_for_a_row_that_a_cheaper_condition_rejects(cheap, fusion, memory_url):
    pixels, numbers = np.random.default_rng(0).integers(0, 256, (40, 64, 64, 3), np.uint8), np.arange(40)
    with tql.create(memory_url) as ds:
        ds.create_tensor("images", htype="image", sample_compression="png")
        for name in ("id", "word", "e"):
            ds.create_tensor(name)
        ds.extend({"images": pixels, "id": numbers, "word": numbers.astype(str), "e": np.outer(numbers, np.ones(80))})
    with configured(fusion=fusion):
        view, read = run_counting(memory_url, f"SELECT id WHERE AVG(images) > 1 AND {cheap}")
    assert len(view) and read < pixels.nbytes / 4
