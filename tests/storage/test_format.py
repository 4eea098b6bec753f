"""The specification is enough to read a dataset, and what it does not know is refused."""

import json

import numpy as np
import pytest
from PIL import Image

import tql
from tests.storage.checking import assert_same, files_in, stored
from tests.storage.plain_reader import read_dataset, read_record
from tql.storage import records


def test_a_reader_written_from_the_specification_agrees(tmp_path):
    rng = np.random.default_rng(0)
    ds = tql.create(tmp_path / "ds")
    ds.create_tensor("images", htype="image")
    ds.create_tensor("labels", htype="class_label")
    ds.create_tensor("boxes", htype="bbox", max_chunk_size=64)
    ds.create_tensor("about/words", htype="text")
    ds.create_tensor("vectors", htype="embedding")
    for row in range(18):
        exif = Image.Exif()
        exif[0x0112] = row % 8 + 1
        Image.fromarray(rng.integers(256, size=(5, 7, 3), dtype=np.uint8)).save(tmp_path / "photo.jpg", exif=exif)
        sample = {"images": tql.read(tmp_path / "photo.jpg"), "labels": f"class {row % 3}", "vectors": rng.random(9000)}
        ds.extend([sample | {"boxes": rng.random((row % 4, 4)), "about/words": ["é"] * row}, {"labels": "other"}])
        ds.commit()
    objects = {str(path.relative_to(ds.url)): data for path, data in files_in(ds.url).items()}
    assert any("/index/" in key for key in objects)
    found = read_dataset(objects)
    for name, tensor in ds.tensors.items():
        assert_same(found[name], tensor.numpy(aslist=True))
    assert len({tuple(row_id) for row_id in found["_tql/row_id"]}) == 36
    shapes = next(samples for name, samples in found.items() if name.startswith("_tql/shapes/"))
    assert_same(shapes, [None if image is None else np.array(image.shape) for image in found["images"]])


def rewrite(path, change):
    body = read_record(path.read_bytes())
    change(body)
    path.write_bytes(records.seal(body))


def test_an_unknown_feature_or_version_is_refused_by_name(tmp_path):
    ds = stored(tmp_path, [1])
    rewrite(min((tmp_path / "refs").iterdir()), lambda refs: refs.update(features=["deletion_bitmaps"]))
    for use in (lambda: tql.open(tmp_path), lambda: tql.open(tmp_path, version=ds.commit_id), ds.reset):
        with pytest.raises(tql.UnsupportedError, match="deletion_bitmaps"):
            use()
    rewrite(tmp_path / "dataset.json", lambda marker: marker.update(version=2))
    with pytest.raises(tql.UnsupportedError, match="format version 2"):
        tql.open(tmp_path)


@pytest.mark.parametrize(
    "change",
    [
        lambda tensor: tensor.update(index=[{"rows": 2, "patch": "new kind"}]),
        lambda tensor: tensor["index"][0].update(rows=3),
        lambda tensor: tensor["spec"].update(id="not/an/id"),
        lambda tensor: tensor["spec"].update(dtype="text"),
        lambda tensor: tensor["summary"].update(shape_bounds=[[9], [9]]),
    ],
)
def test_a_record_that_contradicts_its_chunks_is_an_error(tmp_path, change):
    ds = stored(tmp_path, np.ones((2, 3)))
    rewrite(tmp_path / "commits" / ds.commit_id, lambda commit: change(commit["tensors"][1]))
    with pytest.raises(tql.CorruptionError):
        tql.open(tmp_path)["x"][:]


def test_records_are_strict_json(tmp_path):
    stored(tmp_path, [np.nan, np.inf, -np.inf])
    for path in (tmp_path / "commits").iterdir():
        assert set(json.loads(path.read_bytes(), parse_constant=pytest.fail)) == {"checksum", "body"}
