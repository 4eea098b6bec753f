"""Ingest Fashion-MNIST, split it by query, and train a small network from the view.

Usage: python examples/fashion_mnist.py [FOLDER]

FOLDER holds the four *-ubyte.gz files. It defaults to where Debian's dataset-fashion-mnist puts them.
"""

import argparse
import gzip
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import nn

import tql

CLASSES = ["T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"]
FILES = {
    "train": ("train-images-idx3-ubyte.gz", "train-labels-idx1-ubyte.gz"),
    "test": ("t10k-images-idx3-ubyte.gz", "t10k-labels-idx1-ubyte.gz"),
}
EPOCHS = 4


def read_idx(path: Path) -> NDArray[np.uint8]:
    """An IDX file has its number of axes in the fourth byte, then their lengths, then the values."""
    data = gzip.decompress(path.read_bytes())
    shape = np.frombuffer(data, ">u4", count=data[3], offset=4)
    return np.frombuffer(data, np.uint8, offset=4 + shape.nbytes).reshape(shape)


def tables(folder: Path) -> Iterator[pa.Table]:
    for split, names in FILES.items():
        images, labels = (read_idx(folder / name) for name in names)
        tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(images)
        yield pa.table({"images": tensors, "labels": labels, "split": [split] * len(labels)})


def train(view: tql.View) -> nn.Module:
    torch.manual_seed(0)
    torch.set_num_threads(1)  # the network is too small to gain from more
    model = nn.Sequential(nn.Flatten(), nn.Linear(28 * 28, 256), nn.ReLU(), nn.Linear(256, len(CLASSES)))
    loader = view.pytorch(batch_size=256, shuffle=True, seed=0)
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, max_lr=0.01, total_steps=EPOCHS * len(loader))
    for epoch in range(1, EPOCHS + 1):
        total = 0.0
        for batch in loader:
            loss = nn.functional.cross_entropy(model(batch["images"] / 255), batch["labels"])
            optimizer.zero_grad()
            torch.autograd.backward(loss)
            optimizer.step()
            schedule.step()
            total += loss.item()
        print(f"epoch {epoch}  loss {total / len(loader):.3f}")
    return model


def accuracy(model: nn.Module, view: tql.View) -> float:
    with torch.no_grad():
        batches = view.pytorch(batch_size=1000)
        right = sum(int((model(batch["images"] / 255).argmax(1) == batch["labels"]).sum()) for batch in batches)
    return right / len(view)


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a small network on Fashion-MNIST from a TQL view.")
    parser.add_argument("folder", nargs="?", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    folder = parser.parse_args().folder
    for name in (*FILES["train"], *FILES["test"]):
        if not (folder / name).is_file():
            sys.exit(f"{folder / name} is missing. Install Debian's dataset-fashion-mnist, or name the files' folder.")

    with tempfile.TemporaryDirectory() as scratch:
        tensors = {"images": "image", "labels": {"htype": "class_label", "class_names": CLASSES}}
        dataset = tql.ingest(tables(folder), scratch, tensors=tensors)
        print(dataset.summary(), end="\n\n")

        training = dataset.query("SELECT images, labels WHERE split = 'train'")
        test = dataset.query("SELECT images, labels WHERE split = 'test'")
        print(f"{len(training):,} training images, {len(test):,} test images")
        print(f"Test accuracy: {accuracy(train(training), test):.1%}")


if __name__ == "__main__":
    main()
