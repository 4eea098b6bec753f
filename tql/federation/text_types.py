"""The type of a column of text: the first that holds every value unchanged, or the one that was asked for."""

from __future__ import annotations

import re
from collections.abc import Callable
from decimal import Decimal
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

Texts: TypeAlias = pa.ChunkedArray

_INTEGER = r"0|-?[1-9][0-9]*"  # so not 00123, nor the +49 of a telephone number
_REAL = r"-?(?:(?:0|[1-9][0-9]*)(?:\.[0-9]+)?|\.[0-9]+)(?:[eE][+-]?[0-9]{1,3})?"
_NOT_FINITE = r"(?i:nan|-?inf(?:inity)?)"
_BOOLEAN = r"(?i:true|false)"
_DATE = r"[0-9]{4}-[0-9]{2}-[0-9]{2}"
_CLOCK = r"[T ][0-9]{2}:[0-9]{2}(?::[0-9]{2}(?:\.[0-9]{1,9})?)?"
_ZONE = r"(?:Z|[+-][0-9]{2}(?::?[0-9]{2})?)"

is_value = re.compile(rf"\s*(?:[+-]?[0-9]+|{_REAL}|{_BOOLEAN}|{_DATE}(?:{_CLOCK}{_ZONE}?)?)\s*").fullmatch
"""Whether a text spells a number, a boolean or a time, and so is unlikely to be a column's name."""

_SAMPLE = 256  # values that rule out most types before a whole column is tried
_SURE_DIGITS = 15  # a double keeps this many of any number in its normal range


def inferred(texts: Texts, decimal_separator: str = ".") -> Texts:
    return _first_that_fits(texts, (_integers, lambda each: _reals(each, decimal_separator), _booleans, _times))


def inferred_times(texts: Texts) -> Texts:
    """For a format that has its own numbers and booleans, and in which a blank is a string."""
    return _first_that_fits(texts, (_times,), prepare=lambda each: each)


def _trimmed(texts: Texts) -> Texts:
    texts = pc.ascii_trim(texts, " \t")
    is_blank = pc.equal(pc.binary_length(texts), 0)
    return pc.if_else(is_blank, None, texts) if pc.any(is_blank).as_py() else texts


def _first_that_fits(
    texts: Texts, readers: tuple[Callable[[Texts], Texts | None], ...], prepare: Callable[[Texts], Texts] = _trimmed
) -> Texts:
    sample, whole = prepare(texts[:_SAMPLE]), None
    for read in readers:
        if read(sample) is not None:
            whole = prepare(texts) if whole is None else whole
            if whole.null_count == len(whole):
                break
            if (values := read(whole)) is not None and not _are_all_words(values):
                return values
    return texts


def _are_all_words(values: Texts) -> bool:
    """Nan and Inf are numbers only beside others."""
    return values.type == pa.float64() and not pc.any(pc.is_finite(values)).as_py()


def _matches(texts: Texts, pattern: str) -> pa.ChunkedArray:
    return pc.match_substring_regex(texts, f"^(?:{pattern})$")


def _all_match(texts: Texts, pattern: str) -> bool:
    return pc.all(_matches(texts, pattern), min_count=0).as_py()


def _cast(texts: Texts, *types: pa.DataType) -> Texts | None:
    for each in types:
        try:
            return texts.cast(each)
        except pa.ArrowInvalid:
            continue
    return None


def _integers(texts: Texts) -> Texts | None:
    return _cast(texts, pa.int64(), pa.uint64()) if _all_match(texts, _INTEGER) else None


def _booleans(texts: Texts) -> Texts | None:
    return _cast(texts, pa.bool_()) if _all_match(texts, _BOOLEAN) else None


def _times(texts: Texts) -> Texts | None:
    if _all_match(texts, _DATE):
        return _cast(texts, pa.date32())
    for pattern, zone in ((f"{_DATE}(?:{_CLOCK})?", None), (_DATE + _CLOCK + _ZONE, "UTC")):
        if _all_match(texts, pattern):
            return _cast(texts, pa.timestamp("us", zone), pa.timestamp("ns", zone))
    return None


def _with_points(texts: Texts, decimal_separator: str) -> Texts:
    if decimal_separator == ".":
        return texts
    # A point then groups thousands, or is a mistake. Either way the text must not pass for a number.
    return pc.replace_substring(pc.replace_substring(texts, ".", "'"), decimal_separator, ".")


def _reals(texts: Texts, decimal_separator: str) -> Texts | None:
    texts = _with_points(texts, decimal_separator)
    if not _all_match(texts, f"{_REAL}|{_NOT_FINITE}") or (values := _cast(texts, pa.float64())) is None:
        return None
    is_long = pc.greater(pc.binary_length(texts), _SURE_DIGITS)
    is_doubtful = pc.or_(is_long, pc.match_substring_regex(texts, r"[eE][+-]?[3-9][0-9]{2}"))
    spellings, numbers = texts.filter(is_doubtful), values.filter(is_doubtful)
    # Most long numbers are a double's shortest spelling, which settles them without a look at each.
    is_other = pc.not_equal(spellings, numbers.cast(spellings.type))
    others = zip(spellings.filter(is_other).to_pylist(), numbers.filter(is_other).to_pylist(), strict=True)
    return values if all(_is_faithful(*pair) for pair in others) else None


def _is_faithful(text: str, number: float) -> bool:
    """Whether the double, printed to as many digits, is the same number."""
    exact = Decimal(text)
    digits = len(exact.as_tuple().digits)
    return exact == Decimal(repr(number)) or exact == Decimal(f"{number:.{digits - 1}e}")


def as_type(texts: Texts, wanted: pa.DataType, decimal_separator: str = ".") -> Texts | int:
    """The values, or the position of the first text that is not one."""
    if wanted in (pa.string(), pa.large_string()):
        return texts
    texts = _trimmed(texts)
    if pa.types.is_floating(wanted) or pa.types.is_decimal(wanted) or pa.types.is_integer(wanted):
        texts = pc.replace_substring_regex(_with_points(texts, decimal_separator), r"^\+([0-9.])", r"\1")
    if (values := _cast(texts, wanted)) is not None:
        if not pa.types.is_floating(wanted):
            return values
        overflows = pc.and_(pc.is_inf(values.cast(pa.float64())), pc.invert(_matches(texts, _NOT_FINITE)))
        places = np.flatnonzero(overflows.fill_null(False))
        return int(places[0]) if len(places) else values
    low, high = 0, len(texts)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if _cast(texts[low:middle], wanted) is None else (middle, high)
    return low
