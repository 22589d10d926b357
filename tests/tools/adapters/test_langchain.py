"""LangChain's tools, from the real library."""

import threading
from typing import Annotated

import pytest
from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import (
    BaseTool,
    BaseToolkit,
    InjectedToolArg,
    InjectedToolCallId,
    StructuredTool,
    Tool,
    ToolException,
    tool,
)

from tests.support.tool_run import tool_run

pytestmark = pytest.mark.anyio


@tool(parse_docstring=True)
def stock(sku: str, shelf: int = 1) -> dict[str, int]:
    """Count an article.

    Args:
        sku: The article's number.
        shelf: Where to look.
    """
    return {sku: shelf, "on_the_loop": threading.current_thread() is threading.main_thread()}


async def test_schema_and_value_are_kept():
    async with tool_run([stock]) as run:
        offered = run.toolbox.tools["stock"]
        assert offered.description == "Count an article."
        assert offered.parameters["properties"]["sku"]["description"] == "The article's number."
        assert offered.arguments.returns["type"] == "object"
        assert (await run.call("stock", sku="007", shelf="3")).value == {"007": 3, "on_the_loop": False}
        assert (await run.call("stock", sku="a", shlef=2)).outcome == "invalid"


async def test_every_way_to_write_a_tool():
    class Doubler(BaseTool):
        name: str = "double"
        description: str = "Twice."

        def _run(self, number: int) -> int:
            return number * 2

    @tool
    async def digits(number: int) -> str:
        """As text."""
        return str(number)

    class Kit(BaseToolkit):
        def get_tools(self):
            return [Doubler(), digits]

    async with tool_run([Kit(), Tool("shout", str.upper, "Louder.")]) as run:
        assert (await run.call("double", number=4)).value == 8
        assert (await run.call("digits", number=4)).value == "4"
        assert (await run.call("shout", input="hi")).value == "HI"


@pytest.mark.parametrize(
    ("handler", "said"),
    [(False, "no stock"), (True, "no stock"), ("Sorry", "Sorry"), (repr, "ToolException")],
)
async def test_a_handled_error_stays_an_error(handler, said):
    def order(sku: str) -> str:
        raise ToolException("no stock")

    async with tool_run(
        [StructuredTool.from_function(order, description="x", handle_tool_error=handler)]
    ) as run:
        returned = await run.call("order", sku="a")
    assert returned.outcome == "error" and said in returned.error


async def test_a_message_with_an_error_status_is_an_error():
    @tool
    def pay(call_id: Annotated[str, InjectedToolCallId]) -> ToolMessage:
        """Pay."""
        return ToolMessage("declined", tool_call_id=call_id, status="error")

    async with tool_run([pay]) as run:
        returned = await run.call("pay")
    assert (returned.outcome, returned.error) == ("error", "declined")


async def test_an_artifact_is_kept():
    @tool(response_format="content_and_artifact")
    def rows() -> tuple[str, list[int]]:
        """Rows."""
        return "2 rows", [1, 2]

    async with tool_run([rows]) as run:
        assert (await run.call("rows")).value == {"content": "2 rows", "artifact": [1, 2]}


async def test_injected_arguments_come_from_deps_and_never_from_the_caller():
    @tool
    def whoami(user: Annotated[str, InjectedToolArg], config: RunnableConfig) -> list[str]:
        """Who."""
        return [user, config["configurable"]["user"]]

    async with tool_run([whoami], deps={"user": "ann"}) as run:
        assert run.toolbox.tools["whoami"].parameters["properties"] == {}
        assert (await run.call("whoami", user="root")).value == ["ann", "ann"]
    async with tool_run([whoami]) as run:
        assert "'user' must be a key or attribute" in (await run.call("whoami", user="root")).error


async def test_a_tools_file(tmp_path):
    (tmp_path / "lc_shop.py").write_text(
        "import goalgraph\n"
        "from langchain_core.tools import tool\n"
        "@tool\ndef price(sku: str) -> int:\n    'Price.'\n    return 5\n"
        "@tool\ndef raw_refund(sku: str) -> int:\n    'Refund.'\n    return 1\n"
        "@goalgraph.tool(permission='dangerous')\ndef refund(sku: str): return raw_refund.invoke(sku)\n"
        "tools = [price]\n"
    )
    async with tool_run(workspace=tmp_path, tools=["./lc_shop.py"]) as run:
        assert sorted(run.toolbox.tools) == ["price", "refund"]
        assert (await run.call("price", sku="a")).value == 5
