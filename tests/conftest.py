import os

import pytest

from benchmarks import DATA
from tests.support import temporal
from tests.support.needs import need


def pytest_collection_modifyitems(config, items):
    if not (os.environ.get("GOALGRAPH_TEST_ALL") or config.option.markexpr):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("slow")])
        items[:] = [item for item in items if not item.get_closest_marker("slow")]


@pytest.fixture(autouse=True)
def isolated_environment(tmp_path_factory, monkeypatch):
    """No test sees the user's store, model choice or provider keys."""
    for name in list(os.environ):
        if name.startswith(("GOALGRAPH_", "OPENAI_", "ANTHROPIC_", "TEMPORAL_")) or name.endswith("_API_KEY"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("GOALGRAPH_HOME", str(tmp_path_factory.mktemp("home")))


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def shared_data():
    """Public data sets, which are kept beside the checkout for their size and licences."""
    if not DATA.is_dir():
        pytest.skip("the data sets are not in ../shared/data")
    return DATA


@pytest.fixture(scope="session")
def temporal_address():
    need(temporal.can_serve(), "Temporal's `temporal` command is not on the PATH")
    with temporal.dev_server() as address:
        yield address


@pytest.fixture(scope="module")
def browser():
    """By module, because Playwright's own event loop would be in the way of the async tests that follow."""
    from tests.support.browser import CHROMIUM, chromium

    need(CHROMIUM, "Chromium is not on PATH")
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    from tests.support.browser import strict_page

    with strict_page(browser, reduced_motion="reduce") as page:
        yield page
