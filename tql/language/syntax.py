"""The syntax tree. Every node knows its place in the query, and nothing about the data."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple
from typing import Literal as OneOf

from tql.storage.errors import Span


@dataclass(frozen=True, eq=False)
class Node:
    span: Span


@dataclass(frozen=True, eq=False)
class Literal(Node):
    value: bool | int | float | str | None
    digits: str = ""
    """Of a float, as written and without its sign: they may be more than the float holds."""


@dataclass(frozen=True, eq=False)
class Parameter(Node):
    key: int | str
    """The position of a `?` among the others, or the name after a `$`."""


@dataclass(frozen=True, eq=False)
class Name(Node):
    parts: tuple[str, ...]
    is_quoted: bool = False

    @property
    def path(self) -> str:
        return "/".join(self.parts)


@dataclass(frozen=True, eq=False)
class Unary(Node):
    operator: str
    operand: Node


@dataclass(frozen=True, eq=False)
class Binary(Node):
    operator: str
    left: Node
    right: Node


@dataclass(frozen=True, eq=False)
class Connective(Node):
    operator: OneOf["and", "or"]
    operands: tuple[Node, ...]


@dataclass(frozen=True, eq=False)
class IsNull(Node):
    operand: Node


@dataclass(frozen=True, eq=False)
class IsTruth(Node):
    operand: Node
    value: bool


@dataclass(frozen=True, eq=False)
class Quantified(Node):
    """`x = ANY(...)` or `x > ALL(...)`: x against each element of a tensor, or each row of a subquery."""

    operator: str
    left: Node
    quantifier: Name
    right: Node


@dataclass(frozen=True, eq=False)
class Between(Node):
    operand: Node
    low: Node
    high: Node


@dataclass(frozen=True, eq=False)
class In(Node):
    operand: Node
    candidates: tuple[Node, ...]
    is_bare: bool = False
    """Written without parentheses, as in `'dog' IN labels`."""


@dataclass(frozen=True, eq=False)
class OrderKey(Node):
    expr: Node
    descending: bool
    nulls_first: bool


@dataclass(frozen=True, eq=False)
class Bound(Node):
    kind: Any
    offset: Node | None


@dataclass(frozen=True, eq=False)
class Frame(Node):
    unit: Any
    start: Bound
    end: Bound
    exclude: Any


@dataclass(frozen=True, eq=False)
class Window(Node):
    base: Name | None
    partition: tuple[Node, ...]
    order_by: tuple[OrderKey, ...]
    frame: Frame | None


@dataclass(frozen=True, eq=False)
class Call(Node):
    function: Name
    arguments: tuple[Node, ...]
    has_star: bool = False
    is_distinct: bool = False
    order_by: tuple[OrderKey, ...] = ()
    is_within_group: bool = False
    ignores_nulls: bool = False
    where: Node | None = None
    window: Window | None = None
    may_be_quantifier: bool = False
    """As in `SELECT ALL (x)`, where only the rank of x tells the keyword from the function."""

    @property
    def has_modifiers(self) -> bool:
        return bool(self.is_distinct or self.order_by or self.ignores_nulls or self.where or self.window)


@dataclass(frozen=True, eq=False)
class TypeName(Node):
    name: str
    arguments: tuple[int, ...] = ()


@dataclass(frozen=True, eq=False)
class Cast(Node):
    operand: Node
    type_name: TypeName
    is_try: bool = False


@dataclass(frozen=True, eq=False)
class Interval(Node):
    count: Node
    unit: str


@dataclass(frozen=True, eq=False)
class Row(Node):
    items: tuple[Node, ...]


@dataclass(frozen=True, eq=False)
class Subquery(Node):
    query: Query


@dataclass(frozen=True, eq=False)
class Exists(Node):
    query: Query


@dataclass(frozen=True, eq=False)
class Case(Node):
    subject: Node | None
    branches: tuple[tuple[Node, Node], ...]
    otherwise: Node | None


@dataclass(frozen=True, eq=False)
class Array(Node):
    items: tuple[Node, ...]


@dataclass(frozen=True, eq=False)
class Slice(Node):
    start: Node | None
    stop: Node | None
    step: Node | None


@dataclass(frozen=True, eq=False)
class Dots(Node):
    pass


@dataclass(frozen=True, eq=False)
class Subscript(Node):
    operand: Node
    indexes: tuple[Node, ...]


@dataclass(frozen=True, eq=False)
class SelectItem(Node):
    expr: Node
    alias: Name | None = None


@dataclass(frozen=True, eq=False)
class Star(Node):
    table: Name | None = None
    excluded: tuple[Name, ...] = ()
    replaced: tuple[SelectItem, ...] = ()


@dataclass(frozen=True, eq=False)
class AllColumns(Node):
    """The ALL of `GROUP BY ALL` and `ORDER BY ALL`."""


@dataclass(frozen=True, eq=False)
class GroupingSets(Node):
    sets: tuple[Node, ...]


class TableCall(NamedTuple):
    """A table function with its arguments evaluated."""

    name: str
    arguments: tuple[Any, ...]
    options: dict[str, Any]


@dataclass(frozen=True, eq=False)
class Source(Node):
    table: Name | Literal
    version: Literal | None = None
    alias: Name | None = None
    column_aliases: tuple[Name, ...] = ()
    call: TableCall | None = None
    """Set by the binder, when it asks the catalog for a table function."""


@dataclass(frozen=True, eq=False)
class TableFunction(Node):
    function: Name
    arguments: tuple[Node, ...]
    alias: Name | None
    column_aliases: tuple[Name, ...]


@dataclass(frozen=True, eq=False)
class DerivedTable(Node):
    query: Query
    alias: Name | None = None
    column_aliases: tuple[Name, ...] = ()


@dataclass(frozen=True, eq=False)
class Join(Node):
    kind: str
    left: Node
    right: Node
    on: Node | None = None
    using: tuple[Name, ...] = ()
    is_natural: bool = False


@dataclass(frozen=True, eq=False)
class Expansion(Node):
    before: Node
    after: Node
    overlaps: bool


@dataclass(frozen=True, eq=False)
class Sample(Node):
    weight: Node
    replaces: bool
    size: Node | None
    is_percent: bool
    seed: Node | None


@dataclass(frozen=True, eq=False)
class Select(Node):
    items: tuple[SelectItem | Star, ...]
    source: Node | None = None
    where: Node | None = None
    group_by: tuple[Node, ...] = ()
    having: Node | None = None
    windows: tuple[tuple[Name, Window], ...] = ()
    qualify: Node | None = None
    is_distinct: bool = False
    distinct_on: tuple[Node, ...] = ()
    expansion: Expansion | None = None
    ungrouping: Span | None = None


@dataclass(frozen=True, eq=False)
class Values(Node):
    rows: tuple[Row, ...]


@dataclass(frozen=True, eq=False)
class SetOperation(Node):
    operator: str
    operator_span: Span
    keeps_all: bool
    is_by_name: bool
    left: QueryBody
    right: QueryBody


@dataclass(frozen=True, eq=False)
class CommonTable(Node):
    name: Name
    column_aliases: tuple[Name, ...]
    query: Query


@dataclass(frozen=True, eq=False)
class Query(Node):
    body: QueryBody
    common_tables: tuple[CommonTable, ...] = ()
    is_recursive: bool = False
    order_by: tuple[OrderKey, ...] = ()
    limit: Node | None = None
    offset: Node | None = None
    arrange_by: tuple[Node, ...] = ()
    sample: Sample | None = None
    recall: Node | None = None
    """What APPROXIMATE aims for."""

    @property
    def has_ending(self) -> bool:
        """Whether any clause orders or chooses among the body's rows."""
        return bool(self.order_by or self.limit or self.offset or self.arrange_by or self.sample)


QueryBody = Select | Values | SetOperation | Query


@dataclass(frozen=True, eq=False)
class Statement(Node):
    body: Node
    """A `Query`, or a command."""
    is_explain: bool
    is_analyze: bool
    parameters: tuple[Parameter, ...]
    mentions: Mapping[str, int]
    """How often FROM has each name, folded to lower case."""


def walk(node: Node) -> Iterator[Node]:
    """The node and all within it, apart from other queries and from the names of functions and of results."""
    pending: list[Any] = list(vars(node).values())
    yield node
    while pending:
        if isinstance(part := pending.pop(), tuple):
            pending += part
        elif isinstance(part, Node) and not isinstance(part, Query):
            yield part
            pending += [value for name, value in vars(part).items() if name not in ("function", "quantifier", "alias")]
