import shutil

import numpy as np
import pytest

import tql


@pytest.fixture(scope="session")
def pets_folder(tmp_path_factory):
    with tql.create(tmp_path_factory.mktemp("pets")) as ds:
        ds.create_tensor("images", htype="image")
        ds.create_tensor("labels", htype="class_label", class_names=["cat", "dog", "dog's bowl"])
        ds.create_tensor("weight")
        ds.create_tensor("owner/full name", htype="text")
        for row, (label, owner) in enumerate([("cat", "Ann"), ("dog", "山田太郎"), ("dog", "\x1b[2Jb\x07")]):
            image = np.zeros((4 + row, 6, 3), np.uint8)
            ds.append({"images": image, "labels": label, "weight": row + 1, "owner/full name": owner})
            if row == 1:
                ds.commit()
                ds.tag("v1")
    return ds.url


@pytest.fixture
def zoo(pets_folder, tmp_path, monkeypatch):
    """The current folder. It has the dataset `pets`, whose tag `v1` has the first two of its three rows."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(pets_folder, "pets")
    return tmp_path
