"""The checks of a case that need no model. Each gives the reason for which a run fails it, or nothing."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, Any, NoReturn

from goalgraph.errors import WorkError
from goalgraph.evals.cases import NO_ANSWER, Case
from goalgraph.interpreter import Conditions, Interpreter
from goalgraph.plan.code import read_code
from goalgraph.plan.json_syntax import SyntaxFault, parse_json
from goalgraph.views.formatting import one_line, short_json

if TYPE_CHECKING:
    from goalgraph.plan.goal import Goal
    from goalgraph.record.types import RunRecord
    from goalgraph.runs.result import Result

_SHOWN = 200  # characters of a value in a reason
_EXPECT_SECONDS = 10


def calls_of(record: RunRecord) -> list[dict[str, Any]]:
    """The calls that reached their tools, failed ones too, in the order in which they began."""
    order = {id(event): number for number, event in enumerate(record.events)}
    made = [
        call.called
        for call in record.tool_calls()
        if not (call.returned and call.returned.outcome in ("invalid", "refused"))
    ]
    return [{"tool": c.tool, "args": c.args} for c in sorted(made, key=lambda c: order.get(id(c), 0))]


def wrong_status(case: Case, result: Result) -> str:
    if case.status in (result.status, "any"):
        return ""
    why = f": {one_line(result.stop_reason, 2 * _SHOWN)}" if result.stop_reason else ""
    return f"the run's status is {result.status}, not {case.status}{why}"


def plain_answer(case: Case, text: Any) -> Any:
    """A plain agent without a schema answers in text. Where data is expected, that is read as JSON."""
    if isinstance(text, str) and case.answer is not NO_ANSWER and not isinstance(case.answer, str):
        with suppress(SyntaxFault):
            return parse_json(text)
    return text


def wrong_answer(case: Case, result: Result) -> str:
    if case.answer is NO_ANSWER:
        return ""
    if not (found := _difference(case.answer, result.answer, "answer")):
        return ""
    path, wanted, got = found
    return f"{path} is {short_json(got, _SHOWN)}, not {short_json(wanted, _SHOWN)}"


def _difference(wanted: Any, got: Any, path: str) -> tuple[str, Any, Any] | None:
    """The first place where two JSON values differ. 1 equals 1.0, but not true."""
    if isinstance(wanted, dict) and isinstance(got, dict) and wanted.keys() == got.keys():
        parts = (_difference(wanted[key], got[key], f"{path}.{key}") for key in wanted)
    elif isinstance(wanted, list) and isinstance(got, list) and len(wanted) == len(got):
        parts = (_difference(item, got[index], f"{path}[{index}]") for index, item in enumerate(wanted))
    else:
        is_equal = wanted == got and isinstance(wanted, bool) == isinstance(got, bool)
        return None if is_equal else (path, wanted, got)
    return next(filter(None, parts), None)


async def false_expectation(case: Case, result: Result, goal: Goal, interpreter: Interpreter) -> str:
    if not case.expressions:
        return ""
    values = {"output": result.answer, "calls": calls_of(result.record), "context": goal.context}
    conditions = Conditions(goal.clock(result.record.started), case.name, _EXPECT_SECONDS)
    for expression in case.expressions:
        code = read_code(expression)
        try:
            if await interpreter.run(code, values, conditions, _NoHost()):
                continue
            verdict = f"expect `{one_line(expression, _SHOWN)}` is false"
        except WorkError as error:
            verdict = f"{case.place}: expect could not be checked: {error}"
        read = [name for name in ("output", "calls") if any(each.name == name for each in code.reads)]
        return "; ".join([verdict, *(f"{name}: {short_json(values[name], _SHOWN)}" for name in read)])
    return ""


class _NoHost:
    def call(self, tool: str, args: dict[str, Any]) -> NoReturn:
        raise WorkError("it can't call tools")

    def sleep(self, seconds: float) -> NoReturn:
        raise WorkError("it can't sleep")


def failed_check(case: Case, result: Result) -> str:
    try:
        verdict = case.check(result) if case.check else None
    except AssertionError as error:
        return str(error) or "an assertion in `check` failed"
    except Exception as error:
        return f"`check` raised {type(error).__name__}: {error}"
    return "" if verdict is None or verdict else "`check` is false"
