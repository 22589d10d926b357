import pytest

from tests.support.browser import CHROMIUM, chromium, strict_page
from tests.support.needs import need


@pytest.fixture(scope="module")
def browser():
    """By module, because Playwright's own event loop would be in the way of the async tests that follow."""
    need(CHROMIUM, "Chromium is not on PATH")
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    with strict_page(browser, reduced_motion="reduce") as page:
        yield page
