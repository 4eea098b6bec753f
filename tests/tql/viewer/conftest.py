import os
from urllib.parse import urlencode

import pytest

from tests.browser import chromium, drawn
from tests.servers import NotInstalled


@pytest.fixture(scope="module")
def browser():
    """For one file only, since Playwright keeps an event loop running in the thread."""
    try:
        with chromium() as browser:
            yield browser
    except (NotInstalled, ModuleNotFoundError) as error:
        if os.environ.get("TQL_REQUIRE_SERVERS"):
            raise
        pytest.skip(str(error))


@pytest.fixture
def visit(browser):
    """Opens a viewer's page. The test fails if that asks another origin for anything, or if its console has an error.

    The page's `asked` has every address that it requested, and `refusals` is how many of them may fail.
    """
    pages = []

    def visit(viewer, width=1280, height=800, **place):
        page = browser.new_page(viewport={"width": width, "height": height})
        page.origin, page.asked, page.errors, page.refusals = viewer.url, [], [], 0
        page.set_default_timeout(20_000)
        page.on("request", lambda request: page.asked.append(request.url))
        page.on("console", lambda message: message.type == "error" and page.errors.append(message.text))
        page.on("pageerror", lambda error: page.errors.append(str(error)))
        pages.append(page)
        page.goto(f"{viewer.url}?{urlencode(place)}")
        drawn(page)
        return page

    yield visit
    for page in pages:
        page.close()
    for page in pages:
        # The browser's own player takes its icons from data: addresses.
        assert [url for url in page.asked if not url.startswith((page.origin, "data:"))] == []
        assert [error for error in page.errors if not error.startswith("Failed to load resource")] == []
        assert len(page.errors) <= page.refusals, page.errors
