"""Comparing two tables by all that a user can read from them."""

import numpy as np


def exactly(value):
    """In a form that compares dtypes and shapes too, and holds NaN to be itself."""
    if isinstance(value, list):
        return [exactly(item) for item in value]
    if isinstance(value, np.ndarray | np.generic):
        return str(value.dtype), value.shape, repr(value.tolist()) if value.dtype == object else value.tobytes()
    return repr(value)


def samples_of(table):
    return {name: (table[name].dtype, exactly(table[name].numpy(aslist=True))) for name in table.columns}


def assert_same_table(found, expected):
    assert (found.columns, len(found)) == (expected.columns, len(expected))
    assert samples_of(found) == samples_of(expected)
