"""Builds the statements other than queries: one method for each rule of statements.lark."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from tql.language import commands, syntax
from tql.language.parsing.lexer import Token
from tql.language.parsing.query_builder import QueryBuilder
from tql.language.parsing.unsupported import refusal
from tql.language.syntax import Name, Node
from tql.storage.errors import ParseError, Span

_SYNONYMS: dict[str, Any] = {"START": "begin", "END": "commit", "ABORT": "rollback"}
_MOST_AXES = 32


class StatementBuilder(QueryBuilder):
    elements = path_list = target = copy_options = QueryBuilder._sequence

    def _present(self, _span: Span) -> bool:
        return True

    or_replace = if_not_exists = if_exists = _present

    def control(self, span: Span, word: Token) -> Node:
        return commands.Control(span, _SYNONYMS.get(word.kind, word.kind.lower()))

    def setting(self, span: Span, name: Name, operator: Token, value: Node) -> Node:
        self._require_equals(operator)
        return commands.Setting(span, name, value)

    def reset(self, span: Span, name: Name) -> Node:
        return commands.Setting(span, name, None)

    def describe(self, span: Span, subject: Any) -> Node:
        return commands.Describe(span, subject)

    def described(self, span: Span, table: Any, version: Any) -> Node:
        return syntax.Source(span, table, version)

    def show(self, span: Span, name: Name) -> Node:
        if name.path.upper() == "TABLES" and not name.is_quoted:
            return commands.ShowTables(span)
        if name.path.upper() in ("DATABASES", "SCHEMAS") and not name.is_quoted:
            raise refusal(f"SHOW {name.path.upper()}", span)
        return commands.Describe(span, syntax.Source(name.span, name))

    def create(self, span: Span, replaces: Any, temporary: Any, word: Token, if_new: Any, *rest: Any) -> Node:
        name, elements, query = rest
        columns = tuple(each for each in elements or () if isinstance(each, commands.ColumnDefinition))
        rules = tuple(each for each in elements or () if isinstance(each, commands.Rule))
        if replaces and if_new:
            raise ParseError("syntax error: OR REPLACE and IF NOT EXISTS exclude each other", span)
        if query is None and (word.kind == "VIEW" or not columns):
            needs = "AS and a query" if word.kind == "VIEW" else "columns, or AS and a query"
            raise ParseError(f"syntax error: CREATE {word.kind} needs {needs}", span)
        for each in (*columns, *rules) if query else ():
            if not isinstance(each, commands.ColumnDefinition) or each.type or each.rules:
                raise ParseError("syntax error: before AS, columns have only names", each.span)
        kind: Any = word.kind.lower()
        return commands.Create(span, kind, name, bool(replaces), bool(temporary), bool(if_new), columns, rules, query)

    def column(self, span: Span, name: Name, type_: Any, *parts: Any) -> Node:
        # A constraint's name serves nothing, as none can be dropped by it.
        rules = tuple(replace(each, columns=(name,)) for each in parts if isinstance(each, commands.Rule))
        for second in [rule for rule in rules if rule.kind == "default"][1:]:
            raise ParseError("syntax error: a column has only one DEFAULT", second.span)
        return commands.ColumnDefinition(span, name, type_, rules)

    def tensor_type(self, span: Span, element: syntax.TypeName, *axes: int | None) -> Node:
        if len(axes) > _MOST_AXES:
            raise ParseError(f"a type has at most {_MOST_AXES} axes", span)
        return commands.TensorType(span, element, axes[::-1])  # FLOAT[4][] is a list of FLOAT[4]

    def axis(self, span: Span, length: Token | None) -> int | None:
        if length is not None and not (length.text.isdigit() and len(length.text) < 19 and int(length.text)):
            raise ParseError("syntax error: the length of an axis is a whole number from 1", span)
        return None if length is None else int(length.text)

    def not_null(self, span: Span) -> commands.Rule:
        return commands.Rule(span, "not null")

    def key(self, span: Span, word: Token, columns: tuple[Name, ...] = ()) -> Node:
        return commands.Rule(span, "unique" if word.kind == "UNIQUE" else "primary key", columns)

    def default(self, span: Span, word: Token, expr: Node) -> Node:
        return commands.Rule(span, "default", (), expr, self._query[word.end : span.end].strip())

    def check(self, span: Span, expr: Node) -> Node:
        return commands.Rule(span, "check", (), expr, span.text[len("CHECK") :].strip())

    def foreign_key(self, span: Span) -> Node:
        raise refusal("FOREIGN KEY", span)

    def create_index(self, span: Span, unique: Any, if_new: Any, name: Name, table: Name, *keys: Any) -> Node:
        for key in keys:
            if not isinstance(key.expr, Name):
                raise refusal("an index on an expression", key.span)
        return commands.CreateIndex(span, name, table, tuple(key.expr for key in keys), bool(unique), bool(if_new))

    def drop(self, span: Span, word: Token, if_exists: Any, name: Name) -> Node:
        # As in DuckDB, CASCADE and RESTRICT do the same: nothing depends on a table but its own indexes.
        return commands.Drop(span, word.kind.lower(), name, bool(if_exists))

    def alter(self, span: Span, word: Token, if_exists: Any, name: Name, action: Any) -> Node:
        return commands.Alter(span, word.kind.lower(), name, bool(if_exists), action)

    def alteration(self, _span: Span, _rule_name: Name, rule: Node) -> Node:
        return rule

    def add_column(self, span: Span, if_new: Any, column: commands.ColumnDefinition) -> Node:
        return commands.AddColumn(span, column, bool(if_new))

    def drop_column(self, span: Span, if_exists: Any, column: Name) -> Node:
        return commands.DropColumn(span, column, bool(if_exists))

    def rename(self, span: Span, column: Name | None, new_name: Name) -> Node:
        return commands.Rename(span, column, new_name)

    def change_type(self, span: Span, column: Name, type_: commands.TensorType, using: Node | None) -> Node:
        return commands.ChangeType(span, column, type_, using)

    def set_rule(self, span: Span, column: Name, default: commands.Rule | None = None) -> Node:
        return replace(default or self.not_null(span), columns=(column,))

    def drop_rule(self, span: Span, column: Name, word: Token) -> Node:
        return commands.DropRule(span, "default" if word.kind == "DEFAULT" else "not null", column)

    def insert(self, span: Span, common: Any, implied: Any, table: Name, alias: Any, columns: Any, *rest: Any) -> Node:
        (query, stated, returning), listed = rest, columns if isinstance(columns, tuple) else ()
        if query is None and columns:
            raise ParseError("syntax error: DEFAULT VALUES takes no columns", span)
        if implied and stated:
            raise ParseError(f"syntax error: {implied.span.text} and ON CONFLICT exclude each other", stated.span)
        parts: Any = listed, columns is True, query, implied or stated
        return commands.Insert(span, table, alias, returning or (), *_common(common), *parts)

    def _absent(self, _span: Span) -> None:
        return None

    nullable = plain_insert = default_values = _absent

    def or_ignore(self, span: Span) -> Node:
        return commands.OnConflict(span, "nothing")

    def insert_or_replace(self, span: Span) -> Node:
        return commands.OnConflict(span, "replace listed")

    def replace_into(self, span: Span) -> Node:
        return commands.OnConflict(span, "replace all")

    def on_conflict(self, span: Span, key: Any, assignments: Any = (), where: Node | None = None) -> Node:
        for part in (*(value for _, value in assignments), *([where] if where else [])):
            for query in (node for node in commands.nodes_in(part) if isinstance(node, syntax.Query)):
                raise refusal("a subquery in DO UPDATE", query.span)
        return commands.OnConflict(span, "update" if assignments else "nothing", key or (), assignments, where)

    def update(self, span: Span, common: Any, target: Any, assignments: Any, *clauses: Any) -> Node:
        (table, alias), (others, where, returning) = target or (None, None), clauses
        return commands.Update(span, table, alias, returning or (), *_common(common), assignments, others, where)

    def delete(self, span: Span, common: Any, target: Any, others: Any, where: Any, returning: Any) -> Node:
        if target is None and where is None:
            raise ParseError("syntax error: DELETE needs FROM or WHERE", span)
        table, alias = target or (None, None)
        return commands.Delete(span, table, alias, returning or (), *_common(common), others, where)

    def truncate(self, span: Span, table: Name) -> Node:
        return self.delete(span, None, (table, None), None, None, None)

    def assignments(self, _span: Span, *groups: list[tuple[Name, Node]]) -> tuple[tuple[Name, Node], ...]:
        return tuple(pair for group in groups for pair in group)

    def assignment(self, span: Span, columns: Any, operator: Token, value: Node) -> list[tuple[Name, Node]]:
        self._require_equals(operator)
        names = columns if isinstance(columns, tuple) else (columns,)
        if len(names) > 1 and isinstance(value, syntax.Subquery):
            raise refusal("setting several columns from one subquery", span, "Write UPDATE ... FROM.")
        values = value.items if isinstance(value, syntax.Row) and len(names) > 1 else (value,)
        if len(values) != len(names):
            raise ParseError(f"syntax error: {len(names)} columns cannot be set to {len(values)} values", span)
        return list(zip(names, values, strict=True))

    def copy(self, span: Span, subject: Any, *rest: Any) -> Node:
        *columns, direction, path, options = rest
        if direction.kind == "FROM":
            raise refusal("COPY FROM", span, "Write INSERT INTO t SELECT * FROM 'file'.")
        if isinstance(subject, Name | syntax.Literal):
            items = tuple(syntax.SelectItem(name.span, name, None) for name in columns[0] or ())
            source = self.source(subject.span, subject, None, None)
            subject = syntax.Query(span, syntax.Select(span, items or (syntax.Star(span),), source))
        return commands.Copy(span, subject, path, options or ())

    def copy_option(self, _span: Span, name: Name | Token, value: Node | None) -> tuple[Name, Node | None]:
        return Name(name.span(self._query), (name.text,)) if isinstance(name, Token) else name, value

    def _require_equals(self, operator: Token) -> None:
        if operator.text.upper() not in ("=", "==", "TO"):
            raise ParseError(
                f"syntax error: unexpected {operator.text}", operator.span(self._query), "Expected = here."
            )


def _common(with_clause: Any) -> tuple[tuple[syntax.CommonTable, ...], bool]:
    return with_clause or ((), False)
