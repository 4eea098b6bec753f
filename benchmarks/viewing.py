"""The viewer on a million rows with images, boxes and labels, in headless Chromium.

It times the first screen, and counts what a jump to the middle fetches. The thumbnails, boxes and labels on both
screens are compared with the data. The images are 320 x 240 JPEG files of two flat colours, so that they take little
room.
"""

from __future__ import annotations

import contextlib
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

import numpy as np
import pyarrow as pa
from PIL import Image

import tql
from benchmarks.harness import folder_bytes, kept, parse_options, workspace
from benchmarks.timing import markdown_table
from tests.browser import chromium, drawn, until
from tests.servers import NotInstalled

_ROWS = 1_000_000
_DISTINCT = 997
_BROWSER_START_MS = 1500
_CLASSES = [f"class {number}" for number in range(80)]
_CARDS = """() => Array.from(document.querySelectorAll(".item"), (card) => {
    const numbers = (box) => ["x", "y", "width", "height"].map((key) => Number(box.getAttribute(key)));
    const canvas = new OffscreenCanvas(1, 1).getContext("2d");
    canvas.drawImage(card.querySelector("img"), 0, 0, 1, 1, 0, 0, 1, 1);
    const [place, window] = [card, card.closest(".scroller")].map((each) => each.getBoundingClientRect());
    return {
        row: Number(card.id.slice(4)),
        id: Number(card.querySelector("dd:last-child").textContent),
        colour: Array.from(canvas.getImageData(0, 0, 1, 1).data.slice(0, 3)),
        boxes: Array.from(card.querySelectorAll("rect"), numbers),
        labels: Array.from(card.querySelectorAll(".name"), (name) => name.textContent),
        isInSight: place.bottom + 12 > window.top && place.top - 12 < window.bottom,
    };
})"""


def _sample(row: int) -> dict[str, Any]:
    random = np.random.default_rng(row % _DISTINCT)
    objects = random.integers(1, 8)
    return {
        "colour": random.integers(0, 256, 3).tolist(),
        "boxes": random.integers(32, 120, (objects, 4)).tolist(),
        "labels": [_CLASSES[number] for number in random.integers(0, len(_CLASSES), objects)],
    }


def _write(rows: int, folder: Path) -> None:
    with tql.create("mem://viewing", overwrite=True) as distinct:
        distinct.create_tensor("images", htype="image", sample_compression="jpeg")
        distinct.create_tensor("boxes", htype="bbox")
        distinct.create_tensor("labels", htype="class_label", class_names=_CLASSES)
        distinct.create_tensor("number")
        for number in range(min(rows, _DISTINCT)):
            sample = _sample(number)
            image, (x, y, width, height) = Image.new("RGB", (320, 240), tuple(sample.pop("colour"))), sample["boxes"][0]
            image.paste("white", (x, y, x + width, y + height))
            image.save(folder / "image.jpg", quality=60, optimize=True)
            distinct.append({"images": tql.read(folder / "image.jpg"), "number": number, **sample})
    text = f"SELECT images, boxes, labels, id FROM ids JOIN samples ON id % {_DISTINCT} = number ORDER BY id"
    tql.query(text, tables={"ids": pa.table({"id": np.arange(rows)}), "samples": distinct}).materialize(folder / "data")


@contextlib.contextmanager
def _served(path: Path) -> Iterator[str]:
    command = [sys.executable, "-m", "tql", "serve", str(path), "--port=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            yield server.stdout.readline().strip() or sys.exit("tql serve did not start")
        finally:
            server.terminate()


def _checked_rows(page: Any) -> list[int]:
    cards = page.evaluate(_CARDS)
    for card in cards:
        sample = _sample(card["row"])
        is_same = (card["id"], card["boxes"], card["labels"]) == (card["row"], sample["boxes"], sample["labels"])
        if not (is_same and card["isInSight"] and np.allclose(card["colour"], sample["colour"], atol=12)):
            sys.exit(f"the page shows {card}, and the data is {sample}")
    return [card["row"] for card in cards]


def _rows_asked(address: str) -> range:
    given = {name: values[0] for name, values in parse_qs(urlsplit(address).query).items()}
    if "row" in given:
        return range(int(given["row"]), int(given["row"]) + 1)
    return range(int(given.get("start", 0)), int(given.get("stop", 0)))


def _run(browser: Any, path: Path, rows: int) -> dict[str, float]:
    with browser.new_page(viewport={"width": 1440, "height": 900}) as page:
        page.wait_for_timeout(_BROWSER_START_MS)  # it would take cores from the server, and a user's is already open
        began = time.perf_counter()
        with _served(path) as url:
            listening = time.perf_counter()
            page.goto(url, wait_until="commit")
            drawn(page)
            shown = time.perf_counter()
            first = _checked_rows(page)
            page.locator("#query").fill("SEL")
            page.locator("#completions li").first.wait_for()  # the last thing that the page loads

            before, requests = page.request.get(f"{url}api/stats").json(), []
            page.on("request", lambda request: requests.append(request))
            jumped = time.perf_counter()
            page.locator(".scroller").evaluate("(each) => each.scrollTop = (each.scrollHeight - each.clientHeight) / 2")
            until(page, '() => !document.getElementById("row-0")')
            drawn(page)
            arrived = time.perf_counter()
            middle, after = _checked_rows(page), page.request.get(f"{url}api/stats").json()
            fetched = {row for request in requests for row in _rows_asked(request.url)}
            if first[0] != 0 or rows // 2 not in middle or fetched != set(middle):
                sys.exit(f"the jump shows the rows {middle}, and fetched {sorted(fetched)}")
            return {
                "From starting `tql serve` to the first screen with its thumbnails, s": shown - began,
                "From opening the page to that screen, s": shown - listening,
                "Rows on that screen": len(first),
                "Jump to the middle, until it has its thumbnails, s": arrived - jumped,
                "Rows in sight there": len(middle),
                "Rows that the page fetched": len(fetched),
                "Requests of the page": len(requests),
                "Bytes of their answers": sum(request.sizes()["responseBodySize"] for request in requests),
                "Reads of the dataset by the server": after["requests"] - before["requests"],
                "Bytes that those read or mapped": after["bytes_read"] - before["bytes_read"],
            }


def main() -> None:
    options = parse_options(__doc__, {}, runs=5)
    rows = max(200, round(_ROWS * options.scale))
    try:
        with chromium() as browser, workspace("viewing", options) as folder:
            kept(folder, partial(_write, rows), options.rebuild)
            print(f"{rows:,} rows, {folder_bytes(folder / 'data') / 1e6:,.0f} MB; Chromium {browser.version}\n")
            runs = [_run(browser, folder / "data", rows) for _ in range(options.runs)]
    except NotInstalled as error:
        sys.exit(str(error))
    table = []
    for title in runs[0]:
        values, form = [run[title] for run in runs], ".2f" if title.endswith(", s") else ",.0f"
        table.append([title, format(statistics.median(values), form), format(max(values), form)])
    print(markdown_table(["Measure", f"Median of {len(runs)}", "Most"], table))
    print("\nwhat is shown equals the data")


if __name__ == "__main__":
    main()
