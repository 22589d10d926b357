"""Random plans, cut off after each commit in turn, come to the same result when they are resumed."""

import asyncio
import random

import pytest

from goalgraph import Engine, tool
from goalgraph.journal import leases, sink
from goalgraph.testing import ScriptedModel, call
from tests.support.runs import step

pytestmark = pytest.mark.anyio


@tool(idempotent=True)
async def work(value: object = None, turns: int = 0, fails: bool = False) -> object:
    """Return the value after some turns of the loop."""
    for _ in range(turns):
        await asyncio.sleep(0)
    if fails:
        raise ValueError("it is down")
    return value


@tool(idempotent=True, permission="dangerous")
async def risk(value: object = None) -> object:
    """Return the value, once approved."""
    return value


def random_goal(chance):
    steps = []
    for number in range(chance.randint(3, 6)):
        args = {"value": number, "turns": chance.randint(0, 4), "fails": chance.random() < 0.3}
        direct = {"tool": "work", "args": args, "on_error": "fail"}
        kinds = [
            direct,
            {**direct, "for_each": [1, 2]},
            {"ask": "Go on?"},
            {"steps": [step("x", "work", value=1), step("y", "risk", value="{{x}}")]},
            {"subgoal": "A smaller goal"},
            {"description": "For a sub-agent"},
        ]
        needs = [each["id"] for each in steps if chance.random() < 0.4]
        extras = [
            {},
            {},
            {"optional": True},
            {"locks": ["one"]},
            {"when": f"{{{{{needs[0]}}}}}"} if needs else {},
        ]
        steps.append(
            {"id": f"s{number}", "depends_on": needs, **chance.choice(kinds), **chance.choice(extras)}
        )
    return {
        "goal": "Anything",
        "plan": steps,
        "schedule": chance.choice(["eager", "levels", "sequential"]),
        "review": chance.random() < 0.3,
        "limits": {"max_parallel": chance.choice([1, 2, 32]), "max_replans": None},
    }


def engine_with(store):
    records = []

    def repair(request):
        record = records[-1]
        failed = dict.fromkeys(name.partition("[")[0] for name in record.replans[-1].started.failures)
        specs = [record.steps[name].node.spec for name in failed]
        return {"steps": [{**spec, "args": {**spec["args"], "fails": False}} for spec in specs]}

    model = ScriptedModel(
        planner={"steps": [step("inner", "work", value=7)]},
        executor=lambda request: "done" if request.messages[-1]["role"] == "tool" else call("risk", value=1),
        replanner=repair,
        synthesizer="The answer",
    )
    return Engine(store=store, tools=[work, risk], model=model, listeners=[lambda r, _: records.append(r)])


async def seen_through(engine, handle):
    while (result := await handle.result()).status == "waiting":
        question = result.waiting[0]
        is_asked = question["kind"] == "ask"
        handle = await (
            engine.answer("last", "yes", question["id"])
            if is_asked
            else engine.approve("last", question["id"])
        )
    paid_for = result.usage["model_calls"] - len(result.record.replans)  # failures may share a replan
    return (
        result.status,
        result.answer,
        {each.id: (each.status, each.output) for each in result.steps},
        paid_for,
    )


@pytest.mark.parametrize("seed", range(6))
async def test_every_prefix_of_a_run_resumes_to_the_same_result(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(sink, "_QUIET_SECONDS", 0)
    async with engine_with(tmp_path) as engine:
        whole = await seen_through(engine, await engine.start(random_goal(random.Random(seed))))
        with engine.store.database.reading() as connection:
            cuts = [first for (first,) in connection.execute("SELECT first FROM batches WHERE first > 0")]
    assert len(cuts) > 3
    for cut in cuts:
        prefix = engine.store.events("last")[:cut]
        async with engine_with(None) as other:
            lease = leases.create(other.store, prefix[0])
            lease.append(prefix)
            lease.release()
            assert await seen_through(other, await other.resume("last")) == whole, f"after {cut} events"
