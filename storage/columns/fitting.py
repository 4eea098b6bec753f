"""Converting elements to a tensor's dtype, unless that would change one."""

from __future__ import annotations

import numpy as np

from tql.storage.columns.types import Array, DataType
from tql.storage.errors import SampleError


def fit(values: Array, dtype: DataType, target: DataType) -> Array:
    """A copy in the target's dtype. Floats may round to a narrower float; nothing else may change."""
    if dtype.kind == target.kind == "text":
        return values.copy()
    if dtype.name == target.name or not values.size:
        return values.astype(target.numpy, order="C")
    if "text" in (dtype.kind, target.kind):
        raise SampleError(f"the tensor holds {target}, but the sample is {dtype}")
    with np.errstate(all="ignore"):
        fitted = values.astype(target.numpy, order="C")
        if dtype.kind == target.kind == "float":
            changed = np.isinf(fitted) & ~np.isinf(values)
        else:
            # Both ways: a cast back hides a change of sign, and a comparison hides rounding.
            changed = (fitted != values) | (fitted.astype(values.dtype) != values)
            if "float" in (dtype.kind, target.kind) and "bool" not in (dtype.kind, target.kind):
                # Some processors saturate a cast, which would make 2**63 and 2**63 - 1 look equal both ways.
                floats, integers = (values, fitted) if dtype.kind == "float" else (fitted, values)
                changed |= floats >= np.float64(np.iinfo(integers.dtype).max + 1)
    if changed.any():
        raise SampleError(
            f"{target} cannot hold the value {values[changed].flat[0]}",
            hint="Convert the values, or give create_tensor another dtype.",
        )
    return fitted
