"""Random calls of aggregates and window functions, and a table with NULLs, NaNs and ties to run them on."""

import math
import random
from datetime import date, datetime, timedelta
from decimal import Decimal

import pyarrow as pa

VALUES = {
    "part": (pa.int8(), [0, 1, 2]),
    "word": (pa.string(), ["", "a", "b", "B", "ab", "é"]),
    "small": (pa.int32(), range(-4, 9)),
    "huge": (pa.int64(), [-(2**63), 2**63 - 1, 2**62, -7, 0, 3]),
    "unsigned": (pa.uint64(), [2**64 - 1, 2**63, 0, 5]),
    "mild": (pa.float64(), [step / 4 for step in range(-9, 9)]),
    "wild": (pa.float64(), [math.nan, math.inf, -math.inf, -0.0, 0.0, 1.5, -2.0, 3.0, 4.25, 7.0, 8.0, 9.0]),
    "price": (pa.decimal128(15, 2), [Decimal(cents) / 100 for cents in (-1234, -1, 0, 5, 250, 10**14)]),
    "debt": (pa.decimal128(38, 4), [Decimal(text) for text in ("-1e30", "0.0001", "-3.5", "7e25", "12")]),
    "flag": (pa.bool_(), [False, True]),
    "due": (pa.date32(), [date(2024, 1, 28) + timedelta(days) for days in (0, 1, 2, 5, 32, 33)]),
    "seen": (pa.timestamp("us"), [datetime(2024, 1, 1) + timedelta(hours=hours) for hours in (0, 1, 3, 24, 50)]),
    "wait": (
        pa.month_day_nano_interval(),
        [(0, 0, 0), (1, 1, 0), (0, 29, 0), (0, -2, 0), (0, 1, 5000), (0, 0, 10**14)],
    ),
}
ANY = list(VALUES)
SUMMED = ["small", "huge", "unsigned", "mild", "wild", "price", "debt"]
MODEST = ["small", "mild", "part"]
ORDERLESS = [
    ("COUNT", ["*"]),
    ("COUNT", ANY),
    ("SUM", SUMMED),
    ("AVG", [*SUMMED, "seen"]),
    ("MIN", ANY),
    ("MAX", ANY),
    ("PRODUCT", MODEST),
    ("COUNT_IF", ["flag"]),
    *((name, ["flag"]) for name in ("BOOL_AND", "BOOL_OR")),
    *((name, ["small", "huge", "unsigned"]) for name in ("BIT_AND", "BIT_OR", "BIT_XOR")),
    *((name, MODEST) for name in ("STDDEV_SAMP", "STDDEV_POP", "VARIANCE", "VAR_POP")),
    *((name, MODEST, MODEST) for name in ("COVAR_POP", "COVAR_SAMP", "CORR", "REGR_SLOPE", "REGR_INTERCEPT")),
    *((name, MODEST, MODEST) for name in ("REGR_R2", "REGR_COUNT", "REGR_AVGX", "REGR_AVGY")),
    *((name, MODEST, MODEST) for name in ("REGR_SXX", "REGR_SYY", "REGR_SXY")),
    ("MEDIAN", [*MODEST, "wild", "price", "word", "due", "seen", "wait", "flag", "huge"]),
    ("QUANTILE_CONT", [*MODEST, "price", "due", "seen", "wait"], ["0", "0.25", "0.3", "1", "[0.1, 0.5]"]),
    ("QUANTILE_DISC", ANY, ["0", "0.25", "0.3", "-0.3", "1", "[0.1, 0.5]"]),
]
ORDERED = [
    *((name, ANY) for name in ("FIRST", "LAST", "ANY_VALUE", "MODE")),
    *((name, ANY, ["small", "word", "mild", "due"]) for name in ("ARG_MAX", "ARG_MIN")),
    ("STRING_AGG", ["word", "small"], ["'-'", "''"]),
    ("ARRAY_AGG", ["id", "COALESCE(word, 'none')"]),
]
RANKINGS = [("RANK",), ("DENSE_RANK",), ("PERCENT_RANK",), ("CUME_DIST",)]
BY_PLACE = [
    ("ROW_NUMBER",),
    ("NTILE", ["1", "3", "100", "part + 1"]),
    *((name, ANY) for name in ("LAG", "LEAD")),
    *((name, ["small", "mild"], ["0", "2", "-1", "small"], ["NULL", "7", "id"]) for name in ("LAG", "LEAD")),
]
IN_FRAME = [("FIRST_VALUE", ANY), ("LAST_VALUE", ANY), ("NTH_VALUE", ANY, ["1", "3", "0", "part"])]
RANGE_OFFSETS = {
    "small": ["0", "1", "3", "1.5", "id % 3"],
    "mild": ["0", "0.5", "2"],
    "wild": ["1", "2.5"],
    "price": ["0.05", "20"],
    "due": ["1", "INTERVAL 2 DAY", "INTERVAL 1 MONTH"],
    "seen": ["INTERVAL 2 HOUR", "INTERVAL 1 DAY"],
    "wait": ["INTERVAL 1 DAY", "INTERVAL 1 MONTH"],
    "debt": ["0.0001", "15.5"],
    "part": ["1", "200"],
}


def random_table(seed, rows):
    rng = random.Random(seed)
    columns = {
        name: pa.array([None if rng.random() < 0.2 else rng.choice(values) for _ in range(rows)], arrow_type)
        for name, (arrow_type, values) in VALUES.items()
    }
    return pa.table({"id": pa.array(range(rows), pa.int64()), **columns})


class CallMaker:
    """Where ties would leave DuckDB's answer open, the order ends with `id`."""

    def __init__(self, seed):
        self.rng = random.Random(seed)

    def _sometimes(self, text, share=0.3):
        return text if self.rng.random() < share else ""

    def _arguments(self, choices):
        return ", ".join(self.rng.choice(each) for each in choices)

    def _key(self, column):
        return column + self._sometimes(" DESC", 0.5) + self._sometimes(" NULLS FIRST")

    def _order(self, is_total):
        keys = [self._key(column) for column in self.rng.sample(ANY, self.rng.randrange(3))]
        return ", ".join(keys + ["id"] * is_total)

    def aggregate(self):
        is_ordered = self.rng.random() < 0.3
        name, *choices = self.rng.choice(ORDERED if is_ordered else ORDERLESS)
        inside = self._arguments(choices)
        if is_ordered and len(choices) == 1 and self.rng.random() < 0.3:
            inside = f"DISTINCT {inside} ORDER BY {self._key(inside)}"
        elif is_ordered:
            inside += f" ORDER BY {self._order(is_total=True)}"
        elif inside != "*":
            inside = self._sometimes("DISTINCT ") + inside
        return f"{name}({inside})" + self._sometimes(f" FILTER (WHERE {self.rng.choice(['flag', 'small > 5'])})")

    def grouped_query(self):
        keys = ", ".join(
            self.rng.sample(["part", "word", "flag", "huge", "wait", "wild", "debt"], self.rng.randrange(3))
        )
        clauses = self._sometimes(" WHERE mild > 0") + (keys and f" GROUP BY {keys} ORDER BY {keys}")
        return f"SELECT {self.aggregate()} AS a, {self.aggregate()} AS b FROM t{clauses}"

    def _frame(self, unit, offsets):
        bounds = ["UNBOUNDED PRECEDING", "{} PRECEDING", "CURRENT ROW", "{} FOLLOWING", "UNBOUNDED FOLLOWING"]
        places = [0, 1, 2, 3, 4] if offsets else [0, 2, 4]
        start = self.rng.choice(places[:-1])
        end = self.rng.choice([place for place in places[1:] if place >= start])
        edges = (bounds[place].format(self.rng.choice(offsets or [""])) for place in (start, end))
        exclusion = self._sometimes(f" EXCLUDE {self.rng.choice(['CURRENT ROW', 'GROUP', 'TIES'])}")
        return f" {unit} BETWEEN {' AND '.join(edges)}{exclusion}"

    def window_query(self):
        kind = self.rng.choice([RANKINGS, BY_PLACE, IN_FRAME, IN_FRAME, *[None] * 8])
        unit = self.rng.choice(["ROWS", "ROWS", "GROUPS", "RANGE", "RANGE", ""])
        if kind:
            name, *choices = self.rng.choice(kind)
            ignoring = self._sometimes(" IGNORE NULLS") if choices and name != "NTILE" else ""
            call = f"{name}({self._arguments(choices)}{ignoring})"
        else:
            call = self.aggregate()
        is_total = unit == "ROWS" or kind in (BY_PLACE, IN_FRAME)
        order, offsets = self._order(is_total), ["0", "1", "2", "7", "id % 4"]
        if unit == "RANGE":
            column = "id" if is_total else self.rng.choice(list(RANGE_OFFSETS))
            order, offsets = self._key(column), RANGE_OFFSETS.get(column, offsets)
        partition = ", ".join(self.rng.sample(["part", "flag", "wild", "word"], self.rng.choice([0, 1, 1, 2])))
        window = (partition and f"PARTITION BY {partition}") + (order and f" ORDER BY {order}")
        frame = self._frame(unit, offsets if order else []) if unit and kind not in (RANKINGS, BY_PLACE) else ""
        return f"SELECT {call} OVER ({window}{frame}) AS a FROM t ORDER BY id"


def same(ours, theirs):
    if isinstance(ours, list | tuple) and isinstance(theirs, list | tuple):
        return len(ours) == len(theirs) and all(map(same, ours, theirs))
    if isinstance(ours, float) and isinstance(theirs, float):
        return math.isclose(ours, theirs, rel_tol=1e-9, abs_tol=1e-9) or (math.isnan(ours) and math.isnan(theirs))
    if type(ours) is int and isinstance(theirs, Decimal):  # Arrow's form of DuckDB's 128-bit integers
        return ours == theirs
    return type(ours) is type(theirs) and ours == theirs


def rows_of(table):
    return list(zip(*(column.to_pylist() for column in table.columns), strict=True))
