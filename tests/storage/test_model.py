"""Random writes, commits and reopenings with tiny chunks and pages, against lists and the plain reader."""

import copy
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pytest

import tql
from tests.storage.checking import DTYPES, assert_same, objects_of, plain, random_sample
from tests.storage.plain_reader import reachable_keys, read_dataset
from tql.storage.index import tree
from tql.storage.writing import draft


@dataclass
class Tensor:
    dtype: str
    inner_shape: tuple | None
    """None for scalars. The first axis of other samples varies."""
    null_share: float
    samples: list = field(default_factory=list)

    def draw(self, rng):
        if rng.random() < self.null_share:
            return None
        return random_sample(rng, self.dtype, () if self.inner_shape is None else (rng.integers(3), *self.inner_shape))

    def as_written(self, sample):
        """An empty vector goes in as `[]`, which settles the rank and leaves the dtype open."""
        return [] if sample is not None and np.shape(sample) == (0,) else sample


class Machine:
    def __init__(self, url, seed):
        self.url, self.rng, self.ds = url, np.random.default_rng(seed), tql.create(url)
        self.tensors, self.rows, self.saved, self.views = {}, 0, ({}, 0), []

    def create_tensor(self):
        if len(self.tensors) < 5:
            inner_shape = [None, None, (), (), (2,), (1, 3)][self.rng.integers(6)]
            tensor = Tensor(str(self.rng.choice(DTYPES)), inner_shape, self.rng.choice([0, 0.3, 0.9]))
            tensor.samples, name = [None] * self.rows, f"t{len(self.tensors)}"
            dtype = tensor.dtype if self.rng.random() < 0.3 else None
            size, compression = int(self.rng.choice([64, 200, 1 << 20])), [None, "lz4", "zstd"][self.rng.integers(3)]
            self.ds.create_tensor(name, dtype=dtype, chunk_compression=compression, max_chunk_size=size)
            self.tensors[name] = tensor

    def _draw_columns(self, rows):
        columns = {}
        for name, tensor in self.tensors.items():
            is_given = name == "t0" or self.rng.random() < 0.8
            samples = [tensor.draw(self.rng) if is_given else None for _ in range(rows)]
            tensor.samples += samples
            if is_given:
                columns[name] = list(map(tensor.as_written, samples))
        self.rows += rows
        return columns

    def append(self):
        for _ in range(self.rng.integers(1, 8)):
            self.ds.append({name: values[0] for name, values in self._draw_columns(1).items()})

    def extend(self):
        if self.tensors:
            self.ds.extend(self._draw_columns(self.rng.integers(20)))

    def extend_in_bulk(self):
        if self.tensors:
            columns = self._draw_columns(self.rng.integers(20))
            for name, samples in columns.items():
                tensor = self.tensors[name]
                kind = pa.string() if tensor.dtype == "text" else pa.from_numpy_dtype(np.dtype(tensor.dtype))
                if tensor.inner_shape is not None:
                    for length in reversed(tensor.inner_shape):
                        kind = pa.list_(kind, length)
                    kind = pa.list_(kind)
                columns[name] = pa.array(plain(samples), kind)
            self.ds.extend(columns)

    def update(self):
        for name, tensor in self.tensors.items():
            for row in self.rng.permutation(self.rows)[: self.rng.integers(6)]:
                tensor.samples[row] = tensor.draw(self.rng)
                self.ds[name][row] = tensor.as_written(tensor.samples[row])

    def delete(self):
        rows = sorted(self.rng.permutation(self.rows)[: self.rng.integers(6)].tolist())
        self.ds.delete(rows)
        self.rows -= len(rows)
        for tensor in self.tensors.values():
            tensor.samples = [sample for row, sample in enumerate(tensor.samples) if row not in rows]

    def rechunk(self):
        self.ds.rechunk()

    def fail(self):
        if self.tensors:
            columns = {name: [tensor.draw(self.rng), None] for name, tensor in self.tensors.items()}
            columns[list(columns)[-1]][1] = object()
            with pytest.raises(tql.SampleError):
                self.ds.extend(columns)

    def commit(self):
        self.ds.commit()
        self.saved = copy.deepcopy(self.tensors), self.rows

    def reset(self):
        self.ds.reset()
        self.tensors, self.rows = copy.deepcopy(self.saved)

    def reopen(self):
        self.reset()
        self.ds = tql.open(self.url)

    def read(self):
        assert (len(self.ds), self.ds.columns) == (self.rows, list(self.tensors))
        rows = self.rng.permutation(self.rows)[:25]
        for name, tensor in self.tensors.items():
            expected = [tensor.samples[row] for row in rows]
            assert_same(self.ds[name][rows], expected)
            for shape, sample in zip(self.ds[name].shapes()[rows], expected, strict=True):
                assert (shape == -1).all() if sample is None else tuple(shape) == np.shape(sample)
            self.views.append((self.ds[:][name], list(tensor.samples)))


@pytest.mark.parametrize("seed", range(40))
def test_a_dataset_behaves_as_lists_do(memory_url, seed, monkeypatch):
    monkeypatch.setattr(draft, "_MOST_LOOSE", 5)
    monkeypatch.setattr(tree, "_PAGE_WEIGHT", 24)
    monkeypatch.setattr(tree, "_LEAVES_KEPT_IN_ROOT", 2)
    machine = Machine(memory_url, seed)
    steps = ["create_tensor", "append", "extend", "update", "commit", "read"] * 2
    steps += ["fail", "reset", "reopen", "extend_in_bulk", "delete", "rechunk"]
    for step in [*machine.rng.choice(steps, 50), "commit", "reopen", "read"]:
        getattr(machine, step)()
    for view, samples in machine.views:
        assert_same(view.numpy(aslist=True), samples)
    machine.ds.expire("main")
    machine.ds.gc(0)
    objects = objects_of(memory_url)
    assert set(objects) == reachable_keys(objects)
    by_the_specification = read_dataset(objects)
    for name, tensor in machine.tensors.items():
        assert_same(by_the_specification[name], tensor.samples)
        assert repr(machine.ds.to_arrow()[name].to_pylist()) == repr(plain(tensor.samples))
