"""A file's metadata gives its columns the meaning that they have in a dataset."""

import json
import pickle
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tql
from tests.tql.federation.asking import columns, everything

BOX = [10, 10, 20, 20]


def exported(name, classes=("dog", "cat"), box_format="xyxy"):
    ds = tql.create(name)
    ds.create_tensor("l", htype="class_label", class_names=classes)
    ds.create_tensor("tags", htype="class_label", class_names=classes)
    ds.create_tensor("b", htype="bbox", box_format=box_format)
    ds.extend([{"l": "dog", "tags": ["cat", "dog"], "b": [BOX]}, {"l": None, "tags": [], "b": []}])
    ds.commit()
    ds.export(f"{name}.parquet")
    save(f"{name}.arrow", pq.read_table(f"{name}.parquet"))
    return ds


def save(path, table, **options):
    if path.endswith(".parquet"):
        pq.write_table(table, path, **options)
    else:
        with pa.ipc.new_file(path, table.schema) as writer:
            writer.write_table(table)


def hugging_face(values):
    features = {"l": {"_type": "ClassLabel", "names": ["dog", "cat"]}}
    return pa.table({"l": values}, metadata={"huggingface": json.dumps({"info": {"features": features}})})


def meaning(path, name):
    tensor = tql.query(f"SELECT * FROM '{path}'")[name]
    return tensor.htype, tensor.class_names


@pytest.fixture(params=["parquet", "arrow"])
def ending(request):
    return request.param


@pytest.mark.parametrize(
    "text",
    [
        "SELECT CLASS_NAME(l), CLASS_NAME(tags), BOX_AREA(b), BOX_CONVERT(b, 'cxcywh') FROM '{}'",
        "SELECT l FROM '{}' WHERE l = 'dog' AND CONTAINS(tags, 'cat')",
        "SELECT CLASS_NAME(other.l) FROM 'b' other JOIN '{}' USING (l)",
    ],
)
def test_a_file_answers_as_its_dataset(text, ending):
    exported("a"), exported("b", ("cat", "dog"), "xywh")
    expected = columns(text.format("a"))
    assert all(expected.values())
    assert columns(text.format(f"a.{ending}")) == expected


@pytest.mark.parametrize("rows", ["WHERE LEN(b) > 0", ""])
def test_one_box_for_each_row_keeps_its_format(rows):
    view = exported("a").query(f"SELECT b[0] AS box {rows}")
    for ending in ("parquet", "tar"):
        view.export(f"one.{ending}")
        tql.ingest(f"one.{ending}", ending)
    for source in ("one.parquet", "parquet", "tar"):
        assert columns(f"SELECT BOX_AREA(box) AS area FROM '{source}' LIMIT 1") == {"area": [100]}


@pytest.mark.parametrize("source", ["a", "a.parquet", "a.arrow"])
def test_an_insert_goes_by_class_name_and_refuses_other_boxes(source):
    exported("a")
    ds = exported("b", ("cat", "dog"), "xywh")
    ds.query(f"INSERT INTO dataset (l, tags) SELECT l, tags FROM '{source}'")
    ds.commit()
    assert ds[2]["l"] == 1 and ds[2]["tags"].tolist() == [0, 1]
    with pytest.raises(tql.Error, match="box_format"):
        ds.query(f"INSERT INTO dataset SELECT * FROM '{source}'")


@pytest.mark.parametrize(
    ("arguments", "sample"),
    [
        ({"htype": "segment_mask", "class_names": ["sky", "sea"]}, [[0, 1], [1, 1]]),
        ({"htype": "binary_mask"}, np.ones((2, 2, 3), bool)),
        ({"htype": "keypoints"}, [[[1, 2, 2]]]),
        ({"htype": "point_cloud"}, [[1.0, 2.0, 3.0]]),
        ({"htype": "embedding"}, [1.0, 2.0]),
        ({"htype": "sequence[bbox]", "box_format": "xyxy"}, [[BOX], [BOX]]),
        ({"htype": "sequence[class_label]", "class_names": ["sky", "sea"]}, [1, 0]),
    ],
)
def test_other_htypes(arguments, sample):
    ds = tql.create("a")
    ds.create_tensor("x", **arguments)
    ds.append({"x": sample})
    ds.commit()
    ds.export("a.parquet")
    assert meaning("a.parquet", "x") == meaning("a", "x")
    assert everything("a.parquet") == everything("a")
    assert tql.query("SELECT * FROM 'a.parquet'").materialize("copy").to_arrow().to_pydict() == everything("a")


@pytest.mark.parametrize("options", [{"row_group_size": 1}, {"row_group_size": 2}, {"write_statistics": False}])
def test_minus_one_is_no_label(options, ending):
    save(path := f"h.{ending}", hugging_face([1, -1, 0, None, -1]), **options)
    view = tql.query(f"SELECT * FROM '{path}'")
    assert pickle.loads(pickle.dumps(view)).to_arrow() == tql.ingest(path, "copy").to_arrow()
    assert columns(f"SELECT CLASS_NAME(l) AS n FROM '{path}'") == {"n": ["cat", None, "dog", None, None]}
    for condition, count in [("l IS NULL", 3), ("l IS NOT NULL", 2), ("l < 1", 1)]:
        assert len(tql.query(f"SELECT * FROM '{path}' WHERE {condition}")) == count
    assert columns(f"SELECT MIN(l) AS low, COUNT(l) AS n FROM '{path}'") == {"low": [0], "n": [2]}
    assert "1 (cat)" in str(view)
    view.export("h.csv")
    assert "cat" in Path("h.csv").read_text()


@pytest.mark.parametrize("values", [[[0, -1]], [0, 2], [-100], ["cat"], [0.5], [[[0]]], [True]])
def test_names_that_do_not_fit_say_nothing(values, ending):
    save(path := f"h.{ending}", hugging_face(values))
    assert meaning(path, "l")[1] == []
    assert everything(path) == {"l": values}
    tql.query(f"SELECT * FROM '{path}'").export("h.csv")


@pytest.mark.parametrize(
    "tensors",
    [[], {"x": 1}, {"x": {"htype": "later"}}, {"x": {"htype": "bbox"}}, {"x": {"htype": []}}],
)
def test_other_metadata_says_nothing(tensors):
    metadata = {"tql": json.dumps({"tensors": tensors}), "huggingface": "{"}
    save("x.parquet", pa.table({"x": [[1, 2, 3]]}, metadata=metadata))
    assert meaning("x.parquet", "x") == ("generic", [])


def test_files_that_disagree_are_refused_where_the_column_is_used(ending):
    exported("a"), exported("b", ("cat", "dog"), "xywh")
    assert columns(f"SELECT COUNT(*) AS n FROM '*.{ending}'") == {"n": [4]}
    for name, what in [("l", "class names"), ("*", "class names"), ("b", "box formats")]:
        with pytest.raises(tql.Error, match=f"a.{ending} and b.{ending} differ in its {what}"):
            columns(f"SELECT {name} FROM '*.{ending}'")


def test_a_file_without_names_disagrees_only_if_it_has_labels(ending):
    exported("a"), exported("b", ("dog", "cat", "eel"))
    save(f"c.{ending}", pa.table({"other": [1]}))
    assert meaning(f"*.{ending}", "l") == ("class_label", ["dog", "cat", "eel"])
    save(f"d.{ending}", pa.table({"l": [1]}))
    with pytest.raises(tql.Error, match=f"b.{ending} and d.{ending} differ"):
        columns(f"SELECT l FROM '*.{ending}'")
