"""A dataset, a view or a tensor as the source of a write: files keep their bytes, and classes their names."""

import datetime
import uuid
from decimal import Decimal

import numpy as np
import pytest
from PIL import Image

import tql
from tests.storage.checking import assert_same, contents, plain, stored
from tql.handles import materializing

PIXELS = np.random.default_rng(0).integers(256, size=(60, 70, 3), dtype=np.uint8)


def made(values, **options):
    return stored(f"mem://{uuid.uuid4().hex}", values, **options)


def labels(values, names, htype="class_label", **options):
    return made(values, htype=htype, class_names=names, **options)


def names_in(ds):
    names = np.array(ds["x"].class_names)
    return [None if ids is None else names[ids].tolist() for ids in ds["x"]]


@pytest.mark.parametrize("dtype", ["int64", "uint8"])
@pytest.mark.parametrize(
    "source_of",
    [lambda ds: ds, lambda ds: ds[:], lambda ds: {"x": ds["x"]}, lambda ds: ds.query("SELECT COALESCE(x, x) AS x")],
    ids=["dataset", "view", "tensor", "computed"],
)
def test_classes_go_by_name(source_of, dtype):
    with labels(["cat"], ["cat", "dog"], dtype=dtype) as ds:
        ds.extend(source_of(labels(["dog", None, "eel", "cat"], ["dog", "eel", "cat"])))
    assert names_in(tql.open(ds.url)) == ["cat", "dog", None, "eel", "cat"]
    assert ds["x"].class_names == ["cat", "dog", "eel"] and ds["x"].dtype == dtype and ds.verify()


def test_an_assigned_tensor_goes_by_name_too():
    source = labels(["eel", "dog"], ["dog", "eel"])["x"]
    with labels(["cat"] * 3, ["cat", "dog"]) as ds:
        ds["x"][[2, 0]] = source
    assert names_in(ds) == ["dog", "cat", "eel"]
    for key, expected in [(1, [["cat"], ["eel", "dog"]]), (np.s_[:, 0], [["eel"], ["dog", "cat"]])]:
        with labels([["cat"], ["cat", "cat"]], ["cat", "dog"]) as ds:
            ds["x"][key] = source
        assert names_in(ds) == expected


def test_names_reach_a_new_tensor_and_bare_ids_stay():
    source = labels(["eel", "dog"], ["dog", "eel"])
    with labels([], None) as new, made([7]) as numbers, labels(["b"], ["a", "b"]) as named:
        new.extend(source)
        numbers.extend(source)
        named.extend(labels([0], None))
    assert (names_in(new), plain(numbers["x"]), names_in(named)) == (["eel", "dog"], [7, 1, 0], ["b", "a"])


@pytest.mark.parametrize("compression", [None, "png"])
def test_masks_are_renumbered(compression):
    options = {"htype": "segment_mask", "ignore_index": 255, "sample_compression": compression}
    with labels([[[0, 1]]], ["sky", "road"], **options) as ds:
        ds.extend(labels([[[0, 255], [1, 1]], None], ["road", "car"], **options))
    assert plain(ds["x"]) == [[[0, 1]], [[1, 255], [2, 2]], None] and ds["x"].class_names == ["sky", "road", "car"]


@pytest.mark.parametrize("htype", ["image", "link[image]"])
@pytest.mark.parametrize(
    "options", [{"sample_compression": "jpeg"}, {"sample_compression": "webp", "downsample": 2}, {}], ids=str
)
def test_files_keep_their_bytes(tmp_path, htype, options):
    paths = [tmp_path / "a.jpg", tmp_path / "b.png"]
    for path in paths:
        Image.fromarray(PIXELS).save(path)
    files = [(tql.read if htype == "image" else tql.link)(path) for path in paths]
    source = made([*files, None], htype=htype, sample_compression="jpeg", max_chunk_size=5000)
    with made([], htype="image", **options) as ds:
        ds.extend(source)
        ds["x"][1:] = source[:2]["x"]
    assert [ds["x"].tobytes(row) for row in range(3)] == [paths[at].read_bytes() for at in (0, 0, 1)]
    assert np.array_equal(ds["x"][2], PIXELS) and ds.verify()
    assert "downsample" not in options or ds["x"].downsampled(2).shape == (3, 30, 35, 3)


def test_links_stay_links_and_arrays_are_compressed_as_asked(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "a.png")
    source = made([tql.link(tmp_path / "a.png")], htype="link[image]")
    with made([], htype="link[image]") as links, made([], htype="image", sample_compression="png") as files:
        links.extend(source)
        files.extend(made([PIXELS], htype="image"))
    with made([PIXELS], htype="image") as arrays:
        arrays.extend(source)
    assert links["x"].sample_info(0) == source["x"].sample_info(0) and files["x"].tobytes(0).startswith(b"\x89PNG")
    assert_same([*arrays["x"], files["x"][0]], [PIXELS] * 3)


@pytest.mark.parametrize(
    ("values", "options"),
    [
        ([1 + 2j, None], {}),
        ([Decimal("1.25"), None], {}),
        ([datetime.datetime(2020, 1, 2), None], {}),
        ([["a", "b"], []], {}),
        ([b"\0", None], {}),
        ([{"a": 1}, "b"], {"htype": "json"}),
        ([[np.ones((3, 2)), np.ones((4, 2))], None], {"htype": "polygon"}),
        ([[np.ones(2), np.ones(3)], []], {"htype": "sequence"}),
    ],
)
def test_every_kind_of_sample_is_copied(values, options):
    source = made(values, **options)
    queries = ["SELECT x"] + ["SELECT COALESCE(x, x) AS x"] * (options.get("htype") in (None, "json"))
    for query in queries:
        with made([], **options) as ds:
            ds.extend(source.query(query))
        assert ds.to_arrow() == source.to_arrow()


def test_a_dataset_extends_itself_in_pieces_and_beside_plain_columns(monkeypatch):
    monkeypatch.setattr(materializing, "_PIECE_BYTES", 20)
    with made([[1], [2, 3], None, [4, 5, 6], [7]]) as ds:
        ds.create_tensor("g/y")
        ds.delete(0)
        ds.extend(ds)
        ds.extend({"x": ds[:2]["x"], "g": {"y": [8, 9]}})
        ds["x"][::-1] = ds["x"]
    assert plain(ds["x"])[::-1] == [[2, 3], None, [4, 5, 6], [7]] * 2 + [[2, 3], None]
    assert plain(ds["g/y"]) == [None] * 8 + [8, 9]


@pytest.mark.parametrize(
    ("ours", "theirs", "values", "message"),
    [
        ({"htype": "bbox"}, {"box_format": "xyxy"}, [[[1, 2, 3, 4]]], "box_format is 'xywh', but that of"),
        ({"htype": "audio", "sample_rate": 8000}, {"sample_rate": 16000}, [[0.5]], "sample_rate is 8000"),
        ({"htype": "keypoints", "keypoint_names": ["a"]}, {"keypoint_names": ["b"]}, [[[1, 2]]], "keypoint_names"),
        ({"htype": "class_label"}, {"class_names": ["a"]}, [0], "ids without names"),
    ],
)
def test_numbers_that_would_change_their_meaning_are_refused(ours, theirs, values, message):
    ds, source = made(values, **ours), made(values, **ours | theirs)
    for write in (lambda: ds.extend(source), lambda: ds["x"].__setitem__(slice(None), source["x"])):
        with pytest.raises(tql.SampleError, match=f'(?s)tensor "x".*{message}.*numpy'):
            write()
    assert not ds.has_changes


def test_audio_files_are_checked_by_their_own_rates(tmp_path):
    media = pytest.importorskip("tests.storage.media")
    path = media.write_audio(tmp_path / "a.flac", media.tone(800, 1), "flac", 8000)
    source = made([tql.read(path), None], htype="audio")
    with made([], htype="audio", sample_rate=8000, sample_compression="mp3") as ds:
        ds.extend(source)
    assert ds["x"].tobytes(0) == path.read_bytes()
    with pytest.raises(tql.SampleError, match=r"sample_rate is 16000, but .* is 8000"):
        made([], htype="audio", sample_rate=16000).extend(source)


def test_a_failure_in_a_later_column_changes_nothing():
    with labels(["cat"], None) as ds, labels(["dog", "eel"], None) as source:
        ds.create_tensor("y", dtype="uint8")
        source.create_tensor("y")[:] = [1, 300]
    before = contents(ds)
    with pytest.raises(tql.SampleError, match='"y", row 2: uint8 cannot hold the value 300'):
        ds.extend(source)
    with pytest.raises(tql.UnknownNameError, match='no tensor named "z"'):
        ds.extend(source.query("SELECT x AS z"))
    with pytest.raises(tql.SampleError, match="differ in their number of rows"):
        ds.extend({"x": source["x"], "y": [1]})
    assert not ds.has_changes and contents(ds) == before
