"""Compiling kernels with Numba, and keeping them on disk for later processes.

Each kernel and signature is a module of its own, named by a hash of all that its machine code
depends on. Processes that race therefore write the same files, atomically, and need no lock.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
import secrets
import sys
import threading
import types
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from xxhash import xxh3_128_hexdigest

from tql.storage.columns.types import Array

Kernel = Callable[..., Any]

FEWEST_COMPILED_BYTES = 1 << 16
"""Where NumPy can stand in for a kernel, it does on less than this, so that a small query does not load Numba."""

_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc"}}
_lock = threading.RLock()
_loaded: dict[tuple[str, tuple[Any, ...]], Kernel] = {}

# A child forked in the middle of a compile would inherit Numba's own lock, held for ever.
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def frozen(array: Array) -> Array:
    """A kernel's input: contiguous and read-only, since each other layout would be compiled anew."""
    is_ready = array.flags.c_contiguous and array.flags.aligned
    view = (array if is_ready else np.require(array, requirements=["C", "A"])).view()
    view.flags.writeable = False
    return view


def run_source(source: str, arguments: Sequence[Any], callees: Mapping[str, Callable[..., Any]]) -> Any:
    """Run the function `kernel` that `source` defines. It may call NumPy as `np`, and the callees."""
    return _kernel_for(source, arguments, callees)(*arguments)


def _kernel_for(source: str, arguments: Sequence[Any], callees: Mapping[str, Callable[..., Any]]) -> Kernel:
    signature = tuple((a.dtype, a.ndim, a.flags.writeable) if isinstance(a, np.ndarray) else type(a) for a in arguments)
    if (kernel := _loaded.get((source, signature))) is None:
        with _lock:
            kernel = _loaded.get((source, signature)) or _compile(source, arguments, callees)
            _loaded[source, signature] = kernel
    return kernel


def run_function(function: Callable[..., Any], *arguments: Any, callees: Sequence[Callable[..., Any]] = ()) -> Any:
    """Run a hand-written kernel: a function that refers to nothing but `np` and the callees."""
    return run_source(_source_of(function), arguments, {callee.__name__: callee for callee in callees})


def compiled(function: Callable[..., Any], *arguments: Any, callees: Sequence[Callable[..., Any]] = ()) -> Kernel:
    """For many short calls with arguments of the same types as these."""
    return _kernel_for(_source_of(function), arguments, {callee.__name__: callee for callee in callees})


@functools.cache
def _source_of(function: Callable[..., Any]) -> str:
    return inspect.getsource(function).replace(f"def {function.__name__}(", "def kernel(", 1)


def cache_folder() -> Path:
    if chosen := os.environ.get("TQL_CACHE_DIR"):
        return Path(chosen, "kernels")
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "tql", "kernels")


def _compile(source: str, arguments: Sequence[Any], callees: Mapping[str, Callable[..., Any]]) -> Kernel:
    import numba

    from tql.engine.kernels import scalar_primitives

    signature = tuple(numba.typeof(argument) for argument in arguments)
    for callee in callees.values():
        scalar_primitives.make_callable(callee)
    modules = sorted({callee.__module__ for callee in callees.values()} | set(scalar_primitives.MODULES))
    text = f"from __future__ import annotations\n\n{source}"
    name = "tql_kernel_" + xxh3_128_hexdigest(
        repr([text, str(signature), _toolchain(), *map(_digest, modules)]).encode()
    )
    path = cache_folder() / f"{name}.py"
    module = sys.modules[name] = types.ModuleType(name)
    vars(module).update(callees, np=np, __file__=str(path))
    exec(compile(text, path, "exec"), vars(module))  # generated from typed plans: no text of a query is in it
    if _keep_source(path, text):
        for _ in range(2):
            try:
                return numba.njit(signature, cache=True, **_OPTIONS)(module.kernel)
            except Exception:  # a damaged or unwritable cache; a fault in the kernel shows again below
                for stale in path.parent.glob(f"__pycache__/{name}.*"):
                    with contextlib.suppress(OSError):
                        stale.unlink()
    return numba.njit(signature, **_OPTIONS)(module.kernel)


def _keep_source(path: Path, text: str) -> bool:
    """Numba caches beside a source file, and only for as long as that file stays untouched."""
    temporary = path.with_suffix(f".{secrets.token_hex(8)}")
    try:
        if not path.exists():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            temporary.write_text(text)
            with contextlib.suppress(FileExistsError):
                os.link(temporary, path)
    except OSError:
        return False
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()
    return True


@functools.cache
def _toolchain() -> str:
    import numba
    from llvmlite import binding

    try:
        features = binding.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot list them on every platform
        features = ""
    return f"{sys.version} {numba.__version__} {np.__version__} {binding.get_host_cpu_name()} {features}"


@functools.cache
def _digest(module: str) -> str:
    return xxh3_128_hexdigest(inspect.getsource(sys.modules[module]).encode())
