"""Whether TQL's answer is right.

Where both engines give rows, the rows are equal: in order under ORDER BY, and floats to nine digits.

SQL leaves open on which rows an operation is evaluated, so one engine may meet an overflow that the other never does.
Most queries are built so that nothing can fail on any row, and there every error of TQL's is a mismatch. The others
have marked operations on stored columns. For those:

- TQL may fail alone only if DuckDB shows that such an operation does fail on some rows of its tables.
- TQL may answer alone only with the rows that DuckDB gives when those operations are wrapped in TRY.

Where DuckDB's answer changes with its optimizer off, TQL must give one of the two.
"""

import enum
import functools
import math
from decimal import Decimal


class Outcome(enum.Enum):
    SAME_ROWS = "the same rows"
    BOTH_FAIL = "both fail on a value"
    ONLY_TQL_FAILS = "only TQL meets a value that does fail"
    ONLY_DUCKDB_FAILS = "only DuckDB meets a value that fails"
    DUCKDB_INCONSISTENT = "the same as DuckDB without its optimizer, but not with it"
    NO_ORACLE = "DuckDB refuses or crashes"
    WRONG_ROWS = "MISMATCH: other rows"
    WRONG_FAILURE = "MISMATCH: TQL fails without cause"
    MISSED_FAILURE = "MISMATCH: TQL should fail"
    REFUSED = "MISMATCH: TQL refuses"
    CRASHED = "MISMATCH: an exception that is no tql.Error"

    @property
    def is_mismatch(self):
        return self.value.startswith("MISMATCH")


def _same_value(a, b):
    if isinstance(a, Decimal) and isinstance(b, float):  # DuckDB gives up on a remainder of more than 38 digits
        a = float(a)
    if isinstance(a, float) and isinstance(b, float):
        return math.isclose(a, b, rel_tol=1e-9, abs_tol=1e-9) or (math.isnan(a) and math.isnan(b))
    # Arrow has no integer of 128 bits, so a sum comes as a decimal.
    return a == b and (type(a) is type(b) or {type(a), type(b)} == {int, Decimal})


def _same_row(a, b):
    return len(a) == len(b) and all(map(_same_value, a, b))


def _sort_key(row):
    return [f"{float(value) + 0.0:.6g}" if isinstance(value, int | float | Decimal) else str(value) for value in row]


def same_rows(found, expected, is_ordered):
    if found is None or expected is None or len(found) != len(expected):
        return False
    if is_ordered:
        return all(map(_same_row, found, expected))
    unmatched = sorted(expected, key=_sort_key)
    for row in sorted(found, key=_sort_key):  # sorted only so that the match is near the front
        place = next((place for place, other in enumerate(unmatched) if _same_row(row, other)), None)
        if place is None:
            return False
        del unmatched[place]
    return True


class Judge:
    """Asks DuckDB about one query as little as it can, however many of TQL's answers it is shown."""

    def __init__(self, query, oracle):
        self.text, self._query, self._ask = query.node.text(), query, functools.cache(oracle.ask)
        self._fallible = [node for node in query.node.walk() if node.may_fail]
        self._is_ordered = query.is_ordered

    @property
    def expected(self):
        return self._ask(self.text)

    def outcome(self, found):
        if found.failure == "crash":
            return Outcome.CRASHED
        if self._agrees(found, self.expected):
            return Outcome.SAME_ROWS
        if self.expected.failure == "refusal":
            return Outcome.NO_ORACLE
        if found.failure == "refusal":
            return Outcome.REFUSED
        if found.failure:
            if self.expected.failure == "value":
                return Outcome.BOTH_FAIL
            return Outcome.ONLY_TQL_FAILS if any(map(self._does_fail, self._fallible)) else Outcome.WRONG_FAILURE
        if self.expected.failure == "value" and self._fallible:
            lenient = self._query.node.text(failures_as_null=True)
            if any(self._agrees(found, self._ask(lenient, optimize)) for optimize in (True, False)):
                return Outcome.ONLY_DUCKDB_FAILS
            if self._ask(lenient).failure in ("refusal", "crash"):
                return Outcome.NO_ORACLE
        unoptimized = self._ask(self.text, False)
        if self._agrees(found, unoptimized):
            return Outcome.DUCKDB_INCONSISTENT
        if self.expected.failure == "value":
            return Outcome.MISSED_FAILURE
        return Outcome.NO_ORACLE if self.expected.failure and unoptimized.failure else Outcome.WRONG_ROWS

    def _agrees(self, found, expected):
        return same_rows(found.rows, expected.rows, self._is_ordered)

    def _does_fail(self, operation):
        tables = ", ".join(sorted({node.table for node in operation.walk() if node.table}))
        return self._ask(f"SELECT {operation.text()}{tables and ' FROM '}{tables}", False).failure == "value"
