"""Between Python's `Decimal` and scaled integers. No step here depends on the decimal context, so none rounds."""

from __future__ import annotations

from collections.abc import Sequence
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal
from itertools import repeat
from typing import Any

import numpy as np

from tql.storage.columns.scaled import as_integers, stored_array
from tql.storage.columns.sharing import shared_objects
from tql.storage.columns.types import DEFAULT_DECIMAL, MOST_DIGITS, Array, DataType, decimal_type
from tql.storage.errors import SampleError

_EXACT = Context(prec=MAX_PREC, Emin=MIN_EMIN, Emax=MAX_EMAX, clamp=0, traps=[])


def decimal_array(numbers: Sequence[Any]) -> tuple[Array, DataType]:
    """Numbers in the smallest decimal type that shows them as they are written. A float is its shortest digits."""
    parts = [_digits_and_places(number) for number in numbers]
    scale = max((places for _, places in parts), default=0)
    scaled = [digits * 10 ** (scale - places) for digits, places in parts]
    largest = max(map(abs, scaled), default=0)
    # Zeros at the end give way where they would leave no room.
    while (largest >= 10**MOST_DIGITS or scale > MOST_DIGITS) and scale and not any(each % 10 for each in scaled):
        scaled, largest, scale = [each // 10 for each in scaled], largest // 10, scale - 1
    precision = max(len(str(largest)), scale)
    if precision > MOST_DIGITS:
        what = f"the number {numbers[0]} needs" if len(numbers) == 1 else "these numbers together need"
        raise SampleError(f"{what} {precision} digits, but a decimal has at most {MOST_DIGITS}")
    dtype = decimal_type(precision, scale)
    return stored_array(scaled[0] if len(scaled) == 1 else np.array(scaled, object), dtype).reshape(-1), dtype


def _digits_and_places(number: Any) -> tuple[int, int]:
    if isinstance(number, bool) or not isinstance(number, Decimal | int | float | np.integer | np.floating):
        raise SampleError(f"a {type(number).__name__} is not a decimal number")
    exact = Decimal(number if isinstance(number, Decimal | int) else str(number))
    if not exact.is_finite():
        raise SampleError(f"a decimal cannot hold {number}", hint="Use None for a missing value.")
    if exact and not -MOST_DIGITS <= exact.adjusted() < MOST_DIGITS:
        raise SampleError(f"the number {exact:.3e} needs more than the {MOST_DIGITS} digits that a decimal has")
    places = min(max(0, -int(exact.as_tuple().exponent)), 2 * MOST_DIGITS)
    numerator, denominator = exact.as_integer_ratio()
    digits, rest = divmod(numerator * 10**places, denominator)
    if rest:
        raise SampleError(f"the number {exact:.3e} needs more than the {MOST_DIGITS} digits that a decimal has")
    return digits, places


def roomy_decimal(smallest: DataType) -> DataType:
    """The type that a first sample settles. It says little about later ones, so it leaves room on both sides."""
    whole_digits = smallest.precision - smallest.scale
    return decimal_type(MOST_DIGITS, min(max(smallest.scale, DEFAULT_DECIMAL.scale), MOST_DIGITS - whole_digits))


def decimals_of(values: Array, dtype: DataType) -> Array:
    """Scaled integers as an array of `Decimal`."""
    step = Decimal(f"1e-{dtype.scale}")

    def convert(numbers: Array) -> Array:
        return np.fromiter(map(_EXACT.multiply, numbers.tolist(), repeat(step)), object, len(numbers))

    return shared_objects(as_integers(values), convert).reshape(values.shape)
