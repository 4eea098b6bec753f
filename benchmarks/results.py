"""A suite's tables and ratios in an output folder, so that suites run one by one can be charted together."""

from __future__ import annotations

import argparse
import json
from collections.abc import Mapping
from pathlib import Path


def add_output_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--output", type=Path, help="also write the results into this folder")


def publish(name: str, text: str, output: Path | None) -> None:
    print(text)
    if output:
        output.mkdir(parents=True, exist_ok=True)
        (output / f"{name}.md").write_text(text + "\n")


def save_ratios(name: str, title: str, ratios: Mapping[str, float], output: Path | None) -> None:
    """For each query, TQL's time over DuckDB's."""
    if output and ratios:
        output.mkdir(parents=True, exist_ok=True)
        (output / f"{name}.ratios.json").write_text(json.dumps({"title": title, "ratios": ratios}, indent=1))
