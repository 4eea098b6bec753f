import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.conftest import ROOT

FASHION_MNIST = [sys.executable, ROOT / "examples/fashion_mnist.py"]


@pytest.mark.skipif(
    not Path("/usr/share/datasets/fashion-mnist").is_dir(), reason="Debian's dataset-fashion-mnist is not installed"
)
def test_fashion_mnist_passes_85_percent(tmp_path):
    output = subprocess.check_output(FASHION_MNIST, cwd=tmp_path, text=True)
    assert "60,000 training images, 10,000 test images" in output
    assert float(re.search(r"Test accuracy: ([\d.]+)%", output)[1]) > 85


def test_fashion_mnist_says_where_its_data_comes_from(tmp_path):
    done = subprocess.run([*FASHION_MNIST, tmp_path], capture_output=True, text=True)
    assert done.returncode == 1 and "dataset-fashion-mnist" in done.stderr and "Traceback" not in done.stderr
