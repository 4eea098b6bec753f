"""The syntax of the statements other than queries."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal as OneOf

from tql.language.syntax import Call, CommonTable, Name, Node, Query, SelectItem, Source, Star, TypeName

Assignments = tuple[tuple[Name, Node], ...]


@dataclass(frozen=True, eq=False)
class TensorType(Node):
    element: TypeName
    shape: tuple[int | None, ...]


@dataclass(frozen=True, eq=False)
class Rule(Node):
    """A constraint or a default. One that follows a column's type has that column as its only one."""

    kind: OneOf["not null", "primary key", "unique", "check", "default"]
    columns: tuple[Name, ...] = ()
    expr: Node | None = None
    text: str = ""
    """Of the expression."""


@dataclass(frozen=True, eq=False)
class ColumnDefinition(Node):
    name: Name
    type: TensorType | None
    rules: tuple[Rule, ...]


@dataclass(frozen=True, eq=False)
class Create(Node):
    kind: OneOf["table", "view"]
    name: Name
    replaces: bool
    is_temporary: bool
    if_not_exists: bool
    columns: tuple[ColumnDefinition, ...]
    rules: tuple[Rule, ...]
    query: Query | None


@dataclass(frozen=True, eq=False)
class CreateIndex(Node):
    name: Name
    table: Name
    columns: tuple[Name, ...]
    is_unique: bool
    if_not_exists: bool


@dataclass(frozen=True, eq=False)
class Drop(Node):
    kind: str
    name: Name
    if_exists: bool


@dataclass(frozen=True, eq=False)
class AddColumn(Node):
    column: ColumnDefinition
    if_not_exists: bool


@dataclass(frozen=True, eq=False)
class DropColumn(Node):
    column: Name
    if_exists: bool


@dataclass(frozen=True, eq=False)
class Rename(Node):
    column: Name | None
    """None stands for the table."""
    new_name: Name


@dataclass(frozen=True, eq=False)
class ChangeType(Node):
    column: Name
    type: TensorType
    using: Node | None


@dataclass(frozen=True, eq=False)
class DropRule(Node):
    kind: OneOf["not null", "default"]
    column: Name


@dataclass(frozen=True, eq=False)
class Alter(Node):
    kind: str
    name: Name
    if_exists: bool
    action: AddColumn | DropColumn | Rename | ChangeType | Rule | DropRule


@dataclass(frozen=True, eq=False)
class Write(Node):
    table: Name | None
    alias: Name | None
    returning: tuple[SelectItem | Star, ...]
    common_tables: tuple[CommonTable, ...]
    is_recursive: bool


@dataclass(frozen=True, eq=False)
class OnConflict(Node):
    action: OneOf["nothing", "update", "replace listed", "replace all"]
    """INSERT OR REPLACE sets the columns that it lists, and REPLACE INTO the whole row."""
    key: tuple[Name, ...] = ()
    assignments: Assignments = ()
    where: Node | None = None


@dataclass(frozen=True, eq=False)
class Insert(Write):
    columns: tuple[Name, ...]
    is_by_name: bool
    query: Query | None
    """None for DEFAULT VALUES."""
    on_conflict: OnConflict | None


@dataclass(frozen=True, eq=False)
class Update(Write):
    assignments: Assignments
    others: Node | None
    where: Node | None


@dataclass(frozen=True, eq=False)
class Delete(Write):
    others: Node | None
    where: Node | None


@dataclass(frozen=True, eq=False)
class Setting(Node):
    name: Name
    value: Node | None
    """None for RESET."""


@dataclass(frozen=True, eq=False)
class Describe(Node):
    subject: Source | Query


@dataclass(frozen=True, eq=False)
class ShowTables(Node):
    pass


@dataclass(frozen=True, eq=False)
class Control(Node):
    action: OneOf["begin", "commit", "rollback"]


def nodes_in(expr: Node) -> Iterator[Node]:
    """Every part of an expression, but for the names of functions."""
    pending: list[object] = [expr]
    while pending:
        if isinstance(part := pending.pop(), tuple):
            pending += reversed(part)
        elif isinstance(part, Node):
            yield part
            function = part.function if isinstance(part, Call) else None
            pending += (each for each in reversed(vars(part).values()) if each is not function)


def is_default(node: Node) -> bool:
    """DEFAULT is not reserved, so it arrives as a name."""
    return isinstance(node, Name) and not node.is_quoted and node.path.upper() == "DEFAULT"
