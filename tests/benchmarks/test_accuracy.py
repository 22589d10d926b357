import json
import re

import pytest
from click.testing import CliRunner

from benchmarks.accuracy.__main__ import main
from benchmarks.accuracy.measuring import measure
from benchmarks.accuracy.questions import bfcl, nestful, says
from goalgraph.testing import ScriptedModel, call
from tests.support.agents import engine_for
from tests.support.model_server import ModelServer


@pytest.mark.parametrize(
    ("answer", "expected", "right"),
    [
        ("He earns $1,200.00.", "1200", True),
        (42.0, "42", True),
        ("42, or perhaps 43", "42", False),
        ("-42", "42", False),
        (None, "42", False),
        ("It is New  York.", "new york", True),
        ("I know", "no", False),
    ],
)
def test_judging_an_answer(answer, expected, right):
    assert says(answer, expected) is right


def first_accepted(wanted):
    if isinstance(wanted, dict):
        return {key: first_accepted(values[0]) for key, values in wanted.items() if values[0] != ""}
    return [first_accepted(each) for each in wanted] if isinstance(wanted, list) else wanted


def test_the_expected_bfcl_calls_are_right_and_fewer_are_not(shared_data):
    rows = map(json.loads, (shared_data / "bfcl.jsonl").read_text("utf-8").splitlines())
    for question, row in zip(bfcl(shared_data), rows, strict=True):
        calls = [(name, first_accepted(args)) for each in row["answers"] for name, args in each.items()]
        assert question.is_right(None, calls[::-1]), row["id"]
        assert not question.is_right(None, calls[1:])


@pytest.mark.anyio
@pytest.mark.parametrize(("reference", "right"), [(r"{{\1\2}}", True), (r"{{\1}}", False), ("guess", False)])
async def test_nestful_needs_each_field_to_be_passed_on(shared_data, reference, right):
    rows = map(json.loads, (shared_data / "plans/nestful.jsonl").read_text("utf-8").splitlines())
    calls = {row["id"]: json.dumps(row["calls"]) for row in rows}
    questions = nestful(shared_data)
    assert len(questions) == 37
    for question in questions[::4]:
        made = json.loads(re.sub(r"\$(var\d+)(\.\w+)[^$]*\$", reference, calls[question.id]))
        steps = [{"id": each["label"], "tool": each["name"], "args": each["arguments"]} for each in made]
        async with engine_for(ScriptedModel("done", planner={"steps": steps})) as engine:
            [measured] = await measure(engine, [question], "goalgraph", workspace=shared_data)
        assert (measured["status"], measured["passed"]) == ("succeeded", right), question.id


def test_a_question_file_is_measured_both_ways(tmp_path):
    (tmp_path / "mine.jsonl").write_text('{"question": "6 times 7?", "answer": 42}\n')
    plan = {"steps": [{"id": "a", "tool": "calculator", "args": {"expression": "6*7"}}], "answer": "{{a}}"}
    with ModelServer(
        planner=["no plan", plan], executor=[call("calculator", expression="6+7"), "13"]
    ) as server:
        result = CliRunner().invoke(
            main, [str(tmp_path / "mine.jsonl"), "--model", "openai/x"], env=server.env
        )
    assert "| goalgraph | 1 | 1 | 0 | 1 | 2.0 | 1.0 |" in result.stdout
    assert "| plain | 1 | 0 |  |  | 2.0 | 1.0 |" in result.stdout
