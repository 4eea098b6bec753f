import io
import json
from decimal import Decimal

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import tql
from tests.storage.nested import unnested
from tests.tql.exporting.comparing import assert_same_tensors, originals

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
FILES = ("photo", "poster", "linked", "segments", "video", "audio", "scan")


def metadata_in(path, key):
    return json.loads(pq.read_schema(path).metadata[key.encode()])


def test_photos_are_as_hugging_face_has_them(pets, photos):
    pets.query("SELECT images, labels ORDER BY split DESC").export("t.parquet")
    expected = sorted(photos[0].items(), key=lambda each: each[0].startswith("train"))
    assert duckdb.sql("SELECT images.path, images.bytes FROM 't.parquet'").fetchall() == expected
    assert pq.read_schema("t.parquet").field("images").type == pa.struct({"bytes": pa.binary(), "path": pa.string()})
    features = {"images": {"_type": "Image"}, "labels": {"names": ["cat", "dog"], "_type": "ClassLabel"}}
    assert metadata_in("t.parquet", "huggingface") == {"info": {"features": features}}
    labels = {"htype": "class_label", "dtype": "int64", "class_names": ["cat", "dog"]}
    assert metadata_in("t.parquet", "tql")["tensors"]["labels"] == labels


def test_computed_images_are_lossless_files_if_all_can_be(pets):
    view = pets.query("SELECT images[1:5, :3] AS crop, images[9:] AS rest, images / 2 AS half")
    view.export("t.parquet")
    table = pq.read_table("t.parquet").to_pydict()
    assert [each["path"] for each in table["crop"]][:2] == ["train/cat/1.png", "train/cat/2.PNG"]
    for stored, pixels in zip(table["crop"], view["crop"], strict=True):
        assert np.array_equal(Image.open(io.BytesIO(stored["bytes"])), pixels)
    assert [table[name] for name in ("rest", "half")] == [unnested(list(view[name])) for name in ("rest", "half")]


def test_every_tensor_is_read_by_other_engines(everything):
    everything.export("t.parquet")
    table, expected = pq.read_table("t.parquet"), everything.to_arrow()
    for name in everything.columns:
        if name in FILES:
            assert [each and each["bytes"] for each in table[name].to_pylist()] == originals(everything[name]), name
        elif name != "frames":
            assert table[name].to_pylist() == expected[name].to_pylist(), name
    assert table["frames"][0][1]["bytes"].as_py() == everything["frames"].tobytes(0, 1)
    assert (
        len(pl.read_parquet("t.parquet")) == len(duckdb.sql("SELECT * EXCLUDE time FROM 't.parquet'").fetchall()) == 6
    )
    with tql.create("again") as ds:
        for name, arguments in metadata_in("t.parquet", "tql")["tensors"].items():
            ds.create_tensor(name, **arguments)
    assert [ds[name].dtype for name in ds.columns] == [everything[name].dtype for name in everything.columns]


def test_out_and_in_again_is_equal(everything, pets):
    everything.export("everything.parquet"), pets.export("pets.parquet")
    ds = tql.ingest("everything.parquet", "everything")
    assert_same_tensors(ds, everything)
    assert all(originals(ds[name]) == originals(everything[name]) for name in FILES)
    ds = tql.ingest("pets.parquet", "pets")
    assert ds.columns == pets.columns
    assert_same_tensors(ds, pets, [*pets.columns, "paths"])


def test_hidden_tensors_and_empty_ones(memory_url):
    with tql.create(memory_url) as ds:
        ds.create_tensor("boxes", htype="bbox", box_format="xyxy"), ds.create_tensor("id", hidden=True)
        ds.extend({"boxes": [[], []], "id": [1, 2]})
    ds.export("t.parquet"), ds[:0].export("none.parquet")
    assert pq.read_table("t.parquet").to_pydict() == {"boxes": [[], []], "id": [1, 2]}
    assert duckdb.sql("SELECT typeof(boxes) FROM 't.parquet'").fetchall() == [("FLOAT[][]",)] * 2
    tensors = metadata_in("t.parquet", "tql")["tensors"]
    assert (tensors["id"]["hidden"], tensors["boxes"]["box_format"]) == (True, "xyxy")
    assert pq.read_table("none.parquet").shape == (0, 2)


def test_groups_are_bounded_and_a_late_wide_sum_fits(monkeypatch):
    monkeypatch.setattr("tql.exporters.parquet._GROUP_ROWS", 2)
    monkeypatch.setattr("tql.handles.materializing.batch_rows", lambda *_: 1)
    table = pa.table({"k": [0, 1, 2, 3, 3], "n": [1, 2, 3, 2**63 - 1, 2**63 - 1]})
    view = tql.query("SELECT SUM(n) AS s, SUM(k) AS t, INTERVAL 1 DAY AS i FROM t GROUP BY k", tables={"t": table})
    with pytest.warns(UserWarning, match='intervals in "i" as text'):
        view.export("t.parquet", compression="zstd")
    expected = {"s": [1, 2, 3, Decimal(2**64 - 2)], "t": [0, 1, 2, 6], "i": ["1 day"] * 4}
    assert pq.read_table("t.parquet").to_pydict() == expected
    metadata = pq.read_metadata("t.parquet")
    assert (metadata.num_row_groups, metadata.row_group(0).column(0).compression) == (2, "ZSTD")
