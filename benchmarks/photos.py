"""JPEG files for the loader benchmarks: crops of scikit-learn's two sample photos, tiled and tinted."""

from __future__ import annotations

import importlib.metadata
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import simplejpeg
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]

PAPER_SHAPES = [(250, 250)]
QUALITY = 94
TINTS = 12
GRID = 8


@dataclass(frozen=True)
class Photos:
    """A photo's id is its row number."""

    folder: Path
    count: int

    def name(self, row: int) -> str:
        return f"{row // 1000:03}/{row:06}.jpg"

    def path(self, row: int) -> str:
        return f"{self.folder}/{self.name(row)}"

    def read(self, row: int) -> bytes:
        with open(self.path(row), "rb", buffering=0) as file:
            return file.read()

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, row: int) -> tuple[bytes, int]:
        return self.read(row), row

    def __iter__(self) -> Iterator[tuple[bytes, int]]:
        return map(self.__getitem__, range(self.count))

    def sizes(self) -> NDArray[np.int64]:
        return np.load(self.folder / "sizes.npy")

    def grids(self) -> Pixels:
        return np.load(self.folder / "grids.npy")


def grid_of(images: Pixels) -> Pixels:
    """Evenly spaced pixels, corners included, of an image or a batch: enough to tell one photo from another."""
    down, across = (np.linspace(0, length - 1, GRID).astype(int) for length in images.shape[-3:-1])
    return images[..., down[:, np.newaxis], across, :]


def _canvases(rng: np.random.Generator, side: int, count: int) -> list[Pixels]:
    # Read as files, since importing scikit-learn takes seconds.
    folder = Path(str(importlib.metadata.distribution("scikit-learn").locate_file("sklearn/datasets/images")))
    photos = np.vstack([simplejpeg.decode_jpeg((folder / name).read_bytes()) for name in ("china.jpg", "flower.jpg")])
    # Mirrored and never enlarged, so that a large image has as much detail to a pixel as a small one.
    canvas = np.pad(photos, [(0, side), (0, side), (0, 0)], "symmetric")
    return [(canvas * rng.uniform(0.6, 1, 3).astype(np.float32)).astype(np.uint8) for _ in range(count)]


def make_photos(count: int, shapes: list[tuple[int, int]], folder: Path) -> dict[str, Any]:
    rng, photos = np.random.default_rng(0), Photos(folder, count)
    canvases = _canvases(rng, max(map(max, shapes)), TINTS)
    sizes, grids = [], []
    for row in range(count):
        canvas, (height, width) = canvases[rng.integers(TINTS)], shapes[rng.integers(len(shapes))]
        top, left = rng.integers(canvas.shape[0] - height), rng.integers(canvas.shape[1] - width)
        crop = np.ascontiguousarray(canvas[top : top + height, left : left + width])
        data = simplejpeg.encode_jpeg(crop, QUALITY, colorsubsampling="420")
        path = Path(photos.path(row))
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(data)
        sizes.append(len(data))
        grids.append(grid_of(simplejpeg.decode_jpeg(data)))
    np.save(folder / "sizes.npy", sizes)
    np.save(folder / "grids.npy", grids)
    return {"bytes": sum(sizes)}
