"""What a transform passes on keeps its bytes and its meaning, and what happens beside it does no harm."""

import shutil

import numpy as np
import pandas as pd
import pytest

import tql
from tests.tql.test_ingest_images import image_bytes


def holding(url, values, **arguments):
    with tql.create(url) as ds:
        ds.create_tensor("x", **arguments)
        ds.extend([{"x": each} for each in values])
    return ds


@pytest.fixture
def jpegs(tmp_path):
    for n in range(2):
        (tmp_path / f"{n}.jpg").write_bytes(image_bytes(n, (16 + n, 24), "JPEG"))
    return [tmp_path / "0.jpg", tmp_path / "1.jpg"]


each_way = pytest.mark.parametrize("passing", [lambda row: row, lambda row: {**row}], ids=["unread", "read"])


@each_way
@pytest.mark.parametrize("second", [0, 1], ids=["even", "ragged"])
def test_the_files_of_a_sequence_keep_their_bytes(tmp_path, jpegs, passing, second):
    rows = [[tql.read(jpegs[0]), tql.read(jpegs[second])], None]
    ds = holding(tmp_path / "in", rows, htype="sequence[image]", sample_compression="jpeg")
    for result in tql.compute(passing)().eval(ds, tmp_path / "out"), tql.compute(passing)().eval(ds):
        assert (result["x"].tobytes(0, 1), result["x"][1]) == (jpegs[second].read_bytes(), None)


@each_way
def test_lossy_tiles_are_not_encoded_again(tmp_path, passing):
    image = np.random.default_rng(0).integers(0, 255, (100, 90, 3), np.uint8)
    ds = holding(tmp_path / "in", [image], htype="image", sample_compression="jpeg", max_chunk_size=8192)
    np.testing.assert_array_equal(tql.compute(passing)().eval(ds, tmp_path / "out")["x"][0], ds["x"][0])


@each_way
def test_a_link_stays_one_in_a_tensor_of_links(tmp_path, jpegs, passing):
    source, target = (holding(tmp_path / path.stem, [path], htype="link[image]") for path in jpegs)
    assert tql.compute(passing)().eval(source, target)["x"].sample_info(1)["url"].endswith("0.jpg")


@each_way
@pytest.mark.parametrize(("htype", "ids"), [("sequence[class_label]", [0, 0, 1]), ("segment_mask", [[0, 0, 1]])])
def test_classes_of_any_htype_keep_their_names(tmp_path, passing, htype, ids):
    source = holding(tmp_path / "in", [ids, None] * 3, htype=htype, class_names=["cat", "dog"])
    target = holding(tmp_path / "out", [], htype=htype, class_names=["dog"])
    tensor = tql.compute(passing)().eval(source, target)["x"]
    named = [each if each is None else [tensor.class_names[at] for at in np.ravel(each)] for each in tensor]
    assert named == [["cat", "cat", "dog"], None] * 3


def test_boxes_are_not_passed_to_a_tensor_of_another_format(tmp_path):
    source = holding(tmp_path / "in", [[[1, 1, 2, 2]], None], htype="bbox", box_format="xyxy")
    target, same = holding(tmp_path / "out", [], htype="bbox"), tql.compute(lambda row: row)()
    with pytest.raises(tql.SampleError, match="box_format"):
        same.eval(source, target)
    with pytest.warns(UserWarning, match="box_format"):
        assert list(same.eval(source, target, on_error="skip")["x"]) == [None]


def test_a_polygon_that_was_changed_in_place_is_stored_as_changed(tmp_path):
    @tql.compute
    def shift(row):
        row["x"][0] += 1
        return row

    ds = holding(tmp_path, [[np.ones((3, 2))]], htype="polygon")
    assert shift().eval(ds)["x"][0][0].tolist() == [[2, 2]] * 3


def test_processes_draw_different_random_numbers(memory_url):
    np.random.random()
    draw = tql.compute(lambda item: {"x": np.random.random()})
    assert len(set(draw().eval(range(40), memory_url, num_workers=2, scheduler="processes")["x"])) == 40


@pytest.mark.parametrize("offset", [0, 100])
@pytest.mark.parametrize("kind", ["frame", "uncommitted", "parquet"])
def test_a_checkpoint_is_taken_up_only_for_the_same_values(tmp_path, kind, offset):
    ds, failing, seen = holding(tmp_path / "in", range(50)), [30], []

    def source(values):
        if kind == "uncommitted":
            ds.reset()
            ds["x"][:] = values
            return ds
        if kind == "frame":
            return pd.DataFrame({"x": values})
        if failing or offset:
            pd.DataFrame({"x": values}).to_parquet(tmp_path / "x.parquet")
        return tql.query(f"SELECT * FROM '{tmp_path}/x.parquet'")

    @tql.compute
    def work(row):
        seen.append(row["x"])
        return 1 / 0 if row["x"] in failing else row

    with pytest.raises(tql.ExecutionError):
        work().eval(source(np.arange(50) + 1), tmp_path / "out", num_workers=0, checkpoint_seconds=0)
    del failing[:], seen[:]
    values = np.arange(50) + 1 + offset
    assert list(work().eval(source(values), tmp_path / "out", resume=True)["x"]) == values.tolist()
    assert (len(seen) == 50) == bool(offset)
    ds.reset()


@pytest.mark.parametrize("removal", ["overwritten", "deleted"])
def test_a_dataset_is_not_made_of_chunks_that_were_removed_meanwhile(tmp_path, removal):
    url, small = tmp_path / "out", {"x": {"max_chunk_size": 1024}}
    if removal == "overwritten":
        tql.create(url)

    @tql.compute
    def work(item, at):
        if item == at:
            tql.create(url, overwrite=True) if removal == "overwritten" else shutil.rmtree(url)
        return {"x": np.full(100, item)}

    with pytest.raises(tql.ConflictError, match="were removed"):
        work(15).eval(range(20), url, num_workers=0, tensors=small, overwrite=True, checkpoint_seconds=0)
    work(None).eval(range(20), url, tensors=small, overwrite=True, resume=True).verify()


def test_a_cleanup_that_takes_the_results_leaves_the_handle_its_own_changes(tmp_path):
    ds = holding(tmp_path, [1])
    ds.append({"x": 2})
    work = tql.compute(lambda item: {"x": len(tql.open(tmp_path).gc(older_than=0).files)})
    with pytest.raises(tql.ConflictError, match="gc"):
        work().eval([0], ds)
    ds.commit()
    assert list(tql.open(tmp_path)["x"]) == [1, 2]
