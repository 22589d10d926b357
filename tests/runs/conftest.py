import pytest

from goalgraph import Engine
from tests.support.runs import Desk


@pytest.fixture
def desk():
    return Desk()


@pytest.fixture
async def engine(desk):
    async with Engine(tools=[desk]) as engine:
        yield engine
