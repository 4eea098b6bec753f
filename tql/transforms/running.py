"""One run of a transform: from its source, through the workers, to one commit."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import suppress
from dataclasses import replace
from typing import Any

from tql.handles import opening
from tql.handles.arguments import check_flags
from tql.handles.dataset import Dataset
from tql.handles.materializing import inherited_options, lineage_of
from tql.handles.origins import Traced, versions_of
from tql.handles.outside_tables import is_outside_table
from tql.handles.progress_bars import progress_bar
from tql.handles.view import Queryable
from tql.parallel.assembly import Assembly, Resuming, StaleCheckpointError, checked_seconds
from tql.parallel.batches import Batches, Entry, EntryBatches, RowBatches
from tql.parallel.grafts import append_piece
from tql.parallel.pieces import spec_from
from tql.parallel.skips import skips_faults
from tql.parallel.workers import Workers
from tql.storage.building import building
from tql.storage.commits.version import Version
from tql.storage.errors import ArgumentError, ConflictError, Error, ExecutionError, StorageError
from tql.storage.lifecycle import Location, StorageOptions, store_at
from tql.storage.writing import editing, schema_edits
from tql.storage.writing.draft import Draft, RowIds
from tql.storage.writing.writer import Writer
from tql.transforms.compute import Stage
from tql.transforms.filling import TransformFill
from tql.transforms.in_place import in_stored_order, own_columns, write_in_place
from tql.transforms.sources import identity_of

_PLAIN = (str, bytes, int, float, os.PathLike, type(None))


class Run:
    def __init__(
        self,
        stages: Sequence[Stage],
        num_workers: Any,
        scheduler: Any,
        tensors: Any,
        on_error: Any,
        resume: bool,
        checkpoint_seconds: Any,
        progress: bool | None,
    ) -> None:
        check_flags(resume=resume, progress=False if progress is None else progress)
        self._stages, self._workers, self._tensors = stages, Workers.checked(scheduler, num_workers), _declared(tensors)
        self._skips, self._resume, self._progress = skips_faults(on_error), resume, progress
        self._seconds = checked_seconds(checkpoint_seconds)
        self._names = [stage.name for stage in stages]
        self._message = f"Transform with {', '.join(self._names)}"

    def eval(
        self,
        source: Any,
        target: Dataset | Location | None,
        in_place: bool | None,
        overwrite: bool,
        storage_options: StorageOptions,
    ) -> Dataset:
        check_flags(overwrite=overwrite, in_place=False if in_place is None else in_place)
        in_place = target is None or target is source if in_place is None else in_place
        source = _readable(source, storage_options)
        if isinstance(target := source if target is None and in_place else target, Dataset):
            if overwrite:
                raise ArgumentError("overwrite=True needs a path as the target, and not an open dataset")
            assembly, result = self._into(source, target, in_place), target
        elif in_place or not isinstance(target, str | os.PathLike):
            hint = "To write to the rows of a view of ds, call eval(view, ds, in_place=True)."
            raise ArgumentError("the target is a dataset, or unless in place the path of a new one", hint=hint)
        else:
            if storage_options is None and isinstance(source, Queryable):
                storage_options = inherited_options(source._traced(), target)
            assembly = self._into_new(source, target, overwrite, storage_options)
            result = opening.open(target, storage_options=storage_options)
        if isinstance(source, Queryable):
            _allow_copied_links(source, result)
        with suppress(StorageError):  # the commit has succeeded, and gc would remove them too
            assembly.forget()
        assembly.skips.warn(stacklevel=3)
        return result

    def _into_new(self, source: Any, url: Location, overwrite: bool, storage_options: StorageOptions) -> Assembly:
        traced = source._traced() if isinstance(source, Queryable) else None
        with building(store_at(url, storage_options), overwrite, self._message) as transaction:
            assembly = self._run(transaction.draft, traced or source)
            lineage = [*(lineage_of(traced.origin) if traced else ()), *({"transform": each} for each in self._names)]
            _add_info(transaction.draft, assembly, {"lineage": lineage})
        return assembly

    def _into(self, source: Any, target: Dataset, in_place: bool) -> Assembly:
        """The results are gathered apart, so that the handle stays usable, and as it was if they fail."""
        with target._lock:
            draft, rows, numbers = target._draft(), None, None
            start, traced = draft.version(), source._traced() if isinstance(source, Queryable) else None
            if in_place and traced is None:
                raise ArgumentError(
                    f"in place, the source is the dataset or a view of it, not a {type(source).__name__}"
                )
            if in_place and traced is not None and source is not target:
                relation, numbers, rows = in_stored_order(traced, target)
                traced = Traced(relation, traced.origin)
            writer = Writer(target._store, target._transaction.head.refs.cutoff)
        results = Draft(writer, editing.with_specs(Version.empty(), start.specs.values()), RowIds())
        try:
            assembly = self._run(results, traced or source, in_place, numbers)
        except BaseException:
            with suppress(StorageError):  # the first error is the one to report
                writer.take_back()
            raise
        with target._lock:
            if in_place and (target._draft() is not draft or draft.version() is not start):
                raise ConflictError(f"the handle of {target.url} was changed while the transform ran in place")
            undo = (draft := target._draft()).savepoint()
            draft.writer.begin()
            began = draft.writer.began
            try:
                draft.writer.go_on_from(writer.began or 0)
                write_in_place(draft, results.version(), rows) if in_place else append_piece(draft, results.version())
                _add_info(draft, assembly, {})
                target.commit(self._message)
            except BaseException:
                undo()
                draft.writer.began = began  # or a cleanup that took the results would count against the handle's own
                raise
        return assembly

    def _run(
        self, draft: Draft, source: Traced | Iterable[Any], in_place: bool = False, numbers: Any = None
    ) -> Assembly:
        self._create_tensors(draft)
        relation = source.relation if isinstance(source, Traced) else None
        length = len(relation) if relation is not None else len(source) if isinstance(source, Sized) else None
        batches: Batches = EntryBatches(_entries(source)) if relation is None else RowBatches(relation)
        for version in versions_of(source.origin) if isinstance(source, Traced) else ():
            self._workers.require_reachable(version.store.url)
        is_needed = self._resume or self._seconds is not None
        identity = identity_of(source) if isinstance(source, Traced) and is_needed else None
        job = [_described(stage) for stage in self._stages], identity, in_place, _tensors_of(draft)
        assembly = Assembly(draft, self._workers, Resuming(job, self._resume, self._seconds))
        own = own_columns(relation, draft) if in_place and relation is not None else ()
        fill = TransformFill(self._stages, relation, numbers, self._skips, in_place, own)
        try:
            with progress_bar("Transforming", length, "rows", self._progress) as advance:
                advance(assembly.resume(batches))
                assembly.run(fill, batches, advance, length, first_alone=fill.unit)
        except StaleCheckpointError:
            message = "the source's items are not those of the checkpoint"
            raise ArgumentError(message, hint="Start again without resume=True.") from None
        except Error as error:
            if assembly.has_checkpoint:
                error.hint = f"{error.hint or ''} Nothing was committed. resume=True goes on from here.".lstrip()
            raise
        if (skips := assembly.skips).fault_count and skips.fault_count == batches.taken:
            assembly.forget()
            raise ExecutionError(f"the transform failed for every row. The first error: {skips.faults[0]}")
        return assembly

    def _create_tensors(self, draft: Draft) -> None:
        for name, arguments in self._tensors.items():
            spec = spec_from(name, arguments)
            if name not in draft.specs:
                draft.edit(lambda version, spec=spec: schema_edits.with_tensor(version, spec))  # type: ignore[misc]
            elif draft.specs[name].htype != spec.htype:
                raise ArgumentError(f'"{name}" is declared as {spec.htype}, but exists as {draft.specs[name].htype}')


def _allow_copied_links(source: Queryable, result: Dataset) -> None:
    if any("link[" in spec.htype for spec in result._draft().specs.values()):
        for version in versions_of(source._traced().origin):
            result._store.allowing(version.store.links.allowance)


def _declared(tensors: Any) -> dict[str, Mapping[str, Any]]:
    given = {} if tensors is None else tensors
    if not isinstance(given, Mapping) or not all(isinstance(each, str | Mapping) for each in given.values()):
        raise ArgumentError('tensors maps names to htypes or arguments, as in tensors={"vector": "embedding"}')
    return {name: {"htype": each} if isinstance(each, str) else each for name, each in given.items()}


def _readable(source: Any, storage_options: StorageOptions) -> Queryable | Iterable[Any]:
    if isinstance(source, str | os.PathLike):
        return opening.open(source, storage_options=storage_options)
    if isinstance(source, Queryable):
        return source
    if is_outside_table(source) or hasattr(source, "__arrow_c_stream__"):
        return opening.query("SELECT * FROM source", tables={"source": source})
    if isinstance(source, Mapping | bytes) or not (isinstance(source, Iterable) or hasattr(source, "__getitem__")):
        raise ArgumentError(f"the source is a dataset, a view, a table or a list, not a {type(source).__name__}")
    return source


def _entries(items: Any) -> Iterator[Entry]:
    """A torch dataset may have no end but its length."""
    is_indexed = isinstance(items, Sized) and not isinstance(items, Iterable)
    for number, item in enumerate((items[at] for at in range(len(items))) if is_indexed else items):
        values = item.values() if isinstance(item, Mapping) else item if isinstance(item, tuple) else (item,)
        size = sum(len(each) if isinstance(each, bytes) else getattr(each, "nbytes", 0) for each in values)
        yield Entry((number, item), repr([each for each in values if isinstance(each, _PLAIN)])[:1000], 4 * size, 1)


def _described(stage: Stage) -> object:
    """Not its code: a run goes on after the function has been repaired."""
    arguments = [*enumerate(stage.arguments), *sorted(stage.keywords.items())]
    return stage.name, [(name, repr(value)) for name, value in arguments if _is_plain(value)]


def _is_plain(value: Any) -> bool:
    return all(map(_is_plain, value)) if isinstance(value, list | tuple) else isinstance(value, _PLAIN)


def _tensors_of(draft: Draft) -> object:
    return [replace(spec, id="").to_json() for spec in draft.specs.values()]


def _add_info(draft: Draft, assembly: Assembly, info: dict[str, Any]) -> None:
    if info := info | ({"skipped": assembly.skips.record()} if assembly.skips.fault_count else {}):
        draft.edit(lambda version: schema_edits.with_info(version, None, {**version.info, **info}))
