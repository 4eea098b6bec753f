"""What the names in a query can refer to."""

from __future__ import annotations

import itertools
from collections.abc import Iterable

from tql.engine.plan.expressions import ColumnRef, Expr
from tql.engine.plan.nodes import Scan
from tql.engine.tables.fields import PositionField
from tql.engine.tables.relation import Relation, computed_column, stored_tensor
from tql.language import syntax
from tql.storage.columns.types import INT64, ColumnType
from tql.storage.errors import BindError, Error, Span, UnsupportedError, suggest


def match_name(name: str, known: Iterable[str], span: Span | None) -> str | None:
    """The name with the same case, or else the only one that differs in case alone."""
    matches = [candidate for candidate in known if candidate.casefold() == name.casefold()]
    if name in matches:
        return name
    if len(matches) > 1:
        listed = " and ".join(f'"{match}"' for match in matches)
        raise BindError(f'"{name}" could be {listed}', span, "Write it in the exact case.")
    return matches[0] if matches else None


class Scope:
    """The query's source, and the ids for the columns that the query adds."""

    def __init__(self, name: str, relation: Relation) -> None:
        self.name, self.relation = name, relation
        self._ids = itertools.count(relation.next_column_id)
        self._position: ColumnRef | None = None

    def new_column(self, name: str, column_type: ColumnType, nullable: bool = True) -> ColumnRef:
        return computed_column(next(self._ids), name, column_type, nullable)

    def position(self) -> ColumnRef:
        if self._position is None:
            self._position = self.new_column("row number", ColumnType(INT64), nullable=False)
        return self._position

    def scan(self) -> Scan:
        """Call this last: the scan supplies row positions only if an expression has asked for them."""
        rows = self.relation.rows
        return Scan(self.name, rows.with_source({self._position.id: PositionField()}) if self._position else rows)

    def all_columns(self, span: Span) -> list[tuple[str, Expr]]:
        for name in self.relation.unusable:
            raise self._unusable(name, span)
        return [(name, column.at(span)) for name, column in self.relation.columns.items()]

    def find(self, name: syntax.Name) -> tuple[str, Expr] | None:
        """The column and its own spelling of the name."""
        relation, paths = self.relation, [name.path]
        if len(name.parts) > 1 and name.parts[0].casefold() == self.name.casefold():
            paths.append("/".join(name.parts[1:]))
        for path in paths:
            found = match_name(path, [*relation.columns, *relation.hidden, *relation.unusable], name.span)
            if found is not None and found in relation.unusable:
                raise self._unusable(found, name.span)
            if found is not None:
                return found, relation.column(found)
        return None

    def has_unknown_rank(self, expr: Expr) -> bool:
        """A tensor without a sample passes for a scalar, though its first sample may have any rank."""
        return not expr.rank and any(not column.rank and self._has_no_sample(column) for column in expr.columns)

    def _has_no_sample(self, column: ColumnRef) -> bool:
        stored = stored_tensor(self.relation.rows, column)
        return stored is not None and stored[0].summary.shape is None

    def unknown(self, name: syntax.Name, aliases: Iterable[str]) -> Error:
        if name.path.upper() == "ALL" and not name.is_quoted:
            return UnsupportedError("ALL is not supported here", name.span, "It works only as ALL(mask).")
        hint = suggest(name.path, [*self.relation.columns, *aliases], "tensors")
        if name.is_quoted and not (hint or "").startswith("Did you mean"):
            hint = f"A string has single quotes: '{name.path}'."
        return BindError(
            f'no tensor named "{name.path}"', name.span, hint or "The query has no FROM, or its source is empty."
        )

    def _unusable(self, name: str, span: Span) -> UnsupportedError:
        message = f'column "{name}": {self.relation.unusable[name]}'
        return UnsupportedError(message, span, "Select only the other columns.")
