"""Keypoints, point clouds and polygons."""

import json

import numpy as np
import pyarrow as pa
import pytest

import tql
from tests.storage.checking import assert_same, snapshot_of, stored
from tests.storage.nested import assert_read_as_lists, unnested

TRIANGLE, SQUARE = [[0, 0], [4, 0], [0, 3]], [[1, 1], [2, 1], [2, 2], [1, 2.5]]
POLYGONS = [[TRIANGLE, SQUARE], [], None, [SQUARE, SQUARE, TRIANGLE], [TRIANGLE]]


@pytest.mark.parametrize("convert", [list, pa.array])
def test_polygons_come_back_as_lists_of_arrays(memory_url, convert):
    ds = stored(memory_url, convert(POLYGONS), htype="polygon")
    assert_read_as_lists(ds, POLYGONS)
    assert_same([ds["x"][0, 1], ds["x"][3, -1, :, 0]], [np.float32(SQUARE), np.float32([0, 4, 0])])
    assert unnested(ds["x"][:, :1]) == [row and row[:1] for row in POLYGONS]
    with pytest.raises(tql.OutOfRangeError):
        ds["x"][0, 2]
    with pytest.raises(tql.UnsupportedError, match="is a list"):
        ds["x"][0, 1] = 0


def test_queries_and_arrow_see_only_real_points(memory_url):
    ds = stored(memory_url, POLYGONS, htype="polygon")
    view = ds.query("SELECT LEN(x) AS points, MAX(x[:, 2]) + 1 AS polygons, MIN(x[:, 0]) AS least WHERE LEN(x) > 3")
    assert view.to_arrow().to_pydict() == {"points": [7, 11], "polygons": [2, 3], "least": [0, 0]}
    table = ds.to_arrow()
    assert table["x"][0].as_py() == [[*point, 0] for point in TRIANGLE] + [[*point, 1] for point in SQUARE]
    assert unnested(stored(memory_url, table["x"], htype="polygon", dimensions=2)["x"][:]) == POLYGONS
    with stored(memory_url, POLYGONS, htype="polygon") as ds:
        ds.extend(table)
    assert unnested(ds["x"][:]) == POLYGONS * 2


def test_an_array_is_one_polygon_or_several_of_one_size(memory_url):
    tensor = stored(memory_url, [np.array(TRIANGLE), np.array([SQUARE] * 2), np.zeros((0, 4, 2))], htype="polygon")["x"]
    assert unnested(tensor[:]) == [[TRIANGLE], [SQUARE] * 2, []]
    solid = np.arange(12).reshape(4, 3)
    assert unnested(stored(memory_url, [solid], htype="polygon", dimensions=3)["x"][0]) == [solid.tolist()]


def test_coco_polygons_are_kept_object_by_object(memory_url, samples):
    objects = json.loads((samples / "coco/annotations/instances_val2017.json").read_text())["annotations"]
    rows = {}
    for each in objects:
        flat = each["segmentation"] if isinstance(each["segmentation"], list) else []
        rows.setdefault(each["image_id"], []).append([np.float32(part).reshape(-1, 2) for part in flat])
    assert any(len(parts) > 1 for row in rows.values() for parts in row)
    assert_read_as_lists(stored(memory_url, list(rows.values()), htype="sequence[polygon]"), list(rows.values()))


def test_keypoints_take_their_shape_and_skeleton_from_the_options(memory_url):
    people = np.arange(12, dtype=np.float32).reshape(2, 2, 3)
    ds = stored(memory_url, [[], people], htype="keypoints", keypoint_names=("head", "foot"), connections=[(0, 1)])
    assert_same(ds["x"][:], [people[:0], people])
    assert type(next(iter(ds[1:].batches(1)))["x"]) is list
    options = snapshot_of(memory_url).readers["x"].spec.options
    assert options == {"keypoint_names": ["head", "foot"], "connections": [[0, 1]]}
    assert next(iter(stored(memory_url, people, htype="keypoints").batches(2)))["x"].shape == (2, 2, 3)


def test_point_clouds_may_have_more_values_than_three(memory_url):
    cloud = np.random.default_rng(0).random((50, 4), np.float32)
    ds = stored(memory_url, [cloud, []], htype="point_cloud")
    assert_same(ds["x"][:], [cloud, cloud[:0]])
    assert ds.query("SELECT MAX(x[:, 2]) AS top")["top"][0] == cloud[:, 2].max()


@pytest.mark.parametrize(
    ("options", "sample", "message"),
    [
        ({"htype": "polygon"}, [[0, 0, 4, 0, 0, 3]], "reshape"),
        ({"htype": "polygon"}, [TRIANGLE, []], "1 or more"),
        ({"htype": "polygon"}, [[[1, 2, 3]]], r"\(1 or more, 2\)"),
        ({"htype": "polygon"}, [[1, 2, 3]], "dimensions=3"),
        ({"htype": "polygon", "dimensions": 2}, [[1, 2, 3]], "numbers the polygons"),
        ({"htype": "polygon"}, [[["a", "b"]]], "numbers"),
        ({"htype": "polygon"}, 5, "list of arrays"),
        ({"htype": "polygon", "dtype": "int8"}, [TRIANGLE] * 200, "cannot hold"),
        ({"htype": "polygon", "dimensions": 4}, [], "2 or 3"),
        ({"htype": "keypoints"}, [1, 2], "shape"),
        ({"htype": "keypoints"}, [[1] * 51], "shape"),
        ({"htype": "keypoints", "keypoint_names": ["a", "b"]}, [[1, 2]], "names 2 keypoints"),
        ({"htype": "keypoints", "keypoint_names": "ab"}, [], "list of strings"),
        ({"htype": "keypoints", "keypoint_names": ["a"], "connections": [[0, 1]]}, [], "pairs"),
        ({"htype": "point_cloud"}, [[1, 2]], "3 or more"),
        ({"htype": "point_cloud"}, tql.read(__file__), "is a file"),
    ],
)
def test_what_does_not_fit_is_refused(memory_url, options, sample, message):
    with pytest.raises(tql.Error, match=message):
        stored(memory_url, [sample], **options)
