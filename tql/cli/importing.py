"""`tql ingest`. Beside its own options, it has those of every format."""

from __future__ import annotations

import functools
import json
from typing import Any

import click

import tql
from tql.cli.options import progress_option, scheduler_option
from tql.cli.printing import say
from tql.importers.ingest import VERIFICATIONS


class _WithFormatOptions(click.Command):
    """The importers are loaded only for this command, so that the others start sooner."""

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        *own, help_option = super().get_params(ctx)
        return [*own, *_format_options(), help_option]


@functools.cache
def _format_options() -> list[click.Parameter]:
    from tql.importers.formats import FORMATS

    options = {name: option for each in FORMATS.values() for name, option in each.options.items()}
    made: list[click.Parameter] = []
    for name, (_, text, kind) in sorted(options.items()):
        flag, users = name.replace("_", "-"), ", ".join(each.name for each in FORMATS.values() if name in each.options)
        if kind is bool:
            made.append(click.Option([f"--{flag}/--no-{flag}"], default=None, help=f"{text} [{users}]"))
        else:
            parse, shown = {list: (_names, "A,B"), dict: (_json, "JSON")}.get(kind, (kind, None))
            made.append(click.Option([f"--{flag}"], type=parse, metavar=shown, help=f"{text} [{users}]"))
    return made


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _json(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        raise ValueError(f"""it is not JSON such as '{{"url": "image"}}': {error}""") from None


@click.command(cls=_WithFormatOptions)
@click.argument("source")
@click.argument("url")
@click.option("--format", metavar="NAME", help="The source's format, instead of detecting it.")
@click.option("--overwrite", is_flag=True, help="Replace the dataset at URL, once the import has succeeded.")
@click.option("--on-error", type=click.Choice(["raise", "skip"]), help="Stop at a bad file or row, or leave it out.")
@click.option("--verify", type=click.Choice(VERIFICATIONS), help="How far images are checked.  [default: structure]")
@click.option("--num-workers", type=click.IntRange(0), metavar="N", help="By default one for each core.")
@scheduler_option
@click.option("--resume/--no-resume", default=None, help="Go on from an interrupted import (the default).")
@click.option("--checkpoint-seconds", type=click.FloatRange(0), metavar="N", help="Between checkpoints.  [default: 10]")
@progress_option
def ingest(source: str, url: str, **options: Any) -> None:
    """Import a folder, a file or a quoted glob as a dataset at URL.

    SOURCE may hold images, audio, video or DICOM, COCO, YOLO, WebDataset, Parquet, CSV, JSON Lines, Arrow or NumPy.
    """
    given = {name: value for name, value in options.items() if value is not None}
    say(tql.ingest(source, url, **given).summary())
