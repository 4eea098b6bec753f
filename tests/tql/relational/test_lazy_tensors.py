"""Images pass through every operator unread, and the result is a view like any other."""

import pickle

import numpy as np
import pyarrow as pa
import pytest

import tql

IMAGES = np.random.default_rng(0).integers(0, 256, (8, 160, 160, 3), np.uint8)
NOTES = pa.table({"id": [5, 2, 2, 9, 0], "note": ["e", "b", "c", "none", "a"]})

# Each query, and which image each of its rows has.
QUERIES = {
    "SELECT images FROM photos JOIN notes USING (id)": [0, 2, 2, 5],
    "SELECT images FROM notes JOIN photos USING (id)": [5, 2, 2, 0],
    "SELECT images FROM notes LEFT JOIN photos USING (id)": [5, 2, 2, None, 0],
    "SELECT images FROM photos RIGHT JOIN notes USING (id) ORDER BY note": [0, 2, 2, 5, None],
    "SELECT images FROM photos FULL JOIN notes USING (id) WHERE id > 4 ORDER BY id": [5, 6, 7, None],
    "SELECT images FROM photos SEMI JOIN notes USING (id)": [0, 2, 5],
    "SELECT images FROM photos ANTI JOIN notes USING (id)": [1, 3, 4, 6, 7],
    "SELECT b.images FROM photos a JOIN photos b ON b.id > a.id + 5": [6, 7, 7],
    "SELECT images FROM photos WHERE id IN (SELECT id + 1 FROM notes)": [1, 3, 6],
    "SELECT (SELECT images FROM photos p WHERE p.id = n.id) AS images FROM notes n": [5, 2, 2, None, 0],
    "SELECT images FROM notes n, LATERAL (SELECT * FROM photos p WHERE p.id < n.id ORDER BY id DESC LIMIT 1)": [
        4,
        1,
        1,
        7,
    ],
    "WITH w AS (SELECT * FROM photos WHERE id < 3) SELECT a.images FROM w a JOIN w b ON a.id = b.id + 1": [1, 2],
    "SELECT images FROM photos WHERE id > 5 UNION ALL SELECT images FROM photos WHERE id < 1": [6, 7, 0],
    "SELECT images FROM photos WHERE id > 6 UNION ALL SELECT images FROM others WHERE id < 2": [7, 0, 1],
    "SELECT * FROM photos WHERE id < 2 UNION SELECT * FROM photos WHERE id < 3": [0, 1, 2],
    "SELECT * FROM photos WHERE id < 4 INTERSECT SELECT * FROM photos WHERE id > 1": [2, 3],
    "SELECT * FROM photos EXCEPT SELECT * FROM photos WHERE id > 1": [0, 1],
    "SELECT DISTINCT ON (id % 3) images FROM photos ORDER BY id DESC": [7, 6, 5],
    "SELECT images FROM photos QUALIFY RANK() OVER (PARTITION BY id % 2 ORDER BY id DESC) = 1": [6, 7],
}


def create(path):
    with tql.create(path) as ds:
        ds.create_tensor("id")
        ds.create_tensor("images", htype="image", sample_compression="png")
        ds.extend({"id": range(len(IMAGES)), "images": list(IMAGES)})
    return path


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    return {name: create(tmp_path_factory.mktemp(name)) for name in ("photos", "others")}


@pytest.fixture
def datasets(paths):
    return {name: tql.open(path) for name, path in paths.items()}


def numbers_of(images):
    return [None if x is None else next(n for n, y in enumerate(IMAGES) if np.array_equal(x, y)) for x in images]


@pytest.mark.parametrize(("query", "expected"), QUERIES.items())
def test_no_image_is_read_until_the_view_is(datasets, query, expected, tmp_path):
    view = tql.query(query, tables={**datasets, "notes": NOTES})
    assert len(view) == len(expected)
    assert sum(ds.io_stats().bytes_read for ds in datasets.values()) < IMAGES[0].nbytes

    assert view["images"].htype == "image"
    assert numbers_of(x for batch in view.batches(batch_size=2) for x in batch["images"]) == expected
    assert numbers_of(view[::-1]["images"].numpy(aslist=True)) == expected[::-1]
    assert len(pickled := pickle.dumps(view)) < IMAGES[0].nbytes
    assert numbers_of(pickle.loads(pickled)["images"].numpy(aslist=True)) == expected

    copy = view.materialize(tmp_path / "copy")
    stored = [None if n is None else datasets["photos"]["images"].tobytes(n) for n in expected]
    assert [None if n is None else copy["images"].tobytes(at) for at, n in enumerate(expected)] == stored


@pytest.mark.parametrize(("query", "expected"), QUERIES.items())
def test_shapes_of_the_result_need_no_image(datasets, query, expected):
    view = tql.query(query, tables={**datasets, "notes": NOTES}).query("SELECT SHAPE(images)[0] AS height")
    assert view.to_arrow()["height"].to_pylist() == [None if n is None else 160 for n in expected]
    assert sum(ds.io_stats().bytes_read for ds in datasets.values()) < IMAGES[0].nbytes


def test_crops_of_a_join_stream_to_torch(datasets):
    view = tql.query(
        "SELECT images[:8, :4] AS crop, note FROM photos JOIN notes USING (id)", tables={**datasets, "notes": NOTES}
    )
    (batch,) = view.pytorch(batch_size=4)
    assert np.array_equal(batch["crop"].numpy(), IMAGES[[0, 2, 2, 5], :8, :4])
    assert list(batch["note"]) == ["a", "b", "c", "e"]


def test_a_self_join_is_saved_and_loaded(tmp_path):
    ds = tql.open(create(tmp_path))
    ds.query("SELECT a.images, b.images AS next FROM dataset a LEFT JOIN dataset b ON b.id = a.id + 6").save("pairs")
    ds.delete([7])
    ds.commit()
    view = tql.open(tmp_path).load_view("pairs")
    assert numbers_of(view["images"].numpy(aslist=True)) == list(range(8))
    assert numbers_of(view["next"].numpy(aslist=True)) == [6, 7, *[None] * 6]


MIXED = "SELECT id, {0} FROM a UNION ALL SELECT id, {0} FROM b UNION ALL SELECT 1, NULL FROM (SELECT 1) ORDER BY id"


def pair_of(tmp_path, samples, options, other_options=None):
    """Two datasets of two rows each. MIXED gives the samples 0, 2, 1, 3 and then a NULL."""
    tables = {}
    for name, own, given in (("a", samples[:2], options), ("b", samples[2:], other_options or options)):
        with tql.create(tmp_path / name) as tables[name]:
            tables[name].create_tensor("id")
            tables[name].create_tensor("x", **given)
            tables[name].extend({"id": [0, 1], "x": own})
    return tables


def test_a_union_of_datasets_is_copied_without_encoding_again(tmp_path):
    jpeg = {"htype": "image", "sample_compression": "jpeg"}
    tables = pair_of(tmp_path, list(IMAGES[:4]), jpeg, jpeg | {"sample_compression": "png"})
    files = [tables[name]["x"].tobytes(row) for row in (0, 1) for name in "ab"] + [None]
    view = tql.query(MIXED.format("x"), tables=tables)
    extended = tql.create(tmp_path / "extended")
    extended.create_tensor("id")
    extended.create_tensor("x", **jpeg)
    with extended:
        extended.extend(view)
    for each in (view, view.materialize(tmp_path / "copy"), extended):
        assert [each["x"].tobytes(row) for row in range(5)] == files
        assert np.array_equal(each["x"][3], IMAGES[3])


@pytest.mark.parametrize("htype", ["polygon", "sequence[generic]"])
def test_a_union_keeps_lists_of_uneven_arrays(tmp_path, htype):
    samples = [[np.full((3 + n, 2), n, np.float32), np.ones((3, 2), np.float32)] for n in range(4)]
    tables = pair_of(tmp_path, samples, {"htype": htype})
    view = tql.query(MIXED.format("x"), tables=tables)
    in_arrow = [tables[name].to_arrow()["x"][row].as_py() for row in (0, 1) for name in "ab"] + [None]
    expected = [[item.tolist() for item in samples[n]] for n in (0, 2, 1, 3)] + [None]
    for each in (view, view.materialize(tmp_path / "copy")):
        assert [sample and [item.tolist() for item in sample] for sample in each["x"].numpy(aslist=True)] == expected
        assert each.to_arrow()["x"].to_pylist() == in_arrow


def test_a_union_of_boxes_keeps_their_format_only_if_they_share_it(tmp_path):
    boxes, corners = [[[1, 2, 3, 4 + n]] for n in range(4)], {"htype": "bbox", "box_format": "xyxy"}
    for name, other, htype in (("same", corners, "bbox"), ("mixed", {"htype": "bbox"}, "generic")):
        view = tql.query(MIXED.format("x"), tables=pair_of(tmp_path / name, boxes, corners, other))
        assert view.materialize(tmp_path / name / "copy")["x"].htype == htype


@pytest.mark.parametrize("other", ["LAG(e) OVER (ORDER BY id)", "(SELECT e FROM dataset b WHERE b.id = a.id - 1)"])
def test_a_saved_view_keeps_a_tensor_of_another_row(other, memory_url):
    with tql.create(memory_url) as ds:
        ds.create_tensor("id")
        ds.create_tensor("e")
        ds.extend({"id": [0, 1, 2], "e": [[0], [1], [2]]})
    ds.query(f"SELECT id, {other} AS before FROM dataset a")[1:].save("shifted")
    assert ds.load_view("shifted")["before"].numpy().tolist() == [[0], [1]]
