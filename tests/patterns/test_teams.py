import pytest

from goalgraph import InputError
from goalgraph.patterns import Agent, team
from goalgraph.testing import ScriptedModel, call


def meet(scripts, *, stand_in=None, tools=(), run=None, **options):
    """Each member follows its script, one at a time, so that a wait has to give up its slot."""
    model = ScriptedModel(
        stand_in, synthesizer="so far", steps={f"team/{name}": script for name, script in scripts.items()}
    )
    agents = [Agent(name, tools=tools) for name in scripts]
    return team(*agents, **options).run("Work", model=model, limits={"max_parallel": 1}, **run or {}), model


def returned(result, member):
    calls = result.record.steps[f"team/{member}"].attempts[1].tool_calls.values()
    return [each.returned.error or each.returned.value for each in calls]


def test_a_member_waits_for_a_reply_without_holding_a_slot():
    result, _ = meet(
        {
            "a": [call("team.send", to="b", text="ping"), call("team.receive", sender="b"), "got it"],
            "b": [call("team.receive"), call("team.notify", to="a", text="pong"), "replied"],
        }
    )
    assert (result.status, result.answer) == ("succeeded", {"a": "got it", "b": "replied"})
    assert returned(result, "a")[1] == [{"number": 2, "from": "b", "kind": "notice", "text": "pong"}]


def test_a_topic_reaches_only_those_who_subscribe():
    look = call("team.receive", wait=False)
    result, _ = meet(
        {
            "a": [
                call("team.broadcast", text="all"),
                call("team.broadcast", text="rain", topic="weather"),
                ".",
            ],
            "b": [call("team.subscribe", topic="weather"), look, "."],
            "c": [look, "."],
        }
    )
    assert [[m["text"] for m in returned(result, name)[-1]] for name in "bc"] == [["all", "rain"], ["all"]]


def test_a_stale_write_to_the_blackboard_is_refused():
    result, _ = meet(
        {
            "a": [call("team.write_board", key="plan", value="A"), "."],
            "b": [
                call("team.write_board", key="plan", value="B"),
                call("team.write_board", key="plan", value="AB", version=1),
                call("team.read_board"),
                ".",
            ],
        }
    )
    refusal, _, board = returned(result, "b")
    assert "is not at version 0" in refusal
    assert board == {"plan": {"value": "AB", "version": 2, "by": "b"}}


def test_two_members_that_wait_on_each_other_are_told_so():
    result, _ = meet(
        {
            "a": [call("team.receive", sender="b"), "done"],
            "b": [call("team.receive", sender="a"), call("team.send", to="a", text="you first"), "done"],
        }
    )
    assert (result.status, result.warnings) == ("succeeded", ["b and a were waiting on each other"])
    assert "waiting on each other" in returned(result, "b")[0]


def test_a_wait_for_a_member_that_fails_ends_too():
    give_up = call("give_up", reason="tired")
    result, _ = meet({"a": [call("team.receive"), give_up], "b": [give_up]})
    assert returned(result, "a") == ["no message can come: b has finished"]
    assert result.status == "partial"
    assert "b: the sub-agent gave up: tired" in result.steps["team"].error


def test_with_a_hub_the_others_talk_and_escalate_only_to_it():
    scripts = {
        "boss": ["."],
        "a": [call("team.send", to="b", text="psst"), call("team.escalate", problem="?"), "."],
    }
    result, _ = meet({**scripts, "b": ["."]}, hub="boss", stand_in="go ahead")
    assert returned(result, "a") == ["you may not talk to b; you may talk to boss", "go ahead"]


def test_without_a_hub_an_escalation_goes_to_a_person():
    scripts = {"a": [call("team.escalate", problem="Spend more?"), "."], "b": ["."]}
    result, _ = meet(scripts, run={"on_question": lambda asked: f"no to: {asked.text}"})
    assert returned(result, "a") == ["no to: a needs a decision: Spend more?"]


def test_a_consulted_member_has_no_tools_and_a_delegate_has_its_own():
    script = [call("team.consult", to="b", question="Wise?"), call("team.delegate", to="b", task="Add"), "."]
    result, model = meet({"a": script, "b": ["."]}, stand_in="yes", tools=["calculator"], talk=[("a", "b")])
    assert returned(result, "a") == ["yes", "yes"]
    offered = [[tool.name for tool in model.asked(step=step)[0].tools] for step in ("team/a/b", "team/a/b 2")]
    assert offered == [["give_up"], ["calculator", "give_up", "return_result", "read_output"]]


def test_a_rule_about_a_stranger_is_refused():
    with pytest.raises(InputError, match="'bob' is not in the team"):
        team(Agent("a"), Agent("b"), talk=[("a", "bob")])
