"""Real Chromium, found on PATH and driven by Playwright."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextmanager
def chromium():
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=_FLAGS)
        try:
            yield browser
        finally:
            browser.close()


@contextmanager
def strict_page(browser, **options):
    """A page on which a script error or a breach of the content policy fails the test."""
    page = browser.new_page(**{"viewport": {"width": 1440, "height": 900}, **options})
    page.set_default_timeout(60_000)
    faults = []
    page.on("pageerror", lambda error: faults.append(error.stack or error.message))
    page.on("console", lambda entry: entry.type == "error" and faults.append(entry.text))
    try:
        yield page
    finally:
        page.close()
        # A refused request is logged too, and the page deals with those itself.
        assert [fault for fault in faults if not fault.startswith("Failed to load resource")] == []
