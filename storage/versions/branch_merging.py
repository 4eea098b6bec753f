"""Merging one commit into another, from whatever their histories have in common."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tql.storage.commits.commit import Commit
from tql.storage.commits.history import merge_bases
from tql.storage.commits.refs import Refs
from tql.storage.commits.version import Version
from tql.storage.errors import ConflictError
from tql.storage.versions.conflicts import Conflicts, Policy
from tql.storage.versions.diff import diff_of
from tql.storage.versions.merging import merged
from tql.storage.writing.writer import Writer


def merged_commits(
    writer: Writer, refs: Refs, bases: Sequence[Commit], ours: Commit, theirs: Commit, conflicts: Conflicts
) -> Version:
    def from_base(settled_by: Policy) -> Version:
        base = _common_version(writer, refs, bases, settled_by)
        return merged(writer, base, ours.version, theirs.version, replace(conflicts))

    try:
        base = _common_version(writer, refs, bases, None)
    except ConflictError:
        # After merges that crossed, the bases themselves conflict. Whatever depends on which of them is
        # believed was settled one way on our side and another way on theirs, and so is a conflict again.
        one, other = from_base("ours"), from_base("theirs")
        if conflicts.policy is not None:
            loser = theirs if conflicts.policy == "ours" else ours
            return merged(writer, loser.version, one, other, replace(conflicts))
        if disagreement := diff_of(writer.store, one, other):
            conflicts.theirs_win(
                f"each settled an earlier conflict in its own way ({disagreement!r})".replace("\n", "; ")
            )
            conflicts.raise_any()
        return one
    return merged(writer, base, ours.version, theirs.version, conflicts)


def _common_version(writer: Writer, refs: Refs, bases: Sequence[Commit], policy: Policy) -> Version:
    """Several bases are merged into one, as git does."""
    version = bases[0].version if bases else Version.empty()
    for count, other in enumerate(bases[1:], 1):
        earlier = _common_version(writer, refs, merge_bases(writer.store, refs, bases[:count], [other]), policy)
        conflicts = Conflicts(policy, "one common ancestor", f"the common ancestor {other.id}", "")
        version = merged(writer, earlier, version, other.version, conflicts)
    return version
