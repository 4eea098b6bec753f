"""Making intervals, and their arithmetic."""

from __future__ import annotations

from typing import Any

import numpy as np

from tql.engine.functions.building import of_arrays, require_numbers
from tql.engine.functions.casts import cast
from tql.engine.functions.primitives import checked_add, checked_mul, checked_sub
from tql.engine.functions.registry import function
from tql.engine.functions.units import DAYS_IN, MICROSECONDS_IN, MONTHS_IN, part_named
from tql.engine.plan.expressions import Expr
from tql.storage.columns.intervals import DAY, DAYS_IN_MONTH, interval_array, interval_parts
from tql.storage.columns.types import FLOAT64, INT64, INTERVAL, TEXT, Array
from tql.storage.errors import BindError

_TOO_LONG = "is too long for an interval"


def interval_of(count: Expr, unit: str) -> Expr:
    """So many units. A fraction counts for seconds and milliseconds, and is otherwise cut off, as in DuckDB."""
    unit = part_named(unit)
    if unit not in MONTHS_IN | DAYS_IN | MICROSECONDS_IN:
        raise BindError(f"an interval cannot be counted in {unit}")
    count = cast(count, FLOAT64) if count.dtype == TEXT or count.dtype.kind == "decimal" else count
    require_numbers(count)
    count = cast(count, FLOAT64 if count.dtype.kind == "float" else INT64)
    return of_arrays("interval", _counted, INTERVAL, count, options=(unit,), fault=f"{{0}} {unit}s {_TOO_LONG}")


def _counted(counts: Array, unit: str) -> tuple[Array, Array]:
    failed = np.zeros(counts.shape, bool)
    if counts.dtype.kind == "f":
        if unit in ("second", "millisecond"):
            counts, unit = np.rint(counts * MICROSECONDS_IN[unit]), "microsecond"
        failed = ~(np.abs(counts) < 2.0**63)
    parts, overflowed = zip(
        *(checked_mul(counts.astype(np.int64), each.get(unit, 0)) for each in (MONTHS_IN, DAYS_IN, MICROSECONDS_IN)),
        strict=True,
    )
    values, too_long = interval_array(*parts)
    return values, failed | too_long | np.any(overflowed, axis=0)


def _register(name: str, unit: str) -> None:
    def build(count: Expr) -> Expr:
        return interval_of(count, unit)

    build.__doc__ = f"An interval of so many {name[3:].lower()}."
    function(name, example=f"{name}(id + 1)")(build)


for _unit in (*MONTHS_IN, *DAYS_IN, *MICROSECONDS_IN):
    _register("TO_" + {"century": "centuries", "millennium": "millennia"}.get(_unit, f"{_unit}s").upper(), _unit)


def span_of(interval: Expr) -> Expr:
    """The length in microseconds, with 30 days to a month. Intervals are compared by it."""
    return of_arrays("span", _spans, INT64, interval)


def _spans(intervals: Array) -> Array:
    return intervals["span"].copy()


def combine(operator: str, left: Expr, right: Expr) -> Expr:
    """+ or -, part by part."""
    fault = f"{{0}} {operator} {{1}} {_TOO_LONG}"
    return of_arrays(operator, _combined, INTERVAL, left, right, options=(operator,), fault=fault)


def _combined(a: Array, b: Array, operator: str) -> tuple[Array, Array]:
    step = checked_add if operator == "+" else checked_sub
    (months, _), (days, _), (microseconds, overflowed) = map(step, interval_parts(a), interval_parts(b))
    values, too_long = interval_array(months, days, microseconds)
    return values, too_long | overflowed


def scale(operator: str, interval: Expr, number: Expr) -> Expr:
    """* or / by a number."""
    fault = f"{{0}} {operator} {{1}} is undefined, or {_TOO_LONG}"
    if operator == "*" and number.dtype.is_integer:
        return of_arrays(operator, _repeated, INTERVAL, interval, cast(number, INT64), fault=fault)
    return of_arrays(operator, _scaled, INTERVAL, interval, cast(number, FLOAT64), options=(operator,), fault=fault)


def _repeated(intervals: Array, counts: Array) -> tuple[Array, Array]:
    parts, overflowed = zip(*(checked_mul(part, counts) for part in interval_parts(intervals)), strict=True)
    values, too_long = interval_array(*parts)
    return values, too_long | np.any(overflowed, axis=0)


def _scaled(intervals: Array, numbers: Array, operator: str) -> tuple[Array, Array]:
    """A fraction of a month spills into days, and one of a day into time. The roundings are PostgreSQL's."""
    months, days, microseconds = (
        part * numbers if operator == "*" else part / numbers for part in interval_parts(intervals)
    )
    spilled_days = _to_six_places(months % np.copysign(1, months) * DAYS_IN_MONTH)
    seconds = _to_six_places((days - np.trunc(days) + spilled_days - np.trunc(spilled_days)) * (DAY // 10**6))
    whole_days = np.trunc(seconds / (DAY // 10**6))
    parts = (
        np.trunc(months),
        np.trunc(days) + np.trunc(spilled_days) + whole_days,
        np.rint(microseconds + (seconds - whole_days * (DAY // 10**6)) * 10**6),
    )
    values, too_long = interval_array(*(part.astype(np.int64) for part in parts))
    return values, too_long | ~np.all(np.abs(parts) < 2.0**63, axis=0)


def _to_six_places(x: Any) -> Any:
    return np.rint(x * 1e6) / 1e6
