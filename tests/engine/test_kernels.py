import numpy as np
import pytest

from tql.engine.kernels.hashing import number_values
from tql.engine.kernels.positions import positions_of
from tql.engine.kernels.strided_copy import strided_copy


@pytest.mark.parametrize("dtype", ["bool", "int8", "int32", "int64", "uint64"])
@pytest.mark.parametrize(("rows", "distinct"), [(0, 1), (1, 1), (5000, 3), (60_000, 40_000)])
def test_values_are_numbered_as_a_dict_numbers_them(dtype, rows, distinct):
    rng = np.random.default_rng(rows)
    values = rng.choice(rng.integers(-(2**63), 2**63 - 1, distinct).astype(dtype), rows)
    expected = {}
    numbers, firsts = number_values(values)
    assert numbers.tolist() == [expected.setdefault(value, len(expected)) for value in values.tolist()]
    assert firsts.tolist() == np.unique(numbers, return_index=True)[1].tolist()


def test_strided_windows_equal_numpys_views():
    base = np.arange(4 * 5 * 6, dtype=np.float32).reshape(4, 5, 6)
    windows = [base[1:, ::-2, 2:5], base[:, 3:3], base.transpose(2, 0, 1), np.broadcast_to(base[2, :, :1], (3, 5, 2))]
    starts = np.array([int(window.flat[0]) if window.size else 0 for window in windows])
    shapes = np.array([window.shape for window in windows])
    strides = np.array([window.strides for window in windows]) // base.itemsize
    expected = np.concatenate(windows, axis=None)
    assert np.array_equal(strided_copy(base.reshape(-1), starts, shapes, strides, len(expected)), expected)


@pytest.mark.parametrize("share", [0, 0.01, 0.3, 0.6, 1])
@pytest.mark.parametrize("rows", [0, 1, 63, 64, 65, 20_001])
def test_positions_equal_numpys(rows, share):
    flags = np.random.default_rng(rows).random(rows) < share
    assert np.array_equal(positions_of(flags), np.flatnonzero(flags))
