"""A sequence gives back its items, whatever their shapes, and never pads them."""

from datetime import date
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

import tql
from tests.storage.checking import assert_same, snapshot_of, stored
from tests.storage.nested import assert_read_as_lists, unnested
from tql.storage.codecs import images
from tql.storage.codecs.decoding import decode_sample

BOX = [1, 2, 3, 4]
UNEVEN = {
    "sequence[bbox]": [[[BOX], [BOX]], [[BOX, BOX], [], [BOX]], None, []],
    "sequence[generic]": [[[1, 2], [3]], [[4]], []],
    "sequence[class_label]": [[[0], [], [1, 1]], None],
    "sequence[text]": [[["a", "é\0"], [], [""]], [], [["b"]]],
    "sequence[keypoints]": [[[[[1, 2, 1]]], []]],
    "sequence[image]": [[], [[[[1]]], [[[2], [3]]]]],
    "sequence[sequence[text]]": [[["a"], ["b", "c"]], []],
    "sequence[sequence[bbox]]": [[[[BOX], []], [[BOX, BOX]]], [[]], None],
    "sequence[polygon]": [[[[[0, 0], [1, 1]], [[2, 2]]], []], []],
}
EVEN = {
    "sequence": [[], [1.5, 2], None, [3]],
    "sequence[text]": [["a", "b"], []],
    "sequence[class_label]": [[0, 2], [1]],
    "sequence[embedding]": [[[1, 2], [3, 4]], [], [[5, 6]]],
    "sequence[bbox]": [[], [[BOX], [BOX]], [[BOX, BOX]]],
    "sequence[generic]": [[[1, 2], [3, 4]], None, [[5]]],
    "sequence[sequence[text]]": [[["a"], ["b"]], None, [["c", "d"]]],
}


def pictures(*sizes):
    return [np.random.default_rng(size).integers(256, size=(size, 5, 3), dtype=np.uint8) for size in sizes]


def files_of(tmp_path, arrays):
    for at, array in enumerate(arrays):
        Image.fromarray(array).save(tmp_path / f"{at}.png")
    return [tql.read(tmp_path / f"{at}.png") for at in range(len(arrays))]


@pytest.mark.parametrize("htype", UNEVEN)
def test_items_of_different_shapes_come_as_lists(memory_url, htype):
    rows = UNEVEN[htype]
    ds = stored(memory_url, rows, htype=htype)
    assert_read_as_lists(ds, rows)
    assert ds.query("SELECT LEN(x) AS n").to_arrow()["n"].to_pylist() == [
        row if row is None else len(row) for row in rows
    ]
    for at, row in enumerate(rows):
        assert unnested([ds["x"][at, item] for item in range(len(row or ()))]) == (row or [])
        assert unnested(ds["x"][at, ::-2]) == (row and row[::-2])
    table = ds.to_arrow()
    assert "polygon" in htype or table["x"].to_pylist() == rows
    assert pa.table(ds).equals(table) and f"({len(rows)} row" in repr(ds[:])
    options = {"dimensions": 2} if "polygon" in htype else {}
    assert unnested(stored(memory_url, table["x"], htype=htype, **options)["x"][:]) == rows


@pytest.mark.parametrize("convert", [list, pa.array])
@pytest.mark.parametrize("htype", EVEN)
def test_items_of_one_shape_are_a_tensor(memory_url, htype, convert):
    ds = stored(memory_url, convert(EVEN[htype]), htype=htype)
    assert all(sample is None or isinstance(sample, np.ndarray) for sample in ds["x"])
    assert unnested(ds["x"][:]) == ds.to_arrow()["x"].to_pylist() == EVEN[htype]
    assert unnested(ds.query("SELECT x[:1] AS y")["y"][:]) == [row and row[:1] for row in EVEN[htype]]


def test_labels_and_embeddings_are_stored_and_queried_as_ordinary_tensors(memory_url):
    ds = stored(memory_url, [["cat", "dog"], [], ["owl", "cat"]], htype="sequence[class_label]")
    assert ds["x"].class_names == ["cat", "dog", "owl"] and not snapshot_of(memory_url).readers["x"].spec.encoded
    for condition in ("ANY(x = 'owl')", "x[0] = 'owl'", "CONTAINS(x, 'owl')", "CLASS_NAME(x[1]) = 'cat'"):
        assert ds.query(f"SELECT * WHERE {condition}").source_rows.tolist() == [2]
    ds = stored(memory_url, np.ones((3, 4, 2)), htype="sequence[embedding]")
    assert ds.query("SELECT SUM(x) AS s")["s"][:].tolist() == [8] * 3
    assert not snapshot_of(memory_url).readers["x"].spec.encoded


@pytest.mark.parametrize("value", [date(2020, 1, 2), Decimal("1.25"), b"\xff\0", 1j], ids=repr)
def test_items_may_be_of_any_dtype(memory_url, value):
    for rows in ([[value], []], [[[value], [value, value]]], [[[value], [value]]]):
        assert unnested(stored(memory_url, rows, htype="sequence")["x"][:]) == rows


def test_json_items_are_whole_values(memory_url):
    rows = [[{"a": [1]}, [1, 2], "b"], [], None, [[1], [2]]]
    assert unnested(stored(memory_url, rows, htype="sequence[json]")["x"].numpy(aslist=True)) == rows


def test_a_query_never_sees_padding(memory_url, mode):
    ds = stored(memory_url, [[[BOX], [BOX]], [[BOX], [BOX, BOX]]], htype="sequence[bbox]")
    for expression in ("SUM(x)", "x[0]", "SHAPE(x[0])", "x + 1", "SHAPE(x + 1)"):
        with pytest.raises(tql.SampleError, match=r'tensor "x": row 1: .*\(1, 4\) and \(2, 4\)'):
            ds.query(f"SELECT {expression} AS y")["y"][:]
    assert ds[:1].query("SELECT SUM(x) AS y")["y"][0] == 20
    assert [item["shape"] for item in ds["x"].sample_info(1)["items"]] == [(1, 4), (2, 4)]


def test_files_keep_their_bytes_beside_arrays_and_are_decoded_one_at_a_time(memory_url, tmp_path, monkeypatch):
    arrays = pictures(3, 4, 6)
    files = files_of(tmp_path, arrays)
    tensor = stored(memory_url, [[arrays[0], *files[1:]]], htype="sequence[image]")["x"]
    assert_same(tensor[0], arrays)
    assert (tensor.tobytes(0, -1), tensor.tobytes(0, 0)) == (files[2].data, arrays[0].tobytes())
    decoded, decode = [], images.decode_into
    monkeypatch.setattr(images, "decode_into", lambda data, *rest: (decoded.append(bytes(data)), decode(data, *rest)))
    assert_same([tensor[0, 1, 1:3, :, 0]], [arrays[1][1:3, :, 0]])
    assert decoded == [files[1].data]
    assert_same(tensor[0, ..., 0], [array[..., 0] for array in arrays])
    assert_same(tensor[0, [2, 0]], arrays[::-2])
    with pytest.raises(tql.UnsupportedError, match="not one file"):
        tensor.tobytes(0)
    for read in (lambda: tensor[0, 3], lambda: tensor.tobytes(0, 3)):
        with pytest.raises(tql.OutOfRangeError):
            read()


@pytest.mark.parametrize("compression", [None, "png"])
def test_equal_frames_stack_in_a_batch(memory_url, tmp_path, compression):
    clip = np.stack([pictures(70)[0] + np.uint8(at) for at in range(9)])
    options = {"htype": "sequence[image]", "sample_compression": compression, "max_chunk_size": 64}
    ds = stored(memory_url, [clip, files_of(tmp_path, clip)], **options)
    assert_same(
        [next(iter(ds.batches(2)))["x"], ds["x"][:, 1:8:3, 2]], [np.stack([clip] * 2), np.stack([clip[1:8:3, 2]] * 2)]
    )


def test_lossless_encoding_gives_the_frames_back(memory_url):
    clip = np.stack(pictures(8, 8))
    stored(memory_url, [clip], htype="sequence[image]", sample_compression="jpeg")
    codec = snapshot_of(memory_url).readers["x"].codec
    assert_same([decode_sample(codec, codec.encode(clip, lossless=True), clip.dtype)], [clip])


def test_a_video_in_a_sequence_is_read_in_part(memory_url, tmp_path):
    from tests.storage.media import frames_in, moving_frames, write_video

    paths = [write_video(tmp_path / f"{count}.mp4", moving_frames(count)) for count in (12, 25)]
    tensor = stored(memory_url, [[tql.read(path) for path in paths]], htype="sequence[video]")["x"]
    assert_same([tensor[0, 1, 20:23], tensor[0][0]], [frames_in(paths[1])[20:23], frames_in(paths[0])])


def test_lists_reach_torch(memory_url):
    torch = pytest.importorskip("torch")
    ds = stored(memory_url, [pictures(2, 2)], htype="sequence[image]", ragged_items=True)
    ((first, _),) = next(iter(ds.pytorch(1)))["x"]
    assert torch.equal(first, torch.from_numpy(pictures(2)[0]))


@pytest.mark.parametrize(
    ("options", "sample", "message"),
    [
        ({"htype": "sequence[bbox]"}, [[BOX], [[1, 2]]], r'tensor "x", row 0: item 1: .*\(\?, 4\)'),
        ({"htype": "sequence[bbox]"}, [[BOX], None], "item 1: it is None"),
        ({"htype": "sequence[text]"}, "abc", "list of items"),
        ({"htype": "sequence[text]"}, ["a", 1], "not a string"),
        ({"htype": "sequence[image]"}, tql.read(__file__), "list of items"),
        ({"htype": "sequence[image]"}, [tql.read(__file__)], r"item 0: .*test_sequences\.py"),
        ({"htype": "sequence[embedding]", "dimension": 3}, [[1, 2]], "3 values each"),
        ({"htype": "sequence[class_label]", "class_names": ["a"]}, [0, 1], "no class has the id 1"),
        ({"htype": "sequence[generic]"}, [[1], 2], "item 1: each sample has"),
        ({"htype": "sequence[imgae]"}, [], 'Did you mean "image"'),
        ({"htype": "sequence[image"}, [], "no htype named"),
        ({"htype": "sequence[image]", "downsample": 2}, [], "cannot be downsampled"),
    ],
)
def test_what_does_not_fit_is_refused(memory_url, options, sample, message):
    with pytest.raises(tql.Error, match=message):
        stored(memory_url, [sample], **options)
