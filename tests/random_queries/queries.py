"""Random queries. Each has one right answer: wherever an order decides something, it is total."""

from dataclasses import replace
from functools import partial

from tests.random_queries.aggregates import Windows, aggregate
from tests.random_queries.expressions import Expressions
from tests.random_queries.nodes import BOOL, INT, QUERY, ROUGH, Query, Scope, like, listed, optional, sql
from tests.random_queries.scalars import from_template, within
from tests.random_queries.sources import Sources, scope_within

_MOST_SELECTS = 5
_MOST_ROWS_AROUND_A_SUBQUERY = 300
_SET_OPERATIONS = ("UNION", "UNION ALL", "UNION ALL", "INTERSECT", "INTERSECT ALL", "EXCEPT", "EXCEPT ALL")


def random_query(random, tables):
    return _Queries(random, {name: len(rows) for name, rows in tables.items()}).outermost()


class _Queries:
    def __init__(self, random, sizes):
        self._random, self._selects = random, 0
        self._expressions = Expressions(random, self._subquery)
        self._sources = Sources(self._expressions, sizes, self._query)
        self._chance = self._expressions.chance

    def outermost(self):
        types = [self._expressions.any_type() for _ in range(self._random.choice((1, 2, 2, 3, 4)))]
        return self._query(Scope(nesting=self._random.choice((0, 1, 1, 1, 2, 2, 3))), types, is_outermost=True)

    def _subquery(self, scope, types, one_row=False):
        outer = scope.outer + scope.columns if self._chance(0.75) else []
        inner = Scope([], outer, [], [], scope.rows if outer else 1, scope.nesting - 1, scope.common_tables)
        return self._query(inner, types, one_row)

    def _query(self, scope, types, one_row=False, is_outermost=False):
        if self._selects >= _MOST_SELECTS:
            scope = replace(scope, nesting=0)
        elif scope.nesting and self._chance(0.14 if is_outermost else 0.05):
            return self._with(scope, types, one_row, is_outermost)
        elif self._chance(0.12 if is_outermost else 0.07):
            return self._set_operation(scope, types, one_row, is_outermost)
        return self._select(scope, types, one_row, is_outermost)

    def _with(self, scope, types, one_row, is_outermost):
        name, inner = self._sources.alias("w"), replace(scope, nesting=scope.nesting - 1)
        if self._chance(0.3):
            table, template = self._recursion(name, inner), f"WITH RECURSIVE {name} AS ({{}}) "
        else:
            table = self._query(inner, [self._expressions.any_type() for _ in range(self._random.randint(1, 3))])
            template = f"WITH {name} AS {self._random.choice(('', '', 'MATERIALIZED ', 'NOT MATERIALIZED '))}({{}}) "
        scope = replace(scope, common_tables=(*scope.common_tables, (name, table)))
        body = self._select(scope, types, one_row, is_outermost)
        return replace(body, node=sql("{}{}", optional(template, table.node), body.node, type=QUERY))

    def _recursion(self, name, scope):
        """A counter in plain text, which the shrinker cannot touch, ends it after two steps."""
        expressions, flat = self._expressions, replace(scope, nesting=0, common_tables=())
        start, step = self._sources.joined(flat, 1), self._sources.joined(flat, 1)
        first = within(expressions.of(INT, scope_within(start, flat), 1), 1000)
        previous = [sql(f"{name}.c{place}", type=INT, bound=1000) for place in (0, 1)]
        is_joined = self._chance(0.5) and start.rows * step.rows**2 * scope.rows < 300
        join = sql(" JOIN {} ON {}", step.node, expressions.link(previous, step.columns)) if is_joined else ""
        following = within(expressions.of(INT, Scope(previous + step.columns * is_joined, scope.outer), 2), 1000)
        template = (
            f"SELECT 0 AS c0, CAST({{}} AS BIGINT) AS c1 FROM {{}} {self._random.choice(('UNION', 'UNION ALL'))} "
            f"SELECT {name}.c0 + 1, {{}} FROM {name}{{}} WHERE {name}.c0 < 2"
        )
        rows = start.rows * 3 * (step.rows**2 if is_joined else 1)
        return Query(sql(template, first, start.node, following, join), previous, rows)

    def _set_operation(self, scope, types, one_row, is_outermost):
        arms = [self._query(scope, types) for _ in range(self._random.choice((2, 2, 2, 3)))]
        parts = [sql("({})", arms[0].node)]
        parts += [optional(self._random.choice(_SET_OPERATIONS) + " ({})", arm.node) for arm in arms[1:]]
        outputs = [sql("", **like(*column)) for column in zip(*(arm.outputs for arm in arms), strict=True)]
        order = self._order(outputs, [], one_row) if one_row or self._chance(0.3) else None
        node = sql("{}{}", listed(parts, " "), order or "", type=QUERY)
        return Query(node, outputs, sum(arm.rows for arm in arms), order)

    def _select(self, outer, types, one_row, is_outermost):
        random, chance, expressions = self._random, self._chance, self._expressions
        self._selects += 1
        source = self._sources.joined(outer, random.choice((1, 1, 2, 2, 2, 3, 4) if is_outermost else (1, 1, 1, 2)))
        scope = scope_within(source, outer)
        if scope.rows > _MOST_ROWS_AROUND_A_SUBQUERY:
            scope.nesting = 0
        clauses = [sql(" FROM {}", source.node), self._where(scope)]
        rows, identity, is_unique = source.rows, source.identity, source.is_unique
        is_one_group = chance(0.65 if one_row else 0.07)
        is_grouped = is_one_group or chance(0.25)
        if is_grouped:
            grouping, scope, identity = self._grouping(scope, is_one_group)
            clauses.append(grouping)
            rows, is_unique = 1 if is_one_group else rows, False
            if chance(0.3):
                clauses.append(optional(" HAVING {}", expressions.condition(scope, 1)))
        plain = scope
        if not is_one_group and chance(0.22 if is_outermost else 0.1):
            scope = replace(scope, makers=[*scope.makers, Windows(expressions, scope, identity, is_unique)])
        outputs = [
            expressions.of(type, scope, random.choice((0, 1, 1, 2, 3) if is_outermost else (0, 0, 1, 2)))
            for type in types
        ]
        if is_one_group:  # without an aggregate there would be no group
            outputs[0] = self._around(plain.makers[0](types[0]), scope)
        if scope is not plain and chance(0.3):
            window = scope.makers[-1](expressions.any_type())
            clauses.append(optional(" QUALIFY {}", expressions.link([window], [expressions.leaf(window.type, plain)])))
        needs_limit = one_row and not is_one_group
        prefix, order = "", None
        if needs_limit or chance(0.35 if is_outermost else 0.15):
            keys = [expressions.on_column(plain) for _ in range(random.choice((0, 0, 1, 2)) if plain.columns else 0)]
            if keys and chance(0.25):
                prefix = sql("DISTINCT ON ({}) ", listed(keys))
            elif not keys and chance(0.2):
                prefix = optional("DISTINCT ")
            elif plain.nesting and chance(0.1):
                keys.append(sql("({})", self._subquery(plain, [expressions.any_type()], one_row=True).node))
            order = self._order(outputs, keys, needs_limit)
            order.is_optional &= not prefix
        elif chance(0.12):
            prefix = optional("DISTINCT ")
        elif is_outermost and chance(0.35):
            maker = random.choice(scope.makers) if scope.makers else None
            outputs.append(
                maker(ROUGH) if maker else from_template(random, ROUGH, partial(expressions.leaf, scope=scope))
            )
        items = [optional(f"{{}} AS c{place}", output) for place, output in enumerate(outputs)]
        if is_one_group:
            items[0].is_optional = False
        if is_outermost and not (is_grouped or order) and chance(0.1):
            items.append(optional("*" if chance(0.7) else f"{source.columns[0].text().split('.')[0]}.*"))
        node = sql("SELECT {}{}{}{}", prefix, listed(items), listed(clauses, ""), order or "", type=QUERY)
        return Query(node, outputs, rows, order)

    def _around(self, value, scope):
        if self._chance(0.75):
            return value
        other = self._expressions.of(value.type, scope, 1)
        return sql("COALESCE({}, {})", value, other, **like(value, other))

    def _where(self, scope):
        conditions = [self._expressions.link(scope.columns, scope.outer)] if scope.outer and self._chance(0.75) else []
        if self._chance(0.35 if conditions else 0.55):
            conditions.append(self._expressions.condition(scope, self._random.choice((1, 1, 2))))
        if len(conditions) == 2:
            conditions = [sql(self._random.choice(("{} AND {}", "{} AND {}", "({} OR {})")), *conditions, type=BOOL)]
        return optional(" WHERE {}", *conditions) if conditions else ""

    def _grouping(self, scope, is_one_group):
        """The clause, the scope above it, and what tells its groups apart."""
        drawn = [
            self._expressions.on_column(scope) for _ in range(0 if is_one_group else self._random.choice((1, 1, 2, 3)))
        ]
        keys = list({key.text(): key for key in drawn}.values())
        # Under ROLLUP a key may be NULL where its table has no such row, which is no more than an outer join does.
        columns = [key for key in keys if key in scope.columns]
        private = [key for key in keys if key not in columns]
        grouped = replace(
            scope, columns=columns, private=private, makers=[partial(aggregate, self._expressions, scope)]
        )
        if is_one_group:
            return "", grouped, []
        if self._chance(0.7):
            return sql(" GROUP BY {}", listed(optional("{}", key) for key in keys)), grouped, keys
        form = self._random.choice(("ROLLUP ({})", "CUBE ({})", "GROUPING SETS ({})"))
        sets = keys
        if "SETS" in form:
            subsets = [keys, *(self._random.sample(keys, self._random.randrange(len(keys))) for _ in range(2))]
            sets = [optional("({})", listed(subset)) for subset in subsets]
        marker = sql("GROUPING({})", listed(keys), type=INT, bound=7)
        grouped.private = [*private, marker]
        return sql(" GROUP BY " + form, listed(sets)), grouped, [*keys, marker]

    def _order(self, outputs, first, one_row):
        places = self._random.sample(range(len(outputs)), len(outputs))
        keys = [*first, *(self._random.choice((f"c{place}", str(place + 1))) for place in places)]
        keys = listed(map(self._expressions.sort_key, keys)) if first or self._chance(0.9) else "ALL"
        limit = " LIMIT 1" if one_row else optional(f" LIMIT {self._random.choice((0, 1, 2, 3, 3, 5, 10))}")
        offset = optional(f" OFFSET {self._random.choice((0, 1, 1, 2, 4))}") if self._chance(0.2) else ""
        return sql(
            " ORDER BY {}{}{}", keys, limit if one_row or self._chance(0.6) else "", offset, is_optional=not one_row
        )
