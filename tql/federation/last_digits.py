"""Whether doubles, printed to as many digits as their texts have, give those texts, without printing them.

The nearest double to a text of up to 19 digits is within 2,000 units of its last digit, so the last four digits decide.
Those of the double come from a product of twice a double's precision, after Dekker (1971).
"""

from __future__ import annotations

import functools
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tql.federation.text_arrays import layout_of
from tql.storage.columns.types import Array

_MOST_PLACES = 250
_MODULUS = 10_000
_EXPONENT = len("e+00")


def ends_alike(texts: pa.Array, values: pa.Array) -> Array:
    """False where they do not, and also for spellings that this cannot judge."""
    offsets, data = layout_of(texts)
    if len(data) < _EXPONENT:
        return np.zeros(len(texts), bool)

    def digit(at: Array) -> Array:
        return np.asarray(data.take(at, mode="clip") - np.uint8(ord("0")))

    ends, exponents = offsets[1:].astype(np.int64), np.zeros(len(texts), np.int16)
    if data.max() > ord("9"):
        rows = np.flatnonzero((data.take(ends - _EXPONENT, mode="clip") | 32) == ord("e"))
        rows = rows[data.take(ends[rows] - 3, mode="clip") < ord("0")]
        sizes = 10 * digit(ends[rows] - 2).astype(np.int16) + digit(ends[rows] - 1)
        exponents[rows] = np.where(data.take(ends[rows] - 3, mode="clip") == ord("-"), -sizes, sizes)
        ends[rows] -= _EXPONENT
    # No number has two points, so if there are as many as texts, each has its own.
    if texts.null_count or len(points := np.flatnonzero(data == ord("."))) != len(texts):
        within = pc.find_substring(texts, ".").fill_null(-1).to_numpy()
        points = np.where(within < 0, ends, offsets[:-1] + within)
    places = ends - points - 1
    is_judged, last, ends = places >= 4, np.zeros(len(texts), np.int16), ends - 4
    for at in range(4):
        is_judged &= (each := data[at:].take(ends, mode="clip") - np.uint8(ord("0"))) < 10
        last = last * 10 + each
    places -= exponents
    is_judged &= np.abs(places) <= _MOST_PLACES
    places += _MOST_PLACES
    high, low = (each.take(places, mode="clip") for each in _powers_of_ten())
    with np.errstate(all="ignore"):
        product, error = _product(numbers := np.abs(values.to_numpy(zero_copy_only=False)), high)
        is_judged &= (product > _MODULUS) & (product < 1e19)
        # The multiple of the modulus is rounded too, so it is taken away in two parts that are exact.
        upper, lower = _halves(np.floor(product / _MODULUS))
        gap = product - upper * _MODULUS - lower * _MODULUS + error + numbers * low - last
        return np.asarray(is_judged & (np.abs(gap - _MODULUS * np.rint(gap / _MODULUS)) < 0.499))


@functools.cache
def _powers_of_ten() -> tuple[Array, Array]:
    """Each as the sum of two doubles."""
    exact = [Fraction(10) ** power for power in range(-_MOST_PLACES, _MOST_PLACES + 1)]
    return np.array(list(map(float, exact))), np.array([float(each - Fraction(float(each))) for each in exact])


def _product(a: Array, b: Array) -> tuple[Array, Array]:
    """The rounded product, and what the rounding lost."""
    (a_high, a_low), (b_high, b_low), product = _halves(a), _halves(b), a * b
    return product, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low


def _halves(values: Array) -> tuple[Array, Array]:
    scaled = values * (2.0**27 + 1)
    high = scaled - (scaled - values)
    return high, values - high
