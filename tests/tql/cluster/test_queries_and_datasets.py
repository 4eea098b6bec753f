"""Queries and Ray Datasets on two nodes, over a bucket."""

import re
from contextlib import nullcontext
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pytest

import tql
from benchmarks import cluster as benchmark
from tests.conftest import ROOT
from tests.tql.cluster.stand_in import tiny_tasks
from tests.tql.cluster.suites import TPCH_LIKE, differences, generated, outside_queries, stored, write_items
from tests.tql.comparing import assert_same_table, exactly
from tests.tql.query_tables import PHOTO_ROWS, PHOTOS
from tql.cluster import tasks

pytestmark = pytest.mark.slow

VECTOR = {"q": np.linspace(-1, 1, 96, dtype=np.float32)}
SEARCH = """SELECT id, kind FROM t WHERE score > 0.3 AND kind != 'kind 2'
    ORDER BY COSINE_SIMILARITY(embedding, $q) DESC LIMIT 9"""


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return generated("tpch", 0.01, tmp_path_factory.mktemp("tpch"))


@pytest.fixture(scope="module")
def tables(files, s3_server):
    place = s3_server.new_bucket()
    found = {
        name: stored(files[name], f"{place.url}/{name}", place.options) for name in ("lineitem", "orders", "customer")
    }
    with write_items(f"{place.url}/items", place.options) as found["t"]:
        found["t"].create_index("embedding", "vector")
    return found


def watched_differences(cluster, kill, text, tables, params=None):
    """The last and largest scan must run on both nodes, and lose a worker if one is to be killed."""
    watch, ray_map = cluster.watch(kill), tasks.ray_map

    def watched(work, items):
        items = list(items)
        return ray_map(watch.around(work) if len(items) > 3 else work, items)

    with tiny_tasks(100_000 if params is None else 1500), patch.object(tasks, "ray_map", watched):
        found = differences({text: text}, tables, params)
    assert len(watch.nodes()) == 2 and watch.has_killed() == bool(kill)
    return found


@pytest.mark.parametrize("kill", [None, "worker"])
@pytest.mark.parametrize("name", TPCH_LIKE)
def test_queries_like_those_of_tpch(cluster, tables, name, kill):
    assert len(tql.query(TPCH_LIKE[name], tables=tables))
    assert watched_differences(cluster, kill, TPCH_LIKE[name], tables) == {}


@pytest.mark.parametrize("name", ["q01", "q03", "q06"])
def test_tpch_with_a_worker_killed(cluster, tables, name):
    assert watched_differences(cluster, "worker", outside_queries("tpch")[name], tables) == {}


@pytest.mark.parametrize(("ending", "kill"), [("", None), ("", "node"), (" APPROXIMATE", None)])
def test_a_filtered_vector_search(cluster, tables, ending, kill):
    assert watched_differences(cluster, kill, SEARCH + ending, tables, VECTOR) == {}
    rows, ds = tql.query(SEARCH, VECTOR, tables=tables, scheduler="ray").source_rows, tables["t"]
    vectors, kinds = ds["embedding"].numpy(), ds["kind"].numpy(aslist=True)
    kept = np.flatnonzero((ds["score"].numpy() > 0.3) & [kind not in (None, "kind 2") for kind in kinds])
    similarity = vectors[kept] @ VECTOR["q"] / np.linalg.norm(vectors[kept], axis=1)
    assert list(rows) == list(kept[np.argsort(-similarity)[:9]])


def test_parquet_files_and_user_functions(cluster, files, tables):
    factor = 3

    @tql.function
    def tripled(n) -> int:
        return int(n) * factor // (n != 77_777)

    queries = {
        "file": TPCH_LIKE["totals by flags"].replace("FROM lineitem", f"FROM '{files['lineitem']}'"),
        "function": "SELECT kind, SUM(tripled(id)) FROM t GROUP BY kind",
        "error": "SELECT id FROM t WHERE id != 1500 OR CAST(kind AS INT) > 0",
    }
    assert differences(queries, tables) == {}
    assert all(
        "on Ray, in" in tql.query(queries[name], tables=tables, scheduler="ray").explain()
        for name in ("file", "function")
    )


def test_the_driver_fetches_nothing_of_the_large_table(cluster, tables, s3_server):
    lines = tql.open(tables["lineitem"].url, storage_options=s3_server.options)
    before = lines.io_stats()
    view = tql.query(TPCH_LIKE["totals by flags"], tables={"lineitem": lines}, scheduler="ray")
    assert len(view.to_arrow()) == 4 and lines.io_stats() == before


@pytest.fixture
def ray_data(cluster):
    data = pytest.importorskip("ray.data")
    pytest.importorskip("ray.data.extensions")
    data.DataContext.get_current().enable_progress_bars = False
    return data


@pytest.fixture
def photos(s3):
    with tql.create(s3.url, storage_options=s3.options) as ds:
        for name, options in PHOTOS.items():
            ds.create_tensor(name, **options)
        for row in PHOTO_ROWS:
            ds.append(dict(zip(PHOTOS, row, strict=True)))
            ds.commit()
    return ds


def test_a_view_becomes_a_lazy_ray_dataset_in_order(ray_data, tables, s3_server):
    ds = tql.open(tables["t"].url, storage_options=s3_server.options)
    view = ds.query("SELECT id, kind, embedding[:4] AS head, boxes, RANDOM(1) AS r WHERE id % 3 = 0 ORDER BY score")
    before = ds.io_stats()
    with tiny_tasks(60_000):
        dataset = view.to_ray()
    assert dataset.count() == len(view) and dataset.schema().names == view.columns
    batches = list(dataset.iter_batches(batch_size=None))
    assert ds.io_stats() == before and len(batches) > 3
    assert np.array_equal(np.concatenate([batch["head"] for batch in batches]), view["head"].numpy())
    for name in ("id", "r", "boxes"):
        assert exactly([value for batch in batches for value in batch[name]]) == exactly(view[name].numpy(aslist=True))


@pytest.mark.parametrize("scheduler", ["threads", "ray"])
def test_images_and_ragged_tensors_go_to_ray_and_back(ray_data, photos, tmp_path, scheduler):
    with tiny_tasks(1):
        dataset = photos.to_ray()
    assert_same_table(tql.ingest(dataset, tmp_path / "back", scheduler=scheduler), photos)
    if scheduler == "threads":
        assert exactly([row["images"] for row in dataset.take_all()]) == exactly(photos["images"].numpy(aslist=True))
        assert_same_table(tql.query("SELECT * FROM r", tables={"r": dataset}), photos)


def test_rays_own_blocks_of_changing_shapes_become_tensors(ray_data, tmp_path):
    def sample(n):
        return np.full((2 if n < 4 else n - 4, 3), n, np.int16)

    def row(given):
        n = given["id"]
        return {"id": n, "x": sample(n), "mask": np.eye(2, dtype=bool) ^ (n % 2 == 0)}

    dataset = ray_data.range(8, override_num_blocks=2).map(row)
    ingested = tql.ingest(dataset, tmp_path / "ds", scheduler="processes", num_workers=1)
    for table in (ingested, tql.query("SELECT * FROM r", tables={"r": dataset})):
        for name in ("x", "mask"):
            assert exactly(table[name].numpy(aslist=True)) == exactly([row({"id": n})[name] for n in range(8)])


def test_tensors_of_text_and_within_structs_keep_their_shapes(ray_data, tmp_path):
    numbers, words = np.arange(12).reshape(2, 2, 3), np.array([[["ab", "é"]], [["c", ""]]])
    tensors = ray_data.extensions.ArrowTensorArray.from_numpy
    block = pa.table({"s": pa.StructArray.from_arrays([tensors(numbers)], ["x"]), "words": tensors(words)})
    dataset = ray_data.from_arrow(block)
    for table in (tql.ingest(dataset, tmp_path), tql.query("SELECT * FROM r", tables={"r": dataset})):
        assert np.array_equal(table["s/x"].numpy(), numbers) and table["words"].numpy().tolist() == words.tolist()


def test_what_cannot_be_converted_says_why(ray_data, memory_url, tmp_path):
    with pytest.raises(tql.UnsupportedError, match="in this process's memory"):
        write_items(memory_url, rows=16).query("SELECT UNNEST(boxes)").to_ray()
    with pytest.raises(tql.OperationalError, match=r"(?s)could not be computed.*ZeroDivisionError"):
        tql.ingest(ray_data.range(1).map(lambda row: {"x": 1 // int(row["id"])}), tmp_path / "ds")
    objects = ray_data.from_items([{"n": 1, "thing": object()}])
    with pytest.raises(tql.SampleError, match='holds the column "thing" as Python objects'):
        tql.ingest(objects, tmp_path / "ds")
    assert list(tql.ingest(objects, tmp_path / "ds", columns=["n"])) == [{"n": 1}]
    nothing = tql.query("SELECT x FROM t WHERE x > 5", tables={"t": pa.table({"x": [1]})}).to_ray()
    assert tql.query("SELECT * FROM r", tables={"r": nothing}).to_arrow() == pa.table({"x": pa.array([], pa.int64())})


def test_the_examples_of_the_manual(ray_data, tmp_path, monkeypatch, capsys):
    """Those that need a cluster are marked `py`, which test_docs leaves to this test."""
    monkeypatch.chdir(tmp_path)
    pattern = r"^```(?:python|py)\n(.*?)^```\n(?:\n```text\n(.*?)^```)?"
    examples, names = re.findall(pattern, (ROOT / "docs/ray.md").read_text(), re.DOTALL | re.MULTILINE), {}
    assert len(examples) > 3
    for code, shown in examples:
        exec(code, names)
        assert shown in capsys.readouterr().out


def test_the_benchmark_checks_its_answers(cluster, s3_server, monkeypatch, capsys):
    monkeypatch.setattr(benchmark, "two_nodes", nullcontext)
    monkeypatch.setattr(benchmark, "start_s3", lambda folder: nullcontext(s3_server))
    monkeypatch.setattr("sys.argv", ["cluster", "--scale", "0.001", "--runs", "1", "--store", "folder"])
    benchmark.main()
    assert (output := capsys.readouterr().out).count("| Top 10 |") == 2 and "answers equal" in output
