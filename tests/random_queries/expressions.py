"""Random expressions of a given type."""

from dataclasses import replace

from tests.random_queries import scalars
from tests.random_queries.nodes import BOOL, DATE, DECIMAL, DOUBLE, INT, TEXT, TIMESTAMP, Scope, like, listed, sql
from tests.random_queries.tables import KINDS, literal

_TYPE_WEIGHTS = {INT: 40, DOUBLE: 15, TEXT: 16, DECIMAL: 10, BOOL: 8, DATE: 8, TIMESTAMP: 3}
_LITERALS = {INT: "k k k i i big", DOUBLE: "f", DECIMAL: "m", TEXT: "s", BOOL: "p", DATE: "d", TIMESTAMP: "t"}
_COMPARISONS = ("=", "=", "<>", "<", "<=", ">", ">=")
_NULL_SAFE = ("IS DISTINCT FROM", "IS NOT DISTINCT FROM")
_COMPARABLE = {INT: (DOUBLE, DECIMAL), DOUBLE: (INT, DECIMAL), DECIMAL: (INT, DOUBLE), DATE: (TIMESTAMP,)}


class Expressions:
    def __init__(self, random, subquery):
        """`subquery` makes a query within a scope, with outputs of some types."""
        self.random, self._subquery = random, subquery
        self._may_fail = random.random() < 0.12

    def chance(self, share):
        return self.random.random() < share

    def any_type(self):
        return self.random.choices(list(_TYPE_WEIGHTS), list(_TYPE_WEIGHTS.values()))[0]

    def literal(self, type):
        kind = KINDS[self.random.choice(_LITERALS[type].split())]
        if self.chance(0.06):
            return sql(f"CAST(NULL AS {kind.declared})", **kind.facts)
        value = self.random.choice(kind.values)
        if type == DOUBLE and self.chance(0.2):
            value = self.random.choice((0.1, 1e308, -1e-300, 2.0**63, 2.0**53))
        if type == DECIMAL:
            # Beside a column that is no decimal, TQL reads a bare 0.1 as a float, on purpose.
            return sql(f"{literal(value)}::DECIMAL(9,2)", type=type, bound=int(abs(value)) + 1, scale=2)
        return sql(literal(value), type=type, bound=abs(value) if type == INT else 0)

    def leaf(self, type, scope):
        if scope.makers and self.chance(0.6):
            return self.random.choice(scope.makers)(type)
        columns = scope.outer if scope.outer and self.chance(0.25) else scope.columns + scope.private
        fitting = [column for column in columns if column.type == type]
        return self.random.choice(fitting) if fitting and self.chance(0.8) else self.literal(type)

    def of(self, type, scope, depth=2):
        if depth <= 0 or self.chance(0.3):
            return self.leaf(type, scope)
        random = self.random

        def operand(type):
            return self.of(type, scope, depth - 1)

        if self._may_fail and self.chance(0.25):
            stored = Scope([column for column in scope.columns + scope.outer if column.table])
            return scalars.fallible(random, type, lambda type: self.leaf(type, stored))
        if scope.nesting and self.chance(0.12):
            query = self._subquery(scope, [type], one_row=True)
            return sql("({})", query.node, **like(*query.outputs))
        if self.chance(0.12 if type == BOOL else 0.3):
            return self._conditional(type, scope, depth)
        if type == BOOL:
            return self.condition(scope, depth)
        if type == DECIMAL:
            return scalars.decimal_operation(random, operand)
        if type == INT and self.chance(0.7):
            return scalars.integer_operation(random, operand)
        return scalars.from_template(random, type, operand)

    def on_column(self, scope, type=None):
        """An expression that is no constant, and has no subquery."""
        fitting = [column for column in scope.columns if type in (None, column.type)]
        if type is None and self.chance(0.75):
            return self.random.choice(fitting)
        node = self.of(type or self.any_type(), Scope(scope.columns), 1)
        return (
            node if any(part in scope.columns for part in node.walk()) or not fitting else self.random.choice(fitting)
        )

    def _conditional(self, type, scope, depth):
        values = [self.of(type, scope, depth - 1) for _ in range(3)]
        a, b, c = values
        form = self.random.randrange(7)
        if form == 0:
            return sql("CASE WHEN {} THEN {} END", self.condition(scope, depth - 1), a, **like(a))
        if form == 1:
            return sql("IF({}, {}, {})", self.condition(scope, depth - 1), a, b, **like(a, b))
        if form == 2:
            first, second = self.condition(scope, depth - 1), self.condition(scope, 0)
            return sql("CASE WHEN {} THEN {} WHEN {} THEN {} ELSE {} END", first, a, second, b, c, **like(*values))
        if form == 3:
            subject = self.of(self.any_type(), scope, depth - 1)
            first, second = self.literal(subject.type), self.leaf(subject.type, scope)
            template = "CASE {} WHEN {} THEN {} WHEN {} THEN {} ELSE {} END"
            return sql(template, subject, first, a, second, b, c, **like(*values))
        if form == 4:
            return sql("NULLIF({}, {})", a, b, **like(a, b))
        name = self.random.choice(("COALESCE", "COALESCE", "GREATEST", "LEAST"))
        return sql(name + "({})", listed(values[: self.random.choice((2, 2, 3))]), **like(*values))

    def link(self, left, right):
        """A comparison of a column from each side: what joins and correlations are mostly made of."""
        for _ in range(20):
            a, b = self.random.choice(left), self.random.choice(right)
            if a.type == b.type or (b.type in _COMPARABLE.get(a.type, ()) and self.chance(0.1)):
                break
        else:
            b = self.literal(a.type)
        keys = [[column for column in side if column.text().endswith(".k")] for side in (left, right)]
        if all(keys) and self.chance(0.4):
            a, b = map(self.random.choice, keys)
        if self.chance(0.15):
            a = self.on_column(Scope([a]), a.type)
        operator = "=" if self.chance(0.5) else self.random.choice(_COMPARISONS + _NULL_SAFE)
        return sql(f"({{}} {operator} {{}})", *self.random.sample((a, b), 2), type=BOOL)

    def condition(self, scope, depth=2):
        random, negation = self.random, self.random.choice(("", "NOT "))
        if depth > 0 and self.chance(0.3):
            a, b = self.condition(scope, depth - 1), self.condition(scope, depth - 1)
            template = random.choice(("({} AND {})", "({} OR {})", "({} OR {})", "(NOT ({} AND {}))", "(NOT {} OR {})"))
            return sql(template, a, b, type=BOOL)
        if scope.nesting and self.chance(0.3):
            return self._on_subquery(scope, negation)
        type = random.choice(scope.columns).type if scope.columns and self.chance(0.7) else self.any_type()
        a, form = self.of(type, scope, depth - 1), random.random()
        if form < 0.12:
            return sql(f"({{}} IS {negation}NULL)", a, type=BOOL)
        if form < 0.2:
            low, high = self.leaf(type, scope), self.literal(type)
            return sql(f"({{}} {negation}BETWEEN {{}} AND {{}})", a, low, high, type=BOOL)
        if form < 0.3:
            items = [self.literal(type) for _ in range(random.choice((1, 2, 3, 7)))]
            items += [self.leaf(type, scope)] * self.chance(0.3) + ["NULL"] * self.chance(0.1)
            return sql(f"({{}} {negation}IN ({{}}))", a, listed(items), type=BOOL)
        if form < 0.42:
            return scalars.from_template(random, BOOL, lambda type: self.of(type, scope, depth - 1))
        if form < 0.46:
            return self.leaf(BOOL, scope)
        other = random.choice(_COMPARABLE.get(type, (type,))) if self.chance(0.15) else type
        b = self.literal(other) if self.chance(0.4) else self.of(other, scope, depth - 1)
        return sql(f"({{}} {random.choice(_COMPARISONS * 2 + _NULL_SAFE)} {{}})", a, b, type=BOOL)

    def _on_subquery(self, scope, negation):
        form = self.random.random()
        if form < 0.35:
            return sql(f"({negation}EXISTS ({{}}))", self._subquery(scope, [self.any_type()]).node, type=BOOL)
        a = self.of(self.any_type(), replace(scope, nesting=0), 1)
        if form < 0.65:
            return sql(f"({{}} {negation}IN ({{}}))", a, self._subquery(scope, [a.type]).node, type=BOOL)
        quantifier = self.random.choice(("ANY ", "ALL ", ""))
        query = self._subquery(scope, [a.type], one_row=not quantifier)
        return sql(f"({{}} {self.random.choice(_COMPARISONS)} {quantifier}({{}}))", a, query.node, type=BOOL)

    def sort_key(self, key):
        direction = self.random.choice(("", "", " ASC", " DESC", " DESC"))
        return sql("{}" + direction + self.random.choice(("", "", "", " NULLS FIRST", " NULLS LAST")), key)
