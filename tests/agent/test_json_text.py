import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from goalgraph.agent.json_text import Unreadable, find_json
from goalgraph.planner.replies import holds_steps

PLAN = {
    "steps": [{"id": "a", "description": "Run\n```py\nprint({'x': [1]})\n```\nand say }"}],
    "answer": "{{a}}",
}
TEXT = json.dumps(PLAN)


def read(text):
    return find_json(text, holds_steps, "plan")


@pytest.mark.parametrize(
    "text",
    [
        TEXT,
        f"```json\n{TEXT}\n```",
        f"Here's the plan [v2], which uses {{{{a}}}} and a 5\" disk :-[ so:\n{TEXT}\nSay {{so}} if it's bad.",
        f'A draft: {{"steps": [{{"id": "x"}}]}}. Better:\n{TEXT}',
        f'<thinking>maybe {{"steps": [{{"id": "x"</thinking>\n{TEXT}',
        f'so {{"steps": [ or not\n</think>\n\n```json\n{TEXT}```',
        f'{TEXT}\nEach step looks like {{"id": "…"}} and costs [1].',
        json.dumps({"plan": PLAN}),
        f"<tool_call>{json.dumps({'name': 'plan', 'arguments': TEXT})}</tool_call>",
        TEXT[:-1] + ",}",
        TEXT.replace('"steps"', "steps").replace('"id": "a"', "'id': 'a'"),
        TEXT.replace('"answer"', '// the template\n"answer"'),
        TEXT.replace("\\n", "\n"),
        TEXT[:-1],
        TEXT.replace('"{{a}}"', "{{a}}"),
    ],
)
def test_a_plan_is_read_however_it_is_wrapped(text):
    assert read(text) == PLAN


def test_no_beginning_of_a_plan_is_taken_for_fewer_steps():
    steps = [{"id": name, "tool": "t", "args": {"x": ["y"]}} for name in "abc"]
    for whole in (json.dumps({"steps": steps}), json.dumps(steps)):
        for end in range(len(whole)):
            try:
                plan = read("Plan:\n" + whole[:end])
            except Unreadable:
                continue
            assert plan == {"steps": steps}


@pytest.mark.parametrize("text", ["", "I can't.", "[1, 2]", '{"id": "a"}', "{" * 100_000, "[x " * 100_000])
def test_a_reply_without_a_plan_is_refused(text):
    with pytest.raises(Unreadable):
        read(text)


def test_nesting_is_limited():
    with pytest.raises(Unreadable, match="100 deep"):
        read('{"steps": ' + "[" * 150 + "]" * 150 + "}")


def test_numbers_that_json_cannot_hold_stay_text():
    assert read('{"steps": [NaN, 1e999, 1e3]}') == {"steps": ["NaN", "1e999", 1000.0]}


def test_references_without_quotes_are_references():
    plan = read('{"steps": [{"id": "b", "args": {"x": {{a.rows[0]}}, "y": [{{c}}], "z": "1 + {{a}}"}}]}')
    assert plan["steps"][0]["args"] == {"x": "{{a.rows[0]}}", "y": ["{{c}}"], "z": "1 + {{a}}"}


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.sampled_from([*"{}[]\"':, \\\na1", '"steps"', '"id"', "```", "</think>"])).map("".join))
def test_any_text_gives_a_plan_or_a_refusal(text):
    try:
        found = read(text)
    except Unreadable as error:
        assert str(error)
    else:
        assert holds_steps(found)
