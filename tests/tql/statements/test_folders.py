"""A connection to a folder: what others see of its transactions, and what happens when writers meet."""

import numpy as np
import pytest

import tql


@pytest.fixture
def pair(tmp_path):
    with tql.connect(tmp_path) as first, tql.connect(tmp_path) as second:
        first.execute("CREATE TABLE a (id INT PRIMARY KEY, x INT); INSERT INTO a VALUES (1, 10), (2, 20)")
        first.execute("CREATE TABLE b AS SELECT * FROM a")
        yield first, second


def rows(connection, table):
    return connection.execute(f"SELECT * FROM {table} ORDER BY ALL").fetchall()


def test_a_transaction_is_one_commit_that_nobody_sees_before(pair, tmp_path):
    first, second = pair
    commits = len(tql.open(tmp_path / "a").log())
    first.execute("BEGIN; INSERT INTO a VALUES (3, 30); DELETE FROM a WHERE id = 1; CREATE TABLE c AS SELECT 1 AS x")
    assert (rows(second, "a"), second.execute("SHOW TABLES").fetchall()) == ([(1, 10), (2, 20)], [("a",), ("b",)])
    first.commit()
    assert (rows(second, "a"), rows(second, "c")) == ([(2, 20), (3, 30)], [(1,)])
    log = tql.open(tmp_path / "a").log()
    assert len(log) == commits + 1
    assert log[0].message.startswith("INSERT INTO a VALUES (3, 30); DELETE")
    assert rows(second, f"a VERSION '{log[1].id}'") == [(1, 10), (2, 20)]


def test_a_failed_statement_leaves_its_transaction_open_and_whole(pair):
    first, second = pair
    first.execute("BEGIN; UPDATE a SET x = x + 1")
    with pytest.raises(tql.IntegrityError, match="id = 2"):
        first.execute("INSERT INTO a VALUES (5, 0), (2, 0)")
    first.execute("COMMIT")
    assert rows(second, "a") == [(1, 11), (2, 21)]


def test_a_transaction_reads_each_table_as_it_first_found_it(pair):
    first, second = pair
    assert len(rows(first.execute("BEGIN").connection, "a")) == 2
    second.execute("DELETE FROM a")
    assert len(rows(first, "a")) == 2
    first.rollback()
    assert rows(first, "a") == []


def test_writers_of_different_rows_both_commit(pair):
    first, second = pair
    first.execute("BEGIN; UPDATE a SET x = 11 WHERE id = 1; INSERT INTO a VALUES (3, 30)")
    second.execute("UPDATE a SET x = 22 WHERE id = 2; INSERT INTO a VALUES (4, 40)")
    first.commit()
    assert rows(second, "a") == [(1, 11), (2, 22), (3, 30), (4, 40)]


@pytest.mark.parametrize(
    ("ours", "theirs", "error"),
    [
        ("UPDATE a SET x = x + 1 WHERE id = 1", "UPDATE a SET x = x + 5 WHERE id = 1", tql.ConflictError),
        ("UPDATE a SET x = x + 1 WHERE id = 1", "UPDATE a SET x = x + 1 WHERE id = 1", tql.ConflictError),
        ("UPDATE a SET x = 0", "DELETE FROM a WHERE id = 1", tql.ConflictError),
        ("INSERT INTO a VALUES (3, 0)", "INSERT INTO a VALUES (3, 1)", tql.IntegrityError),
        ("INSERT INTO a VALUES (3, NULL)", "ALTER TABLE a ALTER x SET NOT NULL", tql.IntegrityError),
        ("CREATE TABLE c (x INT)", "CREATE TABLE c (y INT)", tql.ConflictError),
        ("INSERT INTO a VALUES (3, 0)", "DROP TABLE a; CREATE TABLE a (z TEXT)", tql.Error),
    ],
)
def test_the_loser_of_a_conflict_commits_nothing_in_any_table(pair, ours, theirs, error):
    first, second = pair
    first.execute(f"BEGIN; DELETE FROM b; {ours}")
    second.execute(theirs)
    before = rows(second, "a")
    with pytest.raises(error):
        first.commit()
    assert not first.in_transaction
    assert (rows(first, "a"), rows(first, "b")) == (before, [(1, 10), (2, 20)])


def test_leaving_with_an_error_or_closing_rolls_back(pair, tmp_path):
    with pytest.raises(ZeroDivisionError), tql.connect(tmp_path) as connection:
        connection.execute("BEGIN; DELETE FROM a; CREATE TABLE c (x INT)")
        raise ZeroDivisionError
    connection = tql.connect(tmp_path)
    connection.execute("BEGIN; DROP TABLE b; CREATE TABLE c (x INT)")
    connection.close()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "b"]
    assert len(rows(pair[0], "a")) == len(rows(pair[0], "b")) == 2


def test_python_writes_keep_to_the_constraints(pair, tmp_path):
    ds = tql.open(tmp_path / "a")
    ds.append({"id": 1, "x": 0})
    with pytest.raises(tql.IntegrityError, match="two rows would have id = 1"):
        ds.commit()
    ds["id"][2] = 3
    ds.commit()
    assert rows(pair[0], "a") == [(1, 10), (2, 20), (3, 0)]


def test_drop_leaves_other_files_alone(pair, tmp_path):
    (tmp_path / "a" / "notes.txt").write_text("mine")
    pair[0].execute("DROP TABLE a")
    assert [path.name for path in (tmp_path / "a").iterdir()] == ["notes.txt"]


@pytest.mark.parametrize("name", ["../out", "a/b", ".hidden", " x"])
def test_a_name_cannot_leave_the_folder(pair, name):
    with pytest.raises(tql.BindError, match="cannot name a table"):
        pair[0].execute(f'CREATE TABLE "{name}" (x INT)')


def test_a_join_with_images_is_copied_without_decoding(pair, tmp_path):
    with tql.create(tmp_path / "photos") as ds:
        ds.create_tensor("id")
        ds.create_tensor("images", htype="image", sample_compression="jpeg")
        ds.extend({"id": [2, 9], "images": list(np.random.default_rng(0).integers(0, 256, (2, 8, 8, 3), "uint8"))})
    pair[0].execute("CREATE TABLE c AS SELECT images, x FROM photos JOIN a USING (id)")
    pair[0].execute("INSERT INTO c SELECT images, id FROM photos WHERE id = 9")
    copy = tql.open(tmp_path / "c")
    assert [copy["images"].tobytes(row) for row in range(2)] == [ds["images"].tobytes(row) for row in range(2)]
    assert copy["x"].numpy().tolist() == [20, 9]


def test_tables_and_views_in_a_bucket(s3):
    with tql.connect(s3.url, storage_options=s3.options) as connection:
        connection.execute(
            "CREATE TABLE a AS SELECT * FROM range(3); ALTER TABLE a RENAME TO b; CREATE TABLE c (x INT)"
        )
        connection.execute("CREATE VIEW v AS SELECT SUM(range) FROM b; DELETE FROM b WHERE range = 1; DROP TABLE c")
    with tql.connect(s3.url, storage_options=s3.options) as connection:
        assert (connection.execute("SHOW TABLES").fetchall(), rows(connection, "v")) == ([("b",), ("v",)], [(2,)])


def test_a_table_is_dropped_and_made_again_beside_other_files(pair, tmp_path):
    (tmp_path / "a" / ".DS_Store").write_text("")
    pair[0].execute("BEGIN; DROP TABLE a; CREATE TABLE a AS SELECT 5 AS y; COMMIT")
    assert (rows(pair[1], "a"), sorted(path.name for path in tmp_path.iterdir())) == ([(5,)], ["a", "b"])


def test_hidden_tensors_and_htypes_outlive_statements(pair, tmp_path):
    with tql.create(tmp_path / "p") as ds:
        ds.create_tensor("id")
        ds.create_tensor("labels", htype="class_label", class_names=["cat", "dog"])
        ds.create_tensor("boxes", htype="bbox", box_format="xyxy")
        ds.create_tensor("secret", hidden=True)
        ds.append({"id": 1, "labels": "dog", "boxes": [[1, 2, 3, 4]], "secret": 7})
    connection = pair[0]
    connection.execute("CREATE UNIQUE INDEX i ON p (id); INSERT OR REPLACE INTO p SELECT * FROM p")
    connection.execute("ALTER TABLE p ALTER labels TYPE TINYINT; ALTER TABLE p ALTER boxes TYPE DOUBLE[][]")
    with pytest.raises(tql.BindError, match="class_label, which it would lose"):
        connection.execute("ALTER TABLE p ALTER labels TYPE TEXT")
    ds = tql.open(ds.url)
    assert (ds["labels"].dtype, ds["boxes"].dtype, ds["boxes"].htype) == (np.int8, np.float64, "bbox")
    connection.execute("ALTER TABLE p ALTER labels TYPE TEXT USING CLASS_NAME(labels)")
    assert connection.execute("SELECT labels, secret, boxes[0, 3] FROM p").fetchall() == [("dog", 7, 4)]
