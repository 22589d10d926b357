import itertools
from datetime import date

import pytest

from goalgraph import InputError, run, tool
from goalgraph.evals import Case, evaluate
from goalgraph.evals.report import wilson_interval
from goalgraph.testing import ScriptedModel, call, reply

ECHO = {
    "goal": "Echo",
    "context": {"value": 1, "kept": "yes"},
    "plan": {"steps": [{"id": "a", "code": "context['value']"}], "answer": "{{a}}"},
}


def double(number: int) -> int:
    """Twice a number."""
    return 2 * number


DOUBLING = {"steps": [{"id": "a", "tool": "double", "args": {"number": "{{context.n}}"}}], "answer": "{{a}}"}
DOUBLES = [{"name": f"n{n}", "context": {"n": n}, "answer": 2 * n} for n in (1, 2)]


def reasons(report):
    return [case["reason"] for case in report.to_dict()["cases"]]


@pytest.mark.parametrize(
    ("got", "wanted", "reason"),
    [
        (2.0, 2, ""),
        ({"a": [1, None]}, {"a": [1, None]}, ""),
        (True, 1, "answer is true, not 1"),
        ("2", 2, 'answer is "2", not 2'),
        ({"a": [1, 0]}, {"a": [1, False]}, "answer.a[1] is 0, not false"),
        (0, None, "answer is 0, not null"),
    ],
)
def test_an_answer_must_be_equal(got, wanted, reason):
    report = evaluate(ECHO, [{"context": {"value": got}, "answer": wanted}], store=None)
    assert (reasons(report), report.ok) == ([reason], not reason)


def test_expect_sees_the_output_the_calls_and_the_layered_context():
    goal = {"goal": "Double", "context": {"n": 0, "kept": 1}, "plan": DOUBLING}
    expressions = [
        ["output == 6", "calls == [{'tool': 'double', 'args': {'number': 3}}]", "context['kept']"],
        "not calls",
        "output[0]",
    ]
    cases = [{"context": {"n": 3}, "expect": each} for each in expressions]
    good, false, raising = reasons(evaluate(goal, cases, tools=[double], store=None))
    assert good == ""
    assert false.startswith('expect `not calls` is false; calls: [{"tool": "double"')
    assert raising.startswith("case 3: expect could not be checked: the code raised TypeError")


def test_a_run_must_succeed_unless_the_case_says_otherwise():
    model = ScriptedModel(planner={"steps": [], "unmet": "that is against the rules"})
    cases = [{"expect": "not calls"}, {"expect": "not calls", "status": "failed"}]
    first, second = reasons(evaluate("Refund twice", cases, model=model, store=None))
    assert ("status is failed" in first, "against the rules" in first, second) == (True, True, "")


def test_a_case_that_cannot_start_leaves_the_others_running_but_a_bad_goal_is_an_error():
    goal = {"goal": "Double", "plan": DOUBLING}
    report = evaluate(goal, [{"context": {"m": 1}}, *DOUBLES], tools=[double], store=None)
    assert (report.total, report.passed) == (3, 2)
    assert reasons(report)[0].startswith("case 1: ")
    with pytest.raises(InputError, match="double"):
        evaluate(goal, DOUBLES, store=None)


def test_a_check_in_python():
    def check(result):
        assert result.answer == 2, "not two"

    cases = [Case(check=check), Case(check=lambda result: result.answer == 1), Case(check=lambda _: False)]
    first, *others = reasons(evaluate(ECHO, cases, store=None))
    assert (first.split("\n")[0], others) == ("not two", ["", "`check` is false"])


def test_repeats_give_rates_and_min_pass_counts_runs():
    numbers = itertools.count()

    def flaky() -> bool:
        """Fails every fourth time."""
        return next(numbers) % 4 > 0

    goal = {"goal": "Try", "plan": [{"id": "a", "tool": "flaky"}], "tools": [flaky]}
    report = evaluate(goal, [{"name": "x", "answer": True}], repeat=4, min_pass=0.75, store=None)
    [case] = report.to_dict()["cases"]
    assert (report.ok, case["passed"], case["pass_rate"], case["interval"]) == (
        True,
        False,
        0.75,
        [0.301, 0.954],
    )
    assert case["run_id"] == case["runs"][0]["run_id"]
    assert len({each["run_id"] for each in case["runs"]}) == 4
    assert "3 of 4 (30% to 95%)" in str(report)


def test_wilson_intervals_match_published_values():
    # Newcombe, "Two-sided confidence intervals for the single proportion", 1998.
    assert wilson_interval(81 / 263, 263) == (0.255, 0.366)
    assert wilson_interval(0, 20) == (0, 0.161)


def test_a_regression_fails_whatever_the_pass_rate():
    def cases(**values):
        return [{"name": name, "context": {"value": value}, "answer": 1} for name, value in values.items()]

    before = evaluate(ECHO, cases(a=1, b=0, c=0, gone=1), store=None)
    after = evaluate(ECHO, cases(a=0, b=1, c=0, new=0), baseline=before, min_pass=0.1, store=None)
    assert (after.regressed, after.fixed, after.missing, after.ok) == (["a"], ["b"], ["gone"], False)


def agent(request):
    if request.messages[-1]["role"] == "tool":
        return "2" if ">\n2\n<" in request.messages[-1]["content"] else "4"
    return reply(call("double", number=1 if '"n": 1' in request.text else 2), call("double", number=1))


def test_the_plain_agent_is_one_loop_with_every_tool():
    many = [tool(double, name=f"spare_{number}") for number in range(40)]
    goal = {"goal": "Double {{n}}", "output_schema": {"type": "integer"}}
    model = ScriptedModel(planner=DOUBLING, executor=agent)
    report = evaluate(goal, DOUBLES, plain=True, model=model, tools=[double, *many], store=None)
    assert (report.passed, report.usage["model_calls"]) == (2, 2)
    assert (report.plain.passed, report.plain.usage["model_calls"], report.ok) == (1, 4, True)
    assert [request.role for request in model.requests] == ["planner"] * 2 + ["executor"] * 4
    offered = {each.name for each in model.requests[2].tools}
    assert offered - {"give_up", "read_output"} == {"double", *(each.name for each in many)}
    assert "Double {{n}}" in model.requests[2].text


def test_a_plain_agent_that_fails_gets_no_help():
    model = ScriptedModel(planner=DOUBLING, executor=call("give_up", reason="no"))
    report = evaluate("Double", DOUBLES[:1], plain=True, model=model, tools=[double], store=None)
    assert (report.plain.passed, [request.role for request in model.requests]) == (0, ["planner", "executor"])


def judge(request):
    assert "Is a large number." in request.text
    assert "double" not in [each.name for each in request.tools]
    return {"reason": "It is small.", "passed": '"answer": 4' in request.text}


def test_a_judge_scores_by_its_rubric_and_is_counted_apart():
    cases = [{"context": {"n": n}, "judge": "Is a large number."} for n in (1, 2)]
    model = ScriptedModel(planner=DOUBLING, executor=judge)
    report = evaluate("Double", cases, model=model, tools=[double], store=None)
    assert reasons(report) == ["the judge says: It is small.", ""]
    assert (report.usage["model_calls"], report.judge_usage["model_calls"]) == (2, 2)


@pytest.mark.parametrize("model", [ScriptedModel("Fine by me!"), "none"])
def test_no_verdict_is_no_pass(model):
    report = evaluate(ECHO, [{"judge": "Is right."}], model=model, store=None)
    assert reasons(report)[0].startswith("the judge ")
    assert not report.ok


def test_a_stand_in_runs_behind_the_real_tool_s_description_and_guards():
    @tool(name="bank.pay", allow_args={"day": ["2024-03-01"]})
    def pay(day: date) -> str:
        """Pay real money."""
        raise AssertionError("the real tool ran")

    async def bank_pay(day: date):
        return f"paid on a {day:%A}"

    plan = [{"id": "a", "tool": "bank.pay", "args": {"day": "{{context.day}}"}, "on_error": "fail"}]
    model = ScriptedModel(planner={"steps": plan, "answer": "{{a}}"})
    cases = [{"context": {"day": day}, "answer": "paid on a Friday"} for day in ("2024-03-01", "2024-03-08")]
    report = evaluate(
        "Pay", cases, model=model, tools=[pay], stand_ins=[bank_pay], replan="never", store=None
    )
    assert reasons(report)[0] == ""
    assert "may not be called with day" in reasons(report)[1]
    assert "Pay real money." in model.requests[0].text


def test_a_misspelt_stand_in_stops_everything():
    def doubel(number):
        return 0

    with pytest.raises(InputError, match="did you mean 'double'"):
        evaluate(
            {"goal": "Double", "plan": DOUBLING}, DOUBLES, tools=[double], stand_ins=[doubel], store=None
        )


def test_cases_repeats_the_judge_and_the_plain_agent_replay_as_recorded(tmp_path):
    def executor(request):
        return judge(request) if "Rubric" in request.text else agent(request)

    goal = {"goal": "Double", "output_schema": {"type": "integer"}}
    cases = [{**case, "judge": "Is a large number."} for case in DOUBLES]
    options = {"tools": [double], "plain": True, "repeat": 2, "store": None}
    model = ScriptedModel(planner=DOUBLING, executor=executor)
    recorded = evaluate(goal, cases, model=model, record=tmp_path / "r.jsonl", **options)
    replayed = evaluate(goal, cases, replay=tmp_path / "r.jsonl", jobs=4, **options)
    assert reasons(replayed) == reasons(recorded) == ["the judge says: It is small.", ""]
    assert reasons(replayed.plain) == reasons(recorded.plain)
    assert (replayed.usage, replayed.plain.usage) == (recorded.usage, recorded.plain.usage)


def test_now_is_the_date_for_models_and_for_code():
    model = ScriptedModel(
        planner={"steps": [{"id": "a", "code": "str(datetime.date.today())"}], "answer": "{{a}}"}
    )
    case = {"answer": "2023-11-30", "expect": "datetime.datetime.now().year == 2023"}
    assert reasons(evaluate("What day is it?", [case], now="2023-11-30", model=model, store=None)) == [""]
    assert "Today is Thursday, 2023-11-30." in model.requests[0].text
    with pytest.raises(InputError, match="expected a date such as"):
        run("What day is it?", now="tomorrow", store=None)


def test_no_model_can_read_the_cases(tmp_path):
    (tmp_path / "notes.txt").write_text("Some notes")
    (cases := tmp_path / "key.jsonl").write_text('{"answer": "swordfish"}')
    step = {"id": "a", "tool": "search_files", "args": {"pattern": "swordfish"}}
    model = ScriptedModel(planner={"steps": [step], "answer": "{{a.matches}}"})
    report = evaluate("Guess the word", cases, model=model, workspace=tmp_path, store=None)
    assert reasons(report) == ['answer is [], not "swordfish"']
    assert ("notes.txt" in model.requests[0].text, "key.jsonl" in model.requests[0].text) == (True, False)


def test_the_plain_agent_has_the_goal_s_rules_and_the_judge_has_not(tmp_path):
    (tmp_path / "SKILL.md").write_text("---\nname: greet\ndescription: Greets\n---\nSay hello twice.")
    goal = {"goal": "Greet", "instructions": "Speak French.", "skills": [str(tmp_path)]}
    model = ScriptedModel({"reason": "Fine", "passed": True}, planner={"steps": [], "answer": "Salut"})
    assert evaluate(goal, [{"judge": "Greets."}], plain=True, model=model, store=None).plain.ok
    told = [("Speak French." in each.text, "Say hello twice." in each.text) for each in model.requests]
    assert told == [(True, False), (False, False), (True, True), (False, False)]


def test_a_kept_plan_serves_all_cases_and_replays_without_its_store(tmp_path):
    options = {"tools": [double], "reuse_plan": True, "output_type": int, "jobs": 2}
    model, recording = ScriptedModel(planner=DOUBLING), tmp_path / "r.jsonl"
    first = evaluate("Double", DOUBLES, model=model, store=tmp_path / "a", **options)
    second = evaluate("Double", DOUBLES, model=model, store=tmp_path / "a", record=recording, **options)
    third = evaluate("Double", DOUBLES, replay=recording, store=None, **options)
    assert (first.ok, second.ok, third.ok, len(model.requests)) == (True, True, True, 1), str(third)


def test_worse_instructions_show_as_a_regression():
    def planner(request):
        return DOUBLING if "Use the tool." in request.text else {"steps": [], "answer": 2}

    options = {"model": ScriptedModel(planner=planner), "tools": [double], "store": None}
    before = evaluate("Double", DOUBLES, instructions="Use the tool.", **options)
    assert evaluate("Double", DOUBLES, instructions="Guess.", baseline=before, **options).regressed == ["n2"]


def test_a_plain_agent_s_text_may_be_the_expected_data():
    cases = [{"answer": 3}, {"answer": "3"}, {"answer": 4}]
    report = evaluate(ECHO, cases, plain=True, model=ScriptedModel("3"), store=None)
    assert reasons(report.plain) == ["", "", "answer is 3, not 4"]
