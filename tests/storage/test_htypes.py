"""Each htype's checks, and the rule that a refused write changes nothing."""

import numpy as np
import pyarrow as pa
import pytest

import tql
from tests.storage.checking import contents, plain, stored

WAYS = {
    "append": lambda ds, value: ds.append({"x": value}),
    "list": lambda ds, value: ds.extend({"x": [value]}),
    "array": lambda ds, value: ds.extend({"x": np.array([value])}),
    "arrow": lambda ds, value: ds.extend({"x": pa.array([value], pa.uint64() if value == 2**64 - 1 else None)}),
}
LABELS = {"htype": "class_label", "class_names": ["cat", "dog"]}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("options", "good", "bad", "message"),
    [
        ({"dtype": "uint8"}, 255, 256, "uint8 cannot hold the value 256"),
        ({"dtype": "uint64"}, 2**64 - 1, -1, "cannot hold"),
        ({"dtype": "int8"}, [-128], [1, -129], "-129"),
        ({"dtype": "int64"}, 2**63 - 1, 2**64 - 1, "cannot hold"),
        ({"dtype": "int64"}, 2.0, 2.0**63, "cannot hold"),
        ({"dtype": "int32"}, True, 1.5, "1.5"),
        ({"dtype": "int32"}, 0, float("nan"), "nan"),
        ({"dtype": "bool"}, 1, 2, "cannot hold"),
        ({"dtype": "float32"}, float("inf"), 1e39, "cannot hold"),
        ({"dtype": "float32"}, 2**24, 2**24 + 1, "cannot hold"),
        ({"dtype": "float64"}, 2**53, 2**63 - 1, "cannot hold"),
        ({"dtype": "float16"}, 65504, 70_000, "cannot hold"),
        ({}, 1, "1", "holds int64, but the sample is text"),
        ({}, 1, [1], r"one value, of shape \(\), but this one has the shape \(1,\)"),
        ({}, [1], [[1]], r"the shape \(\?,\), but this one has the shape \(1, 1\)"),
        ({"htype": "text"}, "a", 1, "holds text"),
        ({"htype": "text"}, ["a"], "a", "shape"),
        ({"htype": "bbox"}, [[1, 2, 3, 4]], [[1, 2, 3]], r"\(\?, 4\), not \(1, 3\)"),
        ({"htype": "bbox"}, [], [1, 2, 3], r"not \(3,\)"),
        ({"htype": "embedding"}, [1, 2], [1, 2, 3], "2 values each"),
        ({"htype": "embedding"}, [1, 2], [], "cannot be empty"),
        ({"htype": "embedding", "dimension": 1}, [[1], [2]], [[1, 2]], "1 values each"),
        ({"htype": "image"}, [[[1, 2, 3]]], [1, 2, 3], "htype image"),
        ({"htype": "image"}, [[0]], [[0.5]], "uint8 cannot hold"),
        ({"htype": "image", "sample_compression": "jpeg"}, [[[0]]], [[[1, 2, 3, 4]]], "jpeg cannot hold"),
        (LABELS, 1, 2, "no class has the id 2"),
        (LABELS, [0, 1], [0, -1], "no class has the id -1"),
        (LABELS, 0, ["bird"], "shape"),
        (LABELS, [], [["bird"]], "shape"),
        ({"htype": "class_label"}, 7, "cat", "ids without names"),
    ],
)
def test_a_sample_that_does_not_fit_is_refused(memory_url, way, options, good, bad, message):
    ds = stored(memory_url, [None], **options)
    WAYS[way](ds, good)
    before = contents(ds)
    assert plain(ds["x"][:]) == [None, good]
    with pytest.raises(tql.SampleError, match=f'tensor "x", row 2: .*{message}'):
        WAYS[way](ds, bad)
    assert contents(ds) == before
    ds.commit()
    assert contents(tql.open(memory_url)) == before


@pytest.mark.parametrize(
    "value",
    [
        [[1], [1, 2]],
        [["a"], "b"],
        [1, None],
        [1, "a"],
        ["a", 1],
        2**64,
        [2**53 + 1, 0.5],
        "\ud800",
        {1},
        [np.datetime64("2020"), 0.5],
        [np.timedelta64(1, "s"), 0.5],
        np.array([[1], [1, 2]], object),
        np.ma.array([1, 2], mask=[0, 1]),
        tql.read(__file__),
    ],
    ids=lambda value: ascii(value)[:20],
)
@pytest.mark.parametrize("way", ["append", "list"])
def test_what_is_no_array_is_refused(memory_url, way, value):
    ds = stored(memory_url, [])
    with pytest.raises(tql.Error, match='tensor "x", row 0'):
        WAYS[way](ds, value)
    assert len(ds) == 0 and ds["x"].dtype is None


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (True, "bool"),
        (1, "int64"),
        ([1, 0.5], "float64"),
        ([2**64 - 1, 1], "uint64"),
        ([np.uint64(2**64 - 1), 1], "uint64"),
        ([np.float16(1)], "float16"),
        (np.array([1, 2], ">i4"), "int32"),
        (np.array([1, 2], object), "int64"),
        (np.arange(6, dtype=np.uint8).reshape(2, 3).T, "uint8"),
        (np.array(["a", "bc"]), "str"),
        (np.array(["a", "bc"], np.dtypes.StringDType()), "str"),
    ],
)
@pytest.mark.filterwarnings("error")
def test_the_first_sample_with_an_element_settles_the_dtype(memory_url, value, dtype):
    empty = [[]] if np.ndim(value) == 1 else []
    ds = stored(memory_url, [None, *empty])
    assert ds["x"].dtype is None
    with ds:
        ds.append({"x": value})
    assert ds["x"].dtype == np.dtype(dtype)
    assert plain(tql.open(memory_url)["x"][:]) == [None, *empty, *plain([value])]


@pytest.mark.parametrize("write", [tql.Dataset.append, lambda ds, row: ds.extend([row])])
def test_a_failed_write_settles_no_other_tensor(memory_url, write):
    ds = tql.create(memory_url)
    ds.create_tensor("label", **LABELS)
    ds.create_tensor("free")
    ds.create_tensor("vector", htype="embedding")
    ds.create_tensor("boxes", htype="bbox")
    ds.commit()
    with pytest.raises(tql.SampleError, match="boxes"):
        write(ds, {"label": ["bird"], "free": 1, "vector": [1, 2], "boxes": [1]})
    assert ds.commit() == ds.log()[0].id and len(ds.log()) == 2
    with ds:
        write(ds, {"label": "fish", "free": ["text"], "vector": [1, 2, 3]})
    assert ds["label"].class_names == ["cat", "dog", "fish"] and ds["label"][0] == 2


@pytest.mark.parametrize("convert", [list, np.array, pa.array])
@pytest.mark.parametrize("row", [0, 1, 617, 999])
def test_extend_names_the_first_refused_row(memory_url, convert, row):
    values = [0] * 1000
    values[row] = values[-1] = 300
    with pytest.raises(tql.SampleError, match=f"row {row + 2}: uint8"):
        stored(memory_url, [1, None], dtype="uint8").extend({"x": convert(values)})


@pytest.mark.parametrize("convert", [list, pa.array, lambda names: pa.array(names).dictionary_encode()])
def test_new_class_names_get_the_next_ids(memory_url, convert):
    ds = stored(memory_url, convert(["owl", None, "dog", "ant", "owl"]), **LABELS)
    assert ds["x"].class_names == ["cat", "dog", "owl", "ant"]
    assert plain(ds["x"][:]) == [2, None, 1, 3, 2]


def test_more_classes_than_the_dtype_has_ids_are_refused(memory_url):
    ds = stored(memory_url, [str(number) for number in range(256)], htype="class_label", dtype="uint8")
    with pytest.raises(tql.SampleError, match="uint8 cannot hold the value 256"):
        ds.append({"x": "one more"})
    assert len(ds["x"].class_names) == 256


@pytest.mark.parametrize("way", WAYS)
def test_no_boxes_is_an_empty_array_and_not_null(memory_url, way):
    with stored(memory_url, [], htype="bbox") as ds:
        WAYS[way](ds, [])
        ds.append({"x": np.array([])})
    assert ds["x"][:].shape == (2, 0, 4) and ds["x"][0].dtype == np.float32


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"name": "x"}, "already exists"),
        ({"name": "x/y"}, "both a tensor and a group"),
        ({"name": "_tql/row_id"}, "reserved"),
        *(({"name": name}, "cannot name a tensor") for name in ("", "a//b", "a\n", 3)),
        ({"htype": "imgae"}, 'Did you mean "image"'),
        ({"dtype": "flaot"}, "not a dtype"),
        ({"dtype": np.longdouble}, "not supported"),
        ({"htype": "class_label", "dtype": float}, "cannot have the dtype"),
        ({"htype": "class_label", "class_names": ["a", "a"]}, "twice"),
        ({"htype": "class_label", "class_names": {"a", "b"}}, "list of strings"),
        ({"class_names": ["a"]}, "class_label"),
        ({"sample_compression": "jpeg"}, "sample_compression"),
        ({"htype": "image", "sample_compression": "png", "dtype": "float32"}, "uint8"),
        ({"htype": "image", "chanels": 1}, 'Did you mean "channels"'),
        ({"htype": "image", "channels": 2}, "channels"),
        ({"htype": "bbox", "box_format": "yxyx"}, "box_format"),
        ({"htype": "embedding", "dimension": 0}, "dimension"),
        ({"max_chunk_size": 1}, "max_chunk_size"),
    ],
)
def test_a_bad_definition_is_refused(memory_url, arguments, message):
    ds = stored(memory_url, [1])
    with pytest.raises(tql.Error, match=message):
        ds.create_tensor(**{"name": "new"} | arguments)
    assert ds.columns == ["x"]
