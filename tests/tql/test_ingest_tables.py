import datetime

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import tql

TABLE = pa.table(
    {
        "id": pa.array([1, None, 3], pa.int16()),
        "name": ["cat", "dog", None],
        "vector": pa.array([[1, 2], [3, 4], [5, 6]], pa.list_(pa.float32(), 2)),
        "boxes": pa.array([[[0, 0, 2, 2], [1, 1, 3, 3]], [], None], pa.list_(pa.list_(pa.float64()))),
    }
)
SOURCES = {
    "table": lambda: TABLE,
    "record batch": lambda: TABLE.to_batches()[0],
    "reader": lambda: TABLE.to_reader(max_chunksize=1),
    "list of batches": lambda: TABLE.to_batches(max_chunksize=2),
    "generator of tables": lambda: (TABLE.slice(row, 1) for row in range(3)),
    "pandas": lambda: TABLE.to_pandas(types_mapper=pd.ArrowDtype),
    "list of frames": lambda: [pl.from_arrow(TABLE.slice(0, 2)), pl.from_arrow(TABLE.slice(2))],
    "polars": lambda: pl.from_arrow(TABLE),
    "duckdb": lambda: duckdb.connect().from_arrow(TABLE),
    "view": lambda: tql.query("SELECT * FROM t", tables={"t": TABLE}),
}


@pytest.mark.parametrize("kind", SOURCES)
def test_every_kind_of_table_gives_the_same_dataset(tmp_path, kind):
    tql.ingest(SOURCES[kind](), tmp_path)
    ds = tql.open(tmp_path)
    assert ds.to_arrow().to_pylist() == TABLE.to_pylist()
    assert [ds[name].dtype for name in ("id", "vector", "boxes")] == [np.int16, np.float32, np.float64]
    assert [tensor.htype for tensor in ds.tensors.values()] == ["generic", "text", "generic", "generic"]
    assert ds["boxes"].shapes().tolist() == [[2, 4], [0, 4], [-1, -1]]


@pytest.mark.parametrize("source", [TABLE.slice(0, 0), pa.RecordBatchReader.from_batches(TABLE.schema, [])])
def test_zero_rows_keep_their_dtypes(memory_url, source):
    ds = tql.ingest(source, memory_url)
    assert (len(ds), ds["name"].htype) == (0, "text")
    assert [ds[name].dtype for name in ("id", "vector", "boxes")] == [np.int16, np.float32, np.float64]


def test_columns_are_chosen_and_declared(memory_url):
    tensors = {"name": {"htype": "class_label", "class_names": ["dog", "cat"]}, "boxes": "bbox", "id": {"dtype": "f4"}}
    ds = tql.ingest(TABLE, memory_url, columns=["boxes", "name", "id"], tensors=tensors)
    assert ds.columns == ["boxes", "name", "id"]
    assert list(ds["name"]) == [1, 0, None]
    assert (ds["boxes"].htype, ds["boxes"].dtype, ds["id"].dtype) == ("bbox", np.float32, np.float32)


def test_structs_become_groups(memory_url):
    ds = tql.ingest(pa.table({"size": [{"w": 1, "h": 2}, None]}).to_reader(), memory_url)
    assert list(ds) == [{"size/w": 1, "size/h": 2}, {"size/w": None, "size/h": None}]


def test_a_data_frame_keeps_its_named_index_and_arrays_of_several_axes(memory_url):
    images = [np.arange(24, dtype=np.uint8).reshape(2, 4, 3), None, np.ones((1, 1, 3), np.uint8)]
    frame = pd.DataFrame({"key": ["a", "b", "c"], "images": images, "w": [1.5, 2.5, 3.5]}).set_index("key")
    ds = tql.ingest(frame, memory_url)
    assert (list(ds["key"]), list(ds["w"]), ds["images"].dtype) == (["a", "b", "c"], [1.5, 2.5, 3.5], np.uint8)
    np.testing.assert_equal(list(ds["images"]), images)
    assert frame["images"].iloc[0] is images[0]


def test_a_stream_is_written_as_it_is_read(tmp_path):
    held, start = [], pa.total_allocated_bytes()

    def batches():
        for _ in range(40):
            held.append(pa.total_allocated_bytes() - start)
            yield pa.record_batch({"x": pa.repeat(0.5, 2**17)})  # 1 MiB
        assert sum(path.stat().st_size for path in tmp_path.rglob("*")) > 30 << 20

    assert len(tql.ingest(batches(), tmp_path)) == 40 * 2**17
    assert max(held) < 10 << 20


def test_a_large_table_is_cut_into_pieces_without_loss(memory_url):
    values = np.arange(5_000_001)
    np.testing.assert_array_equal(tql.ingest(pa.table({"x": values}), memory_url)["x"][:], values)


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (TABLE, {"tensors": {"boxs": "bbox"}}, r'"boxs".*\nDid you mean "boxes"'),
        (TABLE, {"tensors": {"boxes": "box"}}, r'column "boxes": no htype.*\nDid you mean "bbox"'),
        (TABLE, {"tensors": {"boxes": {"hype": "bbox"}}}, r'column "boxes".*"hype"'),
        (TABLE, {"tensors": {"boxes": 4}}, r'column "boxes": expected an htype'),
        (TABLE, {"tensors": ["boxes"]}, "tensors maps columns"),
        (TABLE, {"tensors": {"vector": "bbox"}}, r'"vector", row 0'),
        (TABLE, {"columns": ["nme"]}, r'Did you mean "name"'),
        (TABLE, {"columns": "name"}, "columns is a list"),
        (pa.table({"day": [datetime.timedelta(1)]}), {}, r'column "day".*duration.*\n.*columns='),
        (pa.table([[1], [2]], names=["a", "a"]), {}, 'two columns named "a"'),
        (pa.table({}), {}, "no columns"),
        (pa.table({"m": [[[1]], [[1, 2], [3]]]}).to_batches(max_chunksize=1), {}, r'"m": row 1 is not a rectangular'),
        ([pa.table({"a": [1]}), pa.table({"b": [1]})], {}, r"the batch at row 1 has the columns \['b'\]"),
        (pd.DataFrame({"mixed": [1, "a"]}), {}, "mixed"),
        (iter([{"a": 1}]), {}, "gave a dict"),
        (iter([]), {}, "no batches"),
    ],
)
def test_bad_tables_and_options_are_refused_and_leave_nothing(tmp_path, source, options, message):
    with pytest.raises(tql.Error, match=message):
        tql.ingest(source, tmp_path / "ds", **options)
    assert not (tmp_path / "ds").exists()
