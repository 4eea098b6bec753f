"""All that a kernel's machine code depends on, and the name that follows from it."""

from __future__ import annotations

import functools
import inspect
import platform
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from xxhash import xxh3_128_hexdigest

Callees = Mapping[str, Callable[..., Any]]
ArgumentType = tuple[Any, int]
"""The dtype or a scalar's class, and the number of axes."""

OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc"}}

_ENGINE = Path(__file__).parent.parent
_IN_EVERY_KERNEL = (
    "functions/primitives",
    "kernels/scalar_primitives",
    "kernels/run_folds",
    "kernels/lowering",
    "kernels/instruction_code",
)


@dataclass(frozen=True)
class Recipe:
    source: str
    """Defines the function `kernel`, which may call NumPy as `np`, and the callees."""
    signature: tuple[ArgumentType, ...]
    callees: Callees

    @functools.cached_property
    def name(self) -> str:
        files = {inspect.getfile(sys.modules[callee.__module__]) for callee in self.callees.values()}
        files |= {__file__, *(str(_ENGINE / f"{each}.py") for each in _IN_EVERY_KERNEL)}
        parts = [self.source, self.signature, _toolchain(), sorted(map(_digest, files))]
        return "tql_kernel_" + xxh3_128_hexdigest(repr(parts).encode())

    @property
    def text(self) -> str:
        return f"from __future__ import annotations\n\n{self.source}"

    def function(self, file: str, names: dict[str, Any]) -> Any:
        names.update(self.callees, np=np)
        exec(compile(self.text, file, "exec"), names)  # generated from typed plans: no text of a query is in it
        return names["kernel"]


def signature_of(arguments: Sequence[Any]) -> tuple[ArgumentType, ...]:
    return tuple([(a.dtype, a.ndim) if isinstance(a, np.ndarray) else (type(a), 0) for a in arguments])


@functools.cache
def source_of(function: Callable[..., Any]) -> str:
    return inspect.getsource(function).replace(f"def {function.__name__}(", "def kernel(", 1)


@functools.cache
def processor() -> tuple[str, str]:
    """Its name and features."""
    from llvmlite import binding

    name = binding.get_host_cpu_name()
    try:
        features = binding.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot list them on every platform
        return name, ""
    # AMD's cores run gathers and scatters as microcode. On Zen 5, they double the time of a loop over boxes.
    if name.startswith("znver") and binding.llvm_version_info >= (18,):
        features += ",+prefer-no-gather,+prefer-no-scatter"
    return name, features


@functools.cache
def _toolchain() -> str:
    import llvmlite  # whose version goes with Numba's, which takes ten times as long to import

    # Machines that share a folder may differ in the C library, whose functions a kernel calls by name.
    return f"{sys.platform} {platform.libc_ver()} {sys.version} {llvmlite.__version__} {np.__version__} {processor()}"


@functools.cache
def _digest(file: str) -> str:
    return xxh3_128_hexdigest(Path(file).read_bytes())
