"""A view, and all that it shares with a dataset: indexing, querying, converting and streaming."""

from __future__ import annotations

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, MutableMapping
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from tql.cluster.choice import scheduled
from tql.engine.execution.reading import read_rows
from tql.engine.tables.relation import Relation, stored_tensor
from tql.exporters.arrow_stream import arrow_stream, arrow_table
from tql.handles.arguments import check_flags
from tql.handles.catalog import OWN_NAME, Table, TableCatalog
from tql.handles.display import format_rows
from tql.handles.groups import Group, groups_among, has_group
from tql.handles.guesses import missing_attribute
from tql.handles.info import Info
from tql.handles.materializing import inherited_options, materialize
from tql.handles.origins import Traced, with_rows
from tql.handles.positions import is_single, positions_of
from tql.handles.progress_bars import progress_bar
from tql.handles.saving import save_view
from tql.handles.tensor import Tensor
from tql.handles.working import bounded, isolated, stepwise, working
from tql.language.binder.constants import Parameters
from tql.language.parsing.parser import parse
from tql.language.syntax import Query, Statement
from tql.loader.loader import Loader
from tql.loader.options import LoaderOptions
from tql.loader.torch_support import TorchDataset, require_torch
from tql.storage.columns.types import Array
from tql.storage.errors import ArgumentError, UnsupportedError
from tql.storage.lifecycle import Location, StorageOptions, store_at
from tql.storage.writing.draft import Draft

if TYPE_CHECKING:
    import pandas as pd

    from tql.handles.dataset import Dataset
    from tql.viewer.server import Viewer


class Queryable(ABC):
    _memory_limit: int | None = None

    @abstractmethod
    def _traced(self) -> Traced:
        """The rows and columns as they are now, and where they come from."""

    def _relation(self) -> Relation:
        return self._traced().relation

    def _as_table(self) -> Table:
        return Table(self._traced)

    def _assign(self, name: str, key: Any, value: Any) -> None:
        hint = f'Assign through its dataset, as in ds["{name}"][view.source_rows] = values.'
        raise UnsupportedError("a view cannot be changed", hint=hint)

    def _info_of(self, name: str) -> MutableMapping[str, Any]:
        relation = self._relation()
        stored = stored_tensor(relation.rows, relation.column(name))

        def refuse(_: object) -> None:
            raise UnsupportedError("a view cannot be changed", hint="Change the info of its dataset's tensor.")

        return Info(lambda: stored[0].tensor.info if stored else {}, refuse)

    if not TYPE_CHECKING:  # or a type checker would accept any misspelling

        def __getattr__(self, name: str) -> Any:
            raise missing_attribute(self, name, () if name.startswith("_") else self._names())

    def __len__(self) -> int:
        return len(self._relation())

    @property
    def columns(self) -> list[str]:
        return list(self._relation().columns)

    @property
    def source_rows(self) -> Array | None:
        """Each row's position in the dataset or table that it came from. None after grouping."""
        return self._relation().source_rows()

    def __getitem__(self, key: Any) -> Any:
        """A name gives a `Tensor` or a group, a number a row as a dict, and a slice, list or mask a `View`."""
        if isinstance(key, str):
            names = self._names()
            if key not in names and has_group(names, key):
                return Group(self, key)
            if key not in names:
                self._relation().column(key)
            return Tensor(self, key)
        relation, origin = self._traced()
        rows = positions_of(key, len(relation))
        if is_single(key):
            return read_rows(relation.take(rows))[0]
        return View(Traced(relation.take(rows), with_rows(origin, rows)), self.explain(), self._memory_limit)

    def _names(self) -> Collection[str]:
        """Of the columns, the hidden ones too."""
        return {**self._relation().columns, **self._relation().hidden}

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and (name in self._names() or has_group(self._names(), name))

    def _ipython_key_completions_(self) -> list[str]:
        return [*self.columns, *groups_among(self.columns)]

    def _repr_html_(self) -> str:
        from tql.handles.notebook import html_table  # which `import tql` need not wait for

        with working(self._memory_limit):
            return html_table(self._relation(), self._title())

    def _title(self) -> str:
        return ""

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for rows in stepwise(read_rows, self._relation(), self._memory_limit, most_rows=1024):
            yield from rows

    def query(
        self,
        text: str,
        params: Parameters = None,
        *,
        tables: Mapping[str, Any] | None = None,
        scheduler: str = "threads",
    ) -> View:
        """Run a query on these rows. FROM may be left out, or be `dataset`. The rest is as for `tql.query`."""
        return run_on(self._catalog(tables), text, params, None, self._memory_limit, scheduler)

    def _catalog(self, tables: Mapping[str, Any] | None) -> TableCatalog:
        others = tables_of(tables)
        if any(name.casefold() == OWN_NAME for name in others):
            raise ArgumentError(f'"{OWN_NAME}" is the table that is queried, so tables cannot have that name')
        return TableCatalog({OWN_NAME: self._as_table(), **others}, OWN_NAME)

    def save(self, name: str) -> None:
        """Record these rows in their dataset, with their query and commit, for `load_view`."""
        save_view(name, self._traced())

    def materialize(
        self,
        url: Location,
        *,
        overwrite: bool = False,
        storage_options: StorageOptions = None,
        progress: bool | None = None,
        num_workers: int | None = None,
        scheduler: str = "threads",
    ) -> Dataset:
        """A new, dense dataset of these rows. Linked files are copied in, and no file is encoded again."""
        from tql.handles.opening import open as open_dataset  # a dataset is itself queryable

        check_flags(overwrite=overwrite, progress=False if progress is None else progress)
        view = self._traced()
        storage_options = inherited_options(view, url) if storage_options is None else storage_options
        store = store_at(url, storage_options)
        with bounded(self._memory_limit), progress_bar("Writing", len(view.relation), "rows", progress) as advance:
            materialize(view, store, overwrite, advance, scheduler, num_workers)
        return open_dataset(url, storage_options=storage_options)

    def export(
        self,
        path: Location,
        *,
        format: str | None = None,
        overwrite: bool = False,
        storage_options: StorageOptions = None,
        progress: bool | None = None,
        **options: Any,
    ) -> None:
        """Write these rows as a file or a folder in another format. If it fails, `path` stays as it was.

        The path's ending tells the format, unless it is named. Files keep their original bytes.
        """
        from tql.exporters.export import export  # slow to import

        with bounded(self._memory_limit):
            notes = export(self._traced(), path, format, overwrite, storage_options, progress, options)
        if notes:
            warnings.warn("\n".join(notes), stacklevel=2)

    def show(self, *, port: int = 0, time_limit: float = 30, memory_limit: int | str = "2GB") -> Viewer:
        """Open the viewer on these rows: inline in a notebook, and elsewhere in a browser.

        It serves in the background until the result's `close()`, or the end of the program; `wait()` holds that off.
        The limits are those of each query that is typed into it.
        """
        from tql.viewer.server import show  # slow to import

        return show(self, port, time_limit, memory_limit)

    def explain(self) -> str:
        """The plan of the query that chose these rows."""
        return f"Scan {OWN_NAME} ({len(self)} rows)"

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        stream = arrow_stream(self._relation(), self._memory_limit, keeps_halves=requested_schema is not None)
        return stream.__arrow_c_stream__(requested_schema)

    def to_arrow(self) -> pa.Table:
        """Every value, with tensors as nested lists."""
        with working(self._memory_limit):
            return arrow_table(self._relation())

    def to_pandas(self) -> pd.DataFrame:
        """Every value, with a NumPy array in each cell of a tensor column."""
        try:
            from tql.handles.data_frames import to_data_frame
        except ModuleNotFoundError as error:
            raise UnsupportedError(f"to_pandas needs {error.name}", hint='Install TQL\'s "pandas" extra.') from None
        with working(self._memory_limit):
            return to_data_frame(self._relation())

    def to_ray(self) -> Any:
        """A lazy Ray Dataset of these rows, in order. Its workers read the chunks."""
        from tql.cluster.exporting import to_ray

        return to_ray(self._relation())

    def batches(self, batch_size: int = 1, **options: Any) -> Loader:
        """Stream batches as dicts of NumPy arrays. The options are those of `pytorch`."""
        return Loader(self._relation(), LoaderOptions.checked(batch_size, options), gives_torch=False)

    def pytorch(self, batch_size: int = 1, **options: Any) -> Loader:
        """Stream batches as dicts of torch tensors.

        The options are shuffle, seed, sampler, weights, tensors, raw, transform, collate_fn, num_workers, scheduler,
        ragged, tail, drop_last, memory_budget, pin_memory, device, rank, world_size and on_error.
        """
        require_torch()
        return Loader(self._relation(), LoaderOptions.checked(batch_size, options), gives_torch=True)

    def torch_dataset(self) -> TorchDataset:
        """A map-style dataset for torch's own DataLoader."""
        return TorchDataset(self._relation())


class View(Queryable):
    """Rows of one version of a dataset, and columns that are computed when read. It never changes."""

    __module__ = "tql"

    def __init__(self, source: Traced, plan: str, memory_limit: int | None = None) -> None:
        self._source, self._plan, self._memory_limit = source, plan, memory_limit

    def _traced(self) -> Traced:
        return self._source

    def explain(self) -> str:
        return self._plan

    def __repr__(self) -> str:
        with bounded(self._memory_limit):
            return format_rows(self._relation(), most_rows=10)


def table_of(name: str, value: Any) -> Table:
    return value._as_table() if isinstance(value, Queryable) else Table.of_outside(name, value)


def tables_of(tables: Mapping[str, Any] | None) -> dict[str, Table]:
    if tables is None:
        return {}
    if not (isinstance(tables, Mapping) and all(isinstance(name, str) for name in tables)):
        raise ArgumentError('tables maps names to tables, as in tables={"pets": ds}')
    # One object under two names is one table, since a stream can be read only once.
    given = dict(tables)
    distinct = {id(value): table_of(name, value) for name, value in given.items()}
    return {name: distinct[id(value)] for name, value in given.items()}


@isolated
def run_on(
    tables: TableCatalog,
    query: str | Statement,
    params: Parameters,
    draft: Callable[[], Draft] | None = None,
    memory_limit: int | None = None,
    scheduler: str = "threads",
) -> View:
    """`draft` gives what INSERT, UPDATE and DELETE write to. Without it they are refused."""
    with working(memory_limit), scheduled(scheduler):
        statement = query if isinstance(query, Statement) else parse(query)
        if isinstance(statement.body, Query):
            return View(*tables.run(statement, params), memory_limit)
        from tql.statements.on_handles import run_command  # statements copy from views

        return View(*run_command(statement, params, tables, draft), memory_limit)
