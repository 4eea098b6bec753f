"""The command that starts the shell."""

from __future__ import annotations

import io
import sys

import click

from tql.cli.options import version_option


@click.command()
@click.argument("place", required=False)
@version_option
@click.option("--read-only", is_flag=True, help="Refuse statements that would change a dataset.")
@click.pass_context
def shell(context: click.Context, place: str | None, version: str | None, read_only: bool) -> None:
    """Type statements, or run a script from stdin.

    PLACE is a dataset, whose table is `dataset` and needs no FROM, or a folder of datasets. Without it, tables are in
    memory. Outside BEGIN, each statement commits by itself.

    \b
      tql shell data/pets
      tql shell data < report.sql
    """
    from tql.shell.running import Shell
    from tql.shell.sessions import session_at

    commands = context.find_root().command
    assert isinstance(commands, click.Group)
    session = session_at(place, version, read_only)
    if sys.stdin is not None and sys.stdin.isatty():
        from tql.shell.prompt import converse  # prompt_toolkit is slow to import

        return converse(Shell(session, commands, is_interactive=True))
    if isinstance(sys.stdin, io.TextIOWrapper):
        # The parser then points at a byte that is not UTF-8, and a line break in a string stays as it is.
        sys.stdin.reconfigure(encoding="utf-8-sig", errors="surrogateescape", newline="")
    context.exit(0 if Shell(session, commands, is_interactive=False).run_script(sys.stdin or ()) else 1)
