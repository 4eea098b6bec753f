"""The commands that list, create and delete branches and tags."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import click

import tql
from tql.cli.printing import print_table, say


def _naming_command(function: Callable[[str, str | None, str | None, bool], None]) -> click.Command:
    parameters = [
        click.Argument(["url"]),
        click.Argument(["name"], required=False),
        click.Argument(["version"], required=False),
        click.Option(["--delete", "-d"], is_flag=True, help="Delete NAME. Its commits stay until `tql gc`."),
    ]
    return click.command(params=parameters)(function)


@_naming_command
def branch(url: str, name: str | None, version: str | None, delete: bool) -> None:
    """List, create or delete branches.

    With a NAME, start that branch at VERSION, by default main.
    """
    ds = _open(url, name, version, delete)
    if name is None:
        _list("branch", ds.branches)
    elif delete:
        _delete("branch", name, ds.branches, ds.delete_branch)
    else:
        ds.checkout(name, create=True)
        say(f'Created the branch "{name}" at {ds.commit_id}')


@_naming_command
def tag(url: str, name: str | None, version: str | None, delete: bool) -> None:
    """List, create or delete tags.

    With a NAME, give it to VERSION, by default main's newest commit.
    """
    ds = _open(url, name, version, delete)
    if name is None:
        _list("tag", ds.tags)
    elif delete:
        _delete("tag", name, ds.tags, ds.delete_tag)
    else:
        ds.tag(name)
        say(f'Created the tag "{name}" at {ds.commit_id}')


def _open(url: str, name: str | None, version: str | None, delete: bool) -> tql.Dataset:
    if delete and (name is None or version is not None):
        raise click.UsageError("--delete takes one NAME")
    return tql.open(url, version=version, read_only=name is None)


def _list(noun: str, commits: Mapping[str, str]) -> None:
    print_table([noun, "commit"], sorted(commits.items()))


def _delete(noun: str, name: str, commits: Mapping[str, str], delete: Callable[[str], None]) -> None:
    delete(name)
    say(f'Deleted the {noun} "{name}", which was at {commits.get(name)}')


COMMANDS = (branch, tag)
