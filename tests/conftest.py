import gc
import os
import tempfile

import pytest

from benchmarks import DATA
from tests.support import temporal
from tests.support.needs import need
from tests.support.shared_data import need_data

# A test that needs a Temporal server, a browser or a language model is slow without being marked.
SLOW_FIXTURES = {"temporal_address", "browser", "weights"}


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What is imported and collected stays to the end, so the garbage collector needn't walk it again."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(wrapper=True, optionalhook=True)
def pytest_xdist_auto_num_workers():
    """One worker more than there are cores, since many tests wait. The slow ones need the cores."""
    return (yield) + (0 if os.environ.get("GOALGRAPH_TEST_ALL") else 1)


@pytest.hookimpl(tryfirst=True)  # before `-m` reads the marks
def pytest_collection_modifyitems(config, items):
    """Slow tests are left out, unless tests are chosen by path or by mark, or GOALGRAPH_TEST_ALL is set."""
    for item in items:
        if SLOW_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.slow)
    if not (os.environ.get("GOALGRAPH_TEST_ALL") or config.option.markexpr or config.option.file_or_dir):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("slow")])
        items[:] = [item for item in items if not item.get_closest_marker("slow")]


@pytest.fixture(scope="session")
def homes(tmp_path_factory):
    """One folder for all, because each `mktemp` lists every folder that was made before it."""
    return tmp_path_factory.mktemp("homes")


@pytest.fixture(autouse=True)
def isolated_environment(homes, monkeypatch):
    """No test sees the user's store, model choice or provider keys."""
    for name in list(os.environ):
        if name.startswith(("GOALGRAPH_", "OPENAI_", "ANTHROPIC_", "TEMPORAL_")) or name.endswith("_API_KEY"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("GOALGRAPH_HOME", tempfile.mkdtemp(dir=homes))


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def shared_data():
    return need_data(DATA)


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
