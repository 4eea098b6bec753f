"""The syntax of the statements other than queries."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal as OneOf

from tql.language.syntax import Call, CommonTable, Name, Node, Query, SelectItem, Source, Star, TypeName, node_class

Assignments = tuple[tuple[Name, Node], ...]


@node_class
class TensorType(Node):
    element: TypeName
    shape: tuple[int | None, ...]


@node_class
class Rule(Node):
    """A constraint or a default. One that follows a column's type has that column as its only one."""

    kind: OneOf["not null", "primary key", "unique", "check", "default"]
    columns: tuple[Name, ...] = ()
    expr: Node | None = None
    text: str = ""
    """Of the expression."""


@node_class
class ColumnDefinition(Node):
    name: Name
    type: TensorType | None
    rules: tuple[Rule, ...]


@node_class
class Create(Node):
    kind: OneOf["table", "view"]
    name: Name
    replaces: bool
    is_temporary: bool
    if_not_exists: bool
    columns: tuple[ColumnDefinition, ...]
    rules: tuple[Rule, ...]
    query: Query | None


@node_class
class CreateIndex(Node):
    name: Name
    table: Name
    columns: tuple[Name, ...]
    is_unique: bool
    if_not_exists: bool


@node_class
class Drop(Node):
    kind: str
    name: Name
    if_exists: bool


@node_class
class AddColumn(Node):
    column: ColumnDefinition
    if_not_exists: bool


@node_class
class DropColumn(Node):
    column: Name
    if_exists: bool


@node_class
class Rename(Node):
    column: Name | None
    """None stands for the table."""
    new_name: Name


@node_class
class ChangeType(Node):
    column: Name
    type: TensorType
    using: Node | None


@node_class
class DropRule(Node):
    kind: OneOf["not null", "default"]
    column: Name


@node_class
class Alter(Node):
    kind: str
    name: Name
    if_exists: bool
    action: AddColumn | DropColumn | Rename | ChangeType | Rule | DropRule


@node_class
class Write(Node):
    table: Name | None
    alias: Name | None
    returning: tuple[SelectItem | Star, ...]
    common_tables: tuple[CommonTable, ...]
    is_recursive: bool


@node_class
class OnConflict(Node):
    action: OneOf["nothing", "update", "replace listed", "replace all"]
    """INSERT OR REPLACE sets the columns that it lists, and REPLACE INTO the whole row."""
    key: tuple[Name, ...] = ()
    assignments: Assignments = ()
    where: Node | None = None


@node_class
class Insert(Write):
    columns: tuple[Name, ...]
    is_by_name: bool
    query: Query | None
    """None for DEFAULT VALUES."""
    on_conflict: OnConflict | None


@node_class
class Update(Write):
    assignments: Assignments
    others: Node | None
    where: Node | None


@node_class
class Delete(Write):
    others: Node | None
    where: Node | None


@node_class
class Copy(Node):
    query: Query
    path: Node
    options: tuple[tuple[Name, Node | None], ...]


@node_class
class Setting(Node):
    name: Name
    value: Node | None
    """None for RESET."""


@node_class
class Describe(Node):
    subject: Source | Query


@node_class
class ShowTables(Node):
    pass


@node_class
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
