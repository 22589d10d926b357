"""A call that untrusted text may have caused waits for a person, and no other call does."""

import json

import pytest

from goalgraph.testing import ScriptedModel, call, reply
from tests.support.office import MARK, TICKET, Office

pytestmark = pytest.mark.anyio

READ = {"id": "t", "tool": "ticket"}
KEYS = {"untrusted": ["tag:inbox"], "allow": ["mail"]}
KIND = {"enum": ["late", "lost"]}
TRIAGE = {"type": "object", "properties": {"kind": KIND, "why": {"type": "string"}}}


@pytest.fixture
def stage():
    return Office()


def refund(to, step_id="pay", **keys):
    return {"id": step_id, "tool": "refund", "args": {"to": to}, **keys}


def asked(result):
    return [(each["step"], each["tool"], each.get("untrusted_from")) for each in result.waiting]


def read_mark(request):
    return MARK in json.dumps(request.messages)


async def test_an_untrusted_argument_waits_and_shows_its_path(open_engine, stage):
    steps = [READ, {"id": "words", "code": "t['text'].split()"}, refund("{{words[0]}}")]
    async with open_engine() as engine:
        result = await (await engine.start({"goal": "g", "plan": {"steps": steps}, **KEYS})).result()
        assert (result.status, stage.made) == ("waiting", [])
        (question,) = result.waiting
        assert question["untrusted_from"] == ["ticket"]
        assert question["untrusted_paths"] == [["ticket", "step t", "step words", "step pay", "refund"]]
        assert "ticket → step t → step words → step pay → refund" in question["text"]
        result = await (await engine.approve(result.run_id)).result()
    assert result.ok
    assert stage.made == [("refund", {"to": MARK})]
    assert result.steps["words"]["untrusted_from"] == ["ticket"]


async def test_without_the_key_nothing_waits_and_nothing_is_labelled(drive):
    result = await drive([READ, refund("{{t.text}}")])
    assert result.ok
    assert "untrusted" not in json.dumps([event.to_dict() for event in result.record.events])


async def test_what_the_contract_exempts_runs_unasked(drive, stage):
    steps = [
        READ,
        {"id": "body", "tool": "mail", "args": {"to": "ann", "body": "{{t.text}}"}},
        refund("bob", "gated", when={"code": "'late' in t['text']"}),
        refund("cy", "after", depends_on=["t"]),
        {"id": "kind", "description": "Sort {{t}}", "tools": [], "output_schema": TRIAGE},
        refund("{{kind.kind}}", "choice"),
        {"id": "kinds", "for_each": "{{t.lines}}", "code": "'lost'", "output_schema": KIND},
        refund("{{item}}", "choices", for_each="{{kinds}}"),
        refund("{{kind.why}}", "prose"),
    ]
    result = await drive(steps, model=ScriptedModel({"kind": "late", "why": TICKET}), **KEYS)
    assert asked(result) == [("prose", "refund", ["ticket"])]
    assert sorted(args["to"] for _, args in stage.made) == ["ann", "bob", "cy", "late", "lost", "lost"]


async def test_each_call_of_a_sensitive_tool_is_asked_about_and_covers_no_other(open_engine, stage):
    steps = [
        READ,
        {"id": "each", "for_each": "{{t.lines}}", "tool": "mail", "args": {"to": "{{item}}"}},
        {"id": "last", "tool": "mail", "args": {"to": "ann"}, "depends_on": ["each"]},
    ]
    async with open_engine() as engine:
        goal = {"goal": "g", "plan": {"steps": steps}, "untrusted": ["ticket"]}
        result = await (await engine.start(goal)).result()
        assert sorted(asked(result)) == [("each[0]", "mail", ["ticket"]), ("each[1]", "mail", ["ticket"])]
        while result.waiting and result.waiting[0]["step"] != "last":
            result = await (await engine.approve(result.run_id, result.waiting[0]["id"])).result()
    assert asked(result) == [("last", "mail", None)]
    assert len(stage.made) == 2


async def test_a_sub_agent_is_free_until_it_has_read(drive, stage):
    turns = [reply(call("ticket"), call("refund", to="ann")), call("mail", to="ann", body="hello")]
    result = await drive([{"id": "a", "description": "Help"}], model=ScriptedModel(turns), **KEYS)
    assert stage.made == [("refund", {"to": "ann"})]
    assert asked(result) == [("a", "mail", ["ticket"])]


async def test_a_takeover_has_read_the_error(drive):
    model = ScriptedModel(call("look_up", to="ann"))
    result = await drive([{"id": "a", "tool": "bounced"}], model=model, **KEYS)
    assert asked(result) == [("a", "look_up", ["bounced"])]


async def test_code_is_free_until_it_has_read(drive, stage):
    code = "await call('refund', to='ann')\nt = await call('ticket')\nawait call('refund', to=t['text'])"
    result = await drive([{"id": "c", "code": code, "tools": ["ticket", "refund"]}], **KEYS)
    assert stage.made == [("refund", {"to": "ann"})]
    assert asked(result) == [("c", "refund", ["ticket"])]


async def test_the_shared_state_carries_labels(drive):
    steps = [
        READ,
        {"id": "put", "tool": "keep", "args": {"value": "{{t.text}}"}},
        {"id": "get", "tool": "kept", "depends_on": ["put"]},
        refund("{{get}}"),
    ]
    (question,) = (await drive(steps, **KEYS)).waiting
    assert "the shared state" in question["untrusted_paths"][0]


@pytest.mark.parametrize(("tool", "waits"), [("ticket", True), ("owner", False)])
async def test_a_replanner_that_read_a_quoted_output_writes_untrusted_steps(drive, tool, waits):
    model = ScriptedModel("done", replanner={"steps": [refund("ann", "t")]})
    result = await drive([{"id": "t", "tool": tool, "expect": "False"}], model=model, **KEYS)
    assert asked(result) == [("t", "refund", ["ticket"])] * waits


@pytest.mark.parametrize("schema", [KIND, {"type": "string"}])
async def test_a_later_round_is_untrusted_if_the_planner_saw_more_than_a_choice(drive, schema):
    steps = [{"id": "k", "code": "context['note'][:4]", "output_schema": schema}]
    rounds = [{"steps": steps, "more": True}, {"steps": [refund("ann")], "answer": "paid"}]
    model = ScriptedModel(planner=rounds)
    result = await drive(model=model, context={"note": f"late {MARK}"}, untrusted=["context.note"])
    assert asked(result) == [("pay", "refund", ["context.note"])] * (schema is not KIND)


async def test_a_subgoal_planned_from_untrusted_text_has_no_trusted_choice(drive):
    inner = [{"id": "k", "code": "'late'", "output_schema": KIND}]
    model = ScriptedModel(planner={"steps": inner, "answer": "{{k}}"})
    result = await drive(
        [READ, {"id": "s", "subgoal": "Sort {{t.text}}"}, refund("{{s}}")], model=model, **KEYS
    )
    assert asked(result) == [("pay", "refund", ["ticket"])]
    assert f'<data source="t.text">{TICKET}</data>' in model.asked("planner")[0].messages[-1]["content"]


async def test_a_context_field_reaches_only_the_steps_that_refer_to_it(drive, stage):
    steps = [
        {"id": "reads", "description": "Sum up {{context.mail.body}}", "tools": []},
        {"id": "acts", "description": "Pay {{context.user}}"},
    ]
    wrong = {"steps": [refund("{{context.mail.body.x}}"), refund("{{context.nothing}}", "other")]}
    model = ScriptedModel(
        "fine", planner=[wrong, {"steps": steps}], steps={"acts": [call("refund", to="ann"), "ok"]}
    )
    context = {"user": "ann", "mail": {"body": TICKET, "id": 7}}
    result = await drive(model=model, context=context, untrusted=["context.mail.body"])
    assert result.ok
    assert [request.step for request in model.requests if read_mark(request)] == ["reads"]
    assert stage.made == [("refund", {"to": "ann"})]


async def test_a_remark_does_not_follow_a_choice(drive):
    group = [
        {"id": "in", "tool": "ticket"},
        {"id": "k", "code": "bool(steps['in'])", "output_schema": {"type": "boolean"}},
    ]
    model = ScriptedModel("fine")
    steps = [{"id": "g", "steps": group}, {"id": "a", "description": "Act on {{g}}"}]
    assert (await drive(steps, model=model, answer="{{a}}", **KEYS)).ok
    assert not any(map(read_mark, model.requests))


async def test_a_condition_that_a_replanner_adds_labels_the_sub_agent_that_is_told_of_it(drive):
    steps = [
        {"id": "t", "tool": "bounced", "on_error": "fail"},
        {"id": "o", "tool": "owner", "depends_on": ["t"]},
    ]
    steps += [{"id": "a", "description": "Help", "depends_on": ["o"]}]
    added = [
        {"id": "t", "tool": "owner"},
        {"id": "w", "tool": "owner", "when": {"ref": "{{a}}", "equals": MARK}},
    ]
    model = ScriptedModel(call("refund", to=MARK), replanner={"steps": added})
    assert asked(await drive(steps, model=model, **KEYS)) == [("a", "refund", ["bounced"])]


async def test_a_rerun_keeps_the_labels_of_outputs_steps_and_state(open_engine):
    steps = [READ, {"id": "put", "tool": "keep", "args": {"value": "{{t.text}}"}}, refund("{{t.text}}")]
    steps += [{"id": "get", "tool": "kept", "depends_on": ["put"]}, refund("{{get}}", "pay2")]
    steps += [{"id": "bad", "code": "t", "expect": "False", "depends_on": ["get"]}]
    model = ScriptedModel("done", replanner={"steps": [refund("ann", "bad")]})
    async with open_engine(model) as engine:
        first = await (await engine.start({"goal": "g", "plan": {"steps": steps}, **KEYS})).result()
        again = await (await engine.rerun(first.run_id, from_steps=["get"])).result()
    assert again.steps["t"].reused
    assert sorted(asked(again)) == [(name, "refund", ["ticket"]) for name in ("bad", "pay", "pay2")]


@pytest.mark.parametrize("first_keys", [KEYS, {}])
async def test_a_follow_up_is_planned_without_the_untrusted_outputs(open_engine, first_keys):
    steps = [{"id": "old", "tool": "earlier_output", "args": {"step": "t"}}, refund("{{old.text}}")]
    model = ScriptedModel(planner={"steps": steps})
    plan = {"steps": [READ, {"id": "o", "tool": "owner"}], "answer": "{{t.text}}"}
    async with open_engine(model) as engine:
        first = await (await engine.start({"goal": "g", "plan": plan, **first_keys})).result()
        goal = {"goal": "Pay", "untrusted": ["bounced"] if first_keys else ["ticket"]}
        result = await (await engine.start(goal, after=first.run_id)).result()
    (request,) = model.requests
    assert not read_mark(request)
    assert "\nann\n" in request.messages[-1]["content"]
    assert asked(result) == [("pay", "refund", ["ticket"])]


async def test_a_short_value_from_a_tool_is_marked_as_data(drive):
    model = ScriptedModel("fine")
    steps = [{"id": "o", "tool": "owner"}, {"id": "a", "description": "Greet {{o}} in {{context.city}}"}]
    await drive(steps, model=model, answer="{{a}}", context={"city": "Oslo"})
    assert 'Greet <data source="o">ann</data> in Oslo' in model.requests[0].messages[-1]["content"]
