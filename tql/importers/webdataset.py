"""Formats that are registered with `ingest`."""

from tql.importers.format import Format

FORMATS: tuple[Format, ...] = ()
