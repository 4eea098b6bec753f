"""The module's ways to get a handle: create, open and query."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from tql.handles.catalog import Table, TableCatalog
from tql.handles.dataset import Dataset
from tql.handles.view import Queryable, View
from tql.language.binder.constants import Parameters
from tql.language.running import run_query
from tql.storage.commits.history import find_version
from tql.storage.errors import ArgumentError
from tql.storage.lifecycle import create_store, open_store


def create(url: str | os.PathLike[str], *, overwrite: bool = False) -> Dataset:
    """An empty dataset in a new or empty folder, or at `mem://name`. `overwrite` replaces only a dataset."""
    return Dataset(*create_store(url, overwrite))


def open(url: str | os.PathLike[str], *, version: str | None = None, read_only: bool = False) -> Dataset:
    """The dataset at its newest commit, or at the commit with the id `version`."""
    store = open_store(url)
    return Dataset(store, find_version(store, version), read_only)


def query(text: str, params: Parameters = None, *, tables: Mapping[str, Any] | None = None) -> View:
    """Run a query whose FROM is a dataset's path, or a name in `tables`.

    A table is a dataset, a view, an Arrow table or a DataFrame. `params` is a list for `?`, or a dict for `$name`.
    """
    if tables is not None and not (isinstance(tables, Mapping) and all(isinstance(name, str) for name in tables)):
        raise ArgumentError('tables maps names to tables, as in tables={"pets": ds}')
    known = {
        name: value._as_table() if isinstance(value, Queryable) else Table.of_outside(name, value)
        for name, value in (tables or {}).items()
    }
    return View(*run_query(text, params, TableCatalog(known)))
