import json
import warnings

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

import tql
from tests.tql.pictures import picture, sound
from tql.importers.places import Place
from tql.importers.tables import adding, parquet
from tql.importers.tables.table_files import PARQUET_FILES
from tql.storage.providers import provider_for

FILE = pa.struct({"bytes": pa.binary(), "path": pa.string()})
IMAGE, LABEL = {"_type": "Image"}, {"_type": "ClassLabel", "names": ["cat", "dog"]}


def write(path, columns, features=None, **options):
    metadata = features and {"huggingface": json.dumps({"info": {"features": features}})}
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns).replace_schema_metadata(metadata), path, **options)
    return path


def files(*seeds):
    return [None if seed is None else {"bytes": picture(seed), "path": f"{seed}.jpg"} for seed in seeds]


def lists(tensor):
    return [each if each is None else each.tolist() for each in tensor]


def test_values_are_those_that_duckdb_wrote_and_a_query_reads(tmp_path, memory_url):
    query = """
        SELECT n::INT AS n, NULLIF(n % 5, 0) / 4 AS ratio, 'word ' || n % 3 AS word, md5(n::TEXT) AS digest,
            (n / 100)::DECIMAL(9, 2) AS price, DATE '2020-01-01' + n::INT AS day, [n, n + 1] AS pair,
            {'id': md5(n::TEXT)::UUID, 'odd': n % 2 = 1} AS more, json_object('n', n) AS doc
        FROM range(5000) t(n)"""
    duckdb.sql(f"COPY ({query}) TO '{tmp_path}/t.parquet' (ROW_GROUP_SIZE 2048)")
    ds = tql.ingest(tmp_path / "t.parquet", memory_url)
    rows = [tuple(row.values()) for row in ds.to_arrow().to_pylist()]
    assert rows == duckdb.sql(f"SELECT * EXCLUDE (more, doc), more.id::TEXT, more.odd, doc FROM ({query})").fetchall()
    assert ds.to_arrow().to_pylist() == tql.query(f"SELECT * FROM '{tmp_path}/t.parquet'").to_arrow().to_pylist()
    assert (ds["doc"].htype, ds["word"].htype, ds["n"].dtype) == ("json", "text", np.int32)


def test_partitions_become_columns_and_other_files_are_reported(tmp_path, memory_url):
    query = "SELECT n, 2020 + n % 2 AS year, 'a b' AS shop FROM range(4) t(n)"
    duckdb.sql(f"COPY ({query}) TO '{tmp_path}/t' (FORMAT parquet, PARTITION_BY (year, shop))")
    for name in ("_SUCCESS", "README.md"):
        (tmp_path / "t" / name).write_text("")
    with pytest.warns(UserWarning, match=r"^skipped 1 \(not a Parquet file\): 'README.md'$"):
        ds = tql.ingest(tmp_path / "t", memory_url)
    assert list(ds) == [{"n": n, "shop": "a b", "year": 2020 + n % 2} for n in (0, 2, 1, 3)]
    assert ds["filename"][0] == "year=2020/shop=a%20b/data_0.parquet"
    assert list(tql.ingest(tmp_path / "t/year=2021", memory_url, overwrite=True)["year"]) == [2021, 2021]
    assert list(tql.ingest(tmp_path / "t/*/*/*", memory_url, overwrite=True, columns=["year"])["year"])[1:3] == [
        2020,
        2021,
    ]


@pytest.mark.parametrize(
    ("names", "splits"),
    [
        (["data/test-00000-of-00001", "data/train-00000-of-00001-9a7b"], ["test", "train"]),
        (["extra-00000-of-00001", "validation_matched-00000-of-00001"], ["extra", "validation_matched"]),
        (["test/data-00000-of-00001", "train/0000"], ["test", "train"]),
        (["pets_train", "unknown"], ["train", None]),
        (["part-00000-of-00002", "part-00001-of-00002"], None),
        (["contest", "trains"], None),
    ],
)
def test_splits_come_from_names(tmp_path, memory_url, names, splits):
    for name in names:
        write(tmp_path / f"{name}.parquet", {"n": [1]})
    for source in (tmp_path, tmp_path / "**/*.parquet"):
        assert PARQUET_FILES.are_at(Place.at(source))
        ds = tql.ingest(source, memory_url, overwrite=True)
        assert (list(ds["split"]) if "split" in ds else None) == splits


def test_files_are_matched_by_name_and_widened(tmp_path, memory_url):
    write(tmp_path / "a.parquet", {"n": pa.array([1], pa.int8()), "s": [{"x": 1}], "l": [[{"p": 1}]], "t": [None]})
    write(
        tmp_path / "b.parquet", {"t": ["a"], "s": [{"y": "b", "x": 0.5}], "l": [[{"p": 0.5}]], "n": [2**40], "new": [1]}
    )
    write(tmp_path / "c.parquet", {"n": pa.array([], pa.int8())})
    assert tql.ingest(tmp_path, memory_url).to_arrow().to_pylist() == [
        {"n": 1, "s/x": 1, "s/y": None, "l/p": [1], "t": None, "new": None},
        {"n": 2**40, "s/x": 0.5, "s/y": "b", "l/p": [0.5], "t": "a", "new": 1},
    ]
    write(tmp_path / "d.parquet", {"n": ["one"]})
    with pytest.raises(tql.Error, match=r'"n" is int8 in .*a.parquet, but string in .*d.parquet\n.*columns='):
        tql.ingest(tmp_path, memory_url, overwrite=True)
    assert list(tql.ingest(tmp_path, memory_url, overwrite=True, columns=["new"])["new"]) == [None, 1, None]


def test_hugging_face_images_labels_and_objects(tmp_path, memory_url):
    columns = {
        "image": pa.array(files(0, None, 2), FILE),
        "label": [1, -1, 0],
        "frames": pa.array([files(3, 4), None, []], pa.list_(FILE)),
        "objects": [{"bbox": [[0.0, 0, 2, 2]], "category": [1]}, {"bbox": [], "category": []}, None],
        "faces": [[{"kind": 0, "crop": files(5)[0]}], [], []],
        "tags": [[0], [-1, 1], []],
        "audio": [{"bytes": sound(80), "path": None}] * 3,
    }
    features = {
        "image": IMAGE,
        "label": LABEL,
        "frames": {"_type": "List", "feature": IMAGE},
        "objects": {"_type": "Sequence", "feature": {"bbox": {"_type": "Value"}, "category": LABEL}},
        "faces": [{"kind": LABEL, "crop": IMAGE}],
        "tags": {"_type": "Sequence", "feature": LABEL},
        "audio": {"_type": "Audio", "sampling_rate": 16000},
    }
    ds = tql.ingest(write(tmp_path / "t.parquet", columns, features), memory_url, tensors={"objects/bbox": "bbox"})
    assert {name: ds[name].htype for name in ds.columns} == {
        **dict.fromkeys(["label", "objects/category", "faces/kind"], "class_label"),
        **dict.fromkeys(["frames", "faces/crop"], "sequence[image]"),
        **{"image": "image", "objects/bbox": "bbox", "tags": "generic", "audio": "audio"},
    }
    stored = [
        ds["image"].tobytes(2),
        ds["frames"].tobytes(0, 1),
        ds["faces/crop"].tobytes(0, 0),
        ds["audio"].tobytes(1),
    ]
    assert stored == [picture(2), picture(4), picture(5), sound(80)]
    assert (list(ds["label"]), list(ds["label"].class_names), ds["image"][1]) == ([1, None, 0], ["cat", "dog"], None)
    assert (lists(ds["objects/category"]), lists(ds["tags"])) == ([[1], [], None], columns["tags"])
    assert (list(ds["paths"]), lists(ds["frames_path"])[0]) == (["0.jpg", None, "2.jpg"], ["3.jpg", "4.jpg"])
    assert "audio_path" not in ds


def test_without_metadata_a_file_column_is_known_by_its_bytes(tmp_path, memory_url):
    other = [{"bytes": b"%PDF", "path": "a.pdf"}] * 2
    columns = {"a": files(None, 1), "b": [{"bytes": sound(9), "path": ""}] * 2, "c": other, "jpg": [picture(7), None]}
    path = write(tmp_path / "t.parquet", columns, row_group_size=1)
    ds = tql.ingest(path, memory_url, channels=1)
    assert [ds[name].htype for name in ds.columns] == ["image", "audio", "generic", "text", "generic"]
    assert (ds["a"][1].shape, ds["c/bytes"][0], ds["jpg"][0]) == ((6, 8, 1), b"%PDF", picture(7))
    ds = tql.ingest(path, memory_url, overwrite=True, tensors={"jpg": "image"}, columns=["jpg", "a/path"])
    assert (ds["jpg"].tobytes(0), ds["jpg"][0].shape, ds[1]) == (
        picture(7),
        (6, 8, 3),
        {"jpg": None, "a/path": "1.jpg"},
    )


def test_classes_that_repeat_a_name_stay_apart_and_files_must_agree_on_them(tmp_path, memory_url):
    write(tmp_path / "a.parquet", {"label": [2]}, {"label": {**LABEL, "names": ["crane", "cat", "crane"]}})
    assert list(tql.ingest(tmp_path, memory_url)["label"].class_names) == ["crane", "cat", "crane (2)"]
    write(tmp_path / "b.parquet", {"label": [1]}, {"label": LABEL})
    with pytest.raises(tql.Error, match=r'"label" has other classes in .*b.parquet than in .*a.parquet'):
        tql.ingest(tmp_path, memory_url, overwrite=True)


def test_a_file_cannot_ask_for_other_files_to_be_read(tmp_path, memory_url):
    (tmp_path / "own.jpg").write_bytes(picture(1))
    metadata = {"tql": json.dumps({"tensors": {"a": {"htype": "image"}, "b": {"htype": "link[image]"}}})}
    table = pa.table({"a": ["own.jpg"], "b": [f"{tmp_path}/own.jpg"]})
    assert list(tql.ingest(table.replace_schema_metadata(metadata), memory_url)) == table.to_pylist()
    path = write(tmp_path / "t.parquet", {"image": pa.array([{"path": "own.jpg"}], FILE)}, {"image": IMAGE})
    with pytest.raises(tql.SampleError, match=r'row 0: .*no bytes for own.jpg.*\n.*tensors=\{"image": "image"\}'):
        tql.ingest(path, memory_url, overwrite=True)
    assert tql.ingest(path, memory_url, overwrite=True, tensors={"image": "image"})["image"].tobytes(0) == picture(1)


def test_metadata_gives_defaults_under_tensors(memory_url):
    tensors = {"kind": {"htype": "class_label", "class_names": ["a", "b"], "dtype": "uint8"}, "n": {"hidden": True}}
    table = pa.table({"kind": [1], "n": [5]}).replace_schema_metadata({"tql": json.dumps({"tensors": tensors})})
    ds = tql.ingest(table, memory_url, tensors={"kind": {"dtype": "int16"}})
    assert (ds.columns, ds["kind"].dtype, list(ds["kind"].class_names)) == (["kind"], np.int16, ["a", "b"])
    assert tql.ingest(table, memory_url, overwrite=True, tensors={"kind": "generic"})["kind"].htype == "generic"
    for broken in ("{", "[]", '{"tensors": {"n": 1}}', '{"tensors": {"n": {"name": "x", "htype": 4}}}'):
        assert tql.ingest(table.replace_schema_metadata({"tql": broken}), memory_url, overwrite=True)[0]["n"] == 5


def test_a_null_in_a_list_of_a_later_file_makes_the_column_json(tmp_path, memory_url):
    write(tmp_path / "a.parquet", {"x": [[1, 2]], "y": [[1]]})
    write(tmp_path / "b.parquet", {"x": [[3, None]], "y": pa.array([[]], pa.list_(pa.int64()))})
    ds = tql.ingest(tmp_path, memory_url)
    assert (list(ds["x"]), ds["x"].htype, ds["y"].htype) == ([[1, 2], [3, None]], "json", "generic")


def test_damage_is_named_and_skipped_alone_on_request(tmp_path, memory_url):
    images = [picture(0), b"<html>", picture(2), picture(3), picture(4), picture(5)]
    path = write(tmp_path / "a.parquet", {"n": range(6), "jpg": images}, row_group_size=2, write_page_checksum=True)
    data, chunk = bytearray(path.read_bytes()), pq.read_metadata(path).row_group(1).column(0)
    data[chunk.dictionary_page_offset + chunk.total_compressed_size - 1] ^= 1
    path.write_bytes(data)
    (tmp_path / "b.parquet").write_bytes(data[:-9])
    with pytest.raises(tql.Error, match=r"b.parquet is not a Parquet file, or is cut short"):
        tql.ingest(tmp_path, memory_url)
    with pytest.raises(tql.Error, match=r"a.parquet, row group 1: .* cannot be decoded"):
        tql.ingest(path, memory_url)
    with pytest.warns(UserWarning, match=r"(?s)skipped 3 with errors.*a.parquet, row 1: "):
        ds = tql.ingest(tmp_path, memory_url, tensors={"jpg": "image"}, on_error="skip")
    assert list(ds["n"]) == [0, 4, 5]


def test_a_table_with_a_log_of_changes_is_refused(tmp_path, memory_url):
    write(tmp_path / "part-0.parquet", {"n": [1]})
    write(tmp_path / "_delta_log/0.checkpoint.parquet", {"add": [1]})
    with pytest.raises(tql.UnsupportedError, match="Delta Lake"):
        tql.ingest(tmp_path, memory_url)
    assert list(tql.ingest(tmp_path / "**", memory_url, format="parquet")) == [{"n": 1}]


def test_files_without_an_ending_and_without_rows(tmp_path, memory_url):
    path = write(tmp_path / "000000_0", {"n": pa.array([], pa.int16())})
    assert (len(ds := tql.ingest(path, memory_url)), ds["n"].dtype) == (0, np.int16)
    assert tql.ingest(tmp_path, memory_url, overwrite=True, format="parquet").columns == ["n"]
    with pytest.raises(tql.Error, match="no file matches"):
        tql.ingest(tmp_path / "*.parquet", memory_url, format="parquet", overwrite=True)


def test_a_huge_row_group_is_decoded_in_pieces(tmp_path, monkeypatch):
    values = np.random.default_rng(0).random(3_000_000)
    path, held = write(tmp_path / "t.parquet", {"x": values}, row_group_size=len(values), use_dictionary=False), []
    completed, start = parquet.completed, pa.total_allocated_bytes()
    monkeypatch.setattr(adding, "PIECE_BYTES", 1 << 20)
    monkeypatch.setattr(parquet, "_BUFFERED_BYTES", 1 << 20)
    monkeypatch.setattr(
        parquet, "completed", lambda *given: held.append(pa.total_allocated_bytes()) or completed(*given)
    )
    np.testing.assert_array_equal(tql.ingest(path, tmp_path / "ds")["x"][:], values)
    assert max(held) - start < values.nbytes / 2


@pytest.mark.parametrize("is_stream", [False, True])
def test_arrow_files(tmp_path, memory_url, is_stream):
    for split, seeds in (("test", [0]), ("train", [1, 2])):
        table = pa.table({"image": files(*seeds), "word": pa.array(map(str, seeds)).dictionary_encode()})
        if is_stream:
            with pa.ipc.new_stream(tmp_path / f"{split}.arrow", table.schema) as writer:
                writer.write_table(table, max_chunksize=1)
        else:
            pyarrow.feather.write_feather(table, tmp_path / f"{split}.feather", chunksize=1)
    ds = tql.ingest(tmp_path, memory_url)
    assert (list(ds["word"]), list(ds["split"])) == (["0", "1", "2"], ["test", "train", "train"])
    assert ds["image"].tobytes(2) == picture(2)
    path = max(tmp_path.iterdir())
    path.write_bytes(path.read_bytes()[:-300])
    with pytest.raises(tql.Error, match=r"train\.\w+ is not an Arrow file, or is damaged"):
        tql.ingest(tmp_path, memory_url, overwrite=True)


class HuggingFaceDataset:
    """The little that is used of one."""

    def __init__(self, table):
        self.table, self.features = table, None

    def with_format(self, kind):
        assert kind == "arrow"
        return self

    def iter(self, batch_size):
        return (pa.Table.from_batches([batch]) for batch in self.table.to_batches(batch_size))


def test_hugging_face_objects(tmp_path, memory_url):
    path = write(tmp_path / "t.parquet", {"image": files(1), "label": [1]}, {"image": IMAGE, "label": LABEL})
    dataset = HuggingFaceDataset(pq.read_table(path))
    ds = tql.ingest({"train": dataset, "test": dataset}, memory_url)
    assert (list(ds["split"]), ds["image"].tobytes(1), ds["label"].htype) == (
        ["train", "test"],
        picture(1),
        "class_label",
    )


@pytest.mark.slow
@pytest.mark.parametrize("scheduler", ["threads", "processes"])
def test_from_a_bucket(tmp_path, s3, scheduler):
    bucket = provider_for(s3.url, s3.options)
    for split in ("test", "train"):
        path = write(tmp_path / "t.parquet", {"image": files(1, 2, 3), "n": [1, 2, 3]}, row_group_size=2)
        bucket.put(f"pets/data/{split}-00000-of-00001.parquet", [path.read_bytes()])
    for source in ("pets", "pets/data/t*.parquet"):
        with warnings.catch_warnings(action="error"):
            options = {"storage_options": s3.options, "scheduler": scheduler, "overwrite": True}
            ds = tql.ingest(f"{s3.url}/{source}", tmp_path / "ds", **options)
        assert (list(ds["n"]), list(ds["split"])) == ([1, 2, 3] * 2, ["test"] * 3 + ["train"] * 3)
        assert ds["image"].tobytes(5) == picture(3)


def test_a_dataset_out_and_in_again_is_equal(tmp_path, memory_url):
    (tmp_path / "a.jpg").write_bytes(picture(1))
    (tmp_path / "a.wav").write_bytes(sound(40))
    photo, triangle = tql.read(tmp_path / "a.jpg"), [[0, 0], [4, 0], [0, 3]]
    tensors = {
        "images": ({"htype": "image", "channels": 1}, photo),
        "paths": ({"htype": "text", "hidden": True}, "cats/a.jpg"),
        "plain": ({"htype": "image"}, np.ones((2, 3, 3), np.uint8)),
        "deep": ({"htype": "image", "dtype": "float32"}, np.ones((2, 3), np.float32)),
        "frames": ({"htype": "sequence[image]"}, [photo, photo]),
        "audio": ({"htype": "audio"}, tql.read(tmp_path / "a.wav")),
        "mask": ({"htype": "segment_mask", "class_names": ["sky", "road"]}, [[0, 1]]),
        "objects/kinds": ({"htype": "class_label", "class_names": ["a", "b"], "dtype": "uint8"}, ["b", "a"]),
        "objects/boxes": ({"htype": "bbox", "box_format": "xyxy"}, [[1, 2, 3, 4]]),
        "outlines": ({"htype": "polygon"}, [triangle, [*triangle, [1, 1]]]),
        "steps": ({"htype": "sequence[generic]"}, [[1], [2, 3]]),
        "notes": ({"htype": "sequence[json]"}, [{"a": 1}, [2]]),
        "id": ({"htype": "class_label"}, -1),
        "meta": ({"htype": "json"}, {"a": [None]}),
        "wave": ({}, [1j]),
    }
    with tql.create(tmp_path / "ds") as ds:
        for name, (arguments, _) in tensors.items():
            ds.create_tensor(name, **arguments)
        ds.extend([{name: sample for name, (_, sample) in tensors.items()}, {"id": 0}])
    ds.export(tmp_path / "out.parquet")
    copy = tql.ingest(tmp_path / "out.parquet", memory_url)
    assert copy.columns == ds.columns
    for name in tensors:
        ours, theirs = copy[name], ds[name]
        assert (ours.htype, ours.dtype, ours.class_names) == (theirs.htype, theirs.dtype, theirs.class_names), name
        np.testing.assert_equal(list(ours), list(theirs), name)
    assert (copy["images"].tobytes(0), copy["frames"].tobytes(0, 1)) == (picture(1), picture(1))
