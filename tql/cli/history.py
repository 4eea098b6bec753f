"""The commands that read a dataset's history, or move a branch along it."""

from __future__ import annotations

from typing import Literal

import click

import tql
from tql.cli.options import branch_option, open_branch, version_option
from tql.cli.printing import print_table, say
from tql.storage.commits.refs import MAIN


@click.command()
@click.argument("url")
@version_option
def log(url: str, version: str | None) -> None:
    """List the commits that lead to a version, newest first."""
    ds = tql.open(url, version=version, read_only=True)
    names: dict[str, list[str]] = {}
    for name, commit_id in (ds.branches | ds.tags).items():
        names.setdefault(commit_id, []).append(name)
    rows = [
        [
            entry.id,
            entry.time.astimezone().isoformat(timespec="seconds"),
            f"{entry.rows:,}",
            ", ".join(names.get(entry.id, ())),
            entry.message,
        ]
        for entry in ds.log()
    ]
    print_table(["commit", "time", "rows", "names", "message"], rows, right_aligned=["rows"])


@click.command()
@click.argument("url")
@click.argument("old", default=f"{MAIN}~1")
@click.argument("new", default=MAIN)
def diff(url: str, old: str, new: str) -> None:
    """Show what changed from one version to another.

    NEW is main by default, and OLD the commit before main's newest.
    """
    say(repr(tql.open(url, version=new, read_only=True).diff(old)))


@click.command()
@click.argument("url")
@click.argument("version")
@click.option("--into", metavar="BRANCH", default=MAIN, show_default=True, help="The branch to change.")
@click.option(
    "--conflict-resolution",
    type=click.Choice(["ours", "theirs"]),
    help="Who wins a conflict: the branch (ours) or VERSION (theirs). By default a conflict stops the merge.",
)
@click.option("--message", "-m", help="The commit's message.")
def merge(
    url: str, version: str, into: str, conflict_resolution: Literal["ours", "theirs"] | None, message: str | None
) -> None:
    """Commit a version's changes to a branch."""
    ds = open_branch(url, into)
    before = ds.commit_id
    ds.merge(version, conflict_resolution, message=message)
    report_move(ds, before, f'it already has all of "{version}"')


@click.command()
@click.argument("url")
@click.argument("version")
@branch_option
def reset(url: str, version: str, branch: str) -> None:
    """Move a branch to a version.

    It prints the commit that the branch leaves, by which it can be moved back until `tql gc` removes that.
    """
    ds = open_branch(url, branch)
    before = ds.commit_id
    ds.reset(version)
    report_move(ds, before, f'it is already at "{version}"')


def report_move(ds: tql.Dataset, before: str, why_not: str) -> None:
    if ds.commit_id == before:
        say(f'"{ds.branch}" stays at {before}: {why_not}')
    else:
        say(f'Moved "{ds.branch}" from {before} to {ds.commit_id}')


COMMANDS = (log, diff, merge, reset)
