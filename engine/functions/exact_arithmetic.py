"""Arithmetic on decimals and on int128, with DuckDB's result types. Up to 18 digits it is on int64, and fuses."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tql.engine.functions import limbs
from tql.engine.functions.building import columnwise, elementwise
from tql.engine.functions.casts import cast
from tql.engine.functions.primitives import checked_mul, select, truncated_remainder
from tql.engine.functions.promotion import as_decimal_type
from tql.engine.functions.rescaling import stored_as
from tql.engine.plan.expressions import Expr
from tql.engine.vectorized.broadcasting import aligned
from tql.storage.columns.column import Column
from tql.storage.columns.spelling import text_of
from tql.storage.columns.types import MOST_DIGITS, MOST_NARROW_DIGITS, Array, DataType, decimal_type
from tql.storage.errors import BindError, ExecutionError

_ON_LIMBS = {"+": limbs.add, "-": limbs.subtract, "*": limbs.multiply, "//": limbs.quotient, "%": limbs.remainder}
_LARGEST_NARROW = 10**MOST_NARROW_DIGITS - 1


def _sum(a: Any, b: Any) -> Any:
    return a + b


def _difference(a: Any, b: Any) -> Any:
    return a - b


def _product(a: Any, b: Any) -> Any:
    return a * b


def _checked_product(a: Any, b: Any) -> tuple[Any, Any]:
    product, overflowed = checked_mul(a, b)
    return product, overflowed | (product > _LARGEST_NARROW) | (product < -_LARGEST_NARROW)


def _remainder(a: Any, b: Any) -> tuple[Any, Any]:
    return truncated_remainder(a, select(b == 0, 1, b)), b == 0


def decimal_arithmetic(operator: str, left: Expr, right: Expr) -> Expr:
    """+, -, * or % of two decimals, or of a decimal and an integer."""
    a, b = as_decimal_type(left), as_decimal_type(right)
    if operator == "*":
        return _multiply(left, right, a, b)
    scale = max(a.scale, b.scale)
    digits = max(a.precision - a.scale, b.precision - b.scale) + scale + (operator != "%")
    dtype = decimal_type(min(digits, MOST_DIGITS), scale)
    left, right = cast(left, dtype), cast(right, dtype)
    if dtype.is_wide:
        return wide_arithmetic(operator, dtype, left, right)
    if operator == "%":
        return elementwise(operator, _remainder, dtype, left, right, fault=_fault(operator, dtype))
    return elementwise(operator, _sum if operator == "+" else _difference, dtype, left, right)


def _multiply(left: Expr, right: Expr, a: DataType, b: DataType) -> Expr:
    digits, scale = a.precision + b.precision, a.scale + b.scale
    if scale > MOST_DIGITS:
        hint = "Cast a factor to DOUBLE, or to a decimal with fewer places."
        raise BindError(f"the product has {scale} decimal places, but a decimal has at most {MOST_DIGITS}", hint=hint)
    if digits > MOST_NARROW_DIGITS and (a.is_wide or b.is_wide or scale >= MOST_NARROW_DIGITS):
        return wide_arithmetic("*", decimal_type(min(digits, MOST_DIGITS), scale), left, right)
    dtype, factors = decimal_type(min(digits, MOST_NARROW_DIGITS), scale), (cast(left, a), cast(right, b))
    if digits <= MOST_NARROW_DIGITS:
        return elementwise("*", _product, dtype, *factors)
    fault = f"{_fault('*', dtype)}; cast a factor to a decimal of more than {MOST_NARROW_DIGITS} digits"
    return elementwise("*", _checked_product, dtype, *factors, fault=fault)


def _fault(operator: str, dtype: DataType) -> str:
    if operator in ("//", "%"):
        return f"{{0}} {operator} {{1}} is undefined: a division by zero, or an overflow"
    return f"overflow in {{0}} {operator} {{1}}: the result does not fit in {dtype}"


def wide_arithmetic(operator: str, dtype: DataType, left: Expr, right: Expr) -> Expr:
    """The operator on the stored integers of both sides."""
    return on_limbs(operator, _ON_LIMBS[operator], dtype, left, right, fault=_fault(operator, dtype))


def on_limbs(name: str, compute: Callable[..., tuple[Array, Array]], dtype: DataType, *args: Expr, fault: str) -> Expr:
    parameters = (compute, tuple(arg.dtype for arg in args), dtype, fault)
    return columnwise(name, _apply, dtype, *args, parameters=parameters, may_fail=True)


def _apply(*arguments: Any) -> Column:
    *columns, compute, sources, dtype, fault = arguments
    arrays, layout = aligned(columns)
    values, failed = compute(*map(limbs.narrowed, arrays))
    values, outside = stored_as(values, dtype)
    if (failed := failed | outside).any():
        shown = (text_of(array[failed][0], source) for array, source in zip(arrays, sources, strict=True))
        raise ExecutionError(fault.format(*shown))
    return layout.with_values(values)
