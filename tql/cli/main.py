"""The `tql` command and its subcommands."""

from __future__ import annotations

import sys
from typing import Any

import click

import tql
from tql.cli.demo import run_demo
from tql.cli.output import write_csv, write_json
from tql.cli.reporting import reported
from tql.handles.display import format_rows
from tql.importers.progress import query_progress_bar


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        with reported():
            return super().invoke(ctx)


_progress_option = click.option(
    "--progress/--no-progress", default=None, help="Show a progress bar. By default long work on a terminal has one."
)


@click.group("tql", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(tql.__version__, message="tql %(version)s")
def main() -> None:
    """Store tensors, query them with SQL, and train on the result."""


@main.command()
@click.argument("source")
@click.argument("url")
@click.option("--format", metavar="NAME", help="The source's format, instead of detecting it.")
@click.option("--overwrite", is_flag=True, help="Replace the dataset at URL, once the import has succeeded.")
@click.option("--channels", type=int, help="Read images as gray (1), RGB (3, the default) or RGBA (4).")
@click.option(
    "--verify/--no-verify", default=None, help="Decode each image to check it (the default), or only its header."
)
@_progress_option
def ingest(source: str, url: str, **options: Any) -> None:
    """Import a folder of images as a dataset at URL.

    SOURCE has a subfolder for each class, or train, val and test folders that hold such subfolders.
    """
    given = {name: value for name, value in options.items() if value is not None}
    print(tql.ingest(source, url, **given).summary())


@main.command()
@click.argument("text")
@click.option("--format", type=click.Choice(["table", "csv", "json"]), default="table", show_default=True)
@click.option("--max-rows", type=click.IntRange(0), default=100, show_default=True, help="The rows that a table shows.")
@_progress_option
def query(text: str, format: str, max_rows: int, progress: bool | None) -> None:
    """Run a query and print its result.

    FROM takes a dataset's path in single quotes:

    \b
      tql query "SELECT labels, COUNT(*) FROM 'data/pets' GROUP BY labels"
    """
    with query_progress_bar(progress):
        view = tql.query(text)
    if format == "table":
        is_plan = text.lstrip().upper().startswith("EXPLAIN")  # a table would cut its lines short
        print("\n".join(view[view.columns[0]]) if is_plan else format_rows(view._relation(), max_rows))
    else:
        # Rows that scroll past on the terminal are their own sign of progress, and a bar would garble them.
        progress = False if progress is None and sys.stdout.isatty() else progress
        (write_csv if format == "csv" else write_json)(view._relation(), sys.stdout.buffer, progress)


@main.command()
@click.argument("url")
def info(url: str) -> None:
    """Show a dataset's size, version and tensors."""
    print(tql.open(url, read_only=True).summary())


@main.command()
@click.argument("folder", required=False)
def demo(folder: str | None) -> None:
    """Ingest images, query them, and train a small model.

    The images are scikit-learn's handwritten digits, or those of FOLDER, which has a subfolder for each class.
    """
    run_demo(folder)
