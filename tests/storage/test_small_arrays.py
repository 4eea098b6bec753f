"""The conversions that spare a process the import of pandas give what Arrow's own do."""

import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest

from tql.storage.columns.small_arrays import arrow_numbers, arrow_strings, numpy_of

NUMBERS = np.random.default_rng(0).integers(0, 3, 2000)


@pytest.mark.parametrize("part", [slice(0), slice(3, 4), slice(11, 70), slice(None)])
@pytest.mark.parametrize("kind", ["bool", "int8", "uint32", "int64", "float64", "large_string"])
@pytest.mark.parametrize("mask", [None, NUMBERS == 1])
def test_from_arrow(kind, part, mask):
    array = pa.array(NUMBERS, mask=mask).cast(kind)[part]
    np.testing.assert_array_equal(numpy_of(array), array.to_numpy(zero_copy_only=False), strict=True)


def test_to_arrow():
    for values in (NUMBERS[::3], NUMBERS[:0], NUMBERS.astype(np.uint8), np.broadcast_to(np.int16(4), 5)):
        assert arrow_numbers(values).equals(pa.array(values))
    for items in ([], [""], ["é", "", "abc"], ["a", None], ["x"] * 2000):
        assert arrow_strings(items, pa.large_string()).equals(pa.array(items, pa.large_string()))
    assert arrow_strings([b"\xff", b""], pa.large_binary()).to_pylist() == [b"\xff", b""]


def test_a_small_query_does_not_import_pandas():
    code = """
import sys, tql
rows = tql.connect().execute("SELECT * FROM (VALUES (1, 'a'), (2, 'b')) t(n, s) WHERE s <> 'a'").fetchall()
assert rows == [(2, "b")] and "pandas" not in sys.modules"""
    subprocess.run([sys.executable, "-c", code], check=True)
