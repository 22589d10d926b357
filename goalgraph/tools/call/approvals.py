"""What a call needs from a person: an approval, or a decision on an unknown outcome.

Nothing is remembered here. Every decision is read from the record, so it holds after a resume too.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from goalgraph import events as ev
from goalgraph.errors import Suspended
from goalgraph.hashing import digest
from goalgraph.record.scope import Scope
from goalgraph.record.types import Question, RunRecord, ToolCall
from goalgraph.tools.call.redacted import HIDDEN_ARGUMENT
from goalgraph.tools.define.arguments import InvalidArguments
from goalgraph.tools.define.tool import Tool

CallKey = tuple[str | None, int, str]  # step, attempt, call id


def ask_approval(
    scope: Scope,
    call_id: str,
    tool: Tool,
    shown: dict[str, Any],
    args: dict[str, Any],
    text: str,
    untrusted_paths: Sequence[list[str]] = (),
) -> ev.Answered:
    """Ask about the redacted arguments `shown`. The answer holds only for the same secrets behind them."""
    key = call_id
    if shown != args:
        # The digest is too short to give a secret away.
        key, text = f"{call_id}~{digest(json.dumps(args, sort_keys=True), 5)}", f"{text} {HIDDEN_ARGUMENT}"
    return scope.ask(
        "approval", key, text, call=call_id, tool=tool.name, args=shown, untrusted_paths=untrusted_paths
    )


def ask_once_per_run(
    scope: Scope, call_id: str, tool: Tool, shown: dict[str, Any], args: dict[str, Any]
) -> ev.Answered | None:
    """The decision on this call, or None if the approval of another call of the tool covers it."""
    record = scope.record
    questions = [
        record.questions[key] for key in record.approvals.get(tool.name, ()) if key in record.questions
    ]
    if not any(_is_about(question, (scope.step, scope.attempt, call_id)) for question in questions):
        if any(question.answered and question.answered.decision == "approve" for question in questions):
            return None
        if waiting := [question.asked.question for question in questions if question.answered is None]:
            raise Suspended(waiting[:1])
    text = f"{tool.name} is a sensitive tool. Approving this call allows it for the rest of the run."
    return ask_approval(scope, call_id, tool, shown, args, text)


def edit_of(scope: Scope, call_id: str) -> dict[str, Any] | None:
    """The arguments with which a person approved this call, if they edited them."""
    key = scope.step, scope.attempt, call_id
    about = (q for q in reversed(scope.record.questions.values()) if _is_about(q, key))
    return next((q.answered.value for q in about if q.answered and q.asked.kind == "approval"), None)


def ask_about_unknown(scope: Scope, past: ToolCall) -> ev.Answered:
    """Ask whether to retry a call that was cut off. An approval covers only one more try."""
    called = past.called
    text = f"The call of {called.tool} was cut off and may have taken effect. Retry it, or skip it."
    key = f"{called.call}#{past.tries}"
    return scope.ask("unknown_outcome", key, text, call=called.call, tool=called.tool, args=called.args)


def repeat_of_failed_step(record: RunRecord, tool: Tool, args: dict[str, Any]) -> str | None:
    """The question to ask if this very call took effect in a step whose code or `expect` then failed."""
    earlier = record.effects_of_failures.get(tool.name, ())
    given = normalized(tool, args) if earlier else None
    same = next((called for called in earlier if normalized(tool, called.args) == given), None)
    if same is None:
        return None
    return f"Step {same.step!r} called {tool.name} with these arguments before it failed. Call it again?"


def normalized(tool: Tool, args: dict[str, Any]) -> dict[str, Any]:
    """The arguments in a form in which "3" equals 3, and an omitted default equals a stated one."""
    try:
        return tool.arguments.normalize(args)
    except InvalidArguments:
        return args


def _is_about(question: Question, key: CallKey) -> bool:
    return (question.asked.step, question.asked.attempt, question.asked.call) == key
