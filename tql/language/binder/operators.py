"""The operators on bound operands, and how a literal stays a literal through them."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from decimal import Context, localcontext
from fractions import Fraction
from operator import add, mul, neg, sub
from typing import Any

import numpy as np

from tql.engine.functions import arithmetic, logic, text
from tql.engine.functions.building import is_untyped_null, require_numbers
from tql.engine.functions.casts import cast, without_meaning
from tql.engine.functions.comparison import COMPARISONS, compare
from tql.engine.functions.literals import written_number
from tql.engine.functions.membership import contains, is_in
from tql.engine.functions.shapes import array_of
from tql.engine.optimizer.fold_constants import folded
from tql.engine.plan.expressions import Constant, Expr
from tql.storage.columns.types import DataType

_EXACT_ON_DECIMALS = {"+": add, "-": sub, "*": mul}
_AMPLE = Context(prec=100)  # what rounds at this length is too long for a decimal anyway


def unary(operator: str, operand: Expr) -> Expr:
    if operator == "not":
        return logic.negation(operand)
    require_numbers(operand)
    if operator == "+":
        return operand
    return _with_written(still_literal(arithmetic.negate(operand), operand), neg, operand)


def array(items: list[Expr]) -> Expr:
    return _with_written(still_literal(array_of(items), *items), lambda *each: np.array(each, object), *items)


def binary(operator: str, left: Expr, right: Expr) -> Expr:
    if operator in COMPARISONS:
        return compare(operator, left, right)
    if operator in ("like", "ilike"):
        return text.like(left, right, ignore_case=operator == "ilike")
    if operator == "||":
        return text.concatenate(left, right)
    result = still_literal(arithmetic.arithmetic(operator, left, right), left, right)
    if isinstance(result, Constant) and result.adapts == "always" and operator in ("/", "**"):
        return replace(result, adapts="to_tensors")  # these give a double
    if isinstance(result, Constant) and _is_decimal(result) and operator in _EXACT_ON_DECIMALS:
        # Rounded once, so that 0.1 + 0.2 is 0.3, as it is between DuckDB's decimals.
        result = replace(result, value=float(_EXACT_ON_DECIMALS[operator](_as_written(left), _as_written(right))))
    return (
        _with_written(result, _EXACT_ON_DECIMALS[operator], left, right) if operator in _EXACT_ON_DECIMALS else result
    )


def _with_written(result: Expr, compute: Callable[..., Any], *operands: Expr) -> Expr:
    """Keep the exact value of a float that is computed from literals, in case it meets a decimal."""
    if not isinstance(result, Constant) or result.dtype.kind != "float" or result.adapts != "always":
        return result
    numbers = [written_number(operand) for operand in operands]
    if any(number is None for number in numbers):
        return result
    with localcontext(_AMPLE):
        return replace(result, written=compute(*numbers))


def membership(x: Expr, candidates: list[Expr], is_bare: bool) -> Expr:
    first = candidates[0]
    is_list = len(candidates) > 1 or (isinstance(first, Constant) if first.rank else not is_bare)
    return is_in(x, candidates) if is_list else contains(first, x)


def explicit_cast(operand: Expr, target: DataType) -> Expr:
    if isinstance(operand, Constant) and _is_decimal(operand) and target.is_integer:
        # A decimal's half goes away from zero, and a float's to the even neighbour.
        whole = math.floor(abs(_as_written(operand)) + Fraction(1, 2))
        operand = replace(operand, value=math.copysign(whole, operand.value))
    converted = without_meaning(cast(operand, target))
    return replace(converted, adapts="never") if isinstance(converted, Constant) else converted


def still_literal(result: Expr, *operands: Expr) -> Expr:
    """What is computed from literals alone adapts as they do, so `images * (1 / 255)` stays float32."""
    kinds = {operand.adapts if isinstance(operand, Constant) else "never" for operand in operands}
    if "never" in kinds or not isinstance(result := folded(result), Constant) or is_untyped_null(result):
        return result
    return replace(result, adapts="to_tensors" if "to_tensors" in kinds else "always") if kinds else result


def _is_decimal(literal: Constant) -> bool:
    return literal.adapts == "always" and isinstance(literal.value, float) and abs(literal.value) < 1e38


def _as_written(literal: Expr) -> Fraction:
    assert isinstance(literal, Constant)
    return Fraction(repr(literal.value))
