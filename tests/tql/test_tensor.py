"""Indexing a tensor is indexing its rows, then each sample, as NumPy would."""

import pickle

import numpy as np
import pytest

import tql
from tests.storage.checking import assert_same, plain, stored

VALUES = np.arange(7 * 3 * 4 * 2, dtype=np.int32).reshape(7, 3, 4, 2)
ROWS = [
    *(3, -1, np.uint8(2), np.array(4)),
    *np.s_[:, 2:5, 5:2, -3:99, ::-2, 1::3],
    *([6, 0, 0, -2], [], np.array([1, 2], np.uint64), np.arange(7) % 2 == 0, range(1, 4)),
]
WITHIN = np.s_[(), (1,), 1:9, ..., (..., -1), (None, 0), ([2, 0],), (np.array([True, False, True]),)]


@pytest.fixture
def tensor(memory_url):
    return stored(memory_url, VALUES, max_chunk_size=200)["x"]


@pytest.mark.parametrize("rows", ROWS, ids=str)
def test_rows_and_parts_of_samples(tensor, rows):
    chosen = VALUES[rows]
    assert_same([tensor[rows]], [chosen])
    for within in [*WITHIN, np.s_[0, :, [1, 0]], (0, 1, 1)]:
        within = within if isinstance(within, tuple) else (within,)
        if chosen.ndim == 3:
            assert_same([tensor[rows, *within]], [chosen[within]])
        else:
            assert_same(tensor[rows, *within], [sample[within] for sample in chosen])


def test_equal_shapes_stack_and_others_give_a_list(memory_url):
    tensor = stored(memory_url, [[1, 2], [3, 4], [5], None])["x"]
    assert tensor[:2].shape == (2, 2) and tensor[:3, 0].tolist() == [1, 3, 5]
    assert all(type(found) is list for found in (tensor[:3], tensor[[0, 3]], tensor.numpy(), tensor[:, 0]))
    assert tensor[3] is None and tensor[3, 0] is None
    assert plain(tensor) == plain(tensor.numpy(aslist=True)) == [[1, 2], [3, 4], [5], None]
    assert (len(tensor), tensor.shape, tensor.dtype, tensor.htype) == (4, (4, None), np.int64, "generic")
    assert tensor.tobytes(2) == np.int64(5).tobytes() and tensor.tobytes(3) is None
    with pytest.raises(tql.ArgumentError, match="not one array"):
        np.asarray(tensor)


def test_text_comes_as_str(memory_url):
    assert type(stored(memory_url, ["a\0", "é"])["x"][0]) is str
    assert stored(memory_url, [["a\0", "b"], ["c"]])["x"][:, 0].tolist() == ["a\0", "c"]


@pytest.mark.parametrize("key", [7, -8, [0, 7], 2**70, [True], (0, 3), np.s_[:, 3], (0, 0, 0, 0, 0), np.s_[0, ::0]])
def test_an_index_out_of_range_is_an_index_error(tensor, key):
    with pytest.raises(IndexError) as caught:
        tensor[key]
    assert isinstance(caught.value, tql.Error)


@pytest.mark.parametrize("key", [1.0, "a", None, True, [0.5], [[0]], np.s_[::0], np.s_["a":]])
def test_what_is_no_index_is_refused(tensor, key):
    with pytest.raises(tql.ArgumentError, match="rows"):
        tensor[key]


@pytest.mark.parametrize("value", [1, "text"])
def test_a_scalar_has_no_axis_to_index(memory_url, value):
    with pytest.raises(tql.OutOfRangeError, match="scalars"):
        stored(memory_url, [value])["x"][0, 0]


@pytest.mark.parametrize("state", ["staged", "unpickled", "committed"])
@pytest.mark.parametrize("values", [[[0.5, 1], [2, 3]], [[0.5], [2, 3]], [["a"], ["b"]]])
def test_changing_what_was_read_changes_nothing(memory_url, state, values):
    ds = stored(memory_url, [])
    ds.extend({"x": values})
    if state == "committed":
        ds.commit()
    source = pickle.loads(pickle.dumps(ds[:])) if state == "unpickled" else ds
    tensor = source["x"]
    for sample in (tensor[0], tensor[:][1], tensor[0, :], next(iter(tensor)), source[0]["x"], tensor.shapes()):
        sample[...] = 9
    assert plain(tensor[:]) == values and tensor.shapes()[:, 0].tolist() == list(map(len, values))
    ds.reset()


def test_a_tensor_follows_its_dataset_and_a_views_cannot_be_assigned_to(memory_url):
    with stored(memory_url, []) as ds:
        tensor = ds["x"]
        assert len(tensor[:]) == 0
        ds.append({"x": 5})
    assert tensor[0] == 5 and isinstance(tensor[0], np.int64)
    with pytest.raises(tql.UnsupportedError, match="a view cannot be changed"):
        ds[:]["x"][0] = 1
    with pytest.raises(KeyError, match='no tensor named "y"'):
        ds["y"]


@pytest.mark.parametrize("beside", [None, np.ones((3, 2), np.int64)], ids=["dense", "ragged"])
def test_a_part_of_one_sample_reads_only_that_part(memory_url, beside):
    sample = np.arange(1_000_000).reshape(1000, 1000)
    ds = stored(memory_url, [beside, sample[:900], None], max_chunk_size=1 << 25)
    before = ds.io_stats().bytes_read
    assert_same([ds["x"][1, 10:20], ds[[1]]["x"][0, 7, -1], ds["x"][2, 5]], [sample[10:20], sample[7, -1], None])
    assert ds.io_stats().bytes_read - before < 50_000
