import gc
import multiprocessing
import os
import pickle
import shutil
import threading
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pyarrow as pa
import pytest

import tql
from tests.storage.checking import assert_same, contents, files_in, plain, stored


def test_a_wrong_shape_says_what_and_where_and_changes_nothing(tmp_path):
    ds = stored(tmp_path, [[[1, 2, 3, 4]]], htype="bbox")
    before = files_in(tmp_path)
    with pytest.raises(tql.SampleError) as caught:
        ds.append({"x": [[1, 2, 3]]})
    assert str(caught.value) == 'tensor "x", row 1: a sample of htype bbox has the shape (?, 4), not (1, 3)'
    ds.commit()
    assert len(ds) == 1 and files_in(tmp_path) == before


@pytest.mark.parametrize(
    ("path", "message"),
    [("none", "nothing is there"), ("folder/dataset.json", "it is a file"), ("folder", "tql.ingest")],
)
def test_a_path_that_is_no_dataset_says_what_is_there(tmp_path, path, message):
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder" / "dataset.json").write_text('{"name": "another tool"}')
    before = sorted(tmp_path.rglob("*"))
    with pytest.raises(tql.StorageError, match=f"(?s)no dataset at {tmp_path / path}: .*{message}"):
        tql.open(tmp_path / path)
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("name", ["notes.txt", "dataset.json", "tensors/mine.npy", "refs/heads/main"])
def test_create_leaves_other_peoples_files_alone(tmp_path, name, overwrite):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text("mine")
    for url in (tmp_path, tmp_path / name):
        with pytest.raises(tql.StorageError, match=name):
            tql.create(url, overwrite=overwrite)
    assert files_in(tmp_path) == {tmp_path / name: b"mine"}


def test_only_overwrite_replaces_a_dataset_and_only_its_own_files(tmp_path):
    stored(tmp_path, [1])
    (chunk,) = tmp_path.glob("tensors/*/chunks/*")
    mine = [tmp_path / "README", tmp_path / "commits" / "notes", chunk.with_name("mine")]
    for path in mine:
        path.write_text("mine")
    with pytest.raises(tql.StorageError, match="already exists"):
        tql.create(tmp_path)
    assert len(tql.open(tmp_path)) == 1
    assert len(tql.create(tmp_path, overwrite=True)) == 0
    assert [path.read_text() for path in mine] == ["mine"] * 3 and not chunk.exists()


def test_reading_writes_nothing_and_a_copy_opens(tmp_path):
    expected = contents(stored(tmp_path / "first", [["a"], None, []]))
    shutil.copytree(tmp_path / "first", tmp_path / "copy")
    shutil.rmtree(tmp_path / "first")
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    with tql.open(tmp_path / "copy") as ds:
        assert contents(ds) == expected and len(ds.query("SELECT * WHERE x IS NULL")) == 1
        assert "3 rows" in ds.summary() and ds.commit() == ds.log()[0].id
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before


def test_adding_a_tensor_rewrites_no_other(tmp_path):
    ds = stored(tmp_path, [1, 2])
    before = files_in(tmp_path / "tensors")
    with ds:
        ds.create_tensor("secret", hidden=True)
    assert files_in(tmp_path / "tensors") == before
    assert ds["secret"][:] == [None, None] and ds.columns == list(ds.tensors) == list(ds[0]) == ["x"]


@pytest.mark.skipif(not os.path.isdir("/dev/fd"), reason="open descriptors cannot be listed")
def test_open_chunks_hold_no_descriptors(tmp_path):
    stored(tmp_path, np.ones((60, 8)), max_chunk_size=64)["x"][:]
    gc.collect()
    before, handles = len(os.listdir("/dev/fd")), [tql.open(tmp_path) for _ in range(10)]
    assert all(ds["x"][:].sum() == 480 for ds in handles)
    assert len(os.listdir("/dev/fd")) <= before


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_handles_pickle_small_and_work_in_another_process(tmp_path, method):
    ds = stored(tmp_path, np.arange(100_000))
    handles = [ds["x"], ds[5:9]["x"], pickle.loads(pickle.dumps(ds))["x"]]
    assert ds["x"][7] == 7 and max(len(pickle.dumps(handle)) for handle in handles) < 5000
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        assert [pool.submit(np.sum, handle).result(60) for handle in handles] == [4_999_950_000, 26, 4_999_950_000]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_forked_while_another_thread_writes_can_read(memory_url):
    ds, inside, forked = stored(memory_url, [1]), threading.Event(), threading.Event()

    class Slow:
        def __array__(self, dtype=None, copy=None):
            inside.set()
            forked.wait(60)
            return np.array(2)

    writer = threading.Thread(target=ds.append, args=({"x": Slow()},))
    writer.start()
    inside.wait(60)
    child = multiprocessing.get_context("fork").Process(target=lambda: ds["x"][0], daemon=True)
    child.start()
    forked.set()
    writer.join()
    child.join(30)
    ds.reset()
    assert child.exitcode == 0


def test_uncommitted_rows_are_seen_only_by_their_handle(memory_url):
    ds = stored(memory_url, [1])
    ds.append({"x": 2})
    view = ds[:]
    assert (len(ds), len(tql.open(memory_url))) == (2, 1)
    with pytest.raises(tql.ArgumentError, match="Commit first"):
        pickle.dumps(ds)
    ds.reset()
    assert plain(ds["x"][:]) == [1] and plain(view["x"][:]) == [1, 2]


def test_with_commits_on_success_and_discards_on_error(memory_url):
    ds = stored(memory_url, [1])
    with pytest.raises(ZeroDivisionError), ds:
        ds.create_tensor("y")
        ds.append({"x": 2})
        ds.append({"x": 1 // 0})
    with ds as same:
        same.append({"x": 3})
    assert tql.open(memory_url).to_arrow().to_pydict() == {"x": [1, 3]}


def test_dropping_unsaved_rows_warns(memory_url):
    ds = stored(memory_url, [1])
    ds.append({"x": 2})
    with pytest.warns(UserWarning, match=f"uncommitted changes to {memory_url}"):
        del ds
        gc.collect()


def test_old_versions_and_read_only_handles_do_not_change(memory_url):
    ds = stored(memory_url, [1])
    first = ds.commit_id
    ds.append({"x": 2})
    second = ds.commit("more")
    assert [(entry.id, entry.message, entry.rows) for entry in ds.log()[:2]] == [(second, "more", 2), (first, "", 1)]
    for handle, rows in ((tql.open(memory_url, version=first), 1), (tql.open(memory_url, read_only=True), 2)):
        with pytest.raises(tql.StorageError, match=r"read_only=True|cannot change"):
            handle.append({"x": 3})
        handle.reset()
        assert len(handle) == rows
    for version in ("mian", "0" * 20):
        with pytest.raises(tql.UnknownNameError, match=version):
            tql.open(memory_url, version=version)


@pytest.mark.parametrize(
    ("method", "data", "message"),
    [
        ("append", {"lables": 1}, 'Did you mean "labels"'),
        ("append", [1], "takes a dict"),
        ("extend", {"lables": [1]}, 'Did you mean "labels"'),
        ("extend", {"x": [1], "labels": [1, 2]}, '"x" has 1, "labels" has 2'),
        ("extend", {"x": 1}, "use append"),
        ("extend", {"x": "text"}, "use append"),
        ("extend", [1, 2], "dicts of rows"),
        ("extend", pa.table([[1], [2]], names=["x", "x"]), "repeats"),
        ("commit", 3, "message"),
    ],
)
def test_a_misuse_is_explained(memory_url, method, data, message):
    with stored(memory_url, [1]) as ds:
        ds.create_tensor("labels")
    with pytest.raises(tql.Error, match=message):
        getattr(ds, method)(data)
    assert len(ds) == 1


@pytest.mark.parametrize("dtype", ["float32", "int64", object])
def test_changing_an_array_after_writing_it_changes_nothing(memory_url, dtype):
    array = np.array([["a", "b"]] if dtype is object else [[1, 2]], dtype)
    expected = array.tolist() * 3
    with stored(memory_url, []) as ds:
        ds.extend({"x": array})
        ds.extend({"x": pa.FixedSizeListArray.from_arrays(pa.array(array[0]), 2)})
        ds.append({"x": array[0]})
        array[...] = array[0, 1]
    assert plain(ds["x"][:]) == expected


def test_torch_tensors_are_taken_as_arrays(memory_url):
    torch = pytest.importorskip("torch")
    with stored(memory_url, torch.ones(1, 2, requires_grad=True)) as ds:
        ds.append({"x": torch.full((2,), 0.5, dtype=torch.bfloat16)})
        ds.extend({"x": torch.zeros(1, 2, dtype=torch.bfloat16)})
    assert_same(ds["x"][:], np.array([[1, 1], [0.5, 0.5], [0, 0]], np.float32))


def test_a_data_frame_goes_out_and_in_without_a_changed_value(memory_url):
    pd = pytest.importorskip("pandas")
    columns = {
        "big": [2**63 - 1, None, 0],
        "flag": [True, None, False],
        "share": [0.5, None, 2.0],
        "word": ["a", None, ""],
        "words": [["a"], [], None],
        "boxes": [np.ones((2, 4), np.float32), None, np.ones((0, 4), np.float32)],
        "full": [1, 2, 3],
        "nothing": [None] * 3,
    }
    with tql.create(memory_url) as ds:
        for name in columns:
            ds.create_tensor(name)
        ds.extend(columns)
        frame = ds.to_pandas()
        assert [str(frame[name].dtype) for name in ("big", "flag", "full")] == ["Int64", "boolean", "int64"]
        ds.extend(frame.set_index("full"))
        ds.extend(dict(frame.items()))
        frame.loc[0, "full"] = 99
    assert {name: plain(ds[name][:]) for name in columns} == {name: plain(v) * 3 for name, v in columns.items()}
    assert list(ds[:0].to_pandas().columns) == list(columns)
    with pytest.raises(tql.SampleError, match='tensor "full", row 10'):
        ds.extend(pd.DataFrame({"full": [1, "two"]}))
