"""The primitives that fold a run of an array, as vector instructions. Importing this module imports Numba.

A loop over a few elements ends at a branch that cannot be predicted, which costs more than all its work. These load a
whole window, mask what lies beyond the run, and so mostly take one step whatever the run's length.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, overload

from tql.engine.functions import primitives

_LANE = ir.IntType(32)


def _combined(builder: Any, fold: str, element: Any, a: Any, b: Any) -> Any:
    """NaN is the largest number."""
    is_float = isinstance(element, types.Float)
    if fold == "sum":
        return builder.fadd(a, b) if is_float else builder.add(a, b)
    if is_float:
        is_greater = builder.or_(builder.fcmp_ordered(">", a, b), builder.fcmp_unordered("uno", a, a))
    else:
        is_greater = (builder.icmp_signed if getattr(element, "signed", False) else builder.icmp_unsigned)(">", a, b)
    return builder.select(is_greater, *((a, b) if fold == "max" else (b, a)))


def _shuffled(builder: Any, vector: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(_LANE, len(lanes)), lanes))


def _splat(builder: Any, scalar: Any, lanes: int) -> Any:
    single = builder.insert_element(ir.Constant(ir.VectorType(scalar.type, 1), ir.Undefined), scalar, _LANE(0))
    return _shuffled(builder, single, [0] * lanes)


def _widened(builder: Any, value: Any, element: Any, target: Any) -> Any:
    if value.type == target:
        return value
    if isinstance(element, types.Float):
        return builder.fpext(value, target)
    return (builder.sext if getattr(element, "signed", False) else builder.zext)(value, target)


def _folded_window(builder: Any, fold: str, element: Any, pointer: Any, count: Any, filler: Any, lanes: int) -> Any:
    stored = pointer.type.pointee
    window = builder.load(builder.bitcast(pointer, ir.VectorType(stored, lanes).as_pointer()), align=1)
    counter = ir.IntType(min(32, 256 // lanes))
    places = ir.Constant(ir.VectorType(counter, lanes), list(range(lanes)))
    is_inside = builder.icmp_signed("<", places, _splat(builder, builder.trunc(count, counter), lanes))
    window = builder.select(is_inside, window, _splat(builder, filler, lanes))
    if fold == "sum":
        wide = ir.DoubleType() if isinstance(element, types.Float) else ir.IntType(32 if stored.width < 32 else 64)
        window = _widened(builder, window, element, ir.VectorType(wide, lanes))
    half = lanes
    while half := half // 2:
        upper = _shuffled(builder, window, [(half + lane) % lanes for lane in range(lanes)])
        window = _combined(builder, fold, element, window, upper)
    return builder.extract_element(window, _LANE(0))


def _overload(primitive: Callable[..., Any], fold: str) -> None:
    @intrinsic  # type: ignore[untyped-decorator]
    def folded(_context: Any, values: Any, start: Any, stop: Any, identity: Any) -> Any:
        element = values.dtype

        def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
            array, first, past, initial = arguments
            data, stored = context.make_array(values)(context, builder, array).data, context.get_data_type(element)
            lanes = max(8, primitives.RUN_PADDING // context.get_abi_sizeof(stored))
            initial = context.get_value_as_data(builder, identity, initial)
            before, loop, after = builder.block, builder.append_basic_block(), builder.append_basic_block()
            builder.branch(loop)
            builder.position_at_end(loop)
            at, state = builder.phi(first.type), builder.phi(initial.type)
            left, step = builder.sub(past, at), first.type(lanes)
            count = builder.select(builder.icmp_signed("<", left, step), left, step)
            filler = stored(0) if fold == "sum" else initial
            part = _folded_window(builder, fold, element, builder.gep(data, [at]), count, filler, lanes)
            result = _combined(builder, fold, element, state, _widened(builder, part, element, initial.type))
            for variable, begin, again in ((at, first, builder.add(at, step)), (state, initial, result)):
                variable.add_incoming(begin, before)
                variable.add_incoming(again, loop)
            builder.cbranch(builder.icmp_signed(">", left, step), loop, after)
            builder.position_at_end(after)
            return context.get_data_as_value(builder, identity, result)

        return identity(values, types.int64, types.int64, identity), generate

    def fold_run(values, start, stop, identity):  # type: ignore[no-untyped-def]
        return folded(values, start, stop, identity)

    overload(primitive)(lambda values, start, stop, identity: fold_run)


_overload(primitives.run_sum, "sum")
_overload(primitives.run_max, "max")
_overload(primitives.run_min, "min")
