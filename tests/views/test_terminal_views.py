import json

from goalgraph import events as ev
from goalgraph.views.details import StepDetails, details_text
from goalgraph.views.diff import diff_json, diff_text, field_changes
from goalgraph.views.formatting import duration, printable
from goalgraph.views.history import history_text
from goalgraph.views.terminal import plain, result_text, table
from goalgraph.views.why import why_text
from tests.support.cli import goalgraph, write_goal
from tests.support.stories import Story, awkward, diamond, node, replanned


def test_control_codes_are_spelled_out():
    assert printable("a\x1b[2J\x9b\r\u202e\ud800\tb\r\nc 東") == "a\\x1b[2J\\x9b\\r\\u202e\\ud800\tb\nc 東"


def test_no_view_lets_a_control_code_through():
    code = "\x1b]0;x\x07"
    who = {"step": code, "attempt": 1}
    story = Story(code, **{code: code}).plan(
        node(code, tool=code, args={code: code}), node("b", code), reason=code
    )
    story.work(code, 0, 1, error=code, args={code: code}).add(
        ev.ModelCalled(
            at=0.5, key="k", role=code, model=code, messages=[{"role": code, "content": code}], **who
        ),
        ev.ModelFailed(at=0.6, key="k", error=code, **who),
        ev.ToolProgressed(at=0.5, call="0", text=code, **who),
        ev.Waited(at=0.5, reason="retry", since=0.5, seconds=0.1, detail=code, **who),
        ev.Noted(at=0.5, text=code, level="warning", **who),
        ev.Asked(at=0.5, question="q", kind="approval", text=code, tool=code, args={code: code}, **who),
        ev.ReplanStarted(at=1, number=1, failures=[code], information=[code]),
        ev.PlanRefused(at=1, faults=[code], replan=1),
        ev.ReplanAbandoned(at=1, reason=code),
        ev.StepSkipped(at=1, step="b", reason=code, cause=code),
    )
    for record in (story.finish("failed", code, code), awkward()):
        steps = [details_text(StepDetails(record).of_step(step)) for step in record.steps]
        for text in (
            result_text(record),
            history_text(record),
            why_text(record),
            diff_text(diamond(), record),
            *steps,
        ):
            assert plain(text).replace("\n", "").isprintable(), text


def test_durations():
    times = [0, 0.0042, 0.25, 0.9999, 12.34, 59.99, 125, 7300]
    expected = ["0 ms", "4.2 ms", "250 ms", "1.00 s", "12.3 s", "1 min 0 s", "2 min 5 s", "2 h 1 min"]
    assert list(map(duration, times)) == expected


def test_columns_line_up_with_wide_letters():
    assert table([["東京", "a"], ["Rome!", "b"]], indent="") == ["東京   a", "Rome!  b"]


def test_history_is_a_diff_by_field_with_refused_replies():
    assert plain(history_text(replanned())).split("\n\n")[1].splitlines() == [
        "Revision 2: replan  at 5.00 s",
        "  ✗ b failed: 503 from the source",
        "  A reply was refused for 1 fault:",
        "    step 'b2': unknown tool 'miror'",
        "  Reason: Use the mirror",
        "  - b  primary()  ← a",
        "  + b2",
        '      depends_on: ["a"]',
        '      tool: "mirror"',
        "  ~ c",
        '      depends_on: ["b"] → ["b2"]',
        '      args.x: "{{b}}" → "{{b2}}"',
        "  kept: a",
    ]


def test_history_tells_of_plans_and_replans_that_came_to_nothing():
    refused = Story().add(ev.PlanRefused(faults=["no steps"])).finish("failed")
    assert "No plan was accepted" in history_text(refused) and "no steps" in history_text(refused)
    story = Story().plan(node("a")).work("a", 0, 1, error="boom")
    story.add(
        ev.ReplanStarted(at=1, number=1, failures=["a"]), ev.ReplanAbandoned(at=2, reason="no other source")
    )
    assert plain(history_text(story.finish("failed"))).endswith(
        "Replan abandoned  at 2.00 s\n  ✗ a failed: boom\n  Reason: no other source"
    )


def test_field_changes_tell_null_absent_and_false_apart():
    before, after = {"a": None, "b": 0, "c": {"d": 1, "e": 2}}, {"b": False, "c": {"d": 1}, "f": {}}
    assert [(change.field, *change.excerpts()) for change in field_changes(before, after)] == [
        ("a", "null", None),
        ("b", "0", "false"),
        ("c.e", "2", None),
        ("f", None, "{}"),
    ]
    (late,) = field_changes({"text": "x" * 5000 + "old"}, {"text": "x" * 5000 + "new"})
    assert [excerpt[-4:] for excerpt in late.excerpts()] == ['old"', 'new"']


def test_diff_marks_where_two_runs_part():
    other = Story("Diamond", "run2").plan(*(step.node for step in diamond().steps.values()))
    other.work("a", 0, 1, 1).work("quick", 1, 2, 2).work("slow", 1, 2, "3").work("z", 2, 3, 23)
    found = diff_json(diamond(), other.finish(answer=23))
    assert [(step["id"], step["origin"]) for step in found["steps"]] == [("slow", True), ("z", False)]
    assert (found["same"], found["result"]) == (
        ["a", "quick"],
        [{"field": "answer", "before": 5, "after": 23}],
    )
    assert "are the same" in diff_text(diamond(), diamond())


def test_a_transcript_shows_each_message_once_and_shortens_long_ones():
    who = {"step": "a", "attempt": 1}
    asking = {"role": "assistant", "tool_calls": [{"function": {"name": "work", "arguments": "{}"}}]}
    story = Story().plan(node("a")).work("a", 0, 4, "x" * 5000)
    story.add(
        ev.ModelCalled(
            at=1, key="0", role="executor", model="m", messages=[{"role": "user", "content": "Go"}], **who
        ),
        ev.ModelReplied(at=2, key="0", message=asking, input_tokens=1200, output_tokens=7, cost=0.01, **who),
        ev.ModelCalled(
            at=2, key="1", role="executor", model="m", messages=[asking], follows="0", kept=1, **who
        ),
    )
    details = StepDetails(story.finish()).of_step("a")
    text = plain(details_text(details))
    assert "executor  m, 1.00 s, 1,200 tokens in, 7 out, $0.0100\n    user: Go\n    calls: work({})" in text
    assert text.count("calls: work") == 1
    assert "3,000 more characters; see --full" in text
    assert "x" * 5000 in details_text(details, full=True)


def test_the_commands_on_a_real_run_and_a_goal_file(tmp_path):
    def sums(expression):
        return write_goal(
            tmp_path,
            {"id": "a", "tool": "calculator", "args": {"expression": expression}},
            {"id": "b", "tool": "calculator", "args": {"expression": "{{a}} * 2"}},
        )

    assert "○  b *" in goalgraph("graph", sums("1 + 1")).stdout
    assert goalgraph("runs", "--json").json == []
    first = goalgraph("run", sums("1 + 1"), "--json").json["run_id"]
    goalgraph("run", sums("1 / 0"))

    assert "Answer\n4" in goalgraph("show", first).stdout
    assert "Inputs\n  a = 2" in goalgraph("show", first, "b").stdout
    assert "└─ b was skipped" in goalgraph("why", "last").stdout
    assert "+ b" in goalgraph("history", "last").stdout
    assert "~ a  ← the difference starts here" in goalgraph("diff", first, "last").stdout
    assert json.loads(goalgraph("diff", first, "last", "--json").stdout)["steps"][1]["id"] == "b"
    for name, start in [
        ("g.svg", "<svg"),
        ("g.HTML", "<!doctype"),
        ("g.mmd", "flowchart"),
        ("g.txt", "A test"),
    ]:
        assert goalgraph("graph", "last", "-o", tmp_path / name).stdout == ""
        assert (tmp_path / name).read_text("utf-8").startswith(start)
    for arguments, words in [
        (["show", "last", "c"], "has no step 'c'; it has a, b"),
        (["graph", "missing.json"], "missing.json"),
        (["graph", write_goal(tmp_path, name="bare.json")], "has no plan to draw"),
        (["graph", "last", "--revision", "2"], "no revision 2"),
        (["why", "zzz"], "no run 'zzz'"),
    ]:
        outcome = goalgraph(*arguments)
        assert (outcome.code, words in outcome.stderr) == (2, True), outcome.stderr
