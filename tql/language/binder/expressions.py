"""Binds one expression: looks up its names and hands its parts to the engine's functions."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from tql.engine.functions import arithmetic, indexing, logic, text
from tql.engine.functions.aggregates import REDUCES_TENSORS
from tql.engine.functions.building import is_untyped_null, null_of, require_numbers
from tql.engine.functions.casts import cast
from tql.engine.functions.comparison import compare
from tql.engine.functions.conditionals import case
from tql.engine.functions.membership import contains, is_in
from tql.engine.functions.registry import all_functions
from tql.engine.functions.shapes import array_of
from tql.engine.optimizer.fold_constants import folded
from tql.engine.plan.expressions import Constant, Expr
from tql.language import syntax
from tql.language.binder.constants import literal_constant
from tql.language.binder.scope import Scope, match_name
from tql.language.binder.type_names import type_named
from tql.storage.columns.types import NULL, ColumnType
from tql.storage.errors import BindError, Error, UnsupportedError, suggest

_COMPARISONS = ("=", "!=", "<", "<=", ">", ">=")
_MOST_DEPTH = 150  # well within Python's stack, for the passes that recurse


class ExpressionBinder:
    def __init__(self, scope: Scope, parameters: Mapping[int | str, Constant], aliases: dict[str, syntax.Node]) -> None:
        self.scope, self._parameters, self._aliases = scope, parameters, aliases
        self._bound_aliases: dict[str, Expr | None] = {}
        self._depth = 0
        self.tensor_reductions: dict[Expr, str] = {}
        """Calls such as AVG(images) that look like aggregates but are not, with the function's name."""

    def bind(self, node: syntax.Node) -> Expr:
        self._depth += 1
        try:
            expr = None if self._depth > _MOST_DEPTH else self._bind(node)
        except Error as error:
            raise error.at(node.span) from None
        finally:
            self._depth -= 1
        if expr is None or expr.depth > _MOST_DEPTH:
            raise UnsupportedError(f"the expression is nested more than {_MOST_DEPTH} operations deep", node.span)
        return folded(expr).at(node.span)

    def _bind(self, node: syntax.Node) -> Expr:
        match node:
            case syntax.Literal():
                return literal_constant(node)
            case syntax.Parameter():
                return self._parameters[node.key]
            case syntax.Name():
                return self._name(node)
            case syntax.Unary():
                return _unary(node.operator, self.bind(node.operand))
            case syntax.Binary(right=syntax.Call(arguments=(tensor,)) as call) if _is_quantified(node, call):
                tests = compare(node.operator, self.bind(node.left), self.bind(tensor))
                return self._call_function(call.function, [tests.at(call.span)])
            case syntax.Binary():
                return _binary(node.operator, self.bind(node.left), self.bind(node.right))
            case syntax.Connective():
                return logic.connect(node.operator, [self.bind(operand) for operand in node.operands])
            case syntax.IsNull():
                return logic.is_null(self.bind(node.operand))
            case syntax.Between():
                x, low, high = self.bind(node.operand), self.bind(node.low), self.bind(node.high)
                return logic.connect("and", [compare(">=", x, low), compare("<=", x, high)])
            case syntax.In():
                return _membership(self.bind(node.operand), [self.bind(each) for each in node.candidates])
            case syntax.Cast():
                converted = cast(self.bind(node.operand), type_named(node.type_name))
                return replace(converted, adapts="never") if isinstance(converted, Constant) else converted
            case syntax.Case():
                return self._case(node)
            case syntax.Array():
                items = [self.bind(item) for item in node.items]
                return _still_literal(array_of(items), *items)
            case syntax.Subscript():
                return indexing.subscript(self.bind(node.operand), [self._index(index) for index in node.indexes])
            case syntax.Call():
                return self._call(node)
        raise AssertionError(f"{type(node).__name__} is not an expression")

    def _name(self, name: syntax.Name) -> Expr:
        """A column of the source, or else an alias from the select list."""
        if found := self.scope.find(name):
            return found[1]
        alias = match_name(name.path, self._aliases, name.span)
        if alias is not None and alias not in self._bound_aliases:
            self._bound_aliases[alias] = None  # an alias cannot be defined by itself
            self._bound_aliases[alias] = self.bind(self._aliases[alias])
        if alias is None or (expr := self._bound_aliases[alias]) is None:
            raise self.scope.unknown(name, (other for other in self._aliases if other != alias))
        return expr

    def _index(self, node: syntax.Node) -> indexing.Item:
        match node:
            case syntax.Dots():
                return ...
            case syntax.Slice():
                return indexing.Slice(
                    *(self.bind(part) if part else None for part in (node.start, node.stop, node.step))
                )
            case syntax.Name(parts=("None" | "newaxis",), is_quoted=False) if not self.scope.find(node):
                return None
        return self.bind(node)

    def _case(self, node: syntax.Case) -> Expr:
        tests = [self.bind(test) for test, _ in node.branches]
        if node.subject is not None:
            subject = self.bind(node.subject)
            tests = [compare("=", subject, test).at(test.span) for test in tests]
        otherwise = null_of(ColumnType(NULL)) if node.otherwise is None else self.bind(node.otherwise)
        return case(tests, [*(self.bind(result) for _, result in node.branches), otherwise])

    def _call(self, node: syntax.Call) -> Expr:
        name = node.function.path.upper()
        if node.is_distinct:
            raise UnsupportedError(
                f"{name}(DISTINCT ...) is not supported", hint="Query the result of SELECT DISTINCT."
            )
        if node.has_star and name != "COUNT":
            raise BindError(f"{name} cannot take *")
        if name == "ROW_NUMBER":
            if node.arguments:
                raise BindError("ROW_NUMBER takes no arguments")
            return self.scope.position()
        return self._call_function(node.function, [self.bind(argument) for argument in node.arguments])

    def _call_function(self, function: syntax.Name, args: list[Expr]) -> Expr:
        name, functions = function.path.upper(), all_functions()
        if name not in functions:
            hint = suggest(name, [*functions, "ROW_NUMBER"], "functions")
            raise BindError(f'no function named "{function.path}"', function.span, hint)
        expr = functions[name].call(name, args)
        if name in REDUCES_TENSORS and args[0].rank:
            self.tensor_reductions[expr] = name
        return expr


def _is_quantified(node: syntax.Binary, call: syntax.Call) -> bool:
    """`x = ANY(tensor)` and `x > ALL(tensor)` compare x with each element."""
    return node.operator in _COMPARISONS and call.function.path.upper() in ("ANY", "ALL") and not call.is_distinct


def _unary(operator: str, operand: Expr) -> Expr:
    if operator == "not":
        return logic.negation(operand)
    require_numbers(operand)
    return operand if operator == "+" else _still_literal(arithmetic.negate(operand), operand)


def _binary(operator: str, left: Expr, right: Expr) -> Expr:
    if operator in _COMPARISONS:
        return compare(operator, left, right)
    if operator in ("like", "ilike"):
        return text.like(left, right, ignore_case=operator == "ilike")
    if operator == "||":
        return text.concatenate(left, right)
    result = _still_literal(arithmetic.arithmetic(operator, left, right), left, right)
    if operator in ("/", "**") and isinstance(result, Constant) and result.adapts == "always":
        return replace(result, adapts="to_tensors")  # these give a double
    return result


def _membership(x: Expr, candidates: list[Expr]) -> Expr:
    if len(candidates) == 1 and candidates[0].rank and not isinstance(candidates[0], Constant):
        return contains(candidates[0], x)
    return is_in(x, candidates)


def _still_literal(result: Expr, *operands: Expr) -> Expr:
    """What is computed from literals alone adapts as they do, so `images * (1 / 255)` stays float32."""
    kinds = {operand.adapts if isinstance(operand, Constant) else "never" for operand in operands}
    if "never" in kinds or not isinstance(result := folded(result), Constant) or is_untyped_null(result):
        return result
    return replace(result, adapts="to_tensors" if "to_tensors" in kinds else "always") if kinds else result
