"""Random aggregates and window functions, none of which depends on the order in which rows arrive."""

from dataclasses import replace

from tests.random_queries.nodes import BOOL, DECIMAL, DOUBLE, INT, ROUGH, TEXT, Scope, like, listed, optional, sql
from tests.random_queries.scalars import narrow, within

_MOST_ROWS = 100_000
_SPREADS = ("STDDEV_SAMP", "STDDEV_POP", "VAR_SAMP", "VAR_POP")
_EXCLUSIONS = ("CURRENT ROW", "GROUP", "TIES", "NO OTHERS")


def aggregate(expressions, scope, type, over=None):
    """Its arguments name no outer column alone, which would make it an aggregate of the outer query."""
    inner = replace(scope, outer=[], nesting=scope.nesting if expressions.chance(0.15) else 0)
    call, facts = _call(expressions, inner, type, is_window=over is not None)
    condition = ""
    if expressions.chance(0.15):
        is_linked = scope.outer and scope.columns and expressions.chance(0.5)
        test = expressions.link(scope.columns, scope.outer) if is_linked else expressions.condition(inner, 1)
        if not is_linked or any(part in scope.columns for part in test.walk()):
            condition = optional(" FILTER (WHERE {})", test)
    return sql("{}{}{}", call, condition, over or "", **facts)


def _call(expressions, scope, type, is_window):
    random, chance = expressions.random, expressions.chance
    distinct = optional("DISTINCT ") if chance(0.2) else ""

    def argument(type):
        return expressions.of(type, scope, random.choice((0, 0, 1)))

    def call(names, value, **facts):
        return sql(random.choice(names.split()) + "({}{})", distinct, value), like(value) | facts

    if type == ROUGH:
        return _rough_call(expressions, scope, argument, distinct), {"type": ROUGH}
    value = argument(type)
    if type == INT and chance(0.4):
        if chance(0.5):
            return sql("COUNT(*)"), {"type": INT, "bound": _MOST_ROWS}
        return call("COUNT", argument(expressions.any_type()), type=INT, bound=_MOST_ROWS, scale=0)
    if type in (INT, DECIMAL) and chance(0.55):
        return call("SUM", value, bound=value.bound * _MOST_ROWS)
    if type == INT and chance(0.15):
        return call("BIT_AND BIT_OR BIT_XOR", value, bound=2 * value.bound + 1)
    if type == DOUBLE and chance(0.5):
        stored = [column for column in scope.columns if column.table and column.type == DOUBLE]
        if stored and chance(0.6):
            return call("SUM SUM AVG", random.choice(stored))
        return call("AVG MEDIAN", within(argument(INT), 1000), type=DOUBLE) if chance(0.5) else call("MAX", value)
    if type == BOOL and chance(0.7):
        return call("BOOL_AND BOOL_OR", value)
    if type == TEXT and chance(0.4) and not is_window:
        return sql("STRING_AGG({}{}, '|' ORDER BY {})", distinct, value, expressions.sort_key(_keyed(value))), like(
            value
        )
    if chance(0.15) and scope.columns and not is_window:
        keys = listed(map(expressions.sort_key, (random.choice(scope.columns), _keyed(value))))
        return sql(random.choice(("FIRST", "LAST", "ANY_VALUE")) + "({} ORDER BY {})", value, keys), like(value)
    if chance(0.15) and value.table:
        key = next((c for c in scope.columns if c.table == value.table and c.text().endswith("_id")), value)
        return sql(random.choice(("ARG_MIN", "ARG_MAX")) + "({}, {})", value, key), like(value)
    if chance(0.1):
        return sql(f"QUANTILE_DISC({{}}, {random.choice((0, 0.25, 0.5, 0.9, 1))})", value), like(value)
    return call("MIN MAX", value)


def _keyed(value):
    """A bare literal is no sort key."""
    return value if len(value.parts) > 1 or value.table else sql("COALESCE({})", value, **like(value))


def _rough_call(expressions, scope, argument, distinct):
    random = expressions.random

    def modest():
        """Large terms that cancel would leave nothing but rounding."""
        if expressions.chance(0.4):
            return within(argument(INT), 1000)
        if expressions.chance(0.4):
            return sql("TRY_CAST({} AS DECIMAL(5,2))", argument(DECIMAL))
        return sql("CASE WHEN ABS({}) < 1000 THEN {} END", *[argument(DOUBLE)] * 2)

    form = random.randrange(6)
    if form == 0:
        return sql("AVG({}{})", distinct, random.choice((argument(INT), narrow(argument(DECIMAL)))))
    if form == 1:
        return sql(random.choice(("COVAR_POP", "COVAR_SAMP")) + "({}, {})", modest(), modest())
    if form == 2:
        return sql(f"QUANTILE_CONT(CAST({{}} AS DOUBLE), {random.choice((0, 0.25, 0.5, 0.9, 1))})", modest())
    return sql(random.choice(("AVG", *_SPREADS)) + "({}{})", distinct, modest())


class Windows:
    """The window functions of one SELECT. Rows that agree on `identity` agree on everything."""

    def __init__(self, expressions, scope, identity, is_unique):
        self._expressions, self._scope = expressions, replace(scope, nesting=0)
        self._identity, self._is_unique = identity, is_unique
        self._may_tell_rows_apart = bool(identity)

    def __call__(self, type):
        expressions, random = self._expressions, self._expressions.random
        is_total = self._may_tell_rows_apart and expressions.chance(0.55)
        if is_total:
            # Two functions could each put a pair of equal rows in another order.
            self._may_tell_rows_apart = self._is_unique
        order = self._keys(random.choice((0, 1, 1, 2)))
        order = [*(optional("{}", expressions.sort_key(key)) for key in order)]
        order += map(expressions.sort_key, self._identity if is_total else ())
        if type == INT and expressions.chance(0.45):
            name = random.choice(
                ("ROW_NUMBER()", "ROW_NUMBER()", "NTILE(3)") if is_total else ("RANK()", "DENSE_RANK()")
            )
            return sql(name + "{}", self._over(order, ""), type=INT, bound=_MOST_ROWS)
        if type == DOUBLE and expressions.chance(0.25):
            return sql(random.choice(("PERCENT_RANK()", "CUME_DIST()")) + "{}", self._over(order, ""), type=DOUBLE)
        if is_total and type != ROUGH and expressions.chance(0.5):
            return self._navigation(type, order)
        if is_total:
            frame = self._frame("ROWS")
        elif expressions.chance(0.3):
            key = expressions.of(random.choice((INT, INT, DOUBLE, DECIMAL)), self._scope, 0)
            order = [expressions.sort_key(_keyed(within(key, 2**30) if key.type == INT else key))]
            frame = self._frame("RANGE")
        else:
            frame = self._frame(random.choice(("GROUPS", "peers"))) if order and expressions.chance(0.5) else ""
        return aggregate(expressions, self._scope, type, self._over(order, frame))

    def _keys(self, count):
        columns = self._scope.columns + self._scope.private
        if self._scope.makers and self._expressions.chance(0.5):
            return [self._scope.makers[0](self._expressions.any_type()) for _ in range(count)]
        return [self._expressions.on_column(Scope(columns)) for _ in range(count if columns else 0)]

    def _over(self, order, frame):
        keys = self._keys(self._expressions.random.choice((0, 0, 1, 1, 2)))
        partition = optional("PARTITION BY {}", listed(keys)) if keys else ""
        return sql(" OVER ({})", listed([partition, sql("ORDER BY {}", listed(order)) if order else "", frame], " "))

    def _navigation(self, type, order):
        expressions, random = self._expressions, self._expressions.random
        value, default = expressions.of(type, self._scope, 1), expressions.leaf(type, self._scope)
        nulls = optional(" IGNORE NULLS") if expressions.chance(0.2) else ""
        if expressions.chance(0.5):
            offset = str(random.choice((0, 1, 2, 3, -1)))
            # The default is cast to the value's type, which may be narrower.
            arguments = [value, offset, default][: random.randint(1, 2 if type in (INT, DECIMAL) else 3)]
            if type == INT and len(arguments) == 2:
                arguments.append("0")
            call, frame = sql(random.choice(("LAG", "LEAD")) + "({}{})", listed(arguments), nulls), ""
        else:
            template = random.choice(("FIRST_VALUE({}{})", "LAST_VALUE({}{})", "NTH_VALUE({}, 2{})"))
            call, frame = sql(template, value, nulls), self._frame("ROWS")
        return sql("{}{}", call, self._over(order, frame), **like(value, default))

    def _frame(self, unit):
        random = self._expressions.random
        steps = [] if unit == "peers" else [random.choice((0, 1, 1, 2, 5)) for _ in range(4)]
        edges = [
            "UNBOUNDED PRECEDING",
            *(f"{step} PRECEDING" for step in steps[:2]),
            "CURRENT ROW",
            *(f"{step} FOLLOWING" for step in steps[2:]),
            "UNBOUNDED FOLLOWING",
        ]
        start = random.randrange(len(edges) - 1)
        end = random.randrange(max(start, 1), len(edges))
        exclusion = optional(f" EXCLUDE {random.choice(_EXCLUSIONS)}") if self._expressions.chance(0.2) else ""
        return optional(f"{unit.replace('peers', 'RANGE')} BETWEEN {edges[start]} AND {edges[end]}{{}}", exclusion)
