"""The served dataset's branches, tags, saved views, commits and their differences."""

from __future__ import annotations

import os
from itertools import islice

from tql.storage.commits.commit import read_commit
from tql.storage.commits.history import ancestry, parents_of
from tql.storage.errors import ArgumentError
from tql.storage.index.runs import Runs
from tql.storage.versions.diff import diff_of
from tql.storage.versions.saved_views import read_view
from tql.viewer.parameters import Parameters
from tql.viewer.replies import Json
from tql.viewer.served import History, Served

_MOST_COMMITS = 1000
_MOST_RUNS = 200


def overview(served: Served) -> Json:
    if (history := served.history) is None:
        names: Json = {"version": None, "branches": {}, "tags": {}, "views": []}
        return {"name": "view", "url": None, "is_view": True, "has_changes": False, **names}
    store, refs = history.store, history.newest_refs()
    recipes = store.for_each(lambda ref: read_view(store, ref.record).recipe, list(refs.views.values()))
    return {
        "name": os.path.basename(store.url),
        "url": store.url,
        "is_view": False,
        "has_changes": history.changes is not None,
        "version": history.version,
        "branches": dict(refs.branches),
        "tags": dict(refs.tags),
        "views": [
            {"name": name, "commit": ref.commit, "queries": recipe["queries"], "rows": recipe["rows"]}
            for (name, ref), recipe in zip(refs.views.items(), recipes, strict=True)
        ],
    }


def log(history: History, given: Parameters) -> Json:
    head, start = history.find(given.text("version")), given.optional_number("start") or 0
    count = given.optional_number("count", 1, _MOST_COMMITS) or 100
    commits = list(islice(ancestry(history.store, head.refs, [head.commit]), start, start + count + 1))
    entries = [
        {
            "id": each.id,
            "message": each.message,
            "time": each.time.isoformat(),
            "rows": each.version.rows,
            "parents": parents_of(each, head.refs),
        }
        for each in commits[:count]
    ]
    return {"commits": entries, "has_more": len(commits) > count}


def diff(history: History, a: str, b: str) -> Json:
    head, changes = history.find(b), None if b else history.changes
    if a:
        old = history.find(a).commit
    elif changes is not None:
        old = head.commit
    elif parents := parents_of(head.commit, head.refs):
        old = read_commit(history.store, parents[0])
    else:
        raise ArgumentError("this is the first commit, so there is none before it to compare it with")
    found = diff_of(history.store, old.version, head.commit.version if changes is None else changes.version)
    return {
        "a": old.id,
        "b": head.commit.id if changes is None else None,
        "lines": list(found._lines()),
        "added": _rows(found._added),
        "deleted": _rows(found._deleted),
        "updated": {name: _rows(Runs.of(rows)) for name, rows in found.updated_rows.items()},
    }


def _rows(rows: Runs) -> Json:
    runs = list(zip(rows.starts[:_MOST_RUNS].tolist(), rows.stops[:_MOST_RUNS].tolist(), strict=True))
    single = [str(start) for start, stop in runs if stop == start + 1]
    conditions = [f"ROW_NUMBER() IN ({', '.join(single)})"] if single else []
    conditions += [f"ROW_NUMBER() BETWEEN {start} AND {stop - 1}" for start, stop in runs if stop > start + 1]
    query = f"SELECT * WHERE {' OR '.join(conditions) or 'FALSE'}"
    if (shown := sum(stop - start for start, stop in runs)) < len(rows):
        query = f"-- the first {shown:,} of {len(rows):,} rows\n{query}"
    return {"count": len(rows), "runs": runs, "query": query}
