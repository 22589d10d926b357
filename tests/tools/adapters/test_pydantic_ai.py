"""pydantic-ai's functions, tools and toolsets, from the real library."""

from datetime import date

import pytest
from pydantic import BaseModel
from pydantic_ai import ApprovalRequired, ModelRetry, RunContext, Tool, ToolReturn
from pydantic_ai.toolsets import CombinedToolset, FunctionToolset

from goalgraph.errors import InputError, Suspended
from tests.support.tool_run import tool_run

pytestmark = pytest.mark.anyio


class Visit(BaseModel):
    day: date


def book(ctx: RunContext[str], visit: Visit, guests: int = 1) -> str:
    """Book a visit."""
    if guests > 4:
        raise ModelRetry("at most 4 guests")
    return f"{ctx.deps}, {visit.day:%A}, {guests}"


def refund(amount: int) -> int:
    return amount


def balance() -> ToolReturn:
    return ToolReturn(12)


@pytest.mark.parametrize("given", [book, Tool(book), FunctionToolset([book]).filtered(lambda *_: True)])
async def test_deps_arguments_and_errors(given):
    async with tool_run([given], deps="ann") as run:
        assert list(run.toolbox.tools["book"].parameters["properties"]) == ["visit", "guests"]
        assert (await run.call("book", visit={"day": "2026-12-25"})).value == "ann, Friday, 1"
        refused = await run.call("book", visit={"day": "2026-12-25"}, guests=5)
        assert (refused.outcome, refused.error) == ("error", "at most 4 guests")


def large_refund(ctx: RunContext[None], amount: int) -> int:
    if amount > 100 and not ctx.tool_call_approved:
        raise ApprovalRequired
    return amount


@pytest.mark.parametrize(
    ("given", "name"),
    [
        (Tool(refund, requires_approval=True), "refund"),
        (FunctionToolset([refund], requires_approval=True), "refund"),
        (large_refund, "large_refund"),
        (CombinedToolset([FunctionToolset([refund]).approval_required()]).prefixed("shop"), "shop_refund"),
    ],
)
async def test_a_demand_for_approval_is_our_permission(given, name):
    async with tool_run([given, Tool(balance)]) as run:
        assert (await run.call("balance")).value == 12
        with pytest.raises(Suspended):
            await run.enter("pay", name, {"amount": 500})
        run.answer("approve")
        assert (await run.enter("pay", name, {"amount": 500})).value == 500


async def test_a_demand_that_could_not_be_foreseen_fails_the_call():
    def indirect(ctx: RunContext[None], amount: int) -> int:
        return large_refund(ctx, amount)

    async with tool_run([indirect]) as run:
        assert "needs approval" in (await run.call("indirect", amount=500)).error


async def test_each_run_has_the_tools_that_its_deps_allow():
    toolset = FunctionToolset([refund, balance]).filtered(
        lambda ctx, tool: ctx.deps["admin"] or tool.name == "balance"
    )
    for admin, names in [(True, ["refund", "balance"]), (False, ["balance"])]:
        async with tool_run([toolset], deps={"admin": admin}) as run:
            assert list(run.toolbox.tools) == names
    with pytest.raises(InputError, match="can't be listed: TypeError"):
        async with tool_run([toolset]):
            pass


async def test_a_tools_file_offers_nothing_without_its_wrapper(tmp_path):
    (tmp_path / "pai_shop.py").write_text(
        "from pydantic_ai import Agent, FunctionToolset, RunContext, Tool\n"
        "def refund(amount: int): return amount\n"
        "def whoami(ctx: RunContext[str]): return ctx.deps\n"
        "refunding = Tool(refund, requires_approval=True)\n"
        "admin = FunctionToolset()\n"
        "@admin.tool_plain\ndef wipe(): return 0\n"
        "guarded = admin.approval_required()\n"
        "agent = Agent()\n"
        "@agent.tool_plain(requires_approval=True)\ndef mail(): return 0\n"
    )
    async with tool_run(workspace=tmp_path, tools=["./pai_shop.py"], deps="ann") as run:
        permissions = {name: tool.permission for name, tool in run.toolbox.tools.items()}
        assert permissions == {"whoami": "safe", **dict.fromkeys(["refund", "wipe", "mail"], "dangerous")}
        assert (await run.call("whoami")).value == "ann"
