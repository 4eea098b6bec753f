"""Random scalar tables and queries. Text between « and » is for DuckDB alone, whose small integers do not widen."""

import math
import random
import re

import pyarrow as pa

NAN, INF = math.nan, math.inf
WORDS = ["", "a", "A", "ab", "abc", "a%c", "a_c", "a\\c", "b", "dog", "Dog", "é", "É", "日本", "it's", "a\nc", "z" * 70]
COLUMNS = {
    "tiny": (pa.int8(), [-128, -3, -1, 0, 1, 2, 7, 127]),
    "byte": (pa.uint8(), [0, 1, 2, 3, 200, 255]),
    "medium": (pa.int32(), [-(2**31), -70000, -5, 0, 1, 3, 70000, 2**31 - 1]),
    "narrow": (pa.int64(), list(range(-9, 10))),
    "huge": (pa.int64(), [-(2**63), -(2**63) + 1, -(2**53) - 1, -1, 0, 1, 2**53 + 1, 2**63 - 2, 2**63 - 1]),
    "unsigned": (pa.uint64(), [0, 1, 5, 2**63 - 1, 2**63, 2**63 + 1, 2**64 - 1]),
    "single": (pa.float32(), [-INF, -2.5, -0.0, 0.0, 0.1, 0.5, 1.0, 3.0, 1024.0, INF, NAN]),
    "wild": (pa.float64(), [-INF, -1e300, -1.5, -0.0, 0.0, 5e-324, 0.1, 2.5, 3.0, 2.0**63, 1e300, INF, NAN]),
    "tame": (pa.float64(), [quarter / 4 for quarter in range(-12, 13)]),
    "flag": (pa.bool_(), [False, True]),
    "word": (pa.string(), WORDS),
    "digits": (pa.string(), ["0", "1", "-7", " 12 ", "2.5", "1e2", "+3"]),
}
INTEGERS = ["-9223372036854775807", "-129", "-1", "0", "1", "2", "3", "7", "200", "256", "70000", "9223372036854775807"]
UNSIGNED = ["9223372036854775808", "18446744073709551615"]
FLOATS = ["-2.5e0", "0e0", "1e-1", "5e-1", "3e0", "1e300", "'nan'::DOUBLE", "'inf'::DOUBLE", "'-inf'::DOUBLE"]
PATTERNS = ["%", "_", "a%", "%c", "a_c", "a\\c", "%o%", "__", "", "é", "%.%", "D%"]
COMPARISONS = ["=", "!=", "<>", "<", "<=", ">", ">="]


def random_table(seed, rows, is_sorted=False):
    """Sorted columns give each chunk a narrow range of values, so that blocks are skipped."""
    rng = random.Random(seed)
    columns = {"id": pa.array(range(rows), pa.int64())}
    for name, (arrow_type, pool) in COLUMNS.items():
        choices = [*(sorted(pool) if arrow_type == pa.string() else pool), None, None]
        picks = [rng.randrange(len(choices)) for _ in range(rows)]
        columns[name] = pa.array([choices[pick] for pick in (sorted(picks) if is_sorted else picks)], arrow_type)
    return pa.table(columns)


def for_tql(query):
    return re.sub("«[^»]*»", "", query)


def for_duckdb(query):
    return re.sub("[«»]", "", query)


def quoted(text):
    return "'" + text.replace("'", "''") + "'"


class QueryMaker:
    def __init__(self, seed):
        self.rng = random.Random(seed)

    def pick(self, *choices):
        return self.rng.choice(choices)

    def value(self, kind, depth):
        """An expression of the kind "integer", "double", "text" or "truth"."""
        if depth and self.rng.random() < 0.2:
            return self._conditional(kind, depth - 1)
        return getattr(self, f"_{kind}")(depth if self.rng.random() < 0.8 else 0)

    def any_value(self, depth):
        return self.value(self.pick("integer", "double", "text", "truth"), depth)

    def _conditional(self, kind, depth):
        a, b, c = (self.value(kind, depth) for _ in range(3))
        return self.pick(
            f"CASE WHEN {self.value('truth', depth)} THEN {a} ELSE {b} END",
            f"CASE WHEN {self.value('truth', depth)} THEN {a} WHEN {self.value('truth', 0)} THEN {b} END",
            f"CASE {self.value('integer', 0)} WHEN 1 THEN {a} WHEN narrow THEN NULL ELSE {b} END",
            f"COALESCE({a}, {b}, {c})",
            f"COALESCE(NULL, {a})",
            f"NULLIF({a}, {b})",
        )

    def _integer(self, depth):
        if not depth:
            return self.pick("tiny", "byte", "medium", "narrow", "narrow", "id", "huge", f"({self.pick(*INTEGERS)})")
        a, b = (f"{self.value('integer', depth - 1)}«::BIGINT»" for _ in range(2))
        return self.pick(
            f"({a} {self.pick('+', '-', '*')} {b})",
            f"({a} {self.pick('+', '-', '*')} {b})",
            f"({a} {self.pick('//', '%')} {self.pick(b, f'NULLIF({b}, 0)', f'NULLIF({b}, 0)', '3', '-1')})",
            f"(-{a})",
            f"ABS({a})",
            f"CAST({self.pick('tame', 'digits', 'flag', self.value('double', depth - 1))} AS BIGINT)",
            f"CAST({a} AS {self.pick('INTEGER', 'SMALLINT', 'UTINYINT', 'BIGINT')})",
            f"LENGTH({self.value('text', depth - 1)})",
        )

    def _double(self, depth):
        if not depth:
            return self.pick("single", "wild", "tame", "tame", f"({self.pick(*FLOATS)})")
        a, b = self.value("double", depth - 1), self.value(self.pick("double", "integer"), depth - 1)
        return self.pick(
            f"({a} {self.pick('+', '-', '*', '/', '%')} {b})",
            f"({b} {self.pick('+', '-', '*', '/')} {a})",
            f"({self.value('integer', depth - 1)} / {b})",
            f"{self.pick('ABS', 'FLOOR', 'CEIL', 'ROUND', '-')}({a})",
            f"ROUND({a}, {self.pick(1, 2, -1)})",
            f"SQRT(ABS({a}))",
            f"CAST({self.pick(b, 'digits', 'unsigned', 'flag')} AS {self.pick('DOUBLE', 'FLOAT')})",
        )

    def _text(self, depth):
        if not depth:
            return self.pick("word", "word", "digits", quoted(self.pick(*WORDS)))
        a, b = self.value("text", depth - 1), self.value("text", depth - 1)
        return self.pick(
            f"({a} || {self.pick(b, 'narrow', 'NULL')})",
            f"{self.pick('LOWER', 'UPPER')}({a})",
            f"CAST({self.pick('unsigned', 'single', 'wild', 'flag', self.value('integer', depth - 1))} AS VARCHAR)",
        )

    def _truth(self, depth):
        if not depth:
            return self.pick("flag", *[self.column_test()] * 5)
        a, b, c = (self.value("truth", depth - 1) for _ in range(3))
        kinds = self.pick(*[(kind, kind) for kind in ("integer", "double", "text", "truth")], ("integer", "double"))
        x, y, z = (self.value(self.pick(*kinds), depth - 1) for _ in range(3))
        negated, text = self.pick("", "NOT "), self.value("text", depth - 1)
        return self.pick(
            f"({a} AND {b})",
            f"({a} OR {b})",
            f"({a} OR {self.pick(b, 'NULL', 'FALSE')} AND NOT {c})",
            f"(NOT {a})",
            f"({x} {self.pick(*COMPARISONS)} {self.pick(y, y, y, 'NULL')})",
            f"(unsigned {self.pick(*COMPARISONS)} {self.value('integer', depth - 1)})",
            f"({x} IS {negated}NULL)",
            f"({a} IS {negated}{self.pick('TRUE', 'FALSE')})",
            f"({x} {negated}BETWEEN {y} AND {z})" if len(set(kinds)) == 1 else a,
            f"({x} {negated}IN ({y}, {self.pick(z, 'NULL')}))" if len(set(kinds)) == 1 else b,
            f"({text} {negated}{self.pick('LIKE', 'ILIKE')} {self.pick(quoted(self.pick(*PATTERNS)), 'word')})",
            f"CONTAINS({text}, {self.value('text', 0)})",
        )

    def column_test(self):
        """A column against literals, which is what block statistics can answer."""
        column = self.pick("id", *(name for name in COLUMNS if name != "flag"))
        if column in ("word", "digits"):
            pool = [quoted(word) for word in [*WORDS, "1", "z" * 64, "z" * 71]]
        elif column in ("single", "wild", "tame"):
            pool = self.pick(FLOATS, ["0.1", "0.5", "-2.5", "3", "0", "1024"])
        else:
            pool = self.pick(INTEGERS, INTEGERS + UNSIGNED, ["0.5", "-1.0", "2.0", "199.9"])
        a, b, negated = self.pick(*pool), self.pick(*pool), self.pick("", "NOT ")
        many = [*self.rng.choices(self.rng.sample(pool, 3), k=self.pick(2, 20)), *self.pick([], [], ["NULL"])]
        return self.pick(
            f"({column} {self.pick(*COMPARISONS)} {a})",
            f"({column} {self.pick(*COMPARISONS)} {a})",
            f"({a} {self.pick(*COMPARISONS)} {column})",
            f"({column} {negated}BETWEEN {a} AND {b})",
            f"({column} {negated}IN ({', '.join(many)}))",
            f"({column} IS {negated}NULL)",
        )

    def skippable(self, depth):
        if not depth:
            return self.pick("flag", *[self.column_test()] * 8)
        a, b = self.skippable(depth - 1), self.skippable(depth - 1)
        return self.pick(a, f"(NOT {a})", f"({a} AND {b})", f"({a} OR {b})")

    def aggregate(self):
        # Floats are summed only where no order of the terms can round differently.
        summable = self.pick("tame", "single * 0 + tame", "huge", "unsigned", "byte", self.value("integer", 1))
        return self.pick(
            "COUNT(*)",
            f"COUNT({self.any_value(1)})",
            f"SUM({self.pick(summable, summable, 'flag')})",
            f"AVG({summable})",
            f"{self.pick('MIN', 'MAX')}({self.pick('unsigned', *[self.any_value(1)] * 4)})",
            f"STDDEV({self.pick('tame', 'narrow', 'medium')})",
            "SUM(narrow) * 2 - COUNT(tiny)",
            f"SUM({self.pick('huge', 'unsigned')}) {self.pick(*COMPARISONS)} {self.pick('0', 'SUM(huge)', *UNSIGNED)}",
            f"MIN(word) {self.pick('=', '||', 'LIKE')} NULL",
        )

    def _where(self):
        return self.pick("", f" WHERE {self.value('truth', 2)}", f" WHERE {self.skippable(2)}")

    def _order(self, keys):
        ways = (self.pick("", " ASC", " DESC") + self.pick("", "", " NULLS FIRST", " NULLS LAST") for _ in keys)
        limit = self.pick("", "", " LIMIT 0", " LIMIT 1", " LIMIT 7", " LIMIT 5 OFFSET 3", " OFFSET 2", " LIMIT 1000")
        return " ORDER BY " + ", ".join(f"{key}{way}" for key, way in zip(keys, ways, strict=True)), limit

    def _key(self):
        """Never a bare literal, which would be taken for a column's number."""
        key = self.pick(self.pick(*COLUMNS), self.any_value(1))
        return key if re.search("|".join(COLUMNS), key) else "narrow"

    def projection(self):
        return f"SELECT {self.any_value(3)} AS a, {self.any_value(2)} AS b FROM t{self._where()}« ORDER BY id»"

    def filtering(self):
        return f"SELECT id FROM t WHERE {self.skippable(self.pick(0, 1, 2, 3))}« ORDER BY id»"

    def sorting(self):
        order, limit = self._order([self._key() for _ in range(self.pick(1, 2, 3))])
        return f"SELECT id FROM t{self._where()}{order}«, id»{limit}"

    def totals(self):
        return f"SELECT {', '.join(self.aggregate() for _ in range(self.pick(1, 3)))} FROM t{self._where()}"

    def grouping(self):
        keys = [self._key() for _ in range(self.pick(1, 1, 2))]
        numbers = [str(number + 1) for number in range(len(keys))]
        order, limit = self._order([*self.pick([], ["COUNT(*)"], ["SUM(huge)"], ["MAX(wild)"]), *numbers])
        having = self.pick("", "", " HAVING COUNT(*) > 2", " HAVING SUM(huge) < 0", " HAVING MAX(tame) >= 1")
        selected = ", ".join([*keys, self.aggregate(), self.aggregate()])
        return f"SELECT {selected} FROM t{self._where()} GROUP BY {', '.join(numbers)}{having}{order}{limit}"

    def distinct(self):
        order, limit = self._order(["1", "2"])
        return f"SELECT DISTINCT {self._key()}, {self._key()} FROM t{self._where()}{order}{limit}"

    def query(self):
        kinds = (self.projection, self.projection, self.filtering, self.sorting, self.totals, self.grouping)
        return self.pick(*kinds, self.distinct)()
