"""The connection keeps to DB-API 2.0, as sqlite3 does, and works with pandas."""

import datetime as dt
import decimal
import pickle
import sqlite3
import threading
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import tql


@pytest.fixture
def connection():
    with tql.connect() as connection:
        connection.execute("CREATE TABLE t (id INTEGER PRIMARY KEY, s TEXT); INSERT INTO t VALUES (1, 'a'), (2, NULL)")
        yield connection


def session_on(module, connection):
    cursor, seen = connection.cursor(), []
    cursor.execute("CREATE TABLE u (id INTEGER PRIMARY KEY, x DOUBLE)")
    seen += [
        cursor.description,
        cursor.executemany("INSERT INTO u VALUES (?, ?)", ((i, i / 2) for i in range(7))).rowcount,
    ]
    seen += [cursor.execute("UPDATE u SET x = NULL WHERE id > ?", (4,)).rowcount]
    cursor.execute("SELECT id, x AS half FROM u WHERE id >= $low ORDER BY id", {"low": 1})
    cursor.arraysize = 2
    seen += [[column[0] for column in cursor.description], {len(column) for column in cursor.description}]
    seen += [
        cursor.fetchone(),
        cursor.fetchmany(),
        next(cursor),
        cursor.fetchall(),
        cursor.fetchone(),
        cursor.fetchall(),
    ]
    with pytest.raises(module.IntegrityError):
        cursor.execute("INSERT INTO u VALUES (1, 1)")
    with pytest.raises(module.ProgrammingError):
        cursor.execute("SELECT ?, ?", (1,))
    connection.close()
    with pytest.raises(module.Error):
        cursor.execute("SELECT 1")
    return seen


def test_a_session_goes_as_on_sqlite(connection):
    assert session_on(tql, connection) == session_on(sqlite3, sqlite3.connect(":memory:"))


def test_values_come_back_as_they_went_in(connection):
    instant = dt.datetime(2024, 2, 29, 1, 2, 3, 4, dt.UTC)
    values = {
        "BIGINT": -(2**63),
        "DOUBLE": 0.1,
        "BOOLEAN": True,
        "DECIMAL(30,2)": Decimal("1234567890123456789012.25"),
        "VARCHAR": "é'; --",
        "BLOB": tql.Binary(b"\0\xff"),
        "DATE": tql.Date(2024, 2, 29),
        "TIMESTAMP": instant.replace(tzinfo=None),
        "TIMESTAMPTZ": instant,
    }
    connection.execute(f"CREATE TABLE v ({', '.join(f'c{at} {name}' for at, name in enumerate(values))})")
    rows = [tuple(values.values()), (None,) * len(values)]
    connection.executemany(f"INSERT INTO v VALUES ({', '.join('?' * len(values))})", rows)
    cursor = connection.execute("SELECT * FROM v")
    assert repr(cursor.fetchall()) == repr(rows)
    groups = {"n": tql.NUMBER, "s": tql.STRING, "b": tql.BINARY, "d": tql.DATETIME}
    found = [next((key for key, group in groups.items() if column[1] == group), "-") for column in cursor.description]
    assert "".join(found) == "nn-nsbddd"


def test_executemany_is_all_or_nothing(connection):
    for statement, rows in [
        ("INSERT INTO t VALUES (?, 'x')", [(5,), (6,), (1,)]),
        ("INSERT INTO t VALUES (?, 'x')", [(5,), ()]),
        ("UPDATE t SET s = 'x', id = ? WHERE id = ?", [(7, 1), (7, 2)]),
    ]:
        with pytest.raises(tql.Error):
            connection.executemany(statement, rows)
        assert connection.execute("SELECT * FROM t").fetchall() == [(1, "a"), (2, None)]


def test_executemany_settles_conflicts_in_turn(connection):
    upsert = "INSERT INTO t VALUES (?, ?) ON CONFLICT DO UPDATE SET s = s || excluded.s"
    assert connection.executemany(upsert, [(1, "b"), (3, "c"), (3, "d")]).rowcount == 3
    assert connection.execute("SELECT * FROM t").fetchall() == [(1, "ab"), (2, None), (3, "cd")]
    with pytest.raises(tql.IntegrityError, match="two of the new rows have the same key"):
        connection.execute("REPLACE INTO t VALUES (4, 'x'), (4, 'y')")


def test_a_result_keeps_its_rows_while_the_table_changes(connection):
    cursor, view = connection.execute("SELECT id FROM t"), connection.query("SELECT s FROM t")
    connection.execute("UPDATE t SET s = 'new', id = id + 10; DROP TABLE t")
    assert (cursor.fetchall(), list(view)) == ([(1,), (2,)], [{"s": "a"}, {"s": None}])


@pytest.mark.filterwarnings("ignore:pandas only supports SQLAlchemy")
def test_pandas_reads_a_query(connection):
    connection.register("frame", pd.DataFrame({"id": [2, 1], "day": pd.to_datetime(["2024-01-02", "2024-01-01"])}))
    query = "SELECT id, day, id / 2 AS half FROM t JOIN frame USING (id) WHERE id >= ? ORDER BY id"
    frame = pd.read_sql(query, connection, params=[1])
    days = [pd.Timestamp("2024-01-01"), pd.Timestamp("2024-01-02")]
    assert frame.to_dict("list") == {"id": [1, 2], "day": days, "half": [0.5, 1.0]}
    assert [len(part) for part in pd.read_sql("SELECT * FROM range(5)", connection, chunksize=2)] == [2, 2, 1]


def test_a_registered_table_is_only_read(connection):
    connection.register("Outside", pa.table({"id": [1]}))
    with pytest.raises(tql.BindError, match="registered from outside"):
        connection.execute("DELETE FROM outside")
    assert connection.execute("DELETE FROM t WHERE id IN (SELECT id FROM outside)").rowcount == 1
    connection.unregister("outside")
    assert connection.execute("SHOW TABLES").fetchall() == [("t",)]


def test_a_tensor_is_a_parameter_and_a_value(connection):
    connection.execute("CREATE TABLE e (v FLOAT[3])")
    connection.executemany("INSERT INTO e VALUES (?)", [(np.float32([1, 2, 3]),), ([4, 5, 6],)])
    rows = connection.execute("SELECT v * 2 FROM e ORDER BY DOT(v, ?) DESC", [np.ones(3)]).fetchall()
    assert [row[0].tolist() for row in rows] == [[8, 10, 12], [2, 4, 6]]


def test_a_statement_sees_one_present(connection):
    connection.execute("CREATE TABLE n (a TIMESTAMPTZ, b TIMESTAMPTZ DEFAULT NOW())")
    before = dt.datetime.now(dt.UTC)
    connection.execute("INSERT INTO n (a) SELECT CURRENT_TIMESTAMP UNION ALL SELECT NOW()")
    (now,) = {value for row in connection.execute("SELECT * FROM n") for value in row}
    assert before <= now <= dt.datetime.now(dt.UTC)


def test_threads_share_a_connection(connection):
    def count():
        for _ in range(20):
            connection.execute("UPDATE t SET s = (COALESCE(s::INT, 0) + 1)::TEXT WHERE id = 2")

    threads = [threading.Thread(target=count) for _ in range(4)]
    for step in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            step(thread)
    assert connection.execute("SELECT s FROM t WHERE id = 2").fetchall() == [("80",)]


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda c: c.cursor().fetchall(), "no rows to fetch"),
        (lambda c: c.execute("SELECT 1").fetchmany(-1), "size is a number"),
        (lambda c: c.executemany("SELECT ?", [(1,)]), "takes an INSERT"),
        (lambda c: c.execute("SELECT ?; SELECT 2", (1,)), "only the last"),
        (lambda c: c.query("SELECT 1; SELECT 2"), "a second statement"),
        (lambda c: c.execute("BEGIN; BEGIN"), "already open"),
        (pickle.dumps, "cannot be pickled"),
    ],
)
def test_misuse_is_named(connection, misuse, message):
    with pytest.raises(tql.Error, match=message):
        misuse(connection)


def test_executemany_takes_reused_buffers_and_the_rows_of_pandas_and_numpy(connection):
    def filled():
        row = [0, np.zeros(2, np.float32)]
        for row[0] in range(2):
            row[1][:] = row[0]
            yield row

    connection.execute("CREATE TABLE e (id DECIMAL(38, 0), v FLOAT[2], s TEXT, b BLOB)")
    connection.executemany("INSERT INTO e (id, v) VALUES (?, ?)", filled())
    assert connection.query("SELECT v FROM e")["v"].numpy().tolist() == [[0, 0], [1, 1]]
    connection.executemany("INSERT INTO e (id) VALUES (?)", np.array([[2]]))
    connection.executemany(
        "INSERT INTO e (id, s, b) VALUES (?, ?, ?)", [(2**70, np.nan, memoryview(b"x")), (4, pd.NA, None)]
    )
    assert connection.execute("SELECT id, s, b FROM e OFFSET 2").fetchall() == [
        (2, None, None),
        (2**70, None, b"x"),
        (4, None, None),
    ]


def test_names_of_new_tables_and_columns(connection):
    connection.register("r", pa.table({"id": [1]}))
    for statement in ("CREATE TABLE R (x INT)", "ALTER TABLE t RENAME TO r"):
        with pytest.raises(tql.BindError, match="name of a registered table"):
            connection.execute(statement)
    connection.execute('CREATE TABLE u AS SELECT id, id/2, id AS "g/id" FROM t')
    assert connection.query("SELECT * FROM u").columns == ["id", "id÷2", "g/id"]


@pytest.mark.parametrize(
    ("statement", "name", "place"),
    [
        ("CREATE SCHEMA s", "CREATE SCHEMA", "SCHEMA"),
        ("CREATE SEQUENCE s", "CREATE SEQUENCE", "SEQUENCE"),
        ("CREATE TRIGGER g AFTER INSERT ON t", "CREATE TRIGGER", "TRIGGER"),
        ("CREATE TABLE u (x INT REFERENCES t)", "REFERENCES", "REFERENCES"),
        ("CREATE TABLE u (x INT, FOREIGN KEY (x) REFERENCES t)", "FOREIGN KEY", "FOREIGN KEY"),
        ("CREATE TABLE u (x INT, y INT AS (x + 1))", "a generated column", "AS"),
        ("CREATE TABLE u (x STRUCT(y INT))", "STRUCT", "STRUCT"),
        ("CREATE TABLE u (x ENUM('a'))", "ENUM", "ENUM"),
        ("CREATE TABLE u (x TIME)", "the type TIME", "TIME"),
        ("CREATE TABLE u AS SELECT 1 WITH NO DATA", "WITH NO DATA", "WITH NO DATA"),
        ("CREATE TABLE u AS FROM t", "a query that starts with FROM", "FROM"),
        ("CREATE INDEX i ON t (id) WHERE id > 0", "a partial index", "WHERE"),
        ("ALTER TABLE t DROP CONSTRAINT c", "DROP CONSTRAINT", "DROP CONSTRAINT"),
        ("DROP TABLE t, u", "dropping several things at once", ","),
        (
            "INSERT INTO t VALUES (1, '') ON CONFLICT DO UPDATE SET s = (SELECT 1)",
            "a subquery in DO UPDATE",
            "SELECT 1",
        ),
        ("DELETE FROM t LIMIT 1", "LIMIT in an UPDATE or a DELETE", "LIMIT"),
        ("WITH d AS (DELETE FROM t RETURNING *) SELECT 1", "a write inside a query", "(DELETE "),
        ("MERGE INTO t USING t ON TRUE", "MERGE", "MERGE"),
        ("COPY t TO STDOUT", "COPY with STDOUT", "STDOUT"),
        ("SAVEPOINT s", "SAVEPOINT", "SAVEPOINT"),
        ("BEGIN READ ONLY", "BEGIN READ ONLY", "READ ONLY"),
        ("SHOW ALL TABLES", "SHOW ALL", "ALL"),
        ("SET threads = 1", "the setting threads", "threads"),
    ],
)
def test_unsupported_statements_are_refused_by_name(connection, statement, name, place):
    with pytest.raises(tql.UnsupportedError) as caught:
        connection.execute(statement)
    assert (caught.value.message, caught.value.span.text) == (f"{name} is not supported", place)


def test_many_rows_that_repeat_their_values_are_duckdbs():
    text = """
        SELECT (NULLIF(range % 7, 3) - 5) * 0.25, (range * 1234567.891)::DECIMAL(38, 10),
            DATE '1969-12-25' + NULLIF(range % 11, 4)::INT, DATE '2000-01-01' + (range * 99)::INT,
            TIMESTAMP '2020-01-01 01:02:03', 'n' || NULLIF(range % 5, 2), range::VARCHAR
        FROM range(3000)
    """
    with decimal.localcontext(prec=2):
        found = tql.connect().execute(text).fetchall()
    assert repr(found) == repr(duckdb.connect().execute(text).fetchall())
