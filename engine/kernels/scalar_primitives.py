"""The primitives on scalars, for Numba. Importing this module imports Numba."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, overload, register_jitable

from tql.engine.functions import primitives
from tql.engine.kernels import instructions, run_folds  # noqa: F401  (the second defines more of them)
from tql.engine.kernels.instruction_code import write_prefetch

# Only a loop's own folds may be reassociated, never what a function's body computes.
_STRICT = {"error_model": "numpy", "fastmath": False}


@intrinsic  # type: ignore[untyped-decorator]
def _select(_context: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.select(*arguments)

    result = types.unliteral(if_false)
    return result(types.boolean, result, result), generate


@overload(primitives.select, jit_options=_STRICT)
def _scalar_select(condition, if_true, if_false):  # type: ignore[no-untyped-def]
    return lambda condition, if_true, if_false: _select(condition, if_true, if_false)


@intrinsic  # type: ignore[untyped-decorator]
def _signed_remainder(_context: Any, a: Any, b: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.srem(*arguments)

    return types.int64(types.int64, types.int64), generate


overload(primitives.truncated_remainder, jit_options=_STRICT)(lambda a, b: lambda a, b: _signed_remainder(a, b))


def _overload_checked(primitive: Callable[..., Any], instruction: str) -> None:
    @intrinsic  # type: ignore[untyped-decorator]
    def with_overflow(_context: Any, a: Any, b: Any) -> Any:
        result = types.Tuple([types.int64, types.boolean])

        def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
            pair = getattr(builder, instruction)(*arguments)
            return context.make_tuple(builder, result, [builder.extract_value(pair, part) for part in (0, 1)])

        return result(types.int64, types.int64), generate

    overload(primitive, jit_options=_STRICT)(lambda a, b: lambda a, b: with_overflow(a, b))


_overload_checked(primitives.checked_add, "sadd_with_overflow")
_overload_checked(primitives.checked_sub, "ssub_with_overflow")
_overload_checked(primitives.checked_mul, "smul_with_overflow")


@intrinsic  # type: ignore[untyped-decorator]
def _prefetch(_context: Any, values: Any, position: Any, distance: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        first = builder.gep(context.make_array(values)(context, builder, arguments[0]).data, [arguments[1]])
        write_prefetch(builder, builder.gep(builder.bitcast(first, ir.IntType(8).as_pointer()), [arguments[2]]))
        return context.get_dummy_value()

    return types.void(values, types.int64, types.int64), generate


@overload(primitives.read_ahead, jit_options=_STRICT)
def _read_ahead(values, position, lines):  # type: ignore[no-untyped-def]
    def read(values, position, lines):  # type: ignore[no-untyped-def]
        for line in range(lines):
            _prefetch(values, position, 4096 + 64 * line)

    return read


@functools.cache
def make_callable(function: Callable[..., Any]) -> None:
    """Let kernels call a function's body."""
    if function.__module__ not in (primitives.__name__, instructions.__name__):
        register_jitable(**_STRICT, forceinline=function.__module__.endswith(".strings"))(function)
