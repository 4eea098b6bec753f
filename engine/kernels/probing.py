"""An open-addressing hash table of int64 values, built once and then probed from any thread."""

from __future__ import annotations

import numpy as np

from tql.engine.kernels.compiler import frozen, run_function
from tql.storage.columns.types import Array
from tql.storage.errors import UnsupportedError


class HashTable:
    def __init__(self, values: Array) -> None:
        if len(values) >= 2**31:
            raise UnsupportedError("a join cannot index more than 2**31 rows with scattered keys")
        self._values, self._bits = frozen(values.view(np.uint64)), (2 * len(values)).bit_length()
        self._slots = np.full(1 << self._bits, -1, np.int32)
        self._run(values, inserts=True)

    def find(self, values: Array) -> Array:
        """For each, the first place at which the table's values have it, or -1."""
        return self._run(values, inserts=False)

    def _run(self, values: Array, inserts: bool) -> Array:
        found = np.empty(len(values), np.int32)
        run_function(_probe, self._values, self._slots, self._bits, frozen(values.view(np.uint64)), found, inserts)
        return found


def _probe(held: Array, slots: Array, bits: int, values: Array, found: Array, inserts: bool) -> None:
    mask = np.uint64(len(slots) - 1)
    for row in range(len(values)):
        value = values[row]
        slot = ((value ^ (value >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(64 - bits)
        while slots[slot] >= 0 and held[np.uint64(slots[slot])] != value:
            slot = (slot + np.uint64(1)) & mask
        if inserts and slots[slot] < 0:
            slots[slot] = row
        found[row] = slots[slot]
