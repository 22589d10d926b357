import asyncio
import sqlite3
from contextlib import closing, contextmanager

import pytest

from goalgraph import Context, Engine, arun, tool
from goalgraph.errors import StoreError
from goalgraph.journal import database
from goalgraph.journal.migrations import SCHEMA
from goalgraph.journal.store import Store
from tests.support.runs import Desk, ended, goal_of, step

pytestmark = pytest.mark.anyio


@pytest.fixture
def commits(monkeypatch):
    """For each commit, whether SQLite was set to sync it."""
    synced, writing = [], database.Database.writing

    @contextmanager
    def counted(self, **options):
        with writing(self, **options) as connection:
            yield connection
            [level] = connection.execute("PRAGMA synchronous").fetchone()
        synced.append(level == 2)

    monkeypatch.setattr(database.Database, "writing", counted)
    return synced


async def test_an_intent_is_synced_before_its_call_and_earlier_results_are_committed_before_any(commits):
    def look(context: Context) -> list:
        """What another process could read just now."""
        with Store() as store:
            return [[event.type for event in store.events(context.run_id)[-3:]], commits[-1]]

    tools = [tool(name="effect")(look), tool(name="read", idempotent=True)(look)]
    result = await arun(goal_of(step("a", "effect"), {**step("b", "read"), "depends_on": ["a"]}), tools=tools)
    assert result.steps["a"].output == [["plan_patched", "step_started", "tool_called"], True]
    assert result.steps["b"].output == [["step_done", "step_started", "tool_called"], False]


async def test_parallel_side_effects_share_their_commits(commits):
    steps = [step(f"s{number}", "send", to="ada") for number in range(320)]
    assert (await arun(goal_of(*steps), tools=[Desk()])).ok
    assert len(commits) < 40


async def test_a_locked_store_does_not_stall_the_loop():
    desk = Desk()
    async with Engine(tools=[desk]) as engine:
        handle = await engine.start(goal_of(step("a", "hold", value=1), step("b", "send", to="{{a}}!")))
        await desk.reached.wait()
        with closing(sqlite3.connect(engine.store.path, timeout=60, isolation_level=None)) as other:
            other.execute("BEGIN IMMEDIATE")
            desk.gate.set()
            async for event in handle.events():
                if event.type == "tool_called" and event.step == "b":
                    break
            await asyncio.sleep(0.05)
            assert desk.called("send") == []
        assert (await handle.result()).answer == "sent to 1!"


async def test_a_full_disk_stops_one_run_before_its_next_effect_and_it_resumes(monkeypatch):
    @tool(idempotent=True)
    async def large() -> str:
        """Two megabytes."""
        return "x" * 2_000_000

    desk = Desk()
    goal = goal_of(step("a", "large"), {**step("b", "send", to="ada"), "depends_on": ["a"]})
    with monkeypatch.context() as patch:
        patch.setattr("goalgraph.journal.store.SCHEMA", SCHEMA._replace(pragmas=("max_page_count = 100",)))
        async with Engine(tools=[desk, large]) as engine:
            small = await engine.start(goal_of(step("a", "hold", value=1)))
            big = await engine.start(goal)
            with pytest.raises(StoreError, match=f"the disk is full.*Run {big.run_id} has stopped"):
                await big.result()
            desk.gate.set()
            assert (await small.result()).ok
            assert (engine.store.summary(big.run_id).status, desk.called("send")) == ("interrupted", [])
    async with Engine(tools=[desk, large]) as engine:
        assert (await ended(engine.resume(big.run_id))).answer == "sent to ada"


async def test_a_second_writer_is_fenced_off_before_any_effect():
    desk = Desk()
    async with Engine(tools=[desk]) as engine:
        handle = await engine.start(goal_of(step("a", "hold", value=1), step("b", "send", to="{{a}}!")))
        await desk.reached.wait()
        with engine.store.database.writing() as connection:
            connection.execute("UPDATE runs SET events = events + 1")
        desk.gate.set()
        with pytest.raises(StoreError, match="another process has written"):
            await handle.result()
    assert desk.called("send") == []
