"""Letting go of old commits. The history then steps over them, and a cleanup may remove what only they need."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tql.storage.commits.commit import Commit
from tql.storage.commits.history import Walk, parents_of
from tql.storage.commits.refs import Refs, amend
from tql.storage.store import Store


def expire(store: Store, known: Refs, is_old: Callable[[Commit], bool]) -> int:
    """Returns how many commits left the history. Named ones stay, and so do those from which a merge would start."""
    expired = 0

    def change(refs: Refs) -> dict[str, Any]:
        nonlocal expired
        graph = _kept_or_not(store, refs, is_old)
        expired = sum(not is_kept for is_kept, _, _ in graph.values())
        stand_ins: dict[str, tuple[str, ...]] = {}
        grafts = {}
        for commit_id, (is_kept, parents, recorded) in reversed(graph.items()):
            nearest = tuple(dict.fromkeys(each for parent in parents for each in stand_ins[parent]))
            stand_ins[commit_id] = (commit_id,) if is_kept else nearest
            if is_kept and nearest != recorded:
                grafts[commit_id] = nearest
        return {"grafts": grafts} if expired else {}

    amend(store, known, change)
    return expired


def _kept_or_not(
    store: Store, refs: Refs, is_old: Callable[[Commit], bool]
) -> dict[str, tuple[bool, tuple[str, ...], tuple[str, ...]]]:
    """For each commit, newest first: whether it stays, its parents now, and the parents in its record."""
    walk, roots, graph = Walk(store, refs), refs.roots, {}
    for bit, root in enumerate(roots):
        walk.add(root, 1 << bit)
    passed_down: dict[str, set[int]] = {}
    for commit in walk:
        # Where more names meet than in any one child, the commit is the merge base of some of them.
        names, parents = walk.marks[commit.id], parents_of(commit, refs)
        is_fork = names not in passed_down.pop(commit.id, ())
        graph[commit.id] = commit.id in roots or is_fork or not is_old(commit), parents, commit.parents
        for parent in parents:
            passed_down.setdefault(parent, set()).add(names)
    return graph
