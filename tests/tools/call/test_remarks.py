import pytest

from goalgraph import Context, Engine, Retry, tool
from tests.support.tool_run import tool_run

pytestmark = pytest.mark.anyio


def rounded(context: Context, text: str = "prices were rounded") -> int:
    """Give a price."""
    context.remark("the list is from Monday")
    context.remark(text, warn=True)
    return 3


@pytest.mark.parametrize("options", [{}, {"isolate": True}, {"idempotent": True, "cache": 60}])
async def test_each_result_has_its_remarks_and_keeps_its_value(options):
    async with tool_run([tool(rounded, **options)]) as run:
        assert [(await run.enter(step, "rounded")).value for step in "ab"] == [3, 3]
        await run.enter("b", "rounded")  # as after a resume
    assert [(note.step, note.level) for note in run.record.notes] == [
        (step, level) for step in "ab" for level in ("warning", "info")
    ]
    assert run.record.warnings() == ["prices were rounded"]


async def test_only_the_try_that_succeeds_counts_and_a_flood_is_capped():
    tries = []

    def flaky(context: Context) -> int:
        """Fail once."""
        tries.append(1)
        for number in range(50):
            context.remark(f"try {len(tries)}, row {number}", warn=number == 49)
        if len(tries) == 1:
            raise Retry("again", after=0)
        return 1

    async with tool_run([flaky]) as run:
        await run.call("flaky")
    assert run.record.warnings() == ["try 2, row 49"]
    assert [note.text for note in run.record.notes[20:]] == ["the call made 30 more remarks"]


async def test_a_rerun_keeps_the_remarks_of_what_it_reuses():
    steps = [{"id": "a", "for_each": [1], "tool": "rounded"}, {"id": "b", "code": "a[0] + 1"}]
    async with Engine(tools=[tool(rounded, idempotent=True)], model="none") as engine:
        first = await (await engine.start({"goal": "g", "plan": steps})).result()
        again = await (await engine.rerun(first.run_id, from_steps=["b"])).result()
    assert (again.answer, again.steps["a"].reused, again.warnings) == (4, True, ["prices were rounded"])
