"""INSERT, UPDATE and DELETE through `ds.query`, which write to the handle as any other write does."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tql


@pytest.fixture
def ds(tmp_path):
    with tql.create(tmp_path / "ds") as ds:
        ds.create_tensor("id")
        ds.create_tensor("images", htype="image", sample_compression="png")
        ds.create_tensor("labels", htype="class_label", class_names=["cat", "dog"])
        ds.create_tensor("boxes", htype="bbox")
        images = [np.full((4 + row, 4, 3), row, np.uint8) for row in range(4)]
        ds.extend({"id": range(4), "images": images, "labels": [0, 0, 1, 0], "boxes": [[[1, 1, 2, 2]]] * 4})
    ds = tql.open(ds.url)
    yield ds
    ds.reset()


def test_labels_are_fixed_by_query_and_wait_for_the_commit(ds):
    result = ds.query("UPDATE SET labels = 'dog' WHERE labels = 'cat' AND SHAPE(images)[0] > ?", [4])
    assert list(result) == [{"Count": 2}]
    assert (ds["labels"].numpy().tolist(), tql.open(ds.url)["labels"].numpy().tolist()) == ([0, 1, 1, 1], [0, 0, 1, 0])
    before = ds.commit_id
    changed = ds.diff(before, ds.commit())
    assert {name: rows.tolist() for name, rows in changed.updated_rows.items()} == {"labels": [1, 3]}


def test_a_label_becomes_stored_text_only_as_its_name_or_by_a_cast(ds):
    ds.create_tensor("name", htype="text")
    for text in ("UPDATE SET name = labels", "INSERT INTO dataset (name) SELECT labels FROM dataset"):
        with pytest.raises(tql.BindError, match="holds text, but this is a class label"):
            ds.query(text)
    with pytest.raises(tql.BindError, match="CLASS_NAME"):
        ds.query("SELECT labels FROM dataset UNION ALL SELECT name FROM dataset")
    ds.query("UPDATE SET name = CLASS_NAME(labels) || labels::TEXT")
    assert ds["name"].numpy().tolist() == ["cat0", "cat0", "dog1", "cat0"]


def test_an_update_from_a_file_and_of_tensors(ds, tmp_path):
    pq.write_table(pa.table({"id": [3, 0], "name": ["dog", "dog"]}), path := tmp_path / "fixes.parquet")
    changes = "labels = name, boxes = boxes * 2, images = images[:2]"
    ds.query(f"UPDATE dataset SET {changes} FROM '{path}' f WHERE f.id = dataset.id")
    assert ds["labels"].numpy().tolist() == [1, 0, 1, 1]
    assert ds["boxes"].numpy()[:, 0, 2].tolist() == [4, 2, 2, 4]
    assert ds["images"].shapes()[:, 0].tolist() == [2, 5, 6, 2]


def test_insert_and_delete(ds):
    ds.query("INSERT INTO dataset SELECT id + 10, images, labels, boxes FROM dataset WHERE labels = 'dog'")
    ds.query("INSERT INTO dataset (id, labels) VALUES (20, 'cat')")
    gone = ds.query("DELETE WHERE id < 2 RETURNING images")
    assert (ds["id"].numpy().tolist(), ds["images"].tobytes(2)) == ([2, 3, 12, 20], ds["images"].tobytes(0))
    assert [image.shape[0] for image in gone["images"].numpy()] == [4, 5]


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("UPDATE SET id = 9, labels = 'dgo'", 'no class named "dgo"'),
        ("UPDATE SET id = 9, labels = 7", "class"),
        ("UPDATE SET id = 9, boxes = [1, 2, 3]", "boxes"),
        ("UPDATE SET id = 9, images = images * 100", "does not fit"),
        ("UPDATE SET id = 9 RETURNING 1 // (id - 9)", "division by zero"),
        ("UPDATE SET id = SUM(id)", "cannot set a column to an aggregate"),
        ("UPDATE other SET id = 1", 'no table named "other"'),
        ("INSERT INTO dataset (id, labels) VALUES (5, 'cat'), (6, 'cow')", 'no class named "cow"'),
        ("DELETE WHERE boxes > 1", "ANY"),
        ("DROP TABLE dataset", "needs a connection"),
    ],
)
def test_a_failed_statement_changes_nothing(ds, statement, message):
    ds["id"][0] = 100
    with pytest.raises(tql.Error, match=message) as caught:
        ds.query(statement)
    assert caught.value.span
    assert (ds["id"].numpy().tolist(), ds["labels"].class_names) == ([100, 1, 2, 3], ["cat", "dog"])


def test_what_only_reads_refuses_to_write(ds):
    for run in (
        ds[1:].query,
        tql.open(ds.url, read_only=True).query,
        lambda text: tql.query(text, tables={"dataset": ds}),
    ):
        with pytest.raises(tql.Error, match="read"):
            run("DELETE FROM dataset")
    assert len(ds) == 4


def test_explain_writes_nothing(ds):
    assert ds.query("EXPLAIN DELETE WHERE id > 1")["plan"][0] == "Delete from dataset"
    assert not ds.has_changes


def test_a_saved_view_keeps_its_present(ds):
    view = ds.query("SELECT id, NOW() AS made")
    view.save("stamped")
    assert ds.load_view("stamped").to_arrow() == view.to_arrow()


def test_a_file_or_json_is_a_whole_new_value(ds, tmp_path):
    (path := tmp_path / "new.png").write_bytes(ds["images"].tobytes(3))
    ds.create_tensor("meta", htype="json")
    done = ds.query("UPDATE SET images = ?, meta = ? WHERE id < ? RETURNING id", [tql.read(path), [1, "a"], 2])
    assert (len(done), ds["images"].tobytes(1), ds["meta"][0]) == (2, path.read_bytes(), [1, "a"])
    with pytest.raises(tql.BindError, match="parameter cannot be used"):
        ds.query("INSERT INTO dataset (images) VALUES (COALESCE(?, NULL))", [tql.read(path)])
