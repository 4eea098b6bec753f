"""Queries cut into tiny tasks give the local results. A stand-in for Ray pickles all that would travel."""

import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

import tql
from tests.conftest import MODES
from tests.random_queries.running import query_of, tables_of
from tests.random_queries.tables import datasets_of
from tests.tql import test_queries as golden
from tests.tql.cluster.stand_in import standing_in
from tests.tql.cluster.suites import TPCH_LIKE, differences, generated, outcome, outside_queries, stored, write_items
from tests.tql.query_tables import all_tables
from tests.tql.relational import test_against_duckdb as relational
from tql.cli.main import main
from tql.cluster import fragments, ranges
from tql.engine.execution.settings import configured

VECTOR = {"q": np.linspace(-1, 1, 96, dtype=np.float32)}
KINDS = pa.table({"kind": ["kind 1", "kind 2", "kind 2", None], "weight": [1, 2, 3, 4], "near": [[1.0, 0.5]] * 4})


@pytest.fixture(scope="module")
def items(tmp_path_factory):
    return write_items(tmp_path_factory.mktemp("items"))


@pytest.fixture
def traffic():
    with standing_in(task_bytes=4000, reaches_memory=False) as traffic:
        yield traffic


def places(plan):
    """For each step that has a note, its first word and the note."""
    notes = [(line.split()[0], line.rpartition("  [")[2].partition("]")[0]) for line in plan.splitlines()]
    return [(step, note) for step, note in notes if note.startswith(("on Ray", "local"))]


def forecast(text, tables, params=None):
    return "\n".join(tql.query(f"EXPLAIN {text}", params, tables=tables, scheduler="ray")["plan"].numpy())


SENT = [
    "SELECT id, boxes FROM t WHERE score > 0.9",
    "SELECT id FROM t WHERE score > 0.5 AND L2_NORM(embedding) > 10 ORDER BY score, id DESC",
    "SELECT kind, COUNT(*), AVG(score), MAX(kind), SUM(LEN(boxes)) FROM t WHERE id > 100 GROUP BY kind",
    "SELECT kind, MEDIAN(score), STRING_AGG(id::TEXT, ','), ARG_MAX(id, score) FROM t GROUP BY kind",
    "SELECT COUNT(DISTINCT score), SUM(id) FROM t WHERE id > 3",
    "SELECT kind, id % 2 AS odd, SUM(id) FROM t GROUP BY ROLLUP (kind, odd)",
    "SELECT DISTINCT kind, id % 3 FROM t",
    "SELECT id FROM t ORDER BY score DESC LIMIT 30 OFFSET 5",
    "SELECT id FROM t ORDER BY id DESC LIMIT 3",
    "SELECT id FROM t WHERE score < 0.1 LIMIT 40 OFFSET 3",
    "SELECT id, weight FROM t JOIN kinds USING (kind)",
    "SELECT weight, SUM(score) FROM t LEFT JOIN kinds USING (kind) GROUP BY weight",
    "SELECT id FROM t WHERE kind NOT IN (SELECT kind FROM kinds WHERE weight < 3)",
    "SELECT id FROM t WHERE score > (SELECT AVG(score) FROM t) + 0.45",
    "SELECT a.id, b.id FROM t a JOIN t b ON a.id = b.id + 7 WHERE b.id < 50 AND DOT(a.embedding, b.embedding) > 0",
    "SELECT id, weight FROM t, kinds WHERE id < 300 AND DOT(embedding[:2], near) > 1",
    "SELECT id, RANDOM(3) FROM t WHERE RANDOM(5) < 0.1 AND score > 0.5",
    "SELECT id, ROW_NUMBER() FROM t WHERE ROW_NUMBER() % 9 = 0 AND score > 0.5",
    "SELECT id FROM t WHERE score > 0.5 SAMPLE BY score LIMIT 20 SEED 4",
    "SELECT id, RANK() OVER (PARTITION BY kind ORDER BY score) FROM t WHERE id % 5 = 0",
    "SELECT id FROM t WHERE id != 1500 OR CAST(kind AS INT) > 0",
]


@pytest.mark.parametrize("rows", ["all", "some deleted", "a shuffled view", "a view of an outer join"])
def test_each_kind_of_step_gives_the_local_result(items, rows, tmp_path):
    if rows == "some deleted":
        with write_items(tmp_path) as items:
            items.delete([*range(0, 2000, 17), *range(500, 760)])
    elif rows == "a shuffled view":
        items = items[np.random.default_rng(1).permutation(2000)[:1900]]
    elif rows == "a view of an outer join":
        text = "SELECT a.id, b.kind, a.score, b.embedding, a.boxes FROM t a LEFT JOIN t b ON a.id = 2 * b.id"
        items = tql.query(text, tables={"t": items})
    with standing_in(task_bytes=40_000 if rows != "all" else 4000, reaches_memory=False) as traffic:
        for text in SENT:
            before = traffic.tasks
            assert differences({text: text}, {"t": items, "kinds": KINDS}) == {}
            assert traffic.tasks > before, text


def test_what_only_this_process_knows_goes_along(traffic, tmp_path, memory_url):
    """Computed columns of a view, deletions that are not committed, and a small dataset in memory."""
    ds, small = write_items(tmp_path, rows=400), write_items(memory_url, rows=16)
    ds.delete(range(3, 400, 7))
    ranked = ds.query("SELECT *, RANK() OVER (ORDER BY score) AS place")
    for text in [
        "SELECT id FROM ranked WHERE place + id > 500",
        "SELECT ds.id, small.boxes FROM ds JOIN small USING (kind) WHERE SUM(small.boxes) > SUM(ds.boxes)",
    ]:
        traffic.tasks = 0
        assert differences({text: text}, {"ds": ds, "ranked": ranked, "small": small}) == {}
        assert traffic.tasks
    ds.reset()


def test_picked_rows_are_shared_out_too(items):
    with standing_in(task_bytes=1000) as traffic, patch.object(ranges, "LARGEST_TASK_BYTES", 1 << 30):
        items[np.arange(0, 1600, 2)].query("SELECT SUM(L2_NORM(embedding))", scheduler="ray")
    assert traffic.tasks == 16


def test_explain_tells_the_steps_and_tasks_before_and_after_the_run(items, traffic):
    text, tables = (
        "SELECT weight, COUNT(*) FROM t JOIN k USING (kind) WHERE score > 0.5 GROUP BY 1",
        {"t": items, "k": KINDS},
    )
    expected = [
        ("Aggregate", "on Ray, and merged here"),
        ("Inner", "on Ray, with its right side broadcast"),
        ("Filter", "on Ray"),
        ("Scan", "on Ray, in 8 tasks"),
        ("Scan", "local: the table is in this process's memory"),
    ]
    assert places(forecast(text, tables)) == expected and not traffic.tasks
    assert places(tql.query(text, tables=tables, scheduler="ray").explain()) == expected and traffic.tasks == 8
    assert places(tql.query(text, tables=tables).explain()) == []


def test_explain_analyze_counts_the_rows_of_workers(items, traffic):
    def counts(scheduler):
        plan = items.query("EXPLAIN ANALYZE SELECT kind, COUNT(*) WHERE score > 0.5 GROUP BY kind", scheduler=scheduler)
        return [line.partition("-> ")[2].partition(" ")[0] for line in plan["plan"].numpy()]

    assert counts("ray") == counts("threads") and "2000" in counts("ray") and traffic.tasks


@pytest.mark.parametrize(
    ("text", "step", "reason"),
    [
        ("SELECT SUM(score) OVER (ORDER BY id) FROM t", "Window", "a window needs all rows"),
        ("SELECT t.id FROM t FULL JOIN t u ON t.id = u.id + 1", "Full", "a full join needs"),
        ("SELECT id FROM t ORDER BY score", "Sort", "without a LIMIT"),
        ("SELECT id FROM t EXCEPT SELECT id + 1 FROM t", "Except", "all rows of both sides"),
        ("SELECT SUM(b[0]) FROM t, UNNEST(boxes) AS u(b)", "Unnest", "items are numbered"),
        ("SELECT id FROM t JOIN (SELECT UNNEST([1, 2]) AS n) ON id = n", "Inner", "computed as it is read"),
        ("SELECT COUNT(DISTINCT id), MEDIAN(score) FROM t", "Aggregate", "need passes of their own"),
        ("SELECT * FROM t", "Scan", "no column is read"),
        (
            "WITH RECURSIVE r(n) AS (SELECT 0 UNION SELECT id FROM r, t WHERE id = n % 3 + 1) SELECT * FROM r",
            "Scan",
            "in each round",
        ),
    ],
)
def test_a_step_that_stays_here_says_why(items, traffic, text, step, reason):
    with configured(large_rows=100):
        assert differences({text: text}, {"t": items}) == {}
        for plan in (forecast(text, {"t": items}), tql.query(text, tables={"t": items}, scheduler="ray").explain()):
            assert any(name == step and note.startswith("local") and reason in note for name, note in places(plan)), (
                plan
            )


def test_tables_that_workers_cannot_read_stay_here_and_say_why(traffic, tmp_path, memory_url):
    uncommitted = write_items(tmp_path / "ds", rows=40)
    uncommitted.append({"id": 40})
    (tmp_path / "t.csv").write_text("id\n1\n2\n")
    for source, table, reason in [
        ("t", write_items(memory_url, rows=40), "in this process's memory"),
        ("t", pa.table({"id": [1, 2]}), "in this process's memory"),
        ("t", uncommitted, "uncommitted rows"),
        (f"'{tmp_path}/t.csv'", KINDS, "only Parquet"),
    ]:
        text = f"SELECT SUM(id) FROM {source} WHERE id > 1"
        assert differences({text: text}, {"t": table}) == {}
        assert reason in forecast(text, {"t": table})
        assert reason in tql.query(text, tables={"t": table}, scheduler="ray").explain()
    assert not traffic.tasks
    uncommitted.reset()


@pytest.mark.parametrize("limit", ["", " LIMIT 700"])
def test_a_join_of_two_large_sides_is_done_here_on_what_workers_filtered(items, traffic, limit):
    text = f"SELECT a.id, b.kind FROM t a JOIN t b ON a.id = b.id + 1 WHERE a.score > 0.1 AND b.score > 0.2{limit}"
    with patch.object(fragments, "MOST_BROADCAST_BYTES", 1000):
        assert differences({text: text}, {"t": items}) == {}
        for plan in (forecast(text, {"t": items}), tql.query(text, tables={"t": items}, scheduler="ray").explain()):
            assert ("Inner", "local: its right side is too large to broadcast") in places(plan)
            assert places(plan).count(("Filter", "on Ray")) == 2


@pytest.mark.parametrize(
    "text",
    [
        "SELECT kind, AVG(score) WHERE id % 2 = 0 GROUP BY kind",
        "SELECT * WHERE id % 2 = 0 ORDER BY score, kind",
        "SELECT * WHERE score > 0.3 ORDER BY COSINE_SIMILARITY(embedding, $q) DESC LIMIT 5",
        "SELECT id, RANK() OVER (PARTITION BY kind ORDER BY score) WHERE id % 2 = 0",
        "SELECT DISTINCT kind",
    ],
)
def test_the_driver_reads_no_chunk(items, traffic, text):
    ds, params = tql.open(items.url), VECTOR if "$q" in text else None
    before = ds.io_stats()
    view = ds.query(text, params, scheduler="ray")
    assert ds.io_stats().bytes_read == before.bytes_read and traffic.tasks > 1
    assert len(view) == len(items.query(text, params))


def test_statistics_and_a_limit_spare_tasks(items, traffic):
    for text, tasks in [
        ("SELECT SUM(score) WHERE id % 2 = 0", 8),
        ("SELECT SUM(score) WHERE id BETWEEN 300 AND 400", 1),
        ("SELECT SUM(score) WHERE id > 5000", 0),
        ("SELECT id WHERE score > 0.1 AND id % 2 = 0 LIMIT 3", 1),
    ]:
        traffic.tasks = 0
        assert differences({text: text.replace(" WHERE", " FROM t WHERE")}, {"t": items}) == {}
        assert traffic.tasks == tasks, text


def test_a_limit_hides_an_error_in_a_later_row_of_its_last_task(items, traffic):
    text = "SELECT id WHERE id < 450 OR CAST(kind AS INT) > 0 LIMIT {}"
    with configured(vectorized_morsel_bytes=200):
        assert list(items.query(text.format(400), scheduler="ray").source_rows) == list(range(400))
        with pytest.raises(tql.ExecutionError, match="kind 2"):
            items.query(text.format(451), scheduler="ray")


def test_tasks_answer_with_little(items, traffic):
    items.query("SELECT * ORDER BY DOT(embedding, $q) LIMIT 2", VECTOR, scheduler="ray")
    items.query("SELECT kind, SUM(score) GROUP BY kind", scheduler="ray")
    assert traffic.answer_bytes < 1200 * traffic.tasks


def test_parquet_files_are_cut_by_row_group(tmp_path):
    for part in range(2):
        (folder := tmp_path / f"part={part}").mkdir()
        ids = np.arange(1000) + 1000 * part
        pq.write_table(
            pa.table({"id": ids, "name": [f"n{n % 5}" for n in ids]}), folder / "0.parquet", row_group_size=200
        )
    text = f"SELECT part, name, SUM(id) FROM '{tmp_path}/*/*.parquet' WHERE id >= 400 GROUP BY ALL"
    with standing_in(task_bytes=6000, reaches_memory=False) as traffic:
        assert differences({text: text}, {}) == {}
    assert traffic.tasks == 8


def test_user_functions_go_along_and_their_errors_name_the_row(items, traffic):
    @tql.function(batch=100, dtype="int64")
    def batch_length(x):
        return np.full(len(x), len(x))

    @tql.function
    def fragile(n) -> bool:
        return 1 / (int(n) - 1234) > 0

    assert len(items.query("SELECT * WHERE batch_length(id) <= 100", scheduler="ray")) == 2000 and traffic.tasks >= 16
    with pytest.raises(tql.ExecutionError, match="fragile raised ZeroDivisionError at row 1234") as caught:
        items.query("SELECT * WHERE score >= 0 AND fragile(id)", scheduler="ray")
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
    assert differences({"": "SELECT * FROM t WHERE fragile(id)"}, {"t": items}) == {}


def test_a_vector_index_is_searched_here_among_the_rows_that_workers_keep(traffic, tmp_path):
    with write_items(tmp_path) as ds:
        ds.create_index("embedding", "vector")
    text = "SELECT id FROM t WHERE score > 0.2 ORDER BY COSINE_SIMILARITY(embedding, $q) DESC LIMIT 5 APPROXIMATE"
    assert differences({text: text}, {"t": ds}, VECTOR) == {}
    found = places(forecast(text, {"t": ds}, VECTOR))
    assert ("Search", "local: an index is searched in one place") in found and ("Filter", "on Ray") in found


def test_every_way_to_ask_for_ray(items, traffic, tmp_path):
    text = f"SELECT SUM(id) AS n FROM '{items.url}' WHERE score > 0.5"
    expected = tql.query(text)[0]["n"]
    with tql.connect(tmp_path) as connection:
        for setting, is_on_ray in [("SET scheduler = 'ray'", True), ("RESET scheduler", False)]:
            connection.execute(setting)
            assert ("on Ray" in connection.query(text).explain()) == is_on_ray
            traffic.tasks = 0
            connection.execute(f"CREATE OR REPLACE TABLE sums AS {text}")
            assert bool(traffic.tasks) == is_on_ray
            assert connection.execute("SELECT n FROM sums").fetchall() == [(expected,)]
        with pytest.raises(tql.BindError, match="scheduler is 'threads' or 'ray'"):
            connection.execute("SET scheduler = 'spark'")
    done = CliRunner().invoke(main, ["query", "--scheduler", "ray", "--format", "csv", text])
    assert done.stdout.split() == ["n", str(expected)] and traffic.tasks
    with pytest.raises(tql.ArgumentError, match='"threads" or "ray", not \'processes\''):
        items.query("SELECT 1", scheduler="processes")


def test_a_view_from_ray_is_saved_and_written_like_any_other(traffic, tmp_path):
    ds = write_items(tmp_path, rows=200)
    ds.query("SELECT id, boxes WHERE score > 0.5", scheduler="ray").save("good")
    assert outcome(lambda: ds.load_view("good")) == outcome(lambda: ds.query("SELECT id, boxes WHERE score > 0.5"))
    kept = len(ds.query("SELECT * WHERE score <= 0.5"))
    with ds:
        ds.query("DELETE WHERE score > 0.5", scheduler="ray")
    assert len(ds) == kept and len(traffic.works) == 2


def test_without_ray_an_error_names_the_extra(items):
    with patch.dict(sys.modules, ray=None), pytest.raises(tql.UnsupportedError, match=r"tensorql\[ray\]"):
        items.query("SELECT SUM(id)", scheduler="ray")


def test_importing_tql_loads_no_ray():
    program = "import sys, tql; print(sorted({'ray', 'tql.cluster.execution'} & {*sys.modules}))"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "[]\n"


def test_golden_queries():
    tables, results, expected = all_tables(), {}, {}
    with standing_in() as traffic, patch("tql.language.running.is_on_ray", lambda: True):
        for case in (case for path in golden.FILES for case in golden.cases_of(path) if "EXPLAIN" not in case.query):
            results[case.place], expected[case.place] = golden.result_of(case, tables), case.expected
    assert results == expected and traffic.tasks > 150


@pytest.mark.slow
def test_joins_subqueries_and_groups():
    tables = {name: relational.stored(table) for name, table in relational.TABLES.items()}
    lines = [
        line for path in Path(relational.__file__).parent.glob("*.sql") for line in path.read_text("utf-8").splitlines()
    ]
    with standing_in() as traffic, configured(**MODES["tiny_morsels"]):
        assert differences({line: line for line in lines if not line.startswith("--")}, tables) == {}
    assert traffic.tasks > len(lines)


@pytest.mark.slow
@pytest.mark.parametrize(("numbers", "settings"), [(range(150), "default"), (range(150, 250), "tiny_morsels")])
def test_random_queries(numbers, settings):
    with standing_in(task_bytes=200) as traffic, configured(**MODES[settings]):
        for first in numbers[::50]:
            tables = tables_of(7, first)
            queries = {number: query_of(7, number, tables).node.text() for number in range(first, first + 50)}
            assert differences(queries, datasets_of(tables, True)) == {}
    assert traffic.tasks > len(numbers)


@pytest.mark.slow
@pytest.mark.parametrize("suite", ["tpch", "tpcds"])
def test_tpc_queries(suite, tmp_path):
    queries = outside_queries(suite) | (TPCH_LIKE if suite == "tpch" else {})
    tables = {name: stored(path, tmp_path / name) for name, path in generated(suite, 0.01, tmp_path).items()}
    with standing_in(task_bytes=400_000, reaches_memory=False) as traffic:
        assert differences(queries, tables) == {}
    assert traffic.tasks > 4 * len(queries)
