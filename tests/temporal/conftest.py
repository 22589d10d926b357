from contextlib import AsyncExitStack, asynccontextmanager

import pytest

from goalgraph import Engine
from tests.support.stage import Stage
from tests.support.temporal import own_queue


@pytest.fixture
def backend(temporal_address):
    return own_queue(temporal_address)


@pytest.fixture
def stage():
    return Stage()


@pytest.fixture
def workers(backend, stage):
    """Workers in this process. They share nothing but the server and the storage."""
    from goalgraph.temporal.worker.worker import Worker

    @asynccontextmanager
    async def started(count=1, *, on=backend, tools=(), model="none", **options):
        options = {"grace": 0, "takeover": 60} | options
        async with AsyncExitStack() as stack:
            for _ in range(count):
                worker = Worker(on, tools=[*stage.tools(), *tools], model=model, **options)
                await stack.enter_async_context(worker)
            yield

    return started


@pytest.fixture
async def engine(backend):
    async with Engine(backend=backend) as engine:
        yield engine


@pytest.fixture
async def client(backend):
    from goalgraph.temporal.shared.connection import TemporalSettings

    return await TemporalSettings.read(backend).connect()
