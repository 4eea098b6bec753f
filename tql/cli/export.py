"""The command that writes rows in another format."""

from __future__ import annotations

import re
from typing import Any

import click

import tql
from tql.cli.options import chosen_rows, progress_option, version_option, view_option
from tql.cli.printing import print_notes, say
from tql.exporters import export as exporting
from tql.federation.formats import names_files
from tql.handles.display import count_of
from tql.handles.view import Queryable
from tql.importers.progress import query_progress_bar

_QUERY = re.compile(r"[\s(]*(SELECT|WITH|VALUES)[\s(*]|\s*(--|/\*)", re.IGNORECASE)


@click.command()
@click.argument("source")
@click.argument("path")
@click.option(
    "--format", metavar="NAME", help=f"One of {', '.join(exporting.FORMATS)}. By default PATH's ending tells."
)
@click.option("--query", metavar="QUERY", help="Write this query's result. It needs no FROM.")
@view_option
@version_option
@click.option("--overwrite", is_flag=True, help="Replace the file or the export at PATH, once the new one is whole.")
@progress_option
def export(
    source: str,
    path: str,
    format: str | None,
    query: str | None,
    view: str | None,
    version: str | None,
    overwrite: bool,
    progress: bool | None,
    **options: Any,
) -> None:
    """Write rows as a file or a folder in another format.

    SOURCE is a dataset, a file that a query can read, or a query.

    \b
      tql export data/pets pets.parquet
      tql export data/pets dogs --format image_folder --query "SELECT * WHERE labels = 'dog'"
      tql export "SELECT labels, COUNT(*) AS n FROM 'data/pets' GROUP BY labels" counts.csv
    """
    given = {name: value for name, value in options.items() if value is not None}
    exporting.checked_options(exporting.choose_format(path, format), given)  # before a query that may take long
    rows = _rows_of(source, query, view, version, progress)
    print_notes(exporting.export(rows._traced(), path, format, overwrite, None, progress, given))
    say(f"Wrote {count_of(len(rows), 'row')} to {path}")


def _rows_of(source: str, query: str | None, view: str | None, version: str | None, progress: bool | None) -> Queryable:
    if not (_QUERY.match(source) or names_files(source)):
        return chosen_rows(source, query, view, version, progress)
    if view is not None or version is not None:
        raise click.UsageError("--view and --version need a dataset as SOURCE")
    text = source if _QUERY.match(source) else "SELECT * FROM '{}'".format(source.replace("'", "''"))
    with query_progress_bar(progress):
        return tql.query(text) if query is None else tql.query(text).query(query)


export.params += [
    click.Option([f"{flag}/--no-{flag[2:]}"], default=None, help=each.help)
    if each.kind is bool
    else click.Option([flag], type=each.kind, help=each.help)
    for flag, each in {
        f"--{name.replace('_', '-')}": option
        for format in exporting.FORMATS.values()
        for name, option in format.options.items()
    }.items()
]
