"""UNNEST against DuckDB, and the sequences of GROUP BY against plain Python."""

import json
import pickle

import duckdb
import numpy as np
import pyarrow as pa
import pytest

import tql
from tests.tql.query_tables import dataset
from tql.cli.output import write_json

UNNESTS = [
    "SELECT id, UNNEST(a) FROM t",
    "SELECT id, UNNEST(a) + 1, UNNEST(words), UNNEST(pairs) FROM t WHERE id % 3 > 0",
    "SELECT UNNEST(pair) FROM (SELECT UNNEST(pairs) AS pair FROM t)",
    "SELECT w, COUNT(*) FROM t, UNNEST(words) AS u(w) GROUP BY w",
    "SELECT x, SUM(id) FROM t CROSS JOIN UNNEST(a) AS u(x) WHERE x > 1 AND id < 30 GROUP BY x",
    "SELECT id, x, w FROM t, UNNEST(a) AS u(x), UNNEST(words) AS v(w) WHERE x > id % 5",
    "SELECT id, x FROM t LEFT JOIN UNNEST(a) AS u(x) ON TRUE",
    "SELECT id FROM t WHERE EXISTS (SELECT 1 FROM UNNEST(a) AS u(x) WHERE x = id % 5)",
    "SELECT o.id, x FROM (SELECT UNNEST(a) AS x FROM t) JOIN t AS o ON o.id = x",
    "SELECT x, id FROM t, UNNEST(a) AS u(x) ORDER BY x DESC, id LIMIT 7",
    "SELECT id % 3, UNNEST(ARRAY_AGG(id)) FROM t GROUP BY 1",
    "SELECT ANY_VALUE(LEN(a)), COUNT(*), COUNT(DISTINCT words) FROM t GROUP BY a",
]


@pytest.fixture(scope="module")
def lists():
    rng = np.random.default_rng(0)

    def some(make):
        return [None if rng.random() < 0.15 else [make() for _ in range(rng.integers(4))] for _ in range(40)]

    table = pa.table(
        {
            "id": range(40),
            "a": some(lambda: int(rng.integers(5))),
            "words": some(lambda: str(rng.choice(["x", "yy", ""]))),
            "pairs": pa.array(some(lambda: rng.random(2).tolist()), pa.list_(pa.list_(pa.float64(), 2))),
        }
    )
    return table, dataset({name: {} for name in table.column_names}, [row.values() for row in table.to_pylist()])


def test_unnest_gives_duckdbs_rows(lists, mode):
    table, ds = lists
    with duckdb.connect() as oracle:
        oracle.register("t", table)
        for query in UNNESTS:
            expected, found = oracle.sql(query).to_arrow_table(), tql.query(query, tables={"t": ds}).to_arrow()
            ours, theirs = (
                sorted(map(repr, zip(*each.to_pydict().values(), strict=True))) for each in (found, expected)
            )
            assert ours == [row.replace("Decimal('", "").replace("')", "") if "Dec" in row else row for row in theirs]


def test_items_are_read_in_any_order(lists):
    table, ds = lists
    view = ds.query("SELECT UNNEST(pairs) AS pair, UNNEST(a) AS x")
    rows, order = view.to_arrow().to_pylist(), np.random.default_rng(0).integers(0, len(view), 50)
    assert view[order].to_arrow().to_pylist() == [rows[at] for at in order]
    lengths = [max(len(row["a"] or ()), len(row["pairs"] or ())) for row in table.to_pylist()]
    assert view.source_rows.tolist() == np.repeat(range(40), lengths).tolist()


def test_large_tensor_keys_differ_by_any_element_or_by_shape():
    values = np.zeros((5, 200))
    values[1, 199], values[3] = 1, -0.0
    ds = dataset(
        {"t": {}}, [[row.reshape(shape)] for row, shape in zip(values, [(2, 100)] * 4 + [(100, 2)], strict=True)]
    )
    ds.append({"t": np.zeros((1, 2))})
    assert sorted(ds.query("SELECT COUNT(*) AS n GROUP BY t")["n"].numpy()) == [1, 1, 1, 3]
    ds.reset()


@pytest.fixture(scope="module")
def frames(tmp_path_factory):
    rng = np.random.default_rng(1)
    rows = [
        {
            "clip": n % 3,
            "time": n,
            "images": rng.integers(0, 256, (16, 16, 3), np.uint8),
            "boxes": rng.random((n % 4, 4), np.float32),
            "labels": n % 2,
        }
        for n in range(12)
    ]
    with tql.create(tmp_path_factory.mktemp("frames")) as ds:
        ds.create_tensor("clip")
        ds.create_tensor("time")
        ds.create_tensor("images", htype="image", sample_compression="png")
        ds.create_tensor("boxes", htype="bbox", box_format="xyxy")
        ds.create_tensor("labels", htype="class_label", class_names=["a", "b"])
        ds.extend(rows)
    return ds.url, rows


def assert_clips(view, rows):
    for clip, found in enumerate(view):
        own = rows[clip::3]
        assert found["clip"] == clip and found["time"].tolist() == [row["time"] for row in own]
        assert np.array_equal(found["images"], [row["images"] for row in own])
        assert [each.tolist() for each in found["boxes"]] == [row["boxes"].tolist() for row in own]
    assert len(view) == 3


def test_grouping_collects_frames_into_clips_that_stream(frames, mode):
    view = tql.open(frames[0]).query("SELECT * GROUP BY clip")
    assert_clips(view, frames[1])
    assert_clips(pickle.loads(pickle.dumps(view)), frames[1])
    (batch,) = view.batches(3)
    assert batch["images"].shape == (3, 4, 16, 16, 3) and [len(each) for each in batch["boxes"][1]] == [1, 0, 3, 2]
    assert view.to_arrow()["boxes"].to_pylist()[1] == [row["boxes"].tolist() for row in frames[1][1::3]]


def test_slices_of_uneven_sequences_are_sequences_and_print(frames):
    view = tql.open(frames[0]).query("SELECT boxes[1::2] AS b, LEN(boxes[1::2]) AS n FROM (SELECT * GROUP BY clip)")
    expected = [{"b": [row["boxes"].tolist() for row in frames[1][clip::3][1::2]], "n": 2} for clip in range(3)]
    assert view.to_arrow().to_pylist() == expected
    write_json(view._relation(), (printed := bytearray()).extend, False)
    assert [[len(each) for each in row["b"]] for row in json.loads(printed)] == [[3, 1], [0, 2], [1, 3]]


def test_only_the_frames_that_are_asked_for_are_read(frames):
    ds = tql.open(frames[0])
    start, size = ds.io_stats().bytes_read, len(ds["images"].tobytes(0))
    header = ds.io_stats().bytes_read - start - size
    clips = ds.query("SELECT clip, images GROUP BY clip")
    view = clips.query("SELECT images[-1] AS last, images[::3] AS ends WHERE SHAPE(images)[0] = 4")
    assert view["last"].shapes().tolist() == [[16, 16, 3]] * 3
    start = ds.io_stats().bytes_read
    assert np.array_equal(view[0]["ends"], [frames[1][0]["images"], frames[1][9]["images"]])
    assert ds.io_stats().bytes_read - start < 3.5 * size + header


def test_ungrouping_undoes_grouping_also_after_materializing(frames, tmp_path):
    ds, rows = tql.open(frames[0]), frames[1]
    clips = ds.query("SELECT * GROUP BY clip")
    stored = clips.materialize(tmp_path / "clips")
    assert_clips(stored, rows)
    assert [stored[name].htype for name in ("images", "labels")] == ["sequence[image]", "sequence[class_label]"]
    for source in (clips, stored):
        view = source.query("SELECT * UNGROUP BY SPLIT ORDER BY time")
        assert view.to_arrow().to_pylist() == ds.to_arrow().to_pylist()
        assert view["boxes"].shapes().tolist() == ds["boxes"].shapes().tolist()
        query = "SELECT time, BOX_AREA(boxes) WHERE labels = 'b'"
        assert view.query(query).to_arrow().to_pylist() == ds.query(query).to_arrow().to_pylist()
    again = clips.query("SELECT * UNGROUP BY SPLIT").materialize(tmp_path / "frames")
    assert again["images"].tobytes(1) == ds["images"].tobytes(3)


def test_a_stored_sequence_is_split_by_reading_only_its_chosen_items(memory_url):
    clips = [np.random.default_rng(n).integers(0, 256, (n, 64, 64, 3), np.uint8) for n in (20, 0, 30)]
    with tql.create(memory_url) as ds:
        ds.create_tensor("clips", htype="sequence[image]", sample_compression="png")
        ds.extend({"clips": clips})
    view, order = ds.query("SELECT UNNEST(clips) AS frame"), [49, 19, 20, 21, 3, 19]
    start = ds.io_stats().bytes_read
    assert np.array_equal(view["frame"][order], np.concatenate(clips)[order])
    assert ds.io_stats().bytes_read - start < 10 * clips[0][0].nbytes
