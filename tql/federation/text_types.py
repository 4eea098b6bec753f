"""The ways to read a column of text, and which of them hold all of its values unchanged.

Those that hold for a whole table are those that hold for each of its blocks, so blocks can be looked at apart.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tql.federation import text_numbers as numbers
from tql.federation import text_times as times
from tql.federation.options import ReadOptions
from tql.federation.text_arrays import MISSING_MARKS, all_match, bare, cast, first_of, layout_of, matches
from tql.storage.columns.small_arrays import numpy_of


class Reading(NamedTuple):
    spelling: str
    type: pa.DataType


TEXT = Reading("text", pa.string())
NO_VALUE = Reading("no value", pa.string())
"""Text that would be NULL or NaN beside numbers, but has none beside it."""
BOOLEAN = Reading("plain", pa.bool_())
INTEGERS = Reading("plain", pa.int64()), Reading("plain", pa.uint64()), Reading("gaps", pa.int64())
WITH_POINT = Reading("plain", pa.float64()), Reading(".", pa.int64()), Reading(".", pa.float64())
WITH_COMMA = Reading(",", pa.int64()), Reading(",", pa.float64())

_TIME_TYPES = (pa.date32(), *(pa.timestamp(unit, zone) for zone in (None, "UTC") for unit in ("us", "ns")))
BY_FORMAT = tuple(Reading("dateformat", each) for each in _TIME_TYPES)
TIMES = tuple(Reading(spelling, each) for spelling in ("plain", *times.SPELLINGS) for each in _TIME_TYPES)

# These are never chosen. Where they hold, another reading is in doubt.
LISTS, CODES, SHORT_YEARS = (Reading(name, pa.null()) for name in ("lists", "codes", "short years"))
_LOOKALIKES = {
    LISTS: r"(?:0|[1-9][0-9]*)(?:,(?:0|[1-9][0-9]*))*",
    CODES: r"[0-9]+|[0-9]{3}(?:[.,][0-9]{3})+",
    SHORT_YEARS: times.SHORT_YEAR,
}
OF_TIMES = frozenset((*BY_FORMAT, *TIMES, SHORT_YEARS))
_OF_NUMBERS = frozenset((*INTEGERS, *WITH_POINT, *WITH_COMMA, LISTS, CODES))
_ALL = OF_TIMES | _OF_NUMBERS | {BOOLEAN, NO_VALUE}

_MARKS = {"gaps": "", ".": ".", ",": ","}
_AMOUNT = re.compile(r"\s*[-(]?[$€£¥]? ?-?(?!0\d)\d+(?:[.,]\d{3})*(?:[.,]\d+)? ?[%€)-]?\s*")
_AMOUNTS_SAMPLE = 256
_VALUES = (
    "[+-]?[0-9]+",
    numbers.REAL,
    "(?i:true|false)",
    *(numbers.spelled_with(mark).removesuffix(f"|{numbers.NOT_FINITE}") for mark in ".,"),
    *(re.sub(r"\?P<\w+>", "?:", each) for each in (*times.SPELLINGS.values(), times.SHORT_YEAR)),
)
is_value = re.compile(rf"\s*(?:{'|'.join(_VALUES)})\s*").fullmatch
"""Whether a text spells a number, a boolean or a time, and so is unlikely to be a column's name."""


def marks_of(options: ReadOptions) -> tuple[str, ...]:
    return MISSING_MARKS if options.nullstr is None else ()


def readings_of(texts: pa.Array, options: ReadOptions) -> frozenset[Reading]:
    """All that hold, of texts that are `bare`."""
    if (first := first_of(texts)) is None:
        return _ALL
    found = time_readings_of(texts, options)
    if (values := numbers.integers(texts, pa.int64())) is not None:
        low, high = (bound.as_py() for bound in pc.min_max(values).values())
        if max(-low, high) <= numbers.EXACT_INTEGERS:
            return found | _OF_NUMBERS - ({INTEGERS[1], LISTS, CODES} if low < 0 else set())
    if re.fullmatch(numbers.NOT_FINITE, first) and read_as(texts, NO_VALUE, options) is not None:
        found |= {NO_VALUE}
    if re.fullmatch("(?i:true|false)", first):
        return found | {BOOLEAN} if read_as(texts, BOOLEAN, options) is not None else found
    if not any(re.fullmatch(numbers.spelled_with(mark), first) for mark in ".,"):
        return found
    if read_as(texts, WITH_POINT[0], options) is not None:
        found |= {WITH_POINT[0], WITH_POINT[2]}
    others = _OF_NUMBERS - found
    # A point rules out these, and looking for one costs far less than trying them.
    if (layout_of(texts)[1] == ord(".")).any():
        others -= {*INTEGERS, WITH_POINT[1], LISTS}
    return found | {each for each in others if read_as(texts, each, options) is not None}


def time_readings_of(texts: pa.Array, options: ReadOptions) -> frozenset[Reading]:
    if (first := first_of(texts)) is None:
        return OF_TIMES
    found = {SHORT_YEARS} if read_as(texts, SHORT_YEARS, options) is not None else set()
    for spelling in ("dateformat", "plain", *times.SPELLINGS):
        if spelling == "y/m/d" and any(each.spelling == "plain" for each in found):
            found |= {Reading(spelling, each.type) for each in found if each.spelling == "plain"}
        elif (spelling != "plain" or first[4:5] == "-") and (iso := _as_iso(texts, spelling, options)) is not None:
            found |= {Reading(spelling, each) for each in _TIME_TYPES if cast(iso, each) is not None}
    return frozenset(found)


def _as_iso(texts: pa.Array, spelling: str, options: ReadOptions) -> pa.Array | None:
    if spelling == "dateformat":
        return times.as_iso_by_format(texts, options.dateformat) if options.dateformat else None
    return texts if spelling == "plain" else times.as_iso(texts, spelling)


def read_as(texts: pa.Array, reading: Reading, options: ReadOptions) -> pa.Array | None:
    """The values of texts that are `bare`, or None unless the reading holds."""
    spelling, wanted = reading
    if reading == NO_VALUE or reading in _LOOKALIKES:
        pattern, first = _LOOKALIKES.get(reading, numbers.NOT_FINITE), first_of(texts)
        return texts if first is None or (re.fullmatch(pattern, first) and all_match(texts, pattern)) else None
    if reading == BOOLEAN:  # of which Arrow also takes 0 and 1
        return cast(texts, wanted) if (pc.min(pc.binary_length(texts)).as_py() or 2) > 1 else None
    if pa.types.is_temporal(wanted):
        if spelling == "y/m/d" and (values := cast(texts, wanted)) is not None:
            return values
        return None if (iso := _as_iso(texts, spelling, options)) is None else cast(iso, wanted)
    if spelling == "." and (values := read_as(texts, Reading("plain", wanted), options)) is not None:
        return values
    if (plain := texts if spelling == "plain" else numbers.respelled(texts, _MARKS[spelling])) is None:
        return None
    return numbers.reals(plain) if wanted == pa.float64() else numbers.integers(plain, wanted)


def as_type(texts: pa.Array, wanted: pa.DataType, options: ReadOptions) -> tuple[pa.Array, bool]:
    """The values under a declared type, and True. Or else what `misfits_in` takes, and False."""
    if wanted in (pa.string(), pa.large_string()):
        return texts, True
    texts = bare(texts, marks_of(options))
    is_number = pa.types.is_floating(wanted) or pa.types.is_decimal(wanted) or pa.types.is_integer(wanted)
    if options.dateformat and pa.types.is_temporal(wanted):
        texts = times.as_iso_by_format(texts, options.dateformat, keeps_others=True) or texts
    elif is_number and options.decimal_separator == ",":
        texts = numbers.leniently_respelled(texts, ",")
    if (values := _fitted(texts, wanted)) is None and is_number and options.decimal_separator != ",":
        # Unless the point is stated, 1,234 may be a fraction.
        unsigned = pc.replace_substring_regex(texts, r"^\+([0-9.])", r"\1")
        texts = numbers.leniently_respelled(texts, ".") if options.decimal_separator else unsigned
        values = _fitted(texts, wanted)
    return (texts, False) if values is None else (values, True)


def _fitted(texts: pa.Array, wanted: pa.DataType) -> pa.Array | None:
    if (values := cast(texts, wanted)) is None or not pa.types.is_floating(wanted):
        return values
    return values if all_match(texts.filter(pc.is_inf(values.cast(pa.float64()))), numbers.NOT_FINITE) else None


def misfits_in(texts: pa.Array, wanted: pa.DataType, start: int = 0) -> Iterator[int]:
    """The positions of the texts that are not of the type, found by halving."""
    if _fitted(texts, wanted) is not None:
        return
    if half := len(texts) // 2:
        yield from misfits_in(texts[:half], wanted, start)
        yield from misfits_in(texts[half:], wanted, start + half)
    else:
        yield start


def first_in_doubt(texts: pa.Array, options: ReadOptions) -> int | None:
    """The position of the first that is neither NULL nor digits alone."""
    return _first_unlike(texts, f"-?[0-9]+|{numbers.NOT_FINITE}", options)


def first_non_number(texts: pa.Array, options: ReadOptions) -> int | None:
    return _first_unlike(texts, "|".join(["[+-]?[0-9]+", *map(numbers.spelled_with, ".,")]), options)


def _first_unlike(texts: pa.Array, pattern: str, options: ReadOptions) -> int | None:
    is_other = pc.invert(matches(bare(texts, marks_of(options)), pattern)).fill_null(False)
    return next(iter(np.flatnonzero(numpy_of(is_other))[:1].tolist()), None)


def begins_as_numbers(texts: pa.Array) -> bool:
    """Whether most of the first values are amounts, in whatever currency or notation."""
    sample = [text for text in texts[:_AMOUNTS_SAMPLE].to_pylist() if text and text not in MISSING_MARKS]
    return 2 * sum(bool(_AMOUNT.fullmatch(text)) for text in sample) > len(sample)
