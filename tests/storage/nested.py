"""Comparing samples that are lists of arrays, by every way of reading them."""

import numpy as np


def unnested(value):
    if isinstance(value, list | tuple):
        return [unnested(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value


def assert_read_as_lists(ds, expected):
    """The tensor "x" gives a list for each row, whichever way it is read."""
    tensor = ds["x"]
    ways = {
        "index": [tensor[row] for row in range(len(ds))],
        "slice": tensor[:],
        "aslist": tensor.numpy(aslist=True),
        "iteration": list(tensor),
        "rows": [row["x"] for row in ds],
        "view": ds.query("SELECT x AS y LIMIT 99")["y"][:],
        "pandas": ds.to_pandas()["x"].tolist(),
        "batches": [sample for batch in ds.batches(2, ragged="pad") for sample in batch["x"]],
        "transformed": [sample for batch in ds.batches(1, transform=dict) for sample in batch["x"]],
        "torch_dataset": [ds.torch_dataset()[row]["x"] for row in range(len(ds))],
    }
    for way, found in ways.items():
        assert unnested(found) == unnested(expected), way
        assert all(sample is None or type(sample) is list for sample in found), way
        assert not any(isinstance(item, np.generic) for sample in found for item in sample or ()), way
