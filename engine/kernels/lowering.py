"""From a kernel's source to an object file that runs without Numba. Importing this module imports Numba."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any

import numba
import numpy as np
from llvmlite import binding

from tql.engine.kernels import scalar_primitives
from tql.engine.kernels.machine_code import FAILED, MachineCode, target_machine
from tql.engine.kernels.recipes import OPTIONS, ArgumentType, Recipe

# Without reference counts a kernel cannot allocate, and so needs nothing of Numba's runtime.
_BARE = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}


def lowered(recipe: Recipe) -> MachineCode:
    for callee in recipe.callees.values():
        scalar_primitives.make_callable(callee)
    types = tuple(map(_numba_type, recipe.signature))
    dispatcher = numba.njit(types, **OPTIONS, **_BARE)(recipe.function("<kernel>", {"__name__": __name__}))
    result = dispatcher.overloads[types]
    assert result.signature.return_type in (numba.none, numba.int64, numba.uint64), result.signature
    text, inner = dispatcher.inspect_llvm(types), result.fndesc.mangled_name
    parameters = [str(each.type) for each in binding.parse_assembly(text).get_function(inner).arguments]
    assert len(parameters) == 2 + sum(5 + 2 * rank if rank else 1 for _, rank in recipe.signature)
    module = binding.parse_assembly(text + _entry(recipe.name, inner, parameters))
    for each in [*module.functions, *module.global_variables]:
        if not each.is_declaration and each.name != recipe.name and not each.name.startswith("llvm."):
            each.linkage = "internal"
    needs_numba = any(_is_numbas(each.name) for each in module.functions if each.is_declaration)
    return MachineCode(target_machine().emit_object(module), needs_numba)


def _numba_type(argument: ArgumentType) -> Any:
    element = numba.from_dtype(np.dtype(argument[0]))
    return numba.types.Array(element, argument[1], "C") if argument[1] else element


def _is_numbas(function: str) -> bool:
    """Whether it may be one of the helpers that importing Numba makes known, such as its gamma function."""
    return function.startswith("llvm.powi") or not (
        function.startswith("llvm.") or hasattr(ctypes.CDLL(None), function)
    )


def _entry(name: str, inner: str, parameters: Sequence[str]) -> str:
    """A C function of one block of words, a word for each parameter of Numba's calling convention.

    That convention starts with places for the result and for an exception, and returns 0, or -2 for None.
    """
    lines = ["%result = alloca i64", "store i64 0, i64* %result", "%exception = alloca i64"]
    lines += [f"%p{at} = bitcast i64* %{place} to {parameters[at]}" for at, place in enumerate(("result", "exception"))]
    for at, kind in enumerate(parameters[2:], 2):
        lines += [f"%place{at} = getelementptr i64, i64* %words, i64 {at - 2}", f"%w{at} = load i64, i64* %place{at}"]
        if kind == "float":
            lines += [f"%d{at} = bitcast i64 %w{at} to double", f"%p{at} = fptrunc double %d{at} to float"]
        else:
            is_pointer = kind == "ptr" or kind.endswith("*")
            step = "inttoptr" if is_pointer else "bitcast" if kind in ("i64", "double") else "trunc"
            lines.append(f"%p{at} = {step} i64 %w{at} to {kind}")
    lines += [
        f'%status = call i32 @"{inner}"({", ".join(f"{kind} %p{at}" for at, kind in enumerate(parameters))})',
        "%returned = icmp eq i32 %status, 0",
        "%none = icmp eq i32 %status, -2",
        "%fine = or i1 %returned, %none",
        "%value = load i64, i64* %result",
        f"%outcome = select i1 %fine, i64 %value, i64 {FAILED}",
        "ret i64 %outcome",
    ]
    return "\n".join([f'\ndefine i64 @"{name}"(i64* %words) {{', *lines, "}\n"])
