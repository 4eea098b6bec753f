"""SQL's assignment casts: what a value becomes in the column that it is written to."""

from __future__ import annotations

from collections.abc import Iterable

from tql.engine.functions.building import is_untyped_null
from tql.engine.functions.casts import cast
from tql.engine.plan.expressions import Expr
from tql.engine.tables.batch import Batch
from tql.engine.tables.relation import Relation
from tql.handles.extending import CopiedColumn
from tql.handles.renumbering import takes_class_names
from tql.storage.columns.types import NULL, TEXT
from tql.storage.errors import BindError, Error, SampleError, Span, suggest
from tql.storage.schema import TensorSpec
from tql.storage.writing.draft import Draft

_PLAIN_HTYPES = ("generic", "text", "json", "class_label", "embedding")
"""Any other may add or drop an axis, and so checks the rank itself."""


def assigned(expr: Expr, spec: TensorSpec, span: Span) -> Expr:
    """Class names stay as they are: the tensor numbers them."""
    if is_untyped_null(expr):
        return expr
    is_empty_list = expr.dtype == NULL and bool(spec.rank)
    if spec.htype in _PLAIN_HTYPES and spec.rank not in (None, expr.rank) and not is_empty_list:
        wanted = f"tensors with {spec.rank} {'axis' if spec.rank == 1 else 'axes'}" if spec.rank else "scalars"
        raise BindError(f'the column "{spec.name}" holds {wanted}, but this is {expr.type}', span)
    if spec.dtype == NULL or (takes_class_names(spec) and (expr.dtype == TEXT or expr.type.class_names)):
        return expr
    if spec.dtype == TEXT and expr.type.class_names:
        hint = "Write CLASS_NAME(...) for the name, or CAST(... AS TEXT) for the id."
        raise BindError(f'the column "{spec.name}" holds text, but this is a class label', span, hint)
    try:
        return cast(expr, spec.dtype)
    except Error as error:
        raise error.within(f'column "{spec.name}"').at(span) from None


def copied(rows: Batch, expr: Expr, spec: TensorSpec) -> CopiedColumn:
    return CopiedColumn(Relation(rows, {spec.name: expr}), spec.name)


def require_known_classes(earlier: Iterable[TensorSpec], draft: Draft) -> None:
    """After text was written to these tensors. A misspelt name must not become a class, as it is none in WHERE."""
    for spec in earlier:
        if spec.class_names and (new := draft.specs[spec.name].class_names[len(spec.class_names) :]):
            hint = f"{suggest(new[0], spec.class_names, 'classes')} A write from Python can add a class."
            raise SampleError(f'the column "{spec.name}" has no class named "{new[0]}"', hint=hint)
