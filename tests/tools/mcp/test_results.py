"""Odd lists of tools, and results that come in several parts."""

import json

import pytest

from goalgraph import Goal, arun
from goalgraph.agent.schemas import schema_violations
from goalgraph.plan.rules import schema_faults
from goalgraph.testing import ScriptedModel, call
from tests.tools.mcp.test_stdio import running, server

pytestmark = pytest.mark.anyio

READS = {"annotations": {"readOnlyHint": True}}
ROWS = [{"id": 1, "name": "Ada"}, {"id": 2, "name": "Bo"}, {"id": 3, "name": "Cy"}]
LETTERS = {"type": "string", "pattern": r"^(?<word>[\p{L}\u{1F600}]+)$"}


def blocks(*values):
    return [{"type": "text", "text": v if isinstance(v, str) else json.dumps(v, indent=1)} for v in values]


async def run_plan(folder, steps, answer, **options):
    plan = {"steps": steps, "answer": answer}
    goal = {"goal": "Use it", "mcpServers": {"a": server("a")}, "plan": plan, "replan": "never"}
    return await arun(Goal.read(goal).located(folder), store=None, **options)


async def test_text_beside_structured_content_reaches_the_model(tmp_path):
    result = {"content": blocks({"n": 1}, "Only the first page."), "structuredContent": {"n": 1}}
    model = ScriptedModel(steps={"read": "seen", "again": [call("a.reply", **result), "seen too"]})
    steps = [
        {"id": "get", "tool": "a.reply", "args": result},
        {"id": "read", "description": "Read it", "depends_on": ["get"]},
        {"id": "again", "description": "Get it yourself", "depends_on": ["read"]},
    ]
    done = await run_plan(tmp_path, steps, "{{again}} {{get.n}}", model=model)
    first, _, last = model.asked("executor")
    assert done.answer == "seen too 1" and done.steps["get"].output == {"n": 1}
    for text in (first.text, last.messages[-1]["content"]):
        assert text.count("Only the first page.") == text.count('"n": 1') == 1


async def test_long_text_and_images_beside_structured_content_stay_in_the_value(tmp_path):
    picture = {"type": "image", "mimeType": "image/png", "data": "AAAA"}
    async with running(tmp_path, a=server("a")) as run:
        for content, beside in [
            ([picture], ["data:image/png;base64,AAAA"]),
            (blocks("x" * 5000), ["x" * 5000]),
        ]:
            returned = await run.call("a.reply", content=content, structuredContent={"n": 1})
            assert returned.value == {"n": 1, "_content": beside}
        failed = await run.call("a.reply", content=blocks("no"), structuredContent={"code": 7}, isError=True)
    assert failed.error == 'no\n{"code": 7}'


@pytest.mark.parametrize(
    ("sent", "rows"),
    [
        *((ROWS[:count], ROWS[:count]) for count in (0, 1, 3)),
        (["Found 2:", *ROWS[:2]], ROWS[:2]),
        (["Ada"], ["Ada"]),
        (["Ada\nLovelace", "[Bo]", "007"], ["Ada\nLovelace", "[Bo]", "007"]),
        ([{"rows": ROWS, "page": 1, "more": False}], None),
        (["Ada\nBo"], None),
    ],
)
async def test_for_each_loops_over_one_block_for_each_row(tmp_path, sent, rows):
    steps = [
        {"id": "get", "tool": "a.reply", "args": {"content": blocks(*sent)}},
        {"id": "each", "for_each": "{{get}}", "code": "item"},
    ]
    result = await run_plan(tmp_path, steps, "{{each}}")
    if rows is None:
        assert "for_each needs a list" in result.steps["each"].error
    else:
        assert (result.status, result.answer) == ("succeeded", rows)
        assert bool(result.warnings) == (len(rows) == 1)


async def test_javascript_s_patterns_are_understood_in_arguments_and_results(tmp_path):
    takes = {"type": "object", "properties": {"name": LETTERS, "odd": {"pattern": "(?"}, "result": {}}}
    gives = {"type": "object", "patternProperties": {r"^\p{Ll}": LETTERS}, "additionalProperties": False}
    (tmp_path / "a.tools").write_text(
        json.dumps([{"name": "t", "inputSchema": takes, "outputSchema": gives, **READS}])
    )
    async with running(tmp_path, a=server("a")) as run:

        async def ask(name, value):
            return await run.call(
                "a.t", name=name, odd="x", result={"content": [], "structuredContent": value}
            )

        assert (await ask("Zoë", {"é": "東京"})).value == {"é": "東京"}
        assert "should fit pattern" in (await ask("R2D2", {})).error
        for value in ({"é": "12"}, {"É": "a"}):
            assert "its result is not valid" in (await ask("Zoë", value)).error
    assert not schema_faults(LETTERS) and schema_faults({"pattern": "(?"})
    assert not schema_violations("Zoë", LETTERS) and schema_violations("R2D2", LETTERS)


async def test_one_odd_tool_leaves_the_others_working(tmp_path):
    usable = {
        "untyped": {"inputSchema": {"properties": {"result": {}}}},
        "bare": {},
        "nulls": {"inputSchema": {"type": "object", "properties": None, "required": None}, "title": None},
        "lists": {"inputSchema": {}, "outputSchema": {"type": "array"}},
    }
    unusable = {
        "text": {"inputSchema": {"type": "string"}},
        "fields": {"inputSchema": {"properties": ["a"]}},
        "described": {"inputSchema": {}, "description": 5},
        "a*b": {"inputSchema": {}},
    }
    listed = [{"name": name, **entry, **READS} for name, entry in (usable | unusable).items()]
    (tmp_path / "a.tools").write_text(json.dumps(listed))
    async with running(tmp_path, a=server("a")) as run:
        assert set(run.toolbox.tools) == {f"a.{name}" for name in usable}
    steps = [{"id": "get", "tool": "a.untyped", "args": {"result": {"content": blocks("fine")}}}]
    result = await run_plan(tmp_path, steps, "{{get}}")
    assert result.answer == "fine" and len(result.warnings) == len(unusable)
    assert all(f"{name!r} is left out" in "".join(result.warnings) for name in unusable)
