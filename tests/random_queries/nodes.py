"""A query as a tree of text, in which each expression knows its type and how large it can be."""

from dataclasses import dataclass, field

INT, DOUBLE, DECIMAL, TEXT, BOOL, DATE, TIMESTAMP = "BIGINT DOUBLE DECIMAL VARCHAR BOOLEAN DATE TIMESTAMP".split()  # noqa: SIM905
ROUGH = "rough"
"""A double whose last digits depend on the order of a sum or on a library. Nothing may compare, group or sort it."""
QUERY = "query"


@dataclass(eq=False)
class Node:
    parts: list
    type: str | None = None
    bound: int = 0
    """No integer or decimal that this gives is further from zero."""
    scale: int = 0
    separator: str = ""
    is_optional: bool = False
    """The shrinker may leave it out: the query stays deterministic."""
    table: str | None = None
    """Of a stored column, its table and alias, as in FROM."""
    may_fail: bool = False
    """It is an operation on stored columns that can overflow or meet a bad value."""

    def text(self, failures_as_null=False):
        parts = (part if isinstance(part, str) else part.text(failures_as_null) for part in self.parts)
        text = self.separator.join(part for part in parts if part)
        return f"TRY({text})" if self.may_fail and failures_as_null else text

    def walk(self):
        yield self
        for part in self.parts:
            if isinstance(part, Node):
                yield from part.walk()


def sql(template, *arguments, **facts):
    """The template, with an argument in the place of each {}."""
    first, *rest = template.split("{}")
    return Node([first, *(part for pair in zip(arguments, rest, strict=True) for part in pair)], **facts)


def optional(template, *arguments):
    return sql(template, *arguments, is_optional=True)


def listed(parts, separator=", "):
    return Node(list(parts), separator=separator)


def like(*nodes):
    """The facts of a value that is one of these."""
    return {"type": nodes[0].type, "bound": max(n.bound for n in nodes), "scale": max(n.scale for n in nodes)}


@dataclass
class Query:
    node: Node
    outputs: list
    rows: int
    """It has at most this many."""
    order: Node | None = None
    """A total order, unless the shrinker has emptied it."""

    @property
    def is_ordered(self):
        return bool(self.order and self.order in self.node.walk() and self.order.text())


@dataclass
class Scope:
    """What an expression may refer to."""

    columns: list = field(default_factory=list)
    outer: list = field(default_factory=list)
    private: list = field(default_factory=list)
    """What a subquery cannot name: a column that USING merged, or a group key that is an expression."""
    makers: list = field(default_factory=list)
    """Each gives an aggregate or a window function of a type."""
    rows: int = 1
    nesting: int = 0
    """How many more levels of subquery are allowed."""
    common_tables: tuple = ()
