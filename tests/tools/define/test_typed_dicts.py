"""`typing.TypedDict`, which pydantic refuses before Python 3.12."""

import sys
from typing import NotRequired, TypedDict

import pytest

from goalgraph import InputError, tool


class Stock(TypedDict):
    shelf: NotRequired[str]
    units: int


def test_the_planner_is_told_the_fields_of_a_result():
    def stock() -> list[Stock]: ...

    assert tool(stock).returns == "[{shelf?: string, units: integer}]"


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="pydantic reads it")
def test_as_an_argument_it_is_refused_with_the_remedy():
    def store(stock: Stock): ...

    with pytest.raises(InputError, match="imported from typing_extensions"):
        _ = tool(store).parameters
