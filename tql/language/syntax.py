"""The syntax tree. Every node knows its place in the query, and nothing about the data."""

from __future__ import annotations

from dataclasses import dataclass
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
    """`x = ANY(tensor)` or `x > ALL(tensor)`: x against each element."""

    operator: str
    left: Node
    quantifier: Name
    tensor: Node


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
class Call(Node):
    function: Name
    arguments: tuple[Node, ...]
    has_star: bool = False
    is_distinct: bool = False


@dataclass(frozen=True, eq=False)
class Cast(Node):
    operand: Node
    type_name: Name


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
    expr: Node | None
    """None is `*`."""
    alias: Name | None = None


@dataclass(frozen=True, eq=False)
class Source(Node):
    table: Name | Literal
    version: Literal | None
    alias: Name | None


@dataclass(frozen=True, eq=False)
class OrderKey(Node):
    expr: Node
    descending: bool
    nulls_first: bool


@dataclass(frozen=True, eq=False)
class Select(Node):
    is_distinct: bool
    items: tuple[SelectItem, ...]
    source: Source | None
    where: Node | None
    group_by: tuple[Node, ...]
    having: Node | None
    order_by: tuple[OrderKey, ...]
    limit: Node | None
    offset: Node | None


@dataclass(frozen=True, eq=False)
class Statement(Node):
    select: Select
    is_explain: bool
    parameters: tuple[Parameter, ...]
