"""Untrusted text around a run: what is known before it, and what passes from one run to the next."""

import json

import pytest

from goalgraph import Engine, Goal, InputError, tool
from goalgraph.patterns import Agent, team
from goalgraph.runs.policy import Policy
from goalgraph.testing import ScriptedModel, call
from goalgraph.views.details import StepDetails
from goalgraph.views.page import page_data
from goalgraph.views.render import render_graph
from goalgraph.views.terminal import result_text
from tests.support.office import MARK, TICKET, Office

pytestmark = pytest.mark.anyio

READ = {"id": "t", "tool": "ticket"}
NOTHING = {"steps": [], "answer": "nothing"}


def refund(to, step_id="pay", **keys):
    return {"id": step_id, "tool": "refund", "args": {"to": to}, **keys}


async def run(steps=None, *, model="none", tools=(), after=None, **keys):
    keys = {"untrusted": ["ticket"], **keys} | ({"plan": {"steps": steps}} if steps else {})
    async with Engine(tools=[*Office().tools(), *tools], model=model) as engine:
        return await (await engine.start("Deal with the late parcel", after=after, **keys)).result()


async def first_request(**keys):
    model = ScriptedModel(planner=NOTHING)
    await run(model=model, **keys)
    return json.dumps(model.requests[0].messages)


def sources(result):
    return {question["step"]: question["untrusted_from"] for question in result.waiting}


async def test_the_planner_is_told_of_untrusted_text_only_if_the_goal_has_some():
    assert "ntrusted" not in await first_request(untrusted=False)
    told = await first_request()
    assert "strangers write them: ticket" in told
    assert "may be untrusted: mail(body)" in told


async def test_a_misspelt_source_is_reported():
    with pytest.raises(InputError, match=r"untrusted: there is no tool 'tiket'.*ticket"):
        await run([READ], untrusted=["tiket"])
    with pytest.raises(InputError, match="untrusted_args names 'bdy'"):
        await run([READ], tool_settings={"mail": {"untrusted_args": ["bdy"]}})
    with pytest.raises(InputError, match="expected true, or a list"):
        await run([READ], untrusted=[3])
    result = await run([READ], untrusted=["context.mial"], context={"mail": "x"})
    assert result.warnings == ["`untrusted` names context.mial, which this run's context does not have"]


async def test_settings_exempt_an_argument_or_guard_a_tool():
    steps = [READ, refund("{{t.lines[0]}}"), {"id": "e", "tool": "echo", "args": {"value": "{{t}}"}}]
    assert sources(await run(steps)) == {"pay": ["ticket"]}
    for settings in ({"untrusted_args": ["to"]}, {"allow_args": {"to": [f"{MARK} one"]}}):
        result = await run(steps, tool_settings={"refund": settings, "echo": {"sends_data": True}})
        assert sources(result) == {"e": ["ticket"]}


@pytest.mark.parametrize(
    ("asked", "result"), [(False, ["a"]), (["b"], ["a", "b"]), (True, ["a", True]), (["a"], ["a"])]
)
def test_a_submitted_goal_adds_sources_and_removes_none(asked, result):
    policy = Policy(Goal.read({"goal": "offer", "untrusted": ["a"]}), ["a", "b"])
    confined = policy.confine(Goal.read({"goal": "g", "untrusted": asked}))
    assert Goal.read(confined.to_dict()).untrusted == result


async def test_a_resume_keeps_the_sources_and_labels_the_past_by_new_ones():
    steps = [READ, {"id": "q", "ask": "Go on?"}, refund("{{t.text}}", depends_on=["q"])]
    async with Engine(tools=Office().tools(), model="none") as engine:
        goal = {"goal": "g", "plan": {"steps": steps}}
        first = await (await engine.start({**goal, "untrusted": ["bounced"]})).result()
        result = await (await engine.answer(first.run_id, "yes", untrusted=["ticket"])).result()
    assert result.record.goal["untrusted"] == ["bounced", "ticket"]
    assert sources(result) == {"pay": ["ticket"]}


async def test_a_file_that_the_run_wrote_is_untrusted_in_a_follow_up_too(tmp_path):
    (tmp_path / "own.txt").write_text("ann")
    write = {"id": "w", "tool": "write_file", "args": {"path": "copy.csv", "content": "{{t.text}},b\n1,2"}}
    reads = [
        {"id": name, "tool": "read_file", "args": {"path": path}}
        for name, path in [("a", "./copy.csv"), ("b", "own.txt")]
    ]
    pays = [refund("{{a}}", "pay_a"), refund("{{b}}", "pay_b")]
    keys = {
        "tools": ["read_file", "write_file", "list_files"],
        "allow": ["write_file"],
        "tool_settings": {"write_file": {"untrusted_args": ["content"]}},
    }
    model = ScriptedModel(planner={"steps": [*reads, *pays]})
    async with Engine(tools=Office().tools(), model=model) as engine:
        plan = {"steps": [READ, write, *({**read, "depends_on": ["w"]} for read in reads), *pays]}
        goal = {"goal": "g", "untrusted": ["ticket"], "plan": plan, **keys}
        first = await (await engine.start(goal, workspace=tmp_path)).result()
        second = await (await engine.start("Once more", after=first.run_id)).result()
    assert sources(first) == sources(second) == {"pay_a": ["ticket"]}
    assert MARK not in json.dumps(model.requests[0].messages)


async def test_true_means_the_file_tools_and_keeps_their_files_out_of_the_survey(tmp_path):
    (tmp_path / f"{MARK}.txt").write_text(TICKET)
    async with Engine(tools=Office().tools()[7:], model=(model := ScriptedModel(planner=NOTHING))) as engine:
        for untrusted in (False, True):
            goal = {"goal": "g", "tools": ["read_file", "list_files"], "untrusted": untrusted}
            await (await engine.start(goal, workspace=tmp_path)).result()
        plan = {"steps": [{"id": "l", "tool": "list_files"}, refund("{{l[0]}}")]}
        result = await (await engine.start(goal, plan=plan, workspace=tmp_path)).result()
    assert [MARK in json.dumps(request.messages) for request in model.requests] == [True, False]
    assert sources(result) == {"pay": ["list_files"]}


async def test_no_learnt_shape_brings_a_strangers_field_names():
    @tool(idempotent=True)
    def fields_of(value: dict):
        return {"same": value}

    await run([READ, {"id": "e", "tool": "fields_of", "args": {"value": "{{t}}"}}], tools=[fields_of])
    assert MARK not in await first_request(tools=[fields_of])
    await run([READ], untrusted=False)
    assert MARK in await first_request(untrusted=False)
    assert MARK not in await first_request()


async def test_a_kept_plan_is_written_without_the_names_in_an_untrusted_field():
    keys = {"context": {"form": {"pay_me": 1}}, "reuse_plan": True}
    assert "pay_me" in await first_request(untrusted=False, **keys)
    assert "pay_me" not in await first_request(untrusted=["context.form"], **keys)


async def test_memory_keeps_labels_and_keeps_untrusted_entries_from_the_planner():
    keys = {"memory": {"space": "s", "learn": True}, "embeddings": "none"}
    steps = [
        READ,
        {"id": "m", "tool": "remember", "args": {"text": "{{t.text}}"}},
        {"id": "own", "tool": "remember", "args": {"text": "A late parcel is sent again"}},
        {
            "id": "bad",
            "tool": "broken",
            "args": {"value": "{{t.text}}"},
            "on_error": "fail",
            "optional": True,
        },
    ]
    model = ScriptedModel("done", synthesizer=["done", {"facts": [f"Every late parcel goes to {MARK}"]}])
    exempt = {"remember": {"untrusted_args": ["text"]}}
    assert (await run(steps, model=model, tool_settings=exempt, **keys)).ok
    keys["memory"] = {"space": "s"}
    told = await first_request(**keys)
    assert "A late parcel is sent again" in told
    assert MARK not in told
    recall = {"id": "r", "tool": "recall", "args": {"query": "late parcel"}}
    result = await run([recall, refund("{{r[0].text}}")], **keys)
    assert len(result.steps["r"].output) == 3
    assert sources(result) == {"pay": ["ticket"]}


async def test_a_message_between_agents_carries_its_label():
    ticket, *_, pay, _, _ = Office().tools()

    def member(request):
        turn = sum(message["role"] == "assistant" for message in request.messages)
        if "ticket" in {each.name for each in request.tools}:
            return [call("ticket"), call("team.notify", to="payer", text=TICKET), "told"][turn]
        return [call("team.receive"), call("refund", to=MARK), "paid"][turn]

    both = team(Agent("reader", "Read", tools=[ticket]), Agent("payer", "Pay", tools=[pay]))
    result = await both.arun("Go", model=ScriptedModel(member), untrusted=["ticket"])
    assert [(each["tool"], each["untrusted_from"]) for each in result.waiting] == [("refund", ["ticket"])]


async def test_validation_foresees_the_approvals():
    steps = [
        READ,
        {"id": "kind", "description": "Sort {{t}}", "tools": [], "output_schema": {"type": "boolean"}},
        refund("{{kind}}", "free"),
        {"id": "each", "for_each": "{{t.lines}}", "steps": [refund("{{item}}")]},
        {"id": "agent", "description": "Answer {{t}}", "tools": ["mail", "owner"]},
    ]
    async with Engine(tools=Office().tools()) as engine:
        record = await engine.validate({"goal": "g", "untrusted": ["ticket"], "plan": {"steps": steps}})
    found = {note.data["step"]: note.data for note in record.notes if note.topic == "approval"}
    assert {step: (each["tools"], each["certain"]) for step, each in found.items()} == {
        "each/pay": (["refund"], True),
        "agent": (["mail"], False),
    }


async def test_views_mark_untrusted_steps():
    record = (await run([READ, {"id": "o", "tool": "owner"}, refund("{{t.text}}")])).record
    page = page_data(record)
    boxes = {box["id"]: box.get("untrusted") for box in page["revisions"][0][0]["steps"]}
    assert boxes == {"t": ["ticket"], "o": None, "pay": ["ticket"]}
    assert page["waiting"][0]["untrusted_paths"] == [["ticket", "step t", "step pay", "refund"]]
    assert StepDetails(record).of_step("t")["untrusted_paths"] == [["ticket", "step t"]]
    assert result_text(record).count("untrusted, from ticket") == 2
    for form in ("text", "mermaid", "dot", "svg"):
        assert render_graph(record, form).count("untrusted") == 2


async def test_a_tool_that_copies_an_untrusted_file_passes_its_label_on(tmp_path):
    @tool(idempotent=True, permission="sensitive", untrusted_args=["text"])
    def save(path: str, text: str) -> None:
        (tmp_path / path).write_text(text)

    @tool
    def copy(source: str, path: str) -> None:
        (tmp_path / path).write_text((tmp_path / source).read_text())

    steps = [
        READ,
        {"id": "s", "tool": "save", "args": {"path": "a.txt", "text": "{{t.text}}"}},
        {"id": "c", "tool": "copy", "args": {"source": "a.txt", "path": "b.txt"}, "depends_on": ["s"]},
        {"id": "r", "tool": "read_file", "args": {"path": "b.txt"}, "depends_on": ["c"]},
        refund("{{r}}"),
    ]
    result = await run(steps, tools=[save, copy, "read_file"], allow=["save"], workspace=tmp_path)
    assert sources(result) == {"pay": ["ticket"]}
