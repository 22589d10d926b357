import json
import operator
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from goalgraph.plan.references import BadReference, fill
from goalgraph.tools.builtin.calculator import calculator, evaluate
from goalgraph.tools.define.tool import ToolError
from tests.support.tool_run import tool_run

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=200)


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("2 + 3 * 4", 14),
        ("0.1 + 0.2", 0.3),
        ("1/3", 1 / 3),
        ("-3 ** 2", -9),
        ("2 ** -1", 0.5),
        ("2 ** 3 ** 2", 512),
        ("2 ^ 10", 1024),
        ("2 ** -1 * 4", 2),
        ("2 * -3 + 1", -5),
        ("10 - 2 - 3", 5),
        ("7 // 2", 3),
        ("10 % 3", 1),
        ("10%3", 1),
        ("10 % -3", -2),
        ("20% * 50", 10),
        ("20%+5%", 0.25),
        ("15% of 80", 12),
        ("$1,234.50 * 2", 2469),
        ("max(1,234)", 234),
        ("round(1,234.5 * 2)", 2469),
        ("round(1,234.567, 2)", 1234.57),
        ("sqrt(10,000)", 100),
        ("round(2.567,2)", 2.57),
        ("sum(100,200,300)", 600),
        ("pow(2,100) - 2 ** 100", 0),
        ("max((1,234), 5)", 1234),
        ("6 × 7 − 8 ÷ 2", 38),
        ("6 x 7", 42),
        ("6x7", 42),
        ("007 + 1_000", 1007),
        ("1.5e3 =", 1500),
        ("sqrt(2) ** 2", 2),
        ("math.sqrt(16)", 4),
        ("5! + 3²", 129),
        ("round(2.5) + round(-0.5)", 2),
        ("round(2.675, 2)", 2.68),
        ("round(1234, -2)", 1200),
        ("sum([1, 2, [3]], 4)", 10),
        ("mean(1, 2, 6)", 3),
        ("median([4, 1, 2, 3])", 2.5),
        ("gcd(12, 18) + lcm(4, 6) + comb(5, 2) + log10(1000)", 31),
        ("2 ** 100 + 1", 2**100 + 1),
        ("round(1.0001 ** 36500, 4)", 38.4676),
        ("(-1) ** (10 ** 100 + 1)", -1),
        ("0.1 * 3 == 0.3", True),
        ("3 != 3", False),
    ],
)
def test_values(expression, value):
    result = evaluate(expression)
    assert (result, type(result)) == (value, type(value))


@pytest.mark.parametrize(
    ("expression", "reason"),
    [
        ("9**9**9", "more than 4,000 digits"),
        ("1e999999999", "digits"),
        ("factorial(10**9)", "digits"),
        ("comb(10**9, 10**8)", "digits"),
        ("round(1, 10**12)", "digits"),
        ("9" * 5000, "digits"),
        ("1.5 ** 1e30", "too large"),
        ("+".join(["9**4000"] * 2000), "operations on huge numbers"),
        ("(" * 5000, "nested"),
        ("-" * 5000 + "1", "nested"),
        ("sum(" + "[" * 5000, "nested"),
        ("1" + "+1" * 500_000, "longer than"),
        ("1/0", "division by zero"),
        ("0 ** -1", "division by zero"),
        ("sqrt(-1)", "sqrt(-1) is not defined"),
        ("(-8) ** 0.5", "no real power"),
        ("sqrt(1, 2)", "does not take 2"),
        ("sqr(4)", "did you mean 'sqrt'"),
        ("__import__('os')", "not a number or a function"),
        ("3,5 + 1", "the decimal mark is a point"),
        ("max(1,234, 900)", "1,234 could be one number or two"),
        ("sum([1,200.5, 3])", "could be one number or two"),
        ("sum($1,200,$300)", "could be one number or two"),
        ("log(1,000)", "could be one number or two"),
        ("2 3", "expected an operator at character 3"),
        ("(1 + 2", "expected ')'"),
        ("", "expected a number"),
    ],
    ids=lambda text: text[:20],
)
def test_refusals(expression, reason):
    with pytest.raises(ToolError) as caught:
        evaluate(expression)
    assert reason in str(caught.value)


@pytest.mark.parametrize(
    ("template", "a", "value"),
    [
        ("{{a}} ** 2", -3, 9),
        ("{{a}} ** 2", "-3", 9),
        ("10-{{a}}", -0.5, 10.5),
        ("{{a}} * 2", "1 + 2", 6),
        ("max({{a}}, 500)", "1,234", 1234),
        ("${{a}} * 2", -4, -8),
        ("{{a}}% of 200", 5, 10),
        ("sum({{a}})", [1, -2, "3.5"], 2.5),
        ("{{a}} * 3", 1 / 3, 1),
        ("{{a}} * 1e7", 1e-7, 1),
        ("{{a}}", "6 * 7", 42),
    ],
)
def test_a_referenced_value_is_one_operand(template, a, value):
    assert evaluate(fill(template, {"a": a}.get, calculator.joiners["expression"])) == value


@pytest.mark.parametrize("value", ["5) + (1000", "5), (7", ["1", "2)] + [(3"]])
def test_a_referenced_value_cannot_leave_its_parentheses(value):
    with pytest.raises(BadReference, match="is not a number"):
        fill("0.1 * {{a}}", {"a": value}.get, calculator.joiners["expression"])


def test_every_gsm8k_step(shared_data):
    lines = (shared_data / "gsm8k.jsonl").read_text().splitlines()
    steps = [step.split("=") for line in lines for step in json.loads(line)["steps"]]
    assert len(steps) == 200
    assert [evaluate(left) for left, _ in steps] == [float(right) for _, right in steps]


OPERATORS = {
    "+": (1, operator.add),
    "-": (1, operator.sub),
    "*": (2, operator.mul),
    "/": (2, operator.truediv),
}


def combined(left, sign, right):
    """(text, rank, value), with only the parentheses that precedence needs."""
    rank, apply = OPERATORS["*" if sign == "/" and right[2] == 0 else sign]
    sign = "*" if apply is operator.mul else sign
    texts = (left[0] if left[1] >= rank else f"({left[0]})", right[0] if right[1] > rank else f"({right[0]})")
    return f" {sign} ".join(texts), rank, apply(left[2], right[2])


sums = st.recursive(
    st.decimals(-1000, 1000, places=2).map(lambda number: (str(number), 3, Fraction(number))),
    lambda inner: st.builds(combined, inner, st.sampled_from(list(OPERATORS)), inner),
    max_leaves=10,
)


@seeded
@given(sums)
def test_it_agrees_with_exact_arithmetic(case):
    text, _, value = case
    assert evaluate(text) == pytest.approx(float(value), rel=1e-15, abs=0)


PIECES = (
    "9 0 .5 1e308 1,000 99999 + - * ** / // % ! ² ( ) [ ] , < pi x $ _ sum( round( log( perm( stdev( mean("
)


@settings(seeded, max_examples=500)
@given(st.lists(st.sampled_from(PIECES.split()) | st.characters(), max_size=12).map("".join))
def test_any_text_gives_a_json_number_or_a_tool_error(text):
    try:
        value = evaluate(text)
    except ToolError:
        return
    assert json.loads(json.dumps(value, allow_nan=False)) == value


@pytest.mark.anyio
async def test_it_is_a_default_tool_and_takes_long_expressions():
    async with tool_run() as run:
        assert (await run.call("calculator", expression="+".join(["1"] * 2000))).value == 2000
        assert (await run.call("calculator", expression=5)).value == 5
