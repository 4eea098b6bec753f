"""Where a memory limit is in force, and that large results pass through in pieces."""

import pickle
import tracemalloc

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

import tql
from tql.cli.main import main
from tql.engine.execution.memory import memory_limit
from tql.federation import decoded_parts

LIMIT = 123_000_000
SEEING = "SELECT limit_seen(range) AS seen FROM range(70000)"


@pytest.fixture
def seen():
    """The limits under which a function of the query was called."""
    limits = set()

    @tql.function(dtype="int64", batch=True)
    def limit_seen(numbers):
        limits.add(memory_limit())
        return numbers

    return limits


READS = {
    "arrow": lambda view: view.to_arrow(),
    "stream": pa.table,
    "pandas": lambda view: view.to_pandas(),
    "rows": lambda view: list(view[:3000]),
    "tensor": lambda view: (view["seen"][:], view["seen"].numpy(aslist=True), list(view["seen"])),
    "query": lambda view: view.query("SELECT seen WHERE seen > 1").to_arrow(),
    "materialize": lambda view: view.materialize("mem://limited", overwrite=True),
}


@pytest.mark.parametrize("read", READS)
def test_a_view_is_read_under_the_limit_of_its_query(seen, read):
    for view in (tql.query(SEEING, memory_limit="123MB"), tql.connect(memory_limit=LIMIT).query(SEEING)):
        READS[read](view)
        assert seen == {LIMIT} != {memory_limit()}


def test_a_pickled_view_keeps_its_limit():
    assert pickle.loads(pickle.dumps(tql.query("SELECT 1", memory_limit=LIMIT)))._memory_limit == LIMIT


def test_set_and_reset(seen):
    connection, usual = tql.connect(), memory_limit()
    cursor = connection.execute(f"SET memory_limit = '123 MB'; {SEEING}")
    assert memory_limit() == usual
    connection.execute("RESET memory_limit")
    assert len(cursor.fetchmany(69000)) == 69000 and seen == {LIMIT}
    connection.execute(SEEING)
    assert seen == {LIMIT, usual}


def test_writes_and_the_limit_given_to_connect(seen):
    connection = tql.connect(memory_limit="123mb")
    connection.execute("SET memory_limit TO 5; SET memory_limit = DEFAULT")
    connection.execute(f"CREATE TABLE t AS {SEEING}; INSERT INTO t {SEEING}; DELETE FROM t WHERE limit_seen(seen) < 9")
    assert seen == {LIMIT}


def test_the_command_line(seen):
    assert CliRunner().invoke(main, ["query", SEEING, "--format", "csv", "--memory-limit", "123MB"]).exit_code == 0
    assert seen == {LIMIT}
    refused = CliRunner().invoke(main, ["query", "SELECT 1", "--memory-limit", "lots"])
    assert refused.exit_code and "--memory-limit is a positive number of bytes" in refused.stderr


@pytest.mark.parametrize("size", [0, -1, "", "2 parsecs", "0GB", True, [1], 1.5])
def test_what_is_no_size(size):
    for call in (lambda: tql.connect(memory_limit=size), lambda: tql.query("SELECT 1", memory_limit=size)):
        with pytest.raises(tql.ArgumentError, match="memory_limit is a positive number"):
            call()
    with pytest.raises(tql.BindError, match="memory_limit is a positive number"):
        tql.connect().execute(f"SET memory_limit = {size!r}")


def test_long_strings_are_streamed_in_small_pieces():
    connection = tql.connect(memory_limit="32MB")
    connection.execute("CREATE TABLE t AS SELECT REPEAT('x', 5000) || range AS s FROM range(8000)")
    sizes = [batch.nbytes for batch in pa.RecordBatchReader.from_stream(connection.query("SELECT * FROM t"))]
    assert sum(sizes) > 40e6 and max(sizes) < 4e6
    tracemalloc.start()
    try:
        cursor = connection.execute("SELECT * FROM t")
        assert sum(map(len, iter(lambda: cursor.fetchmany(100), []))) == 8000
        assert tracemalloc.get_traced_memory()[1] < 12e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("statement", ["CREATE OR REPLACE TABLE t AS", "INSERT INTO t"])
def test_a_copy_lets_go_of_the_row_groups_that_it_has_passed(tmp_path, monkeypatch, statement):
    pq.write_table(pa.table({"a": np.arange(1_500_000)}), tmp_path / "a.parquet", row_group_size=50_000)
    held, get = [], decoded_parts.DecodedParts.get
    monkeypatch.setattr(decoded_parts, "_MOST_PASSING_BYTES", 1 << 20)
    monkeypatch.setattr(
        decoded_parts.DecodedParts, "get", lambda own, *rest: (held.append(len(own.slots)), get(own, *rest))[1]
    )
    connection, source = tql.connect(), f"'{tmp_path}/a.parquet'"
    connection.execute(f"CREATE TABLE t (a BIGINT); {statement} SELECT * FROM {source}")
    assert len(held) >= 30 and max(held) < 20
    total = "SELECT COUNT(*), SUM(a) FROM "
    assert connection.execute(total + "t").fetchall() == duckdb.connect().execute(total + source).fetchall()
