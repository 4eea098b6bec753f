"""Queries, their columns and their values, as the page gets them."""

import json
from datetime import date
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

import tql
from tests.tql.viewer.asking import serving

TRIANGLE, SQUARE = [[0, 0], [4, 0], [0, 3]], [[1, 1], [2, 1], [2, 2], [1, 2]]


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    with tql.create(tmp_path_factory.mktemp("viewer") / "pets") as ds:
        ds.create_tensor("images", htype="image", sample_compression="png")
        ds.create_tensor("labels", htype="class_label", class_names=["cat", "<b>dog</b>"])
        ds.create_tensor("boxes", htype="bbox", box_format="xyxy")
        ds.create_tensor("points", htype="keypoints", keypoint_names=["a", "b"], connections=[[0, 1]])
        ds.create_tensor("outlines", htype="sequence[polygon]")
        ds.create_tensor("road", htype="segment_mask", class_names=["void", "road"], ignore_index=9)
        ds.create_tensor("vector", htype="embedding")
        ds.create_tensor("n")
        for n in range(6):
            objects = {
                "labels": [n % 2] * (n % 3),
                "boxes": np.tile([0.1, 1, 2, 3 + n], (n % 3, 1)),
                "points": np.full((n % 3, 2, 3), n),
                "outlines": [[TRIANGLE, SQUARE], [SQUARE]][: n % 3],
            }
            image = None if n == 5 else np.full((8 + n, 9, 3), n, np.uint8)
            ds.append({"images": image, "road": np.eye(3, dtype=int), "vector": np.arange(100.0) + n, "n": n} | objects)
    return ds


@pytest.fixture(scope="module")
def client(ds):
    with serving(ds) as client:
        yield client


def meanings(client, query, *keys):
    return [tuple(column[key] for key in keys) for column in client.ask("query", q=query)["columns"]]


def test_the_schema_has_what_drawing_needs(client):
    summary = client.ask("query")
    columns = {column["name"]: column for column in summary["columns"]}
    kinds = ["image", "label", "boxes", "keypoints", "polygons", "segment_mask", "tensor", "number"]
    assert [column["kind"] for column in columns.values()] == kinds
    assert (summary["rows"], summary["is_aggregate"], summary["run"]) == (6, False, None)
    assert columns["labels"]["class_names"] == ["cat", "<b>dog</b>"]
    assert (columns["boxes"]["box_format"], columns["boxes"]["shape"]) == ("xyxy", [None, 4])
    assert (columns["points"]["keypoint_names"], columns["points"]["connections"]) == (["a", "b"], [[0, 1]])
    assert columns["outlines"]["is_sequence"] and columns["road"]["clear_ids"] == [0, 9]
    assert client.ask("query", q="SELECT n")["tensors"] == summary["columns"]


def test_a_computed_column_keeps_its_meaning_only_while_it_fits(client):
    query = """SELECT images[:4, :4], images / 255, SHAPE(images), boxes * 2, BOX_CONVERT(boxes, 'cxcywh'), boxes[0],
        boxes[:, :2], labels[0], road = 'road', CLASS_NAME(labels)"""
    assert meanings(client, query, "kind", "box_format") == [
        *[("image", None)] * 2,
        ("tensor", None),
        ("boxes", "xyxy"),
        ("boxes", "cxcywh"),
        ("boxes", "xyxy"),
        ("tensor", None),
        ("label", None),
        ("binary_mask", None),
        ("text", None),
    ]
    query = "SELECT points[:1], points[..., :2], points[:, ::-1], points[labels = 0], points[:, [1, 0]]"
    skeleton = ([[0, 1]],)
    assert meanings(client, query, "connections") == [skeleton, skeleton, (None,), skeleton, (None,)]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("SELECT b, b[0], b[labels = 0], BOX_CONVERT(b, 'xywh'), BOX_CLIP(b, [0, 0, 1, 1]) FROM t", True),
        ("SELECT UNNEST(b) FROM t ORDER BY n DESC", True),
        ("SELECT b FROM t UNION ALL SELECT b FROM t", True),
        ("SELECT boxes, b * 100 FROM t", False),
        ("SELECT b FROM t UNION ALL SELECT boxes FROM t", False),
    ],
)
def test_normalized_boxes_are_known_while_they_keep_their_units(client, query, expected):
    query = f"WITH t AS (SELECT *, NORMALIZE(boxes, [0, 0, 2, 2]) AS b) {query}"
    assert set(meanings(client, query, "is_normalized")) == {(expected,)}


def test_a_window_has_small_values_and_the_shapes_of_large_ones(client):
    window = client.ask("rows", result=client.result("SELECT * WHERE n > 1"), start=0, stop=99)
    assert window["source_rows"] == [2, 3, 4, 5]
    image, labels, boxes, points, outlines, road, vector, n = window["rows"][0]
    assert (image, road["width"], n) == ({"shape": [10, 9, 3], "height": 10, "width": 9}, 3, {"value": 2})
    assert (labels["value"], boxes["value"]) == ([0, 0], [[0.1, 1, 2, 5]] * 2)
    assert points["value"] == np.full((2, 2, 3), 2).tolist()
    assert [item["value"] for item in outlines["items"]] == [[TRIANGLE, SQUARE], [SQUARE]]
    assert vector == {"shape": [100], "head": list(range(2, 10))}
    assert window["rows"][1][2] == {"shape": [0, 4], "value": []} and window["rows"][3][0] is None


def test_one_row_has_its_values_in_full(client, ds):
    result = client.result("SELECT vector, road, REPEAT('é', 900) AS long, outlines ORDER BY n DESC")
    row = client.ask("row", result=result, row=0)
    assert (row["source_row"], row["cells"][0]["value"]) == (5, ds["vector"][5].tolist())
    assert (row["cells"][1]["info"]["ids"], row["cells"][2]) == ([0, 1], {"value": "é" * 900})
    assert client.ask("rows", result=result, start=0, stop=1, column="long")["rows"] == [
        [{"value": "é" * 500, "is_cut": True}]
    ]
    assert client.ask("cell", result=result, row=0, column="outlines", item=1)["cell"]["value"] == [SQUARE]


def test_unions_and_groups_show_their_rows_in_order(client):
    query = "SELECT images, outlines, n WHERE n = 4 UNION ALL SELECT images[:2], outlines, n WHERE n = 2 ORDER BY n"
    assert [(image["height"], outlines["length"]) for image, outlines, _ in client.cells(query)] == [(2, 2), (12, 1)]
    grouped = "SELECT n % 2 AS odd, images, boxes GROUP BY odd ORDER BY odd"
    assert meanings(client, grouped, "kind", "is_sequence") == [("number", False), ("image", True), ("boxes", True)]
    _, images, boxes = client.cells(grouped)[1]
    assert [item and item["height"] for item in images["items"]] == [9, 11, None]
    assert [item["shape"] for item in boxes["items"]] == [[1, 4], [0, 4], [2, 4]]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("SELECT label, COUNT(*) FROM dataset, UNNEST(labels) AS o(label) GROUP BY label", True),
        ("SELECT AVG(n)", True),
        ("SELECT n, SUM(vector)", False),
        ("SELECT * WHERE n > (SELECT AVG(n) FROM dataset)", False),
        ("SELECT * UNION ALL SELECT *", False),
    ],
)
def test_aggregates_are_told_from_samples(client, query, expected):
    assert client.ask("query", q=query)["is_aggregate"] is expected


def test_no_value_is_changed_by_json():
    table = {
        "big": pa.array([2**63 - 1, -(2**53), 2**53 - 1, None]),
        "unsigned": pa.array([2**64 - 1, 0, 1, 2], pa.uint64()),
        "real": pa.array([float("nan"), float("inf"), -float("inf"), 0.1 + 0.2]),
        "short": pa.array([0.1, 1e-45, 3.4028235e38, 16777216], pa.float32()),
        "money": pa.array([Decimal("12345678901234567890.120"), None, Decimal("-0.001"), 0], pa.decimal128(30, 3)),
        "day": pa.array([date(2024, 2, 29), date(1, 1, 1), None, None]),
        "moment": pa.array([1_700_000_000_123_456_789, None, None, None], pa.timestamp("ns")),
        "raw": pa.array([b"\x00a", b"", None, None]),
        "truth": pa.array([True, False, None, None]),
        "lists": pa.array([[2**60, 1], [], None, [3]]),
        "words": pa.array([["a\0", "<i>"], [], None, [""]]),
    }
    with serving(tql.query("SELECT * FROM t", tables={"t": pa.table(table)})) as client:
        assert dict(zip(table, map(list, zip(*client.values(), strict=True)), strict=True)) == {
            "big": [str(2**63 - 1), str(-(2**53)), 2**53 - 1, None],
            "unsigned": [str(2**64 - 1), 0, 1, 2],
            "real": ["NaN", "Infinity", "-Infinity", 0.1 + 0.2],
            "short": [0.1, 1e-45, 3.4028235e38, 16777216],
            "money": ["12345678901234567890.120", None, "-0.001", "0.000"],
            "day": ["2024-02-29", "0001-01-01", None, None],
            "moment": ["2023-11-14 22:13:20.123456789", None, None, None],
            "raw": ["\\x00a", "", None, None],
            "truth": [True, False, None, None],
            "lists": [[str(2**60), 1], [], None, [3]],
            "words": [["a\0", "<i>"], [], None, [""]],
        }
        query = (
            """SELECT SUM(unsigned), COUNT(*), SUM(truth::INT), NULL, '{"a": 9007199254740993}'::JSON, INTERVAL 1 DAY"""
        )
        ((total, count, small, nothing, document, interval),) = client.values(query)
        assert (total, count, small, nothing, interval) == (str(2**64 + 2), 4, 1, None, "1 day")
        assert json.loads(document) == {"a": 2**53 + 1}


def test_an_error_has_its_place_as_javascript_counts(client):
    error = client.get("query", q="SELECT '😀', lables").error
    assert (error["kind"], error["start"], error["end"]) == ("BindError", 13, 19)
    assert error["hint"] == 'Did you mean "labels"?'
    assert client.get("query", q="SELECT n WHERE )").error["start"] == 15


def test_a_value_that_fails_spoils_only_its_cell(client):
    cells = client.cells("SELECT n, CAST(n * 50 AS TINYINT)")
    assert [cell.get("value") for _, cell in cells] == [0, 50, 100, None, None, None]
    assert (cells[3][0], cells[3][1]["error"]["kind"]) == ({"value": 3}, "ExecutionError")


def test_draws_stay_while_one_scrolls_and_after_their_worker_has_gone(client, ds):
    query = "SELECT range, RANDOM(), NOW() FROM range(1000) ORDER BY RANDOM()"
    first = client.ask("query", q=query)
    rows = client.ask("rows", result=first["result"], start=0, stop=50)["rows"]
    assert client.cells(query, stop=50) != rows == client.cells(query, stop=50, run=first["run"])
    with serving(ds) as other:
        assert other.ask("rows", result=first["result"], start=20, stop=50)["rows"] == rows[20:]


def test_a_repeated_query_is_not_run_again(client):
    first = client.ask("query", q="SELECT n WHERE AVG(images) > 1")
    assert client.ask("query", q="SELECT n WHERE AVG(images) > 1", version="main") == first  # in its seconds too


def test_the_words_to_complete(client):
    words = client.ask("words")
    assert {"SELECT", "GROUP BY", "SAMPLE BY"} <= set(words["keywords"])
    assert "IOU(a, b)" in [each["usage"] for each in words["functions"]]


@pytest.mark.parametrize(
    ("route", "parameters", "message"),
    [
        ("rows", {"start": 0}, "needs the parameter stop"),
        ("rows", {"start": -1, "stop": 2}, "start is a whole number"),
        ("rows", {"start": 0, "stop": 501}, "0 to 500 rows"),
        ("rows", {"start": 0, "stop": 1, "column": "x"}, 'no tensor named "x"'),
        ("rows", {"start": 0, "stop": 1, "result": "é"}, "not one that api/query gave"),
        ("row", {"row": 6}, "no row 6 among 6"),
        ("cell", {"row": 0, "column": "boxes", "item": 0}, "only a sequence has items"),
        ("cell", {"row": 1, "column": "outlines", "item": 1}, "no item 1 among 1"),
        ("image", {"row": 0, "column": "n"}, "no such picture"),
        ("image", {"row": 5, "column": "images"}, "NULL or empty"),
        ("image", {"row": 0, "column": "images", "size": 5000}, "from 1 to 2048"),
        ("image", {"row": 0, "column": "images", "frame": 1}, "no frame 1"),
        ("mask", {"row": 0, "column": "road", "colors": "red"}, "numbers with commas"),
        ("mask", {"row": 0, "column": "road", "colors": "1234567"}, "six hexadecimal digits"),
        ("media", {"row": 0, "column": "images"}, "no file that a browser could play"),
    ],
)
def test_a_bad_request_is_told_why(client, route, parameters, message):
    answer = client.get(route, **{"result": client.result()} | parameters)
    assert answer.status == 400 and message in answer.error["message"]
