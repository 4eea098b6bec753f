import pickle
import shutil
import tracemalloc
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

import tql
from tests.storage.checking import DTYPES, files_in, random_sample
from tests.tql.comparing import assert_same_table, exactly

ORDER = [3, 0, 2, 0, 1]


def pixels(*shape, seed=0):
    return np.random.default_rng(seed).integers(256, size=shape, dtype=np.uint8)


def picture(path, *shape, **options):
    Image.fromarray(pixels(*shape)).save(path, **options)
    return path


def dataset_of(url, samples, **arguments):
    """The tensor "x" with these samples in turn, in four rows of which one is NULL, after a deleted one."""
    first, second, third = (samples * 3)[:3]
    with tql.create(url) as ds:
        ds.create_tensor("x", **arguments)
        for sample in [first, first, None, second, third]:
            ds.append({"x": sample})
        ds.delete(0)
    return tql.open(url)


def assert_copied(view, url, htype=None):
    copy = view.materialize(url)
    assert_same_table(copy, view)
    assert copy.verify().commits and not copy.has_changes
    for name in view.columns:
        assert (copy[name].htype, copy[name].class_names) == (htype or view[name].htype, view[name].class_names)
        np.testing.assert_array_equal(copy[name].shapes(), view[name].shapes())
    return copy


SPECIAL = {
    "complex64": [np.complex64(1j)],
    "bytes": [b"a\0", b""],
    "date": [date(2024, 1, 31), date(1, 1, 1)],
    "timestamp[ms, tz=Europe/Paris]": [datetime(2024, 1, 31, tzinfo=UTC)],
    "decimal(10,2)": [Decimal("-1.5"), 7],
    "decimal(38,9)": [Decimal(10**25), Decimal("-0.000000001")],
}


@pytest.mark.parametrize("rank", [0, 1])
@pytest.mark.parametrize("dtype", [*DTYPES, *SPECIAL])
def test_every_dtype_stored_and_computed(memory_url, dtype, rank):
    rng = np.random.default_rng(0)
    scalars = SPECIAL.get(dtype) or [random_sample(rng, dtype, ()) for _ in range(3)]
    ds = dataset_of(memory_url, [scalars, scalars[:1], []] if rank else scalars, dtype=dtype)
    view = ds[ORDER].query("SELECT x, CASE WHEN ROW_NUMBER() > 0 THEN x END AS computed")
    assert_same_table(view.materialize(f"{memory_url}-copy"), view)


ARRAYS = [
    ({"htype": "text"}, ["a", "", "日本語"]),
    ({"htype": "json"}, [{"a": [1]}, "text", []]),
    ({"htype": "class_label"}, [["cat", "dog"], [], ["eel"]]),
    ({"htype": "embedding", "chunk_compression": "lz4"}, [[1, 2], [3, 4]]),
    ({"htype": "bbox", "box_format": "xyxy"}, [[[1, 2, 3, 4]], []]),
    ({"htype": "keypoints", "keypoint_names": ["a", "b"]}, [np.ones((1, 2, 3)), np.ones((3, 2, 3))]),
    ({"htype": "polygon"}, [[[[0, 0], [1, 1]], [[1, 2], [3, 4], [5, 6]]], []]),
    ({"htype": "point_cloud"}, [np.ones((5, 4)), np.ones((0, 4))]),
    ({"htype": "image", "dtype": "uint16"}, [pixels(4, 5), pixels(2, 3)]),
    *(({"htype": "image", "sample_compression": each}, [pixels(9, 8, 3)]) for each in ("jpeg", "png", "webp")),
    ({"htype": "binary_mask"}, [pixels(4, 5) > 99]),
    ({"htype": "segment_mask", "sample_compression": "png", "class_names": ["a", "b"]}, [pixels(4, 5) % 2]),
    ({"htype": "audio", "sample_rate": 8000}, [np.zeros((50, 2), np.float32)]),
    ({"htype": "sequence[class_label]"}, [["sit", "jump"], []]),
    ({"htype": "sequence[bbox]"}, [[np.ones((2, 4)), []], [np.ones((1, 4))], []]),
    ({"htype": "sequence[polygon]"}, [[[[[0, 0], [1, 1]]], []]]),
    ({"htype": "sequence[image]", "sample_compression": "png"}, [[pixels(4, 4, 3), pixels(2, 5, 3)]]),
    ({"max_chunk_size": 4096}, [pixels(100, 90), pixels(2, 2), pixels(70, 130)]),
    ({"htype": "image", "sample_compression": "jpeg", "max_chunk_size": 4096}, [pixels(70, 60, 3), pixels(2, 2, 3)]),
    ({"htype": "image"}, [None]),
    ({}, [None]),
    ({}, [[]]),
]


@pytest.mark.parametrize(("arguments", "samples"), ARRAYS, ids=[" ".join(map(str, a.values())) for a, _ in ARRAYS])
def test_every_htype_keeps_its_definition(memory_url, arguments, samples):
    ds = dataset_of(memory_url, samples, **arguments)
    copy = assert_copied(ds[ORDER], f"{memory_url}-copy")
    assert copy.summary().splitlines()[-1] == ds.summary().splitlines()[-1]
    assert [copy["x"].sample_info(at) for at in range(5)] == [ds["x"].sample_info(row) for row in ORDER]
    for rows in ([1, 1], []):
        with assert_copied(ds[rows], f"{memory_url}-{len(rows)}") as blank:
            blank.append({"x": samples[0]})
        assert exactly(blank["x"][-1]) == exactly(ds["x"][0])


@pytest.fixture
def file_of(tmp_path):
    """Writes a file of an htype, in a folder of its own."""
    folder = tmp_path / "files"
    folder.mkdir()

    def write(htype):
        if htype == "image":
            (exif := Image.Exif())[0x0112] = 6  # to be shown turned
            return picture(folder / "a.jpg", 20, 30, 3, exif=exif)
        if htype == "segment_mask":
            return picture(folder / "a.png", 20, 30)
        if htype == "dicom":
            return Path(shutil.copy(pytest.importorskip("pydicom.data").get_testdata_file("CT_small.dcm"), folder))
        from tests.storage import media

        if htype == "video":
            return media.write_video(folder / "a.mp4", media.moving_frames(12))
        return media.write_audio(folder / "a.flac", media.tone(900, 2), "flac", 8000)

    return write


def forbid_codecs(monkeypatch):
    for name in ("decode_into", "encode"):
        monkeypatch.setattr(f"tql.storage.codecs.images.{name}", lambda *_: pytest.fail("an image was coded"))


@pytest.mark.parametrize("wrapper", ["{}", "link[{}]", "sequence[{}]", "sequence[link[{}]]"])
@pytest.mark.parametrize("htype", ["image", "segment_mask", "video", "audio", "dicom"])
def test_files_are_copied_byte_for_byte(tmp_path, file_of, htype, wrapper):
    path, is_sequence = file_of(htype), "sequence" in wrapper
    sample = tql.link(path) if "link" in wrapper else tql.read(path)
    ds = dataset_of(tmp_path / "ds", [[sample] * 2 if is_sequence else sample], htype=wrapper.format(htype))
    copy = assert_copied(ds[ORDER], tmp_path / "copy", f"sequence[{htype}]" if is_sequence else htype)
    expected, part = path.read_bytes(), ds["x"][3, 1]
    shutil.rmtree(path.parent), shutil.rmtree(ds.url)
    item = 1 if is_sequence else None
    assert [copy["x"].tobytes(row, item) for row in range(5)] == [expected] * 4 + [None]
    np.testing.assert_array_equal(tql.open(copy.url)["x"][0, 1], part)


def test_images_are_neither_decoded_nor_encoded(tmp_path, monkeypatch):
    small, large = picture(tmp_path / "small.jpg", 8, 8, 3), picture(tmp_path / "large.png", 200, 200, 3)
    with tql.create(tmp_path / "ds") as ds:
        ds.create_tensor("x", htype="image", sample_compression="jpeg", max_chunk_size=8192)
        ds.create_tensor("linked", htype="link[image]")
        ds.extend({"x": [tql.read(small), tql.read(large), pixels(99, 99, 3)], "linked": [small] * 3})
    with monkeypatch.context() as patch:
        forbid_codecs(patch)
        copy = ds.query("SELECT x AS y, linked, SHAPE(x) AS shape").materialize(tmp_path / "copy")
        assert [copy["y"].tobytes(row) for row in (0, 1)] == [small.read_bytes(), large.read_bytes()]
    np.testing.assert_array_equal(copy["y"][2], ds["x"][2])
    before = copy.io_stats().bytes_read
    np.testing.assert_array_equal(copy["y"][1, :5, :5], pixels(200, 200, 3)[:5, :5])
    assert copy.io_stats().bytes_read - before < large.stat().st_size / 4  # it is still tiled


@pytest.mark.parametrize("htype", ["image", "link[image]"])
def test_downsampled_copies_follow_their_tensor(tmp_path, htype):
    path = picture(tmp_path / "a.png", 21, 30, 3)
    ds = dataset_of(tmp_path / "ds", [path if "link" in htype else tql.read(path)], htype=htype, downsample=[2, 4])
    for number, view in enumerate([ds[ORDER], ds[ORDER].query("SELECT x")]):
        copy = assert_copied(view, tmp_path / f"copy{number}", "image")
        for factor in (2, 4):
            assert exactly(list(copy["x"].downsampled(factor))) == exactly(ds["x"].downsampled(factor)[ORDER])


@pytest.fixture
def street(tmp_path):
    with tql.create(tmp_path / "street") as ds:
        ds.create_tensor("images", htype="image", sample_compression="jpeg", downsample=2)
        ds.create_tensor("boxes", htype="bbox", box_format="xyxy")
        ds.create_tensor("others", htype="bbox")
        ds.create_tensor("label", htype="class_label", class_names=["car", "bus"])
        ds.create_tensor("labels", htype="class_label", class_names=["car", "bus"])
        ds.create_tensor("mask", htype="segment_mask", class_names=["road", "sky"], ignore_index=255)
        ds.create_tensor("emb", htype="embedding")
        ds.create_tensor("points", htype="keypoints")
        ds.create_tensor("outline", htype="polygon")
        ds.create_tensor("frames", htype="sequence[image]")
        ds.create_tensor("big")
        ds.create_tensor("meta/path", htype="text", hidden=True)
        for n in range(6):
            row = {"images": pixels(8 + n, 9, 3, seed=n), "boxes": np.full((n % 3, 4), n), "label": n % 2}
            row |= {"others": row["boxes"], "labels": [1, 0][: n % 3], "mask": [[0, 1, 255]] * 2, "emb": [n, 1, 2]}
            row |= {"points": np.ones((n, 2, 3)), "outline": [[[0, 0], [n, 1]]], "frames": [pixels(2, 2, 3)] * 2}
            ds.append(row | {"big": 2**63 - 1 - n, "meta/path": f"{n}.jpg"})
        ds.append({})
        ds.info["licence"] = "CC0"
        ds["boxes"].info["unit"] = "pixel"
    return ds


@pytest.mark.parametrize(
    ("expression", "htype"),
    [
        ("images[2:6, ::-1]", "image"),
        ("images[:, :, :1]", "image"),
        ("images[50:]", "image"),
        ("images[:, :, 0]", "generic"),
        ("images / 255", "generic"),
        ("images > 128", "generic"),
        ("SHAPE(images)", "generic"),
        ("boxes * 2", "bbox"),
        ("boxes[labels = 'bus']", "bbox"),
        ("boxes[:, :2]", "generic"),
        ("boxes + others", "generic"),
        ("labels[0]", "class_label"),
        ("labels[::-1]", "class_label"),
        ("COALESCE(label, 0)", "class_label"),
        ("COALESCE(label, -1)", "generic"),
        ("CLASS_NAME(labels)", "generic"),
        ("mask[:1]", "segment_mask"),
        ("mask[0]", "generic"),
        ("emb[:2]", "embedding"),
        ("emb[:label + 1]", "generic"),
        ("points[:1]", "keypoints"),
        ("points[:, :, :1]", "generic"),
        ("outline[:1]", "generic"),
        ("frames[:1]", "generic"),
        ("UPPER(meta.path) || '!'", "generic"),
        ("ROW_NUMBER()", "generic"),
        ("NULL", "generic"),
        ("[]", "generic"),
        ("[[1, 2]]", "generic"),
        ("'constant'", "generic"),
    ],
)
def test_a_computed_column_keeps_the_htype_that_still_describes_it(street, memory_url, expression, htype):
    view = street.query(f"SELECT {expression} AS x")
    copy = view.materialize(memory_url)
    assert_same_table(copy, view)
    assert copy["x"].htype == htype
    assert copy["x"].class_names == (view["x"].class_names if htype != "generic" else [])
    empty = view[:0].materialize(memory_url, overwrite=True)
    assert (len(empty), empty["x"].dtype) == (0, view["x"].dtype)


def test_box_arithmetic_keeps_the_format(street, memory_url):
    copy = street.query("SELECT boxes + 1 AS a, others + 1 AS b, boxes").materialize(memory_url)
    formats = {name: spec.options["box_format"] for name, spec in copy._transaction.draft.specs.items()}
    assert formats == {"a": "xyxy", "b": "xywh", "boxes": "xyxy"}


def test_groups_and_sums_beyond_64_bits(street, memory_url, mode):
    view = street.query(
        "SELECT label, SUM(big) AS up, SUM(-big) AS down, COUNT(*), MIN(meta.path) GROUP BY 1 ORDER BY 1"
    )
    copy = view.materialize(memory_url)
    assert copy.to_arrow().to_pylist() == view.to_arrow().to_pylist()
    assert copy[0]["up"] == -copy[0]["down"] == 3 * (2**63 - 1) - 6 and copy["up"].dtype == "decimal(38,0)"
    assert copy.query("SELECT * WHERE label = 'bus'")["COUNT(*)"][0] == 3


def test_a_hidden_tensor_stays_hidden_unless_it_is_selected(street, memory_url):
    copy = street[[2, 1]].materialize(memory_url)
    assert copy.columns == street.columns and list(copy["meta/path"]) == ["2.jpg", "1.jpg"]
    assert street.query("SELECT meta.path").materialize(memory_url, overwrite=True).columns == ["meta/path"]


def test_lineage_and_info(street, memory_url):
    text = "SELECT boxes AS b, big - 1 AS c WHERE label = $label AND big > $least"
    view = street[1:][:5].query(text, {"label": "bus", "least": Decimal(1)})[[1, 0]]
    copy = pickle.loads(pickle.dumps(view)).materialize(memory_url)
    assert dict(copy.info) == {
        "licence": "CC0",
        "lineage": [
            {"dataset": street.url, "commit": street.commit_id},
            {"slice": [1, 6]},
            {"query": text, "params": {"label": "bus", "least": {"decimal": "1"}}},
            {"chosen_rows": 2},
        ],
    }
    assert (copy["b"].info, copy["c"].info) == ({"unit": "pixel"}, {})
    assert copy.materialize(f"{memory_url}-2").info["lineage"] == [{"dataset": copy.url, "commit": copy.commit_id}]


def test_a_saved_view_has_the_lineage_of_its_original(street, memory_url):
    view = street.query("SELECT label WHERE big > ?", [np.int64(5)])[1:]
    view.save("v")
    assert street.load_view("v").materialize(memory_url).info == view.materialize(f"{memory_url}-2").info


def test_uncommitted_rows_are_copied_and_noted(street, memory_url):
    street.append({"label": "tram"})
    copy = street.materialize(memory_url)
    assert_same_table(copy, street)
    assert copy.info["lineage"] == [{"dataset": street.url, "commit": street.commit_id, "uncommitted": True}]
    street.reset()


def test_an_outside_table_and_no_table(memory_url):
    table = pa.table({"a": [1, None], "b": [["x"], []], "c": [{"d": 1.5}, None], "e": pa.nulls(2)})
    view = tql.query("SELECT * FROM t", tables={"t": table})
    assert assert_copied(view, memory_url).info["lineage"] == [{"table": "t"}, {"query": "SELECT * FROM t"}]
    assert assert_copied(tql.query("SELECT 1 AS a"), f"{memory_url}-2").info["lineage"] == [{"query": "SELECT 1 AS a"}]


def test_the_copy_is_dense_and_independent(tmp_path):
    rng = np.random.default_rng(0)
    with tql.create(tmp_path / "ds") as ds:
        ds.create_tensor("x", max_chunk_size=1 << 14)
        ds.extend({"x": rng.random(100_000)})
    view = ds[rng.permutation(len(ds))[:5000]]
    copy, expected = view.materialize(tmp_path / "copy"), view["x"].numpy()
    shutil.rmtree(ds.url)
    assert len(list(Path(copy.url).glob("tensors/*/chunks/*"))) == 3  # 40,000 bytes
    np.testing.assert_array_equal(tql.open(copy.url)["x"].numpy(), expected)


@pytest.mark.slow
@pytest.mark.parametrize("column", ["x", "x + 1"])
def test_memory_is_bounded_even_if_the_view_holds_the_largest_rows(tmp_path, monkeypatch, column):
    with tql.create(tmp_path / "ds") as ds:
        ds.create_tensor("x", max_chunk_size=1 << 18, chunk_compression="zstd")
        ds.extend({"x": np.zeros((100_000, 1), np.uint8)})
        ds.extend({"x": np.zeros((400, 1 << 16), np.uint8)})
    monkeypatch.setattr("tql.handles.materializing._PIECE_BYTES", 1 << 20)
    view = ds[-400:].query(f"SELECT {column} AS x")
    view["x"][-400:, 0]  # what the source's handle keeps open is not materialize's
    tracemalloc.start()
    try:
        copy = view.materialize(tmp_path / "copy")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(copy) == 400 and peak < 400 * 2**16 * view["x"].dtype.itemsize / 2


def test_overwrite_replaces_only_a_dataset(street, tmp_path):
    target = street[:2].materialize(tmp_path / "copy").url
    with pytest.raises(tql.StorageError, match="already exists"):
        street[2:].materialize(target)
    assert_same_table(street[2:].materialize(target, overwrite=True), street[2:])
    assert tql.open(target).gc(0, dry_run=True).files == ()
    with pytest.raises(tql.StorageError, match="not a dataset's"):
        street.materialize(tmp_path, overwrite=True)
    (tmp_path / "link").symlink_to(street.url)
    for own in (f"{street.url}/../street/", tmp_path / "link"):
        with pytest.raises(tql.ArgumentError, match="in its place"):
            street[:1].materialize(own, overwrite=True)
    for flag in ("overwrite", "progress"):
        with pytest.raises(tql.ArgumentError, match="True or False"):
            street.materialize(target, **{flag: "no"})


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize(
    ("query", "error", "message"),
    [
        ("SELECT x, n + 1 AS next", tql.ExecutionError, 'column "next"'),
        ("SELECT x, linked", tql.StorageError, r'column "linked".*gone\.png'),
        ("SELECT n // 2", tql.ArgumentError, "another name with AS"),
        ('SELECT x AS a, x AS "a/b"', tql.ArgumentError, "another name with AS"),
    ],
)
def test_a_failure_leaves_the_place_as_it_was(tmp_path, monkeypatch, overwrite, query, error, message):
    gone, target = picture(tmp_path / "gone.png", 2, 2, 3), tmp_path / "new" / "copy"
    with tql.create(tmp_path / "ds") as ds:
        ds.create_tensor("x", max_chunk_size=256)
        ds.create_tensor("n")
        ds.create_tensor("linked", htype="link[image]")
        ds.extend({"x": pixels(20, 200)})
        ds.append({"n": 2**63 - 1, "linked": gone})
    gone.unlink()
    monkeypatch.setattr("tql.handles.materializing._PIECE_BYTES", 1000)  # so that chunks are written first
    if overwrite:
        ds.query("SELECT x").materialize(target)
    before = files_in(tmp_path)
    with pytest.raises(error, match=message):
        tql.open(ds.url).query(query).materialize(target, overwrite=overwrite)
    assert files_in(tmp_path) == before and target.parent.exists() == overwrite


def test_to_a_bucket_and_back(street, s3, tmp_path):
    view = street[[4, 6, 0]]
    remote = view.materialize(s3.url, storage_options=s3.options)
    copy = assert_copied(remote, tmp_path / "back")
    assert_same_table(copy, view)
    assert copy.info["lineage"] == [{"dataset": s3.url, "commit": remote.commit_id}]


def test_the_copy_takes_the_options_of_a_source_in_the_same_kind_of_store(s3, tmp_path):
    with tql.create(f"{s3.url}/a", storage_options=s3.options) as ds:
        ds.create_tensor("x")
        ds.extend({"x": [1, 2]})
    assert list(ds.query("SELECT x WHERE x > 1").materialize(f"{s3.url}/b")["x"]) == [2]
    assert ds.materialize(tmp_path)._store.storage_options is None
    other = tql.open(f"{s3.url}/b", storage_options=s3.options | {"timeout": 9})
    joined = tql.query("SELECT * FROM a JOIN b USING (x)", tables={"a": ds, "b": other})
    with pytest.raises(tql.ArgumentError, match="different storage_options"):
        joined.materialize(f"{s3.url}/c")
