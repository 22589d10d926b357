"""What a run does, whichever driver runs it."""

from contextlib import asynccontextmanager

import pytest

from goalgraph import Engine
from tests.support.stage import Stage
from tests.support.temporal import own_queue


@pytest.fixture
def stage():
    return Stage()


@pytest.fixture(params=["local", pytest.param("temporal", marks=pytest.mark.slow)])
def open_engine(request, stage):
    @asynccontextmanager
    async def local(model="none", **options):
        async with Engine(tools=stage.tools(), model=model, **options) as engine:
            yield engine

    @asynccontextmanager
    async def on_temporal(model="none", **options):
        from goalgraph.temporal.worker.worker import Worker

        # Only a worker that is killed is to be taken over, not one on a busy machine.
        worker = Worker(backend, tools=stage.tools(), model=model, grace=0, takeover=60)
        async with worker, Engine(backend=backend, **options) as engine:
            yield engine

    if request.param == "local":
        return local
    backend = own_queue(request.getfixturevalue("temporal_address"))
    return on_temporal


@pytest.fixture
def drive(open_engine):
    async def driven(steps=None, *, model="none", answer=None, **keys):
        goal = {"goal": "a test", **keys}
        if steps is not None:
            goal["plan"] = {"steps": steps, "answer": answer}
        async with open_engine(model) as engine:
            return await (await engine.start(goal)).result()

    return driven
