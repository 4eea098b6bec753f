"""Merging one commit into another, from whatever their histories have in common."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tql.storage.commits.commit import Commit, CommitNode, read_commit
from tql.storage.commits.history import Graph
from tql.storage.commits.refs import Refs
from tql.storage.commits.version import Version
from tql.storage.errors import ConflictError, check_limit
from tql.storage.metadata_limits import MOST_CROSSED_MERGES
from tql.storage.versions.conflicts import Conflicts, Policy
from tql.storage.versions.diff import diff_of
from tql.storage.versions.merging import merged
from tql.storage.writing.writer import Writer


def merged_commits(
    writer: Writer, refs: Refs, bases: Sequence[CommitNode], ours: Commit, theirs: Commit, conflicts: Conflicts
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


def _common_version(writer: Writer, refs: Refs, bases: Sequence[CommitNode], policy: Policy, depth: int = 0) -> Version:
    """Several bases are merged into one, as git does."""
    hint = "expire() lets go of the older ones."
    check_limit(depth, MOST_CROSSED_MERGES, "the common history would have {} merges in a row that crossed", hint=hint)
    version = read_commit(writer.store, bases[0].id).version if bases else Version.empty()
    for count, other in enumerate(bases[1:], 1):
        below = Graph(writer.store).merge_bases(refs, bases[:count], [other])
        earlier = _common_version(writer, refs, below, policy, depth + 1)
        conflicts = Conflicts(policy, "one common ancestor", f"the common ancestor {other.id}", "")
        version = merged(writer, earlier, version, read_commit(writer.store, other.id).version, conflicts)
    return version
