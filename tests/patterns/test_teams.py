import pytest

from goalgraph import InputError
from goalgraph.patterns import Agent, sequential, team
from goalgraph.testing import ScriptedModel, call


def meet(scripts, *, stand_in=None, tools=(), run=None, **options):
    """Each member follows its script, one at a time, so that a wait has to give up its slot."""
    model = ScriptedModel(
        stand_in, synthesizer="so far", steps={f"team/{name}": script for name, script in scripts.items()}
    )
    agents = [Agent(name, tools=tools) for name in scripts]
    run = {"limits": {"max_parallel": 1}, **(run or {})}
    return team(*agents, **options).run("Work", model=model, **run), model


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
    result, model = meet(
        {
            "a": [call("team.receive", sender="b"), "done"],
            "b": [call("team.receive", sender="a"), call("team.send", to="a", text="you first"), "done"],
        }
    )
    assert (result.status, result.warnings) == ("succeeded", ["b and a were waiting on each other"])
    assert "waiting on each other. Send one" in model.asked(step="team/b")[1].text


def test_a_wait_for_a_member_that_fails_ends_too():
    give_up = call("give_up", reason="tired")
    result, model = meet({"a": [call("team.receive"), give_up], "b": [give_up]})
    assert "no message can come: b has finished" in model.asked(step="team/a")[1].text
    assert result.status == "partial"
    assert "b: the sub-agent gave up: tired" in result.steps["team"].error


def test_with_a_hub_the_others_talk_and_escalate_only_to_it():
    scripts = {
        "boss": ["."],
        "a": [call("team.send", to="b", text="psst"), call("team.escalate", problem="?"), "."],
    }
    result, _ = meet({**scripts, "b": ["."]}, hub="boss", stand_in="go ahead")
    assert returned(result, "a") == ["you may not talk to b; you may talk to boss", "go ahead"]


def test_an_escalation_hands_the_task_over_to_the_hub():
    model = ScriptedModel(
        steps={
            "team/boss": ["."],
            "team/clerk": [call("team.escalate", problem="Over my limit", data={"euros": 900})],
            "team/clerk/boss": [call("calculator", expression="900/2"), {"refund": 450}],
        }
    )
    clerk = Agent("clerk", "You refund half.", output_schema={"type": "object"})
    crew = team(Agent("boss", tools=["calculator"]), clerk, hub="boss")
    result = sequential(lambda _: "Order 7 broke", crew).run("Help", model=model)
    assert result.answer == {"boss": ".", "clerk": {"refund": 450}}
    told = model.asked(step="team/clerk/boss")[0].text
    assert all(part in told for part in ("Order 7 broke", "You refund half.", "Over my limit", "900"))


def test_each_message_is_received_once_however_many_there_are():
    ask = [each for n in range(5) for each in (call("team.send", to="b", text=f"{n}?"), call("team.receive"))]
    say = [
        each for n in range(5) for each in (call("team.receive"), call("team.notify", to="a", text=f"{n}!"))
    ]
    result, _ = meet({"a": [*ask, "."], "b": [*say, "."]}, run={"limits": {"max_turns": 11}})
    assert (result.status, result.warnings) == ("succeeded", [])
    assert [[m["text"] for m in got] for got in returned(result, "a")[1::2]] == [[f"{n}!"] for n in range(5)]


def test_a_member_may_finish_when_no_message_can_come():
    result, _ = meet({"a": [call("team.receive"), "alone"], "b": ["."]})
    assert (result.status, result.answer["a"]) == ("succeeded", "alone")


def test_a_message_that_nobody_reads_is_a_warning():
    result, _ = meet({"a": [call("team.notify", to="b", text="The price is wrong"), "."], "b": ["."]})
    assert result.warnings == ["nobody read message 1, from a to b: The price is wrong"]


def test_a_message_carries_data_and_names_the_one_that_it_answers():
    replies = [call("team.notify", to="a", text="sum", data=0, reply_to=number) for number in (7, 1)]
    result, _ = meet(
        {
            "a": [call("team.send", to="b", text="Add", data={"n": [1, -1]}), call("team.receive"), "."],
            "b": [call("team.receive"), *replies, "."],
        }
    )
    (question,), refusal, _ = returned(result, "b")
    sent, (answer,) = returned(result, "a")
    assert (sent, question["data"]) == ("sent as message 1", {"n": [1, -1]})
    assert (answer["reply_to"], answer["data"]) == (1, 0)
    assert "nothing was sent" in refusal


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
