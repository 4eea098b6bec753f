"""The system's Chromium, headless and able to reach nothing but loopback."""

from __future__ import annotations

import contextlib
import shutil
from collections.abc import Iterator
from typing import TYPE_CHECKING

from tests.servers import NotInstalled

if TYPE_CHECKING:
    from playwright.sync_api import Browser, Page

_OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
_IS_DRAWN = """() => document.querySelector("#results > *")
    && !document.querySelector('[aria-busy="true"], .scroller .lines:empty')
    && [...document.images].every((image) => image.complete)"""


@contextlib.contextmanager
def chromium() -> Iterator[Browser]:
    if not (program := shutil.which("chromium")):
        raise NotInstalled("Chromium is not installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program, args=_OFFLINE) as browser:
        yield browser


def until(page: Page, condition: str) -> None:
    """Waits for a JavaScript function to hold. Playwright's own wait needs `eval`, which the page's policy forbids."""
    page.evaluate(f"""async () => {{
        const deadline = performance.now() + 30000;
        while (!({condition})()) {{
            if (performance.now() > deadline) throw new Error("the page did not get there");
            await new Promise(requestAnimationFrame);
        }}
    }}""")


def drawn(page: Page) -> None:
    """Waits until the viewer's page has its rows and their pictures."""
    until(page, _IS_DRAWN)
