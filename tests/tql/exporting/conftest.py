import numpy as np
import pytest
from PIL import Image

import tql


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="package")
def everything(tmp_path_factory):
    """Every htype and every kind of dtype, with NULLs, and a last row that is NULL throughout."""
    from tests.storage import rich

    folder = tmp_path_factory.mktemp("everything")
    with tql.create(folder / "dataset") as ds:
        rich.create_tensors(ds)
        ds.extend([*rich.draw_rows(np.random.default_rng(0), folder, 5), {"number": None}])
    return ds


@pytest.fixture(scope="package")
def photos(tmp_path_factory):
    """Each file's bytes by its path, and the folder that holds them."""
    folder, rng = tmp_path_factory.mktemp("photos"), np.random.default_rng(0)
    names = ["train/cat/1.jpg", "train/cat/2.PNG", "train/dog/old/é 1.jpeg", "val/cat/1.webp", "val/dog/a.b.jpg"]
    for number, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(256, size=(8 + number, 12, 3), dtype=np.uint8)).save(folder / name)
    return {name: (folder / name).read_bytes() for name in names}, folder


@pytest.fixture(scope="package")
def pets(photos, tmp_path_factory):
    return tql.ingest(photos[1], tmp_path_factory.mktemp("pets"))
