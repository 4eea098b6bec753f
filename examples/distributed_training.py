"""Train on several processes with DistributedDataParallel. Kill it at any time: the same command goes on from there.

Usage: python examples/distributed_training.py FOLDER [--ranks N]

FOLDER gets a small made-up dataset and the checkpoint. The number of ranks may change from one run to the next.
"""

import argparse
import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import distributed, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim import SGD, Optimizer

import tql

EPOCHS = 3
GLOBAL_BATCH = 24
STEPS_BETWEEN_CHECKPOINTS = 4
TRAINING = "SELECT RANDOM_FLIP(RANDOM_RESIZED_CROP(images, 8, 8)) / 255 AS x, labels WHERE id % 5 > 0"
EVALUATION = "SELECT RESIZE(images, 8, 8) / 255 AS x, labels WHERE id % 5 = 0"


def make_dataset(path: Path) -> None:
    """Noise with a faint tint, which is the class."""
    labels = np.arange(601) * 3 // 601
    images = np.random.default_rng(0).integers(0, 230, (len(labels), 24, 24, 3), np.uint8)
    images[np.arange(len(labels)), :, :, labels] += 25
    with tql.create(path, overwrite=True) as ds:
        ds.create_tensor("id")
        ds.create_tensor("images", htype="image", sample_compression="png")
        ds.create_tensor("labels", htype="class_label", class_names=["red", "green", "blue"])
        ds.extend({"id": np.arange(len(labels)), "images": images, "labels": labels})


def save(path: Path, parts: dict[str, Any]) -> None:
    """The last checkpoint stays until the new one is whole."""
    unfinished = path.with_suffix(".unfinished")
    with unfinished.open("wb") as file:
        torch.save({name: part.state_dict() for name, part in parts.items()}, file)
        file.flush()
        os.fsync(file.fileno())
    unfinished.replace(path)


def train(model: nn.Module, optimizer: Optimizer, view: tql.View, checkpoint: Path) -> None:
    # The loader takes its rank from torch.distributed. Full steps hold the same rows on any number of ranks.
    loader = view.pytorch(GLOBAL_BATCH // distributed.get_world_size(), shuffle=True, drop_last=True)
    parts: dict[str, Any] = {"model": model, "optimizer": optimizer, "loader": loader}
    if checkpoint.exists():
        for name, state in torch.load(checkpoint).items():
            parts[name].load_state_dict(state)
    start = loader.state_dict()
    report(f"Starting in epoch {start['epoch']}, after {start['offset']} rows")

    parallel = DistributedDataParallel(model)
    for epoch in range(start["epoch"], EPOCHS):
        loader.set_epoch(epoch)
        for step, batch in enumerate(loader, 1):
            optimizer.zero_grad()
            torch.autograd.backward(nn.functional.cross_entropy(parallel(batch["x"] - 0.5), batch["labels"]))
            optimizer.step()
            if step % STEPS_BETWEEN_CHECKPOINTS == 0 and distributed.get_rank() == 0:
                save(checkpoint, parts)
    if distributed.get_rank() == 0:
        save(checkpoint, parts)


def evaluate(model: nn.Module, view: tql.View) -> None:
    counts = torch.zeros(2, dtype=torch.int64)
    with torch.no_grad():
        for batch in view.pytorch(20, tail="exact"):  # no row counts twice, so a rank's last batch may be empty
            is_right = model(batch["x"] - 0.5).argmax(1) == batch["labels"]
            counts += torch.tensor([int(is_right.sum()), len(is_right)])
    distributed.all_reduce(counts)
    report(f"{counts[0]} of {counts[1]} held-out images are right")


def report(line: str) -> None:
    if distributed.get_rank() == 0:
        print(line, flush=True)


def run_rank(rank: int, ranks: int, meeting_place: str, folder: Path, model: nn.Module, optimizer: Optimizer) -> None:
    distributed.init_process_group("gloo", init_method=meeting_place, rank=rank, world_size=ranks)
    dataset = tql.open(folder / "data")
    train(model, optimizer, dataset.query(TRAINING), folder / "checkpoint.pt")
    evaluate(model, dataset.query(EVALUATION))
    distributed.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description="Train from a TQL view on several processes, and resume if killed.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--ranks", type=int, default=2, choices=[1, 2, 3, 4, 6, 8])
    given = parser.parse_args()
    if not (given.folder / "checkpoint.pt").exists():
        make_dataset(given.folder / "data")
    torch.set_num_threads(1)
    torch.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.Linear(8 * 8 * 3, 32), nn.Tanh(), nn.Linear(32, 3))
    optimizer = SGD(model.parameters(), lr=0.05, momentum=0.9)
    with tempfile.TemporaryDirectory() as scratch:
        arguments = given.ranks, Path(scratch, "ranks").as_uri(), given.folder, model, optimizer
        # Each fork has its own copy of the model. With CUDA, start the ranks by torchrun, and build it in each.
        torch.multiprocessing.start_processes(run_rank, arguments, given.ranks, start_method="fork")


if __name__ == "__main__":
    main()
