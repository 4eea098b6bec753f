"""Python functions as functions of TQL."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, overload

import numpy as np

from tql.engine.functions.building import constant
from tql.engine.functions.casts import cast
from tql.engine.functions.randomness import Fixed, row_counter
from tql.engine.functions.registry import Function, register_user_function
from tql.engine.plan.expressions import Expr, UserCall
from tql.engine.plan.reuse import forbid_reuse
from tql.engine.vectorized.evaluator import RowFault
from tql.storage.columns.column import Column, concat
from tql.storage.columns.fitting import fit
from tql.storage.columns.python import column_of_array, column_of_samples, for_user, samples_of, without_torch
from tql.storage.columns.rows import in_steps
from tql.storage.columns.samples import as_elements
from tql.storage.columns.types import FLOAT64, Array, ColumnType, Shape, format_shape, parse_dtype
from tql.storage.errors import ArgumentError, Error, SampleError

Body = TypeVar("Body", bound=Callable[..., Any])

_USUAL_BATCH = 1024
_ANNOTATED = r"bool_?|str|bytes|int|u?int(8|16|32|64)|float(16|32|64)"
_DECLARE = 'Declare what it returns, as in @tql.function(dtype="float32", shape=(None, 4)).'


@overload
def function(body: Body, /) -> Body: ...
@overload
def function(
    *,
    name: str | None = None,
    dtype: Any = None,
    shape: Sequence[int | None] = (),
    batch: bool | int = False,
    volatile: bool = False,
) -> Callable[[Body], Body]: ...
def function(
    body: Any = None,
    /,
    *,
    name: str | None = None,
    dtype: Any = None,
    shape: Sequence[int | None] = (),
    batch: bool | int = False,
    volatile: bool = False,
) -> Any:
    """Let queries call a Python function, which stays as it is.

    `dtype` and `shape` describe its result for one row; None stands for a length that varies. With `batch` it takes
    and returns many rows at once, and at most that many if it is a number. A `volatile` one may give another result
    for the same arguments, and so is called once for each row, when the view is made.
    """
    if not isinstance(shape, tuple | list) or not all(n is None or (type(n) is int and n >= 0) for n in shape):
        raise ArgumentError(f"shape is a tuple of lengths and None, not {shape!r}")
    if not isinstance(batch, int) or batch < 0:
        raise ArgumentError(f"batch is True, False or the most rows for one call, not {batch!r}")

    def register(body: Body) -> Body:
        own_name = name or getattr(body, "__name__", "")
        if not callable(body):
            raise ArgumentError(f"tql.function takes a function, not {body!r}", hint="Its options have names.")
        if not isinstance(own_name, str) or not re.fullmatch(r"[^\W\d]\w*", own_name):
            raise ArgumentError(f"a query cannot call {own_name or body!r}", hint='Pass name="...", a plain word.')
        signature = _signature_of(body)
        result = ColumnType(parse_dtype(_annotated(signature) if dtype is None else dtype), tuple(shape))
        user = _UserFunction(own_name, body, result, _USUAL_BATCH if batch is True else batch)

        def build(*args: Expr) -> Expr:
            forbid_reuse()  # it may be defined again
            args = tuple(map(_as_argument, args))
            # The last argument tells the number of rows, even if there is no other.
            rows = row_counter(0) if volatile else constant(0)
            parameters = (user, tuple(arg.type for arg in args))
            call = UserCall(result, own_name, _called, parameters, True, True, batch=user.batch, args=(*args, rows))
            return Fixed(result, args=(call,)) if volatile else call

        build.__signature__ = signature  # type: ignore[attr-defined]
        register_user_function(Function((own_name.upper(),), build, example=""))
        return body

    return register if body is None else register(body)


def _signature_of(body: Callable[..., Any]) -> inspect.Signature:
    """With only the parameters that a query can pass."""
    try:
        signature = inspect.signature(body)
    except (TypeError, ValueError):  # as for some that are written in C
        return inspect.signature(lambda *values: None)
    passed = [p for p in signature.parameters.values() if p.kind not in (p.KEYWORD_ONLY, p.VAR_KEYWORD)]
    plain = [p.replace(kind=p.POSITIONAL_OR_KEYWORD) if p.kind is p.POSITIONAL_ONLY else p for p in passed]
    return signature.replace(parameters=plain)


def _annotated(signature: inspect.Signature) -> str:
    annotation = signature.return_annotation
    text = annotation.__name__ if isinstance(annotation, type) else str(annotation)
    words = [word for word in re.findall(r"[\w.]+", text) if not re.fullmatch(r"None|.*Optional", word)]
    name = words[0].rpartition(".")[2] if words else ""
    return "json" if name == "dict" else name if re.fullmatch(_ANNOTATED, name) else FLOAT64.name


def _called(*arguments: Any) -> Column:
    *columns, counter, user, types = arguments
    parts = []
    for rows in in_steps(range(len(counter)), user.batch or _USUAL_BATCH):
        values = [for_user(column.take(rows), each.dtype) for column, each in zip(columns, types, strict=True)]
        try:
            parts.append(user.on_batch(values, types, len(rows)) if user.batch else user.on_rows(values, len(rows)))
        except RowFault as fault:
            fault.row += int(rows[0])
            raise
    return concat(parts)


@dataclass(frozen=True, eq=False)
class _UserFunction:
    name: str
    body: Callable[..., Any]
    result: ColumnType
    batch: int

    def on_rows(self, columns: Sequence[Column], count: int) -> Column:
        results: list[Any] = []
        try:
            for arguments in zip(*map(samples_of, columns), strict=True) if columns else [()] * count:
                results.append(_own_copy(self.body(*arguments)))
        except Exception as error:
            raise self._raised(error, len(results)) from error
        return self._column_of(results)

    def on_batch(self, columns: Sequence[Column], types: Sequence[ColumnType], count: int) -> Column:
        def call(rows: range) -> Any:
            return self.body(
                *(_batched(each.take(rows), t.fixed_shape) for each, t in zip(columns, types, strict=True))
            )

        try:
            results = without_torch(call(range(count)))
        except Exception as error:
            rows = _fewest_failing(call, range(count))
            raise self._raised(error, rows.start, len(rows)) from error
        if (given := len(results) if isinstance(results, list | tuple) or np.ndim(results) else None) != count:
            what = f"a {type(results).__name__}" if given is None else f"{given} results"
            raise RowFault(f"{self.name} returned {what} for a batch of {count} rows that starts", 0)
        return self._column_of(results)

    def _raised(self, error: Exception, row: int, rows: int = 1) -> RowFault:
        where = f" for a batch of {rows} rows that starts" * (rows > 1)
        return RowFault(f"{self.name} raised {type(error).__name__}{where}", row, str(error))

    def _column_of(self, results: Any) -> Column:
        dtype, is_plain = self.result.dtype, self.result.dtype.is_numeric_array
        if is_plain and (isinstance(results, np.ndarray) or (not self.result.rank and len({*map(type, results)}) == 1)):
            try:
                return column_of_array(self._fitted(results, (None, *self.result.shape)), dtype)
            except Error:
                pass  # row by row, to find which it is
        samples: list[Array | None] = []
        try:
            for result in results:
                samples.append(None if result is None else self._fitted(result, self.result.shape))
        except Error as error:
            message = f"{self.name} returned no {self.result}"
            raise RowFault(message, len(samples), error.message, _DECLARE) from None
        return column_of_samples(samples, dtype, self.result.rank)

    def _fitted(self, value: Any, shape: Shape) -> Array:
        array, dtype = as_elements(without_torch(value), self.result.dtype)
        if array.shape == (0,) and shape[:1] == (None,):
            array = array.reshape([length or 0 for length in shape])
        if array.ndim != len(shape) or any(a not in (None, b) for a, b in zip(shape, array.shape, strict=True)):
            raise SampleError(f"its result has the shape {format_shape(array.shape)}")
        return fit(array, dtype, self.result.dtype)


def _own_copy(result: Any) -> Any:
    """The function may go on to reuse what it returned."""
    if isinstance(result := without_torch(result), np.ndarray):
        return result.copy()
    if isinstance(result, list | tuple):
        return list(map(_own_copy, result))
    return {key: _own_copy(value) for key, value in result.items()} if isinstance(result, dict) else result


def _as_argument(arg: Expr) -> Expr:
    """A literal such as 0.5 is a decimal in SQL, and NumPy could not compute with that."""
    is_incidental = arg.dtype.kind == "decimal" and all(column.dtype.kind != "decimal" for column in arg.columns)
    return cast(arg, FLOAT64) if is_incidental else arg


def _batched(column: Column, shape: tuple[int, ...] | None) -> Any:
    """One array if every row of the source has this shape, never by one batch's luck. Otherwise a list."""
    if shape is None or column.values.dtype == object:
        return samples_of(column)
    return column.values.reshape(len(column), *shape)


def _fewest_failing(call: Callable[[range], Any], rows: range) -> range:
    """Halves a batch that fails for as long as one half does."""
    for half in (rows[: len(rows) // 2], rows[len(rows) // 2 :]) if len(rows) > 1 else ():
        try:
            call(half)
        except Exception:
            return _fewest_failing(call, half)
    return rows
