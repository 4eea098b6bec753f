import os
import re
import runpy
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.boxes import mean_best_overlap
from tests.conftest import ROOT

FASHION_MNIST = [sys.executable, ROOT / "examples/fashion_mnist.py"]


@pytest.mark.skipif(
    not Path("/usr/share/datasets/fashion-mnist").is_dir(), reason="Debian's dataset-fashion-mnist is not installed"
)
@pytest.mark.slow
def test_fashion_mnist_passes_85_percent(tmp_path):
    output = subprocess.check_output(FASHION_MNIST, cwd=tmp_path, text=True)
    assert "60,000 training images, 10,000 test images" in output
    assert float(re.search(r"Test accuracy: ([\d.]+)%", output)[1]) > 85


def test_fashion_mnist_says_where_its_data_comes_from(tmp_path):
    done = subprocess.run([*FASHION_MNIST, tmp_path], capture_output=True, text=True)
    assert done.returncode == 1 and "dataset-fashion-mnist" in done.stderr and "Traceback" not in done.stderr


# Runs a program whose ranks are forked, and kills all its processes after the first rank's 31st step.
KILLER = """
import itertools, os, runpy, signal, sys
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

steps = itertools.count(1)
register_optimizer_step_post_hook(
    lambda *_: next(steps) == 31 and torch.distributed.get_rank() == 0 and os.killpg(0, signal.SIGKILL)
)
runpy.run_path(sys.argv.pop(1), run_name="__main__")
"""


def train_side_by_side(*commands):
    """The exit status and the output of each."""
    options = {"env": os.environ | {"GLOO_SOCKET_IFNAME": "lo"}, "stdout": subprocess.PIPE, "text": True}
    runs = [subprocess.Popen([sys.executable, *command], start_new_session=True, **options) for command in commands]
    try:
        outputs = [run.communicate(timeout=300)[0] for run in runs]
    finally:
        for run in runs:
            if run.poll() is None:
                os.killpg(run.pid, signal.SIGKILL)
    return [(run.returncode, output) for run, output in zip(runs, outputs, strict=True)]


@pytest.mark.skipif(sys.platform != "linux", reason="it names Linux's loopback interface")
@pytest.mark.slow
def test_distributed_training_that_is_killed_and_resumed_ends_with_the_same_weights(tmp_path):
    def weights(folder):
        return torch.cat([each.flatten() for each in torch.load(folder / "checkpoint.pt")["model"].values()])

    program = ROOT / "examples/distributed_training.py"
    unbroken, broken, widened = (tmp_path / name for name in ("unbroken", "broken", "widened"))
    whole, killed = train_side_by_side([program, unbroken], ["-c", KILLER, program, broken])
    score = whole[1].splitlines()[-1]
    assert whole[0] == 0 and int(re.match(r"(\d+) of 121 ", score)[1]) > 110
    assert killed == (-signal.SIGKILL, "Starting in epoch 0, after 0 rows\n")
    assert not torch.allclose(weights(broken), weights(unbroken), atol=1e-2)

    shutil.copytree(broken, widened)
    resumed = train_side_by_side([program, broken], [program, widened, "--ranks", "3"])
    assert resumed == [(0, f"Starting in epoch 1, after 192 rows\n{score}\n")] * 2
    assert torch.equal(weights(broken), weights(unbroken))
    assert torch.allclose(weights(widened), weights(unbroken), atol=1e-5)


@pytest.fixture
def run(monkeypatch):
    """Runs an example, and gives its variables."""
    monkeypatch.syspath_prepend(ROOT / "examples")
    return lambda name: runpy.run_path(str(ROOT / "examples" / f"{name}.py"))


@pytest.fixture(scope="module")
def scenes():
    return runpy.run_path(str(ROOT / "examples/street_scenes.py"))["make_rows"]()


def unit_embeddings(scenes):
    vectors = np.array([row["embedding"] for row in scenes], float)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def test_class_histogram(run, scenes):
    view = run("class_histogram")["view"]
    labels, boxes = (np.concatenate([row[name] for row in scenes]) for name in ("labels", "boxes"))
    assert view["class"].numpy(aslist=True) == ["car", "person", "bicycle", "dog"]
    assert view["boxes"].numpy().tolist() == np.bincount(labels).tolist()
    assert np.allclose(view["mean_area"].numpy(), np.bincount(labels, boxes[:, 2] * boxes[:, 3]) / np.bincount(labels))


def test_worst_predictions(run, scenes):
    scores = [mean_best_overlap(row["boxes"], row["model/boxes"]) for row in scenes]
    view = run("worst_predictions")["view"]
    assert view["id"].numpy().tolist() == np.argsort(scores, kind="stable")[:10].tolist()


def test_balanced_sample(run):
    first, again = (run("balanced_sample")["view"] for _ in range(2))
    assert np.array_equal(first.source_rows, again.source_rows)
    assert np.abs(np.bincount(first["label"].numpy()) - 250).max() < 45


def test_near_duplicates(run, scenes):
    vectors, view = unit_embeddings(scenes), run("near_duplicates")["view"]
    expected = np.argwhere(np.triu(vectors @ vectors.T > 0.98, 1)).tolist()
    assert [[row["first"], row["second"]] for row in view] == expected and len(expected) >= 5


def test_changed_labels(run, scenes):
    expected = [row["id"] for row in scenes[:12] if 2 in row["labels"] or row["id"] == 7]
    assert run("changed_labels")["view"]["id"].numpy().tolist() == expected and len(expected) > 1


def test_hybrid_search(run, scenes):
    found = [scenes[number] for number in run("hybrid_search")["view"]["id"].numpy()]
    assert len(found) == 5 and all(1 in row["labels"] and "dog" in row["caption"] for row in found)
    assert found[0]["caption"] == "a dog at night"
