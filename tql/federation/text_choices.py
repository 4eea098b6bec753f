"""Which of the readings that hold a column gets. Where two would give different values, other columns may settle it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import pyarrow as pa

from tql.federation.options import ReadOptions
from tql.federation.text_types import (
    BOOLEAN,
    BY_FORMAT,
    CODES,
    INTEGERS,
    LISTS,
    NO_VALUE,
    SHORT_YEARS,
    TEXT,
    TIMES,
    WITH_COMMA,
    WITH_POINT,
    Reading,
)

Holding = frozenset[Reading]


class Doubt(NamedTuple):
    problem: str
    """What follows a value in a message."""
    option: str


_SEPARATOR = Doubt("may have a decimal separator or one of thousands", "decimal_separator")
_LIST = Doubt("may be one number or a list of them", "decimal_separator")
_ORDER = Doubt("may have the day or the month first", "dateformat")
_CENTURY = Doubt("may be a date, but which part is the year, and of which century, is not evident", "dateformat")


def choose(
    columns: Mapping[str, Holding], options: ReadOptions, has_semicolons: bool = False
) -> dict[str, Reading | Doubt]:
    """Files are split by semicolons where the comma is the decimal separator."""
    columns = {name: _allowed(each, options) for name, each in columns.items()}
    marks = {options.decimal_separator or _evident_mark(each, has_semicolons) for each in columns.values()} - {None}
    orders = {_evident_order(each) for each in columns.values()} - {None}

    def chosen(holding: Holding) -> Reading | Doubt:
        if reading := _first((NO_VALUE, *BY_FORMAT, *INTEGERS, BOOLEAN), holding):
            return reading
        if holding.intersection((*WITH_POINT, *WITH_COMMA)):
            if options.decimal_separator:
                return _first((*WITH_POINT, *WITH_COMMA), holding) or TEXT
            return _number(holding, marks, has_semicolons)
        if (reading := _first(TIMES, holding)) is None:
            return _CENTURY if SHORT_YEARS in holding else TEXT
        if reading.spelling == "d/m/y" and _evident_order(holding) is None:
            return Reading(next(iter(orders)) or "", reading.type) if len(orders) == 1 else _ORDER
        return reading

    return {name: chosen(each) for name, each in columns.items()}


def _first(readings: Iterable[Reading], holding: Holding) -> Reading | None:
    return next((each for each in readings if each in holding), None)


def _allowed(holding: Holding, options: ReadOptions) -> Holding:
    """Without the readings that the options contradict."""
    if options.decimal_separator:
        holding = holding.difference(WITH_COMMA if options.decimal_separator == "." else WITH_POINT)
    if options.dateformat:
        holding = holding.difference([SHORT_YEARS, *(each for each in TIMES if each.spelling != "plain")])
    return holding


def _evident_mark(holding: Holding, has_semicolons: bool) -> str | None:
    point, comma = _first(WITH_POINT, holding), _first(WITH_COMMA, holding)
    if point and not comma and point.type == pa.float64() and not holding.intersection(INTEGERS):
        return "."
    is_fraction = comma and not point and comma.type == pa.float64()
    return "," if is_fraction and (has_semicolons or LISTS not in holding) else None


def _evident_order(holding: Holding) -> str | None:
    orders = {each.spelling for each in holding} & {"d/m/y", "m/d/y"}
    return orders.pop() if len(orders) == 1 else None


def _number(holding: Holding, marks: set[str | None], has_semicolons: bool) -> Reading | Doubt:
    point, comma = _first(WITH_POINT, holding), _first(WITH_COMMA, holding)
    if point and not comma:
        return _LIST if CODES in holding else point
    assert comma is not None
    if point is None and comma.type == pa.float64():  # 1,5
        return comma if LISTS not in holding or marks == {","} else _LIST
    if point is None:  # 1.234.567, which also looks like an address
        if CODES in holding or not (has_semicolons or "," in marks):
            return TEXT
        return comma if marks == {","} else _SEPARATOR
    if marks == {","}:
        return comma
    if point.type == pa.float64():  # 1.234
        return point if marks == {"."} or not (marks or has_semicolons) else _SEPARATOR
    return point if marks == {"."} and CODES not in holding else _SEPARATOR  # 1,234


def settings_for(doubt: Doubt, value: str) -> tuple[str, str]:
    """Two values of the option that settle it."""
    if doubt.option == "decimal_separator":
        return ",", "."
    if re.search("-[A-Z]", value):
        return "%d-%b-%y", "%y-%b-%d"
    between, year = "/" if "/" in value else "-", "%y" if doubt == _CENTURY else "%Y"
    return between.join(["%d", "%m", year]), between.join(["%m", "%d", year])
