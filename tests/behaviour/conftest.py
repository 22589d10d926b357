"""What a run does, whichever driver runs it."""

from contextlib import asynccontextmanager

import pytest

from goalgraph import Engine
from tests.support.stage import Stage


@pytest.fixture
def stage():
    return Stage()


@pytest.fixture
def open_engine(stage):
    @asynccontextmanager
    async def opened(model="none", **options):
        async with Engine(tools=stage.tools(), model=model, **options) as engine:
            yield engine

    return opened


@pytest.fixture
def drive(open_engine):
    async def driven(steps=None, *, model="none", answer=None, **keys):
        goal = {"goal": "a test", **keys}
        if steps is not None:
            goal["plan"] = {"steps": steps, "answer": answer}
        async with open_engine(model) as engine:
            return await (await engine.start(goal)).result()

    return driven
