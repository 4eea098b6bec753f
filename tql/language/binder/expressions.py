"""Binds one expression: looks up its names and hands its parts to the engine's functions."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager

from tql.engine.functions import indexing, logic
from tql.engine.functions.aggregates import AGGREGATES, REDUCES_TENSORS
from tql.engine.functions.building import is_untyped_null, mismatch, null_of, require_tensor
from tql.engine.functions.comparison import compare
from tql.engine.functions.conditionals import case
from tql.engine.functions.registry import all_functions
from tql.engine.optimizer.fold_constants import folded
from tql.engine.plan.expressions import Constant, Expr
from tql.language import syntax
from tql.language.binder import operators
from tql.language.binder.constants import literal_constant
from tql.language.binder.scope import Scope, match_name
from tql.language.binder.type_names import type_named
from tql.language.unsupported import UNSUPPORTED_FUNCTIONS, refusal
from tql.storage.columns.types import BOOL, NULL, ColumnType
from tql.storage.errors import BindError, Error, UnsupportedError, suggest

_MOST_DEPTH = 150  # well within Python's stack, for the passes that recurse


class ExpressionBinder:
    def __init__(self, scope: Scope, parameters: Mapping[int | str, Constant], aliases: dict[str, syntax.Node]) -> None:
        self.scope, self._parameters, self._aliases = scope, parameters, aliases
        self._bound_aliases: dict[str, Expr | None] = {}
        self._depth = 0
        self._group_keys: Collection[Expr] | None = None
        self.tensor_reductions: dict[Expr, str] = {}
        """Calls such as AVG(images) that look like aggregates but are not, with the function's name."""
        self.saw_aggregate = False
        """It makes one row of many even if its value is not needed, as in `MAX(name) = NULL`."""

    @contextmanager
    def grouped_by(self, keys: Collection[Expr] | None) -> Iterator[None]:
        """After grouping, an alias goes before a column that is no key: `AVG(x) AS x ... HAVING x > 1`."""
        before, self._group_keys = self._group_keys, keys
        try:
            yield
        finally:
            self._group_keys = before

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
        self.saw_aggregate |= expr.has_aggregate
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
                return operators.unary(node.operator, self.bind(node.operand))
            case syntax.Quantified():
                x, tensor = self.bind(node.left), self.bind(node.tensor)
                return self._at_any_rank(lambda args: self._quantified(node, x, args[0]), [tensor])
            case syntax.Binary():
                return operators.binary(node.operator, self.bind(node.left), self.bind(node.right))
            case syntax.Connective():
                return logic.connect(node.operator, [self.bind(operand) for operand in node.operands])
            case syntax.IsNull():
                return logic.is_null(self.bind(node.operand))
            case syntax.IsTruth():
                return logic.is_truth(self.bind(node.operand), node.value)
            case syntax.Between():
                x, low, high = self.bind(node.operand), self.bind(node.low), self.bind(node.high)
                return logic.connect("and", [compare(">=", x, low), compare("<=", x, high)])
            case syntax.In():
                x, candidates = self.bind(node.operand), [self.bind(each) for each in node.candidates]
                return self._at_any_rank(lambda args: operators.membership(x, args, node.is_bare), candidates)
            case syntax.Cast():
                return operators.explicit_cast(self.bind(node.operand), type_named(node.type_name))
            case syntax.Case():
                return self._case(node)
            case syntax.Array():
                return operators.array([self.bind(item) for item in node.items])
            case syntax.Subscript():
                base, indexes = self.bind(node.operand), [self._index(index) for index in node.indexes]
                return self._at_any_rank(lambda args: indexing.subscript(args[0], indexes), [base])
            case syntax.Call():
                return self._call(node)
        raise AssertionError(f"{type(node).__name__} is not an expression")

    def _name(self, name: syntax.Name) -> Expr:
        """A column of the source, or else an alias from the select list."""
        found = self.scope.find(name)
        if found and (self._group_keys is None or found[1] in self._group_keys):
            return found[1]
        alias = match_name(name.path, self._aliases, name.span)
        if found and alias is None:
            return found[1]
        if alias is not None and alias not in self._bound_aliases:
            self._bound_aliases[alias] = None  # an alias cannot be defined by itself
            with self.grouped_by(None):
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

    def _at_any_rank(self, build: Callable[[list[Expr]], Expr], args: list[Expr]) -> Expr:
        """Where a tensor without a sample does not fit as a scalar, it is a NULL of whatever rank does fit."""
        try:
            return build(args)
        except BindError:
            if not any(map(self.scope.has_unknown_rank, args)):
                raise
        return build([null_of(ColumnType(NULL)) if self.scope.has_unknown_rank(arg) else arg for arg in args])

    def _quantified(self, node: syntax.Quantified, x: Expr, tensor: Expr) -> Expr:
        if x.rank:
            raise mismatch("one value to compare with each element", x, "For two tensors, write ANY(a = b).")
        if is_untyped_null(tensor):
            return null_of(ColumnType(BOOL))
        require_tensor(tensor)
        if x.dtype == tensor.dtype == BOOL:
            call = f"{node.quantifier.path.upper()}(...)"
            hint = f"For the result, put {call} in parentheses. For the elements, compare inside it."
            raise BindError(f"this could compare with the result of {call} or with each element", hint=hint)
        return self._call_function(node.quantifier, [compare(node.operator, x, tensor)])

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
        if name in UNSUPPORTED_FUNCTIONS and name not in all_functions():
            raise refusal(name, node.function.span)
        with self.grouped_by(None if name in AGGREGATES else self._group_keys):
            args = [self.bind(argument) for argument in node.arguments]
        return self._at_any_rank(lambda given: self._call_function(node.function, given), args)

    def _call_function(self, function: syntax.Name, args: list[Expr]) -> Expr:
        name, functions = function.path.upper(), all_functions()
        if name not in functions:
            hint = suggest(name, [*functions, "ROW_NUMBER"], "functions")
            raise BindError(f'no function named "{function.path}"', function.span, hint)
        expr = functions[name].call(name, args)
        if name in REDUCES_TENSORS and args[0].rank:
            self.tensor_reductions[expr] = name
        return expr
