"""Answers questions about a tensor's shape, or whether it is NULL, without reading the tensor."""

from __future__ import annotations

from dataclasses import replace

from tql.engine.functions.building import constant
from tql.engine.functions.indexing import subscript
from tql.engine.functions.shapes import shape_of
from tql.engine.plan.expressions import ColumnRef, Columnwise, Constant, Expr, IsNull, Map, ShapeOf, Subscript, rewrite
from tql.engine.plan.nodes import Plan, rewrite_plan
from tql.engine.vectorized.broadcasting import broadcast_shapes
from tql.engine.vectorized.subscripts import shape_matrix, subscript_shapes
from tql.storage.columns.column import Column, DenseColumn


def use_hidden_shapes(plan: Plan) -> Plan:
    return rewrite_plan(plan, lambda node: node.with_expressions(without_reading))


def without_reading(expr: Expr) -> Expr:
    return rewrite(expr, _from_shapes)


def _from_shapes(expr: Expr) -> Expr:
    match expr:
        case ShapeOf(args=(tensor,)):
            return shapes_of(tensor).at(expr.span)
        case IsNull(args=(tensor,)) if tensor.rank and not isinstance(shapes := shapes_of(tensor), ShapeOf):
            return replace(expr, args=(shapes,))
        case Subscript(steps=("index",), args=(ShapeOf(args=(tensor,)), Constant(value=0))) if tensor.rank:
            return length_of(tensor).at(expr.span)
    return expr


def is_slice_of_items(tensor: Expr) -> bool:
    """Whether it slices the first axis and no other."""
    return isinstance(tensor, Subscript) and isinstance(tensor.steps[0], int) and set(tensor.steps[1:]) <= {"all"}


def length_of(tensor: Expr) -> Expr:
    """Of the first axis, which is known even where the items differ in shape."""
    shapes = shapes_of(tensor)
    if isinstance(tensor, Subscript) and is_slice_of_items(tensor):
        shapes = _subscript_shapes(tensor, shapes_of(tensor.args[0]))
    return subscript(shapes, [constant(0)])


def _subscript_shapes(tensor: Subscript, of_base: Expr) -> Expr:
    args = (of_base, *tensor.args[1:])
    return Columnwise(shape_of(tensor).type, "shape", subscript_shapes, (tensor.steps,), makes_nulls=True, args=args)


def shapes_of(tensor: Expr, known: dict[Expr, Expr] | None = None) -> Expr:
    """An expression for the tensor's shape that reads as little as it can. It is NULL where the tensor is."""
    known = {} if known is None else known
    if tensor not in known:
        known[tensor] = _shapes_of(tensor, known)
    return known[tensor]


def _shapes_of(tensor: Expr, known: dict[Expr, Expr]) -> Expr:
    plain = shape_of(tensor)
    match tensor:
        case ColumnRef(shapes=ColumnRef() as hidden):
            return hidden
        case Subscript() | Map() if any(map(_may_have_uneven_items, tensor.args)):
            return plain
        case Subscript() if tensor.rank:
            return _subscript_shapes(tensor, shapes_of(tensor.args[0], known))
        case Columnwise(args=(first, *others)) if tensor.shape_rule and not _may_have_uneven_items(first):
            args = (shapes_of(first, known), *others)
            return replace(
                tensor, type=plain.type, name="shape", function=tensor.shape_rule, shape_rule=None, args=args
            )
        case Map() if tensor.rank:
            args = tuple(dict.fromkeys(shapes_of(arg, known) for arg in tensor.args if arg.rank or arg.nullable))
            return args[0] if len(args) == 1 else Columnwise(plain.type, "shape", _broadcast, args=args)
    return plain


def _may_have_uneven_items(tensor: Expr) -> bool:
    """A sequence's recorded shape only bounds those of items that differ."""
    return tensor.rank > 1 and tensor.type.htype.startswith("sequence[")


def _broadcast(*shapes: Column) -> Column:
    return DenseColumn(broadcast_shapes([shape_matrix(each) for each in shapes]))
