"""`tql.compute` and `tql.compose`, and the transforms that they make."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, overload

from tql.storage.errors import ArgumentError
from tql.storage.htypes.arguments import plain_option
from tql.storage.lifecycle import Location, StorageOptions

if TYPE_CHECKING:
    from tql.handles.dataset import Dataset


class Stage(NamedTuple):
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    keywords: Mapping[str, Any]
    batch_size: int | None

    @property
    def name(self) -> str:
        return str(getattr(self.function, "__name__", type(self.function).__name__))

    def __call__(self, rows: Any) -> Any:
        return self.function(rows, *self.arguments, **self.keywords)


class Transform:
    """Functions with their arguments, ready to run."""

    def __init__(self, stages: tuple[Stage, ...]) -> None:
        self._stages = stages

    def __repr__(self) -> str:
        return f"Transform({', '.join(stage.name for stage in self._stages)})"

    def eval(
        self,
        source: Any,
        target: Dataset | Location | None = None,
        num_workers: int | None = None,
        scheduler: str = "threads",
        *,
        in_place: bool | None = None,
        tensors: Mapping[str, Any] | None = None,
        on_error: str = "raise",
        resume: bool = False,
        checkpoint_seconds: float | None = 10,
        overwrite: bool = False,
        storage_options: StorageOptions = None,
        progress: bool | None = None,
    ) -> Dataset:
        """Run on each row of a dataset, a view or a table, or on each item of a list, and commit once.

        The results are appended to a dataset, or make a new one at a path. Without a target, or `in_place`, they are
        written to the rows that they came from. If it fails, the target stays as it was.
        """
        from tql.transforms.running import Run  # slow to import

        run = Run(self._stages, num_workers, scheduler, tensors, on_error, resume, checkpoint_seconds, progress)
        return run.eval(source, target, in_place, overwrite, storage_options)


class Computation:
    """A function of a row. Calling it with the function's other arguments gives a `Transform`."""

    def __init__(self, function: Callable[..., Any], batch_size: int | None) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._batch_size = function, batch_size

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Transform:
        stage = Stage(self._function, arguments, keywords, self._batch_size)
        try:
            inspect.signature(self._function).bind(None, *arguments, **keywords)
        except TypeError as error:
            hint = "The function takes the row, and then the arguments that are given here. It returns its results."
            raise ArgumentError(f"{stage.name}: {error}", hint=hint) from None
        except ValueError:  # a built-in that does not tell its signature
            pass
        return Transform((stage,))

    def eval(self, *_: Any, **__: Any) -> None:
        name = Stage(self._function, (), {}, None).name
        raise ArgumentError(f"{name} has not been given its arguments", hint=f"Write {name}().eval(...).")


@overload
def compute(function: Callable[..., Any], /) -> Computation: ...
@overload
def compute(*, batch_size: int | None = None) -> Callable[[Callable[..., Any]], Computation]: ...
def compute(function: Callable[..., Any] | None = None, /, *, batch_size: int | None = None) -> Any:
    """Decorates `fn(row, **arguments)`, which returns a row, a list of rows or None.

    With `batch_size`, it takes a list of up to so many rows, and returns a list with such a result for each.
    """
    size = plain_option(batch_size)
    if size is not None and (type(size) is not int or size < 1):
        raise ArgumentError(f"batch_size is 1 or more, or None, not {batch_size!r}")
    if function is None:
        return functools.partial(compute, batch_size=size)
    if not callable(function):
        raise ArgumentError(f"tql.compute takes a function, not a {type(function).__name__}")
    return Computation(function, size)


def compose(transforms: Iterable[Transform]) -> Transform:
    """One transform that passes each row of one to the next. Only the last one's rows are stored."""
    given = list(transforms) if isinstance(transforms, Iterable) else []
    if not given or not all(isinstance(each, Transform) for each in given):
        raise ArgumentError("compose takes a list of transforms with their arguments, as in [crop(size=64), embed()]")
    return Transform(tuple(stage for each in given for stage in each._stages))
