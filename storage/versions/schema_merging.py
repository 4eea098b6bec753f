"""The first half of a merge: which tensors the result has, and what each was in the base and on either side."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from tql.storage.columns.types import Array
from tql.storage.commits.version import SearchIndex, TensorVersion
from tql.storage.schema import clashing_name
from tql.storage.versions.conflicts import Conflicts
from tql.storage.versions.definitions import DivergenceError, combined_spec, counterparts, successors, user_tensors
from tql.storage.versions.diff import same_json
from tql.storage.versions.matching import Matching


@dataclass
class Line:
    """One tensor of the result. Where a side lacks it, an all-NULL stand-in takes its place."""

    result: TensorVersion
    base: TensorVersion
    ours: TensorVersion
    theirs: TensorVersion | None
    is_restored: bool = False
    """We had deleted it, and they win."""
    targets: list[Array] = field(default_factory=list)
    sources: list[Array] = field(default_factory=list)


def merged_tensors(our_rows: Matching, their_rows: Matching, conflicts: Conflicts) -> list[Line]:
    """Each matching is from the base to one side."""
    lines = list(_SchemaMerge(our_rows, their_rows, conflicts).lines())
    conflicts.raise_any()  # the names mean nothing until these are settled
    names: dict[str, str] = {}
    for spec in (line.result.spec for line in lines):
        taken = spec.name if spec.name in names.values() else names.get(spec.id)
        if other := taken or clashing_name(spec.name, names.values()):
            raise conflicts.refuse(f'the tensor "{spec.name}" of one cannot exist beside "{other}" of the other')
        names[spec.id] = spec.name
    return lines


@dataclass(frozen=True)
class _SchemaMerge:
    _our_rows: Matching
    _their_rows: Matching
    _conflicts: Conflicts

    def lines(self) -> Iterator[Line]:
        """Our tensors in their order, and then those that only they have."""
        base, ours, theirs = self._our_rows.a.version, self._our_rows.b.version, self._their_rows.b.version
        to_theirs = successors(base, theirs)
        from_ours, from_theirs = ({b: a for a, b in pairs.items()} for pairs in (successors(base, ours), to_theirs))
        new_ours = [tensor for tensor in user_tensors(ours) if tensor not in from_ours]
        twins = counterparts(new_ours, [each for each in user_tensors(theirs) if each not in from_theirs], by_name=True)
        for tensor in user_tensors(ours):
            before = from_ours.get(tensor)
            other = twins.get(tensor) if before is None else to_theirs.get(before)
            if other is not None:
                yield self._combined(before, tensor, other)
            elif before is None:
                yield Line(tensor, TensorVersion.of_nulls(tensor.spec, base.positions), tensor, None)
            elif _is_touched(self._our_rows, before, tensor) and not self._they_win_tensor(tensor, changed_by_us=True):
                yield Line(tensor, before, tensor, None)
        for tensor in user_tensors(theirs):
            before, blank = from_theirs.get(tensor), TensorVersion.of_nulls(tensor.spec, ours.positions)
            result = replace(blank, info=tensor.info, searches=tensor.searches)
            if before is None and tensor not in twins.values():
                yield Line(result, TensorVersion.of_nulls(tensor.spec, base.positions), blank, tensor)
            elif before is not None and before not in from_ours.values():
                is_touched = _is_touched(self._their_rows, before, tensor)
                if is_touched and self._they_win_tensor(tensor, changed_by_us=False):
                    yield Line(result, before, blank, tensor, is_restored=True)

    def _they_win_tensor(self, tensor: TensorVersion, changed_by_us: bool) -> bool:
        return self._conflicts.theirs_win_deleted(f'the tensor "{tensor.spec.name}"', changed_by_us)

    def _combined(self, base: TensorVersion | None, ours: TensorVersion, theirs: TensorVersion) -> Line:
        label = f'the tensor "{ours.spec.name}"'
        try:
            spec = combined_spec(ours, theirs)
        except DivergenceError as divergence:
            raise self._conflicts.refuse(f"they define {label} differently ({divergence})") from None
        name = self._conflicts.value(
            f"the name of {label}", base.spec.name if base else ..., spec.name, theirs.spec.name
        )
        info = self._conflicts.info(f"{label}'s info", base.info if base else {}, ours.info, theirs.info)
        base = base or TensorVersion.of_nulls(theirs.spec, self._our_rows.a.version.positions)
        result = replace(ours, spec=replace(spec, name=name), info=info, searches=_merged_searches(base, ours, theirs))
        return Line(result, base, ours, theirs)


def _merged_searches(base: TensorVersion, ours: TensorVersion, theirs: TensorVersion) -> dict[str, SearchIndex]:
    """Any index gives right answers, so they never conflict. One that either side has deleted goes."""
    merged = {}
    for kind in {**ours.searches, **theirs.searches}:
        old, mine, other = (side.searches.get(kind) for side in (base, ours, theirs))
        if not (old and None in (mine, other)):
            merged[kind] = mine if mine and not (old and old.id == mine.id) else other
    return {kind: index for kind, index in merged.items() if index}


def _is_touched(rows: Matching, before: TensorVersion, after: TensorVersion) -> bool:
    """Whether deleting the tensor would lose something that one side did to it."""
    if before.spec.name != after.spec.name or not same_json(before.info, after.info):
        return True
    return bool(rows.b.reader(after).count_present(rows.added.rows()) or len(rows.changed(before, after)[0]))
