"""TQL's own datasets and views. Their files, htypes and classes are copied as they are stored."""

from __future__ import annotations

from dataclasses import replace

from tql.handles import opening
from tql.handles.copied_tensors import spec_of_copy
from tql.handles.materializing import copy_into
from tql.handles.origins import versions_of
from tql.handles.progress_bars import progress_bar
from tql.handles.view import Queryable
from tql.importers.job import Job
from tql.importers.places import Place
from tql.importers.tables.arrow import add_stream, tables_of
from tql.importers.tables.declared import check_known, checked_choice, is_within
from tql.storage.errors import ArgumentError


def load(job: Job) -> None:
    source = job.source
    if isinstance(source, Place):
        source = opening.open(source.path, read_only=True, storage_options=job.storage_options)
    if job.options["tensors"] or not versions_of(source._traced().origin):
        return _add_values(job, source)
    relation = source._relation()
    # Downsampled copies follow their tensor by themselves.
    hidden = {name: expr for name, expr in relation.hidden.items() if not name.startswith("_tql/")}
    columns = {**relation.columns, **hidden}
    if choice := checked_choice(job.options["columns"]):
        members = {name: [each for each in columns if is_within(each, name)] for name in choice}
        check_known("columns", [name for name in choice if not members[name]], list(columns))
        columns = {each: columns[each] for name in choice for each in members[name]}
    job.dataset.info.update(getattr(source, "info", {}))
    with progress_bar("Ingesting", len(relation), "rows", job.progress) as advance:
        copy_into(job.dataset._draft(), replace(relation, columns=columns), hidden, advance)


def _add_values(job: Job, source: Queryable) -> None:
    """As any table, so that the addresses which a query has chosen can be fetched."""
    relation, defaults = source._relation(), {}
    for name, expr in relation.columns.items():
        spec = spec_of_copy(name, relation.rows, expr, hidden=False)
        if spec.encoded:
            hint = "Leave it out of the query, or leave out tensors=."
            raise ArgumentError(
                f'with tensors=, a view is read as values, and "{name}" would lose its files', hint=hint
            )
        if spec.htype != "generic":
            defaults[name] = {"htype": spec.htype, "dtype": spec.dtype.name, **spec.options}
            defaults[name] |= {"class_names": spec.class_names} if spec.class_names else {}
    add_stream(job, tables_of(source, ()), len(relation), defaults)
