"""Text as numbers, where that changes no value. Each function gives None if it would."""

from __future__ import annotations

import re
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tql.federation.last_digits import ends_alike
from tql.federation.text_arrays import all_match, cast, first_of, layout_of, matches
from tql.storage.columns.small_arrays import numpy_of
from tql.storage.columns.types import Array

REAL = r"-?(?:(?:0|[1-9][0-9]*)(?:\.[0-9]+)?|\.[0-9]+)(?:[eE][+-]?[0-9]{1,3})?"
NOT_FINITE = r"(?i:nan|-?inf(?:inity)?)"
EXACT_INTEGERS = 2**53

_MINUS = "\N{MINUS SIGN}"
# Not a plain space, which also groups the digits of postal codes and telephone numbers.
_GAPS = "'\N{RIGHT SINGLE QUOTATION MARK}\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}"
_SURE_DIGITS = 15  # a double keeps this many of any number in its normal range
_SURE_RANGE = 1e-300, 1e300


def spelled_with(mark: str) -> str:
    """The pattern of numbers with this decimal mark, whose thousands may be grouped by the other one."""
    whole = f"0|[1-9][0-9]*|[1-9][0-9]{{0,2}}(?:[{_grouping(mark)}][0-9]{{3}})+"
    fraction = f"{re.escape(mark)}[0-9]+"
    rest = f"|{fraction}|(?:{whole}){fraction}" if mark else ""
    return f"[-{_MINUS}]?(?:{whole}{rest})(?:[eE][+-]?[0-9]{{1,3}})?|{NOT_FINITE}"


def _grouping(mark: str) -> str:
    return _GAPS + {".": ",", ",": ".", "": ""}[mark]


def respelled(texts: pa.Array, mark: str) -> pa.Array | None:
    """With a point and no groups. Without a mark, only integers that have neither a point nor a comma pass."""
    pattern, first = spelled_with(mark), first_of(texts)
    if (first is not None and not re.fullmatch(pattern, first)) or not all_match(texts, pattern):
        return None
    return _replaced(texts, mark)


def leniently_respelled(texts: pa.Array, mark: str) -> pa.Array:
    """For a declared type. What is no number under this mark is left to fail as one."""
    texts = pc.replace_substring_regex(texts, r"^\+([0-9.,])", r"\1")
    others = texts if mark == "." else pc.replace_substring(pc.replace_substring(texts, ".", "?"), ",", ".")
    return pc.if_else(matches(texts, spelled_with(mark)), _replaced(texts, mark), others)


def _replaced(texts: pa.Array, mark: str) -> pa.Array:
    data = layout_of(texts)[1].tobytes()
    for old, new in [*((each, "") for each in _grouping(mark)), (_MINUS, "-"), *[(",", ".")] * (mark == ",")]:
        if old.encode() in data:
            texts = pc.replace_substring(texts, old, new)
    return texts


def integers(texts: pa.Array, wanted: pa.DataType) -> pa.Array | None:
    """So not 00123, 0x1F or -0, nor the +49 of a telephone number."""
    if (values := cast(texts, wanted)) is None or values.null_count == len(values):
        return values
    offsets, data = layout_of(texts)
    rows = np.flatnonzero(data.take(offsets[:-1], mode="clip") <= ord("0"))
    starts, lengths = offsets[rows], offsets[rows + 1] - offsets[rows]
    is_negative = (data.take(starts, mode="clip") == ord("-")) & (data.take(starts + 1, mode="clip") > ord("0"))
    return None if _any_valid(texts, rows[(lengths > 1) & ~is_negative]) else values


def _any_valid(texts: pa.Array, rows: Array) -> bool:
    return bool(len(rows)) and bool(numpy_of(texts.is_valid())[rows].any())


def reals(texts: pa.Array) -> pa.Array | None:
    if (values := cast(texts, pa.float64())) is None or values.null_count == len(values):
        return values
    offsets, data = layout_of(texts)
    starts, lengths = offsets[:-1].astype(np.int64), np.diff(offsets)
    is_negative = data.take(starts, mode="clip") == ord("-")
    first, second, last = (
        data.take(at, mode="clip") - np.uint8(ord("0"))
        for at in (starts + is_negative, starts + is_negative + 1, offsets[1:] - 1)
    )
    is_usual = (first < 10) & (last < 10) & ((first > 0) | (second > 9) | (lengths - is_negative == 1))
    if not is_usual.all() and not all_match(texts.filter(~is_usual), f"{REAL}|{NOT_FINITE}"):
        return None
    is_doubtful = lengths > _SURE_DIGITS
    if data.max() > ord("9"):  # an exponent can leave the range
        sizes = np.abs(values.to_numpy(zero_copy_only=False))
        is_doubtful |= is_usual & ((sizes < _SURE_RANGE[0]) | (sizes > _SURE_RANGE[1])) & (lengths > 4)
        is_doubtful |= (first > 9) & (last < 10)
    if is_doubtful.any():
        is_doubtful &= ~ends_alike(texts, values)
    return values if not is_doubtful.any() or _are_faithful(texts.filter(is_doubtful).unique()) else None


def _are_faithful(texts: pa.Array) -> bool:
    # Most long numbers are a double's shortest spelling, which settles them without a look at each.
    others = texts.filter(pc.not_equal(texts, texts.cast(pa.float64()).cast(texts.type)))
    return all(map(_is_faithful, others.to_pylist()))


def _is_faithful(text: str) -> bool:
    """Whether the double, printed to as many digits, is the same number."""
    if not re.fullmatch(REAL, text):
        return False
    exact, number = Decimal(text), float(text)
    digits = len(exact.as_tuple().digits)
    return exact == Decimal(repr(number)) or exact == Decimal(f"{number:.{digits - 1}e}")
