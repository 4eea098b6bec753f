"""Kernels that allocate, return arrays or take strided ones. They need Numba's runtime, and use its cache."""

from __future__ import annotations

import contextlib
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from tql.engine.kernels.compiler import Functions, compiling, contiguous
from tql.engine.kernels.recipes import OPTIONS, Recipe, cache_folder, keep_file, source_of
from tql.storage.columns.types import Array

Kernel = Callable[..., Any]

_loaded: dict[tuple[Any, ...], Kernel] = {}


def frozen(array: Array) -> Array:
    """An input: contiguous and read-only, since each other layout would be compiled anew."""
    view = contiguous(array).view()
    view.flags.writeable = False
    return view


def compiled(function: Callable[..., Any], *arguments: Any, callees: Functions = ()) -> Kernel:
    """For many short calls with arguments of the same types as these."""
    kinds = [(a.dtype, a.ndim, a.flags.writeable) if isinstance(a, np.ndarray) else type(a) for a in arguments]
    key = function, *kinds
    if key not in _loaded:
        with compiling:
            _loaded[key] = _loaded.get(key) or _compile(function, arguments, callees)
    return _loaded[key]


def _compile(function: Callable[..., Any], arguments: tuple[Any, ...], callees: Functions) -> Kernel:
    """Numba caches beside a source file, so each kernel and signature is a module of its own."""
    import numba

    from tql.engine.kernels import scalar_primitives

    signature = tuple(numba.typeof(argument) for argument in arguments)
    for callee in callees:
        scalar_primitives.make_callable(callee)
    described = tuple((f"{each} {numba.__version__}", 0) for each in signature)
    recipe = Recipe(source_of(function), described, {callee.__name__: callee for callee in callees})
    path = cache_folder() / f"{recipe.name}.py"
    module = sys.modules[recipe.name] = types.ModuleType(recipe.name)
    module.__file__ = str(path)
    kernel = recipe.function(str(path), vars(module))
    if keep_file(path, recipe.text.encode()):
        for _ in range(2):
            try:
                return numba.njit(signature, cache=True, **OPTIONS)(kernel)
            except Exception:  # a damaged or unwritable cache; a fault in the kernel shows again below
                for stale in path.parent.glob(f"__pycache__/{recipe.name}.*"):
                    with contextlib.suppress(OSError):
                        stale.unlink()
    return numba.njit(signature, **OPTIONS)(kernel)
