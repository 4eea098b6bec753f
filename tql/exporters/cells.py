"""Arrow arrays as the text of CSV cells and JSON values, a column at a time. NULL stays NULL."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from decimal import Decimal
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tql.exporters.arrow_stream import element_type, is_list
from tql.storage.columns.arrow import from_arrow, type_of_arrow
from tql.storage.columns.column import offsets_of
from tql.storage.columns.python import samples_of
from tql.storage.columns.spelling import spelled
from tql.storage.columns.types import Array

_TEXT = pa.large_string()
_FOUR_DIGIT_YEARS = (-719_162, 2_932_897)  # in days since 1970
_NEEDS_ESCAPE = '"\\' + "".join(map(chr, range(32)))
_FORMULA = r"^(\s*[=+\-@\x{FF1D}\x{FF0B}\x{FF0D}\x{FF20}]|[\t\r])"  # Excel in East Asia takes the wide signs too
_NUMBER = r"^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?$"


def plain_texts(array: pa.Array) -> pa.Array:
    """A tensor is its JSON. Other values are spelled as in DuckDB."""
    kind = array.type
    if is_list(kind):
        return json_texts(array)
    if isinstance(kind, pa.JsonType):
        return array.storage.cast(_TEXT)
    if pa.types.is_floating(kind):
        return _float_texts(array)
    if pa.types.is_decimal(kind):
        texts = array.cast(_TEXT)
        return _changed(texts, _containing(texts, "E"), _each(lambda text: f"{Decimal(text):f}"))
    if (pa.types.is_date(kind) or pa.types.is_timestamp(kind)) and _has_usual_years(array):
        return _time_texts(array)
    if (dtype := type_of_arrow(kind).dtype).is_basic:
        return array.cast(_TEXT)
    return pa.array(samples_of(spelled(from_arrow(array), dtype)), _TEXT)


def json_texts(array: pa.Array) -> pa.Array:
    """A decimal is a number with all its digits, a complex number a pair, and NaN or an infinity null."""
    if is_list(array.type):
        items = json_texts(array.flatten()).fill_null("null")
        offsets = offsets_of(pc.list_value_length(array).fill_null(0).to_numpy())
        lists = pa.LargeListArray.from_arrays(offsets, items, mask=array.is_null())
        return joined("[", pc.binary_join(lists, pa.scalar(", ", _TEXT)), "]")
    kind = type_of_arrow(array.type).dtype.kind
    if kind == "complex":
        return json_texts(array.storage)
    texts = plain_texts(array)
    if kind == "float":
        return pc.if_else(pc.is_finite(array.cast(pa.float64())), texts, None) if count_not_finite(array) else texts
    if kind == "json":  # in which a line can end only between values
        return _changed(texts, _containing(texts, "\r\n"), _each(lambda text: re.sub(r"[\r\n]", " ", text)))
    if kind in ("null", "bool", "int", "uint", "decimal"):
        return texts
    return joined('"', _changed(texts, _containing(texts, _NEEDS_ESCAPE), _json_escaped), '"')


def count_not_finite(array: pa.Array) -> int:
    if not (pa.types.is_floating(leaf := element_type(array.type)) or isinstance(leaf, pa.OpaqueType)):
        return 0
    while not pa.types.is_floating(array.type):
        array = array.flatten() if is_list(array.type) else array.storage
    return int(np.count_nonzero(~np.isfinite(array.drop_null().to_numpy())))


def without_formulas(texts: pa.Array) -> tuple[pa.Array, int]:
    """With an apostrophe before each text that a spreadsheet would run, and the number of those."""
    offsets, data = _buffers_of(texts)
    if not len(data):
        return texts, 0
    is_suspect = _byte_table("=+-@\uff1d \t\r\n\f")[data[offsets[:-1].clip(max=len(data) - 1)]]
    if is_suspect.any():
        suspects = texts.filter(is_suspect).fill_null("")
        are_formulas = pc.and_not(*(pc.match_substring_regex(suspects, each) for each in (_FORMULA, _NUMBER)))
        is_suspect[is_suspect] = are_formulas.to_numpy(zero_copy_only=False)
    return _changed(texts, is_suspect, lambda chosen: joined("'", chosen)), int(is_suspect.sum())


def quoted(texts: pa.Array, delimiter: str) -> pa.Array:
    """Empty text has quotes, which tell it from NULL."""
    chosen = _containing(texts, f'"\r\n{delimiter}') | (np.diff(_buffers_of(texts)[0]) == 0)
    return _changed(texts, chosen, lambda each: joined('"', pc.replace_substring(each, '"', '""'), '"'))


def joined(*parts: pa.Array | str) -> pa.Array:
    return pc.binary_join_element_wise(*(pa.scalar(p, _TEXT) if isinstance(p, str) else p for p in (*parts, "")))


def bytes_of(texts: pa.Array) -> memoryview:
    """All of them, end to end."""
    return _buffers_of(texts)[1].data


def _float_texts(array: pa.Array) -> pa.Array:
    """The fewest digits that give the value back, and always a point or an exponent."""
    values = array.to_numpy(zero_copy_only=False)
    if array.type == pa.float16():
        return pa.array(values.astype(str), _TEXT, mask=array.is_null().to_numpy(zero_copy_only=False))
    with np.errstate(invalid="ignore"):
        sizes, is_whole = np.abs(values), values == np.floor(values)
    texts = _changed(array.cast(_TEXT), is_whole & (sizes < 1e10), lambda chosen: joined(chosen, ".0"))
    # Arrow has an exponent here, where Python and DuckDB have none.
    return _changed(texts, (sizes >= 1e10) & (sizes < 1e16), _each(lambda text: repr(float(text))))


def _has_usual_years(array: pa.Array) -> bool:
    per_day = 86_400 / type_of_arrow(array.type).dtype.step
    counts = pc.min_max(array.view(pa.int32() if array.type == pa.date32() else pa.int64())).as_py()
    return all(_FOUR_DIGIT_YEARS[0] <= (count or 0) // per_day < _FOUR_DIGIT_YEARS[1] for count in counts.values())


def _time_texts(array: pa.Array) -> pa.Array:
    if array.type == pa.date32():
        return array.cast(_TEXT)
    texts = array.view(pa.timestamp(array.type.unit)).cast(_TEXT)
    if array.type.unit != "s":
        texts = pc.ascii_rtrim(pc.ascii_rtrim(texts, "0"), ".")
    return joined(texts, "+00") if array.type.tz else texts


def _json_escaped(texts: pa.Array) -> pa.Array:
    counts = np.bincount(_buffers_of(texts)[1], minlength=128)
    for character in sorted(_NEEDS_ESCAPE, reverse=True):  # the backslash first
        if counts[ord(character)]:
            texts = pc.replace_substring(texts, character, json.dumps(character)[1:-1])
    return texts


def _each(change: Callable[[str], str]) -> Callable[[pa.Array], pa.Array]:
    return lambda texts: pa.array([text and change(text) for text in texts.to_pylist()], _TEXT)


def _changed(texts: pa.Array, chosen: Array, change: Callable[[pa.Array], pa.Array]) -> pa.Array:
    if not chosen.any():
        return texts
    return change(texts) if chosen.all() else pc.replace_with_mask(texts, chosen, change(texts.filter(chosen)))


def _containing(texts: pa.Array, characters: str) -> Array:
    """One pass over the bytes, which is many times faster than a search of each text."""
    offsets, data = _buffers_of(texts)
    found = np.zeros(len(texts), bool)
    found[np.searchsorted(offsets, np.flatnonzero(_byte_table(characters).take(data)), "right") - 1] = True
    return found


@cache
def _byte_table(characters: str) -> Array:
    """Whether a byte is the first of one of the characters."""
    return np.isin(np.arange(256), [each.encode()[0] for each in characters])


def _buffers_of(texts: pa.Array) -> tuple[Array, Array]:
    _, offsets, data = texts.buffers()
    if not len(texts):
        return np.zeros(1, np.int64), np.zeros(0, np.uint8)
    ends = np.frombuffer(offsets, np.int64, len(texts) + 1, 8 * texts.offset)
    return ends - ends[0], np.frombuffer(data or b"", np.uint8)[ends[0] : ends[-1]]
