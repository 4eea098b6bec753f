"""Random FROM clauses."""

from dataclasses import dataclass, replace

from tests.random_queries.nodes import BOOL, Node, Scope, like, listed, optional, sql
from tests.random_queries.tables import COLUMNS, kind_of

_MOST_ROWS = 400
"""No table is joined once the product of all sizes, those of outer queries too, could pass this."""
_JOINS = ("JOIN", "JOIN", "INNER JOIN", "LEFT JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN", "SEMI JOIN", "ANTI JOIN")


@dataclass
class Source:
    node: Node
    columns: list
    star: list
    """The name and the value of each column that `*` gives."""
    identity: list
    is_unique: bool
    rows: int

    @property
    def merged(self):
        """The columns that USING made, where their bare names are not ambiguous."""
        names = [name for name, _ in self.star]
        return [value for name, value in self.star if value not in self.columns and names.count(name) == 1]


class Sources:
    def __init__(self, expressions, sizes, query):
        self._expressions, self._random, self._sizes, self._query = expressions, expressions.random, sizes, query
        self._aliases = 0

    def alias(self, prefix):
        self._aliases += 1
        return f"{prefix}{self._aliases}"

    def joined(self, scope, most):
        source = self._single(scope)
        for remaining in reversed(range(most - 1)):
            if scope.rows * source.rows * 5 > _MOST_ROWS:
                break
            source = self._join(source, scope, is_last=not remaining)
        return source

    def _single(self, scope):
        chance = self._expressions.chance
        if scope.common_tables and chance(0.55):
            name, query = self._random.choice(scope.common_tables)
            return self._named(name, query)
        if scope.nesting and chance(0.18):
            return self._derived(scope)
        if chance(0.04):
            types = [self._expressions.any_type() for _ in range(2)]
            rows = [[self._expressions.literal(type) for type in types] for _ in range(self._random.randint(1, 4))]
            values = listed(optional("({})", listed(row)) for row in rows)
            outputs = [sql("", **like(*column)) for column in zip(*rows, strict=True)]
            return self._with_outputs(sql("(VALUES {})", values), outputs, len(rows), "(c0, c1)")
        name, alias = self._random.choice(list(COLUMNS)), self.alias("t")
        table = f"{name} AS {alias}"
        star = [(each, sql(f"{alias}.{each}", table=table, **kind_of(each).facts)) for each in COLUMNS[name].split()]
        columns = [column for _, column in star]
        return Source(sql(table), columns, star, columns[:1], True, max(1, self._sizes[name]))

    def _derived(self, scope):
        types = [self._expressions.any_type() for _ in range(self._random.randint(1, 3))]
        query = self._query(replace(scope, nesting=scope.nesting - 1), types)
        return self._named(sql("({})", query.node), query)

    def _named(self, node, query):
        return self._with_outputs(node, query.outputs, query.rows, "")

    def _with_outputs(self, node, outputs, rows, names):
        alias = self.alias("t")
        star = [(f"c{place}", sql(f"{alias}.c{place}", **like(output))) for place, output in enumerate(outputs)]
        columns = [column for _, column in star]
        return Source(sql(f"{{}} AS {alias}{names}", node), columns, star, columns, False, rows)

    def _join(self, left, scope, is_last):
        chance, kind = self._expressions.chance, self._random.choice(_JOINS)
        beside = replace(scope, rows=scope.rows * left.rows)
        if scope.nesting and chance(0.15):
            right = self._derived(replace(beside, outer=scope.outer + left.columns))
            right.node = sql("LATERAL {}", right.node)
            kind = self._random.choice(("JOIN", "LEFT JOIN", "CROSS JOIN"))
            # DuckDB takes no other condition in an outer lateral join.
            condition = sql("TRUE") if kind == "LEFT JOIN" else self._condition(left, right, scope)
            return self._pair(left, kind, right, "" if kind == "CROSS JOIN" else sql(" ON {}", condition))
        if chance(0.08):
            right = self.joined(beside, 2)
            right.node = sql("({})", right.node) if len(right.node.parts) == 5 else right.node
        else:
            right = self._single(beside)
        if chance(0.12):
            # A comma binds less tightly than JOIN, so that a later condition could not name what is before it.
            return self._pair(left, "," if is_last and scope.nesting else "CROSS JOIN", right, "")
        if chance(0.22) and (shared := self._shared(left, right)):
            if chance(0.4) and all(shared.values()):
                return self._pair(left, "NATURAL " + kind, right, "", list(shared))
            if usable := [name for name in shared if shared[name]]:
                names = self._random.sample(usable, self._random.randint(1, min(2, len(usable))))
                return self._pair(left, kind, right, f" USING ({', '.join(names)})", names)
        return self._pair(left, kind, right, sql(" ON {}", self._condition(left, right, scope)))

    @staticmethod
    def _shared(left, right):
        """For each name on both sides, whether USING can take it."""
        types = {name: [value.type for each, value in left.star + right.star if each == name] for name, _ in left.star}
        return {name: types[name] == [value.type] * 2 for name, value in right.star if name in types}

    def _condition(self, left, right, scope):
        expressions = self._expressions
        nesting = scope.nesting if expressions.chance(0.2) else 0
        both = replace(scope, columns=left.columns + right.columns, rows=scope.rows * left.rows * right.rows)
        condition = expressions.link(left.columns, right.columns)
        if expressions.chance(0.55):
            return condition
        other = expressions.condition(replace(both, nesting=nesting), 1)
        if expressions.chance(0.3):
            other = expressions.link(left.columns, right.columns)
        if expressions.chance(0.15):
            return other
        return sql(self._random.choice(("({} AND {})", "({} AND {})", "({} OR {})")), condition, other, type=BOOL)

    @staticmethod
    def _pair(left, kind, right, condition, using=()):
        node = sql("{}{}", left.node, optional(f" {kind} {{}}{{}}", right.node, condition))
        if "SEMI" in kind or "ANTI" in kind:
            return replace(left, node=node)
        theirs = dict(right.star)
        star = [(name, sql(name, **like(value, theirs[name])) if name in using else value) for name, value in left.star]
        star += [(name, value) for name, value in right.star if name not in using]
        rows = max(left.rows * right.rows, left.rows + right.rows)
        is_unique = left.is_unique and right.is_unique
        return Source(node, left.columns + right.columns, star, left.identity + right.identity, is_unique, rows)


def scope_within(source, scope):
    return Scope(
        source.columns, scope.outer, source.merged, [], scope.rows * source.rows, scope.nesting, scope.common_tables
    )
