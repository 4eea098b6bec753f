"""Draws the ratios that suites left in an output folder, as ratios.svg there: python -m benchmarks.chart FOLDER"""

from __future__ import annotations

import argparse
import json
import math
import statistics
import sys
from collections.abc import Mapping
from html import escape
from pathlib import Path

_WIDTH, _LEFT, _RIGHT, _TOP, _ROW = 760, 220, 730, 34, 52
# Middle tones on no background, which read on a light page and on a dark one.
_INK, _FASTER, _SLOWER = "#768390", "#2f81f7", "#d9730d"


def _text(x: float, y: float, words: str, anchor: str = "middle", weight: str = "normal") -> str:
    return f'<text x="{x:.1f}" y="{y}" text-anchor="{anchor}" font-weight="{weight}">{escape(words)}</text>'


def _upright(x: float, top: float, bottom: float, width: float) -> str:
    return f'<path d="M{x:.1f} {top}V{bottom}" stroke="{_INK}" stroke-width="{width}"/>'


def draw(suites: Mapping[str, Mapping[str, float]]) -> str:
    """A row for each suite and a dot for each query, on a logarithmic axis."""
    powers = [math.log2(ratio) for ratios in suites.values() for ratio in ratios.values()]
    low, high = math.floor(min(-1, *powers)), math.ceil(max(1, *powers))
    bottom = _TOP + _ROW * len(suites)

    def place(ratio: float) -> float:
        return _LEFT + (_RIGHT - _LEFT) * (math.log2(ratio) - low) / (high - low)

    parts = [_text((_LEFT + _RIGHT) / 2, 18, "TQL's time over DuckDB's, for each query. Left of 1, TQL is faster.")]
    for power in range(low, high + 1):
        x, label = place(2.0**power), f"1/{2**-power}" if power < 0 else str(2**power)
        parts += [_upright(x, _TOP, bottom, 0.25 if power else 1.25), _text(x, bottom + 18, label)]
    for row, (title, ratios) in enumerate(suites.items()):
        middle, mean = _TOP + _ROW * row + _ROW // 2, statistics.geometric_mean(ratios.values())
        parts += [_text(4, middle - 3, title, "start", "bold")]
        parts += [_text(4, middle + 13, f"geometric mean {mean:.2f} (the bar)", "start")]
        for rank, (query, ratio) in enumerate(sorted(ratios.items(), key=lambda pair: pair[1])):
            y = middle + 7 * (rank * 2 % 5 - 2)  # so that neighbours do not hide each other
            dot = f'cx="{place(ratio):.1f}" cy="{y}" r="3.5" fill="{_FASTER if ratio <= 1 else _SLOWER}"'
            parts.append(f"<circle {dot}><title>{escape(query)}: {ratio:.2f}</title></circle>")
        parts.append(_upright(place(mean), middle - 20, middle + 20, 3))
    size = f'width="{_WIDTH}" height="{bottom + 28}" viewBox="0 0 {_WIDTH} {bottom + 28}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12" fill="{_INK}">'
    return "\n".join([opening, *parts, "</svg>\n"])


def write_chart(folder: Path) -> Path | None:
    records = [json.loads(file.read_text()) for file in sorted(folder.glob("*.ratios.json"))]
    if not records:
        return None
    (path := folder / "ratios.svg").write_text(draw({each["title"]: each["ratios"] for each in records}))
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="which was the --output of general, tpc or tensor_queries")
    folder = parser.parse_args().folder
    print(write_chart(folder) or sys.exit(f"{folder} has no ratios: run a suite with --output {folder}"))


if __name__ == "__main__":
    main()
