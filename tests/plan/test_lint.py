import pytest

from goalgraph.plan.lint import lint
from goalgraph.plan.steps import Plan
from goalgraph.plan.validation import Rules, compile_plan


def remarks(*steps, answer=None):
    change = compile_plan(Plan.read({"steps": list(steps), "answer": answer}), Rules())
    return lint(change.nodes, change.answer_needs, read_only=["read"])


def step(step_id, tool, value=None, **keys):
    return {"id": step_id, "tool": tool, "args": {"x": value or step_id}, **keys}


@pytest.mark.parametrize(
    ("steps", "answer", "remark"),
    [
        ([step("a", "read"), step("b", "read", depends_on=["a"])], None, "'b' waits for 'a' without using"),
        (
            [step("a", "write"), step("b", "read", "{{a}}"), step("c", "write", "{{b}}", depends_on=["a"])],
            None,
            "'c': needless edge from 'a', which 'b'",
        ),
        (
            [step("a", "read", "x"), step("b", "read", "x", description="Again")],
            None,
            "'b' does the same as step 'a'",
        ),
        ([step("a", "read"), step("b", "read")], "{{a}}", "'b': neither a step nor the answer"),
        (
            [{"id": "a", "description": "Find the files, then count them; finally mail Jo"}],
            None,
            "does everything",
        ),
    ],
)
def test_each_fault_gets_one_remark(steps, answer, remark):
    (found,) = remarks(*steps, answer=answer)
    assert remark in found


@pytest.mark.parametrize(
    ("steps", "answer"),
    [
        ([step("a", "write"), step("b", "read", depends_on=["a"])], "{{b}}"),
        ([step("a", "read"), step("mail", "write", "{{a}}")], "{{a}}"),
        ([step("a", "read"), step("b", "read")], None),
        ([step("a", "read"), {"id": "b", "description": "Judge it", "depends_on": ["a"]}], "{{b}}"),
        ([step("a", "read"), step("b", "read"), step("c", "write", join="any", depends_on=["a", "b"])], None),
        ([{"id": "a", "description": "Write a haiku"}], None),
    ],
)
def test_sound_plans_get_none(steps, answer):
    assert remarks(*steps, answer=answer) == []


def test_a_long_list_is_cut_short():
    found = remarks(*(step(f"s{number}", "read", "x") for number in range(200)))
    assert len(found) == 51 and found[-1] == "and 149 more"


def test_a_step_with_very_many_inputs_is_no_trouble():
    sources = [step(f"s{number}", "write") for number in range(20_000)]
    assert remarks(*sources, step("sink", "write", depends_on=[each["id"] for each in sources])) == []
