import os

import pytest


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr("goalgraph.models.calls.FIRST_WAIT", 0.001)


@pytest.fixture(autouse=True)
def no_provider_addresses(monkeypatch):
    for name in list(os.environ):
        if name.endswith("_API_BASE"):
            monkeypatch.delenv(name)


@pytest.fixture
def loopback_is_openai(monkeypatch):
    """Calls to loopback take the way that those to OpenAI's own service take."""
    monkeypatch.setattr("goalgraph.models.connector._OPENAI_HOST", "127.0.0.1")


def pytest_configure(config):
    config.addinivalue_line("filterwarnings", "ignore:Items? .* `ReadOnly` qualifier")
    config.addinivalue_line("filterwarnings", "ignore::DeprecationWarning:litellm")
