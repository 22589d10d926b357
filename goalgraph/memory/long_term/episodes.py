"""Episodes: summaries of past runs (the plan, what failed and what fixed it) for later planners."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from typing import Any

from goalgraph import events as ev
from goalgraph.agent.prompting import to_json
from goalgraph.hashing import digest
from goalgraph.memory.long_term.database import Entry, Space
from goalgraph.memory.retrieval.words import keyword_text, terms
from goalgraph.plan.references import map_strings
from goalgraph.record.types import Attempt, Revision, RunRecord, StepRecord, ToolCall
from goalgraph.wording import capped, clipped

_MAX_STEPS = 12
_MAX_FAILURES = 6
_LINE = 240
_MIN_SHARED_WORDS = 1 / 3


def episode_of(record: RunRecord, redact: Callable[[str], str]) -> tuple[dict[str, Any], str]:
    """A run's episode, and a fingerprint that is equal for runs with the same goal, status and failures."""
    distinct = {(failure["action"], failure["error"]): failure for failure in _failures(record)}
    failures = list(distinct.values())[:_MAX_FAILURES]
    plan = [step.node for step in record.plan_steps() if step.node.parent is None]
    episode = {
        "status": record.status,
        "stop_reason": "" if record.status == "succeeded" else clipped(record.stop_reason, _LINE),
        "plan": _step_lines(plan),
        "failures": failures,
    }
    lesson = [(failure["action"], failure["cure"] is None) for failure in failures]
    same = json.dumps([keyword_text(record.goal.get("goal", "")), record.status, lesson])
    return map_strings(episode, redact), digest(same, 64)


def _failures(record: RunRecord) -> Iterator[dict[str, Any]]:
    """Steps that failed, then calls that failed in steps whose sub-agent found another way."""
    failed = [event for event in record.events if isinstance(event, ev.StepFailed)]
    parents = {record.steps[event.step].node.parent for event in failed}
    for event in failed:
        if event.step not in parents:  # a parent's cause is reported by its child
            attempt = record.attempt(event.step, event.attempt)
            action = _action(attempt.node or record.steps[event.step].node)
            yield _failure(event.step, action, event.error, _cure(record, event))
    for step in record.steps.values():
        if step.status == "done" and step.attempt:
            yield from _failed_calls(step, step.attempts[step.attempt])


def _failure(step: str, action: str, error: str, cure: dict[str, Any] | None) -> dict[str, Any]:
    return {"step": clipped(step, _LINE), "action": action, "error": clipped(error, _LINE), "cure": cure}


def _cure(record: RunRecord, failure: ev.StepFailed) -> dict[str, Any] | None:
    """The patch that fixed a failure. If a step of that patch failed too, the patch that fixed that step."""
    failing, since = {failure.step}, failure.at
    for revision in record.revisions:
        if revision.replan and revision.patch.at >= since and failing & revision.replan.errors.keys():
            failing = _not_done(record, revision)
            if not failing:
                return {
                    "reason": clipped(revision.patch.reason, _LINE),
                    "steps": _step_lines(revision.patch.nodes),
                }
    return None


def _not_done(record: RunRecord, revision: Revision) -> set[str]:
    """The patch's steps that did not finish, or that were changed before they did."""
    return {
        node.id
        for node in revision.patch.nodes
        if record.steps[node.id].status != "done" or record.steps[node.id].node.spec != node.spec
    }


def _failed_calls(step: StepRecord, attempt: Attempt) -> Iterator[dict[str, Any]]:
    """The failed tool calls of a step that succeeded, each with the next call that worked."""
    calls = [(call, call.returned) for call in attempt.tool_calls.values() if call.returned]
    for position, (call, returned) in enumerate(calls):
        if returned.outcome in ("error", "timeout"):
            later = next((other for other, result in calls[position:] if result.outcome == "ok"), None)
            cure = {"reason": "", "steps": [_call(later)]} if later else None
            yield _failure(step.id, _call(call), returned.error or returned.outcome, cure)


def _call(call: ToolCall) -> str:
    return clipped(f"{call.called.tool} {to_json(call.called.args)}", _LINE)


def _action(node: ev.Node) -> str:
    spec = node.spec
    if spec.get("tool"):
        action = f"{spec['tool']} {to_json(spec.get('args', {}))}"
    else:
        action = " ".join(
            str(spec.get("description") or spec.get("subgoal") or spec.get("ask") or "").split()
        )
    return clipped(f"{action} with {to_json(node.bindings)}" if node.bindings else action, _LINE)


def _step_lines(nodes: list[ev.Node]) -> list[str]:
    lines = [
        clipped(
            f"{node.id}: {_action(node)}" + f" (after {', '.join(node.needs)})" * bool(node.needs), 2 * _LINE
        )
        for node in nodes
    ]
    return capped(lines, _MAX_STEPS)


def most_useful(space: Space, goal: str, most: int) -> list[Entry]:
    """The episodes most similar to a goal, with up to half of the places kept for those with failures.

    Otherwise the successful runs that learnt from a failure would push it out, and the planner would repeat
    the mistake.
    """
    similar = [entry for entry, _ in space.recall(goal, most, "episode")]
    failed = [entry for entry, _ in space.recall(goal, (most + 1) // 2, "episode", failed=True)]
    lessons = [
        entry for entry in failed if entry in similar or _shared_words(goal, entry.text) >= _MIN_SHARED_WORDS
    ]
    return [*lessons, *(entry for entry in similar if entry not in lessons)][:most]


def _shared_words(one: str, other: str) -> float:
    first, second = set(terms(one)), set(terms(other))
    return len(first & second) / max(min(len(first), len(second)), 1)


def describe(entry: Entry) -> str:
    """An episode as text. Failures come before the plan, so that they survive if the text is cut."""
    episode = entry.data
    reason = f" ({episode['stop_reason']})" if episode["stop_reason"] else ""
    lines = [f"Goal: {clipped(entry.text, 2 * _LINE)}", f"Ended: {episode['status']}{reason}"]
    for failure in episode["failures"]:
        lines += [f"Failed: {failure['step']}: {failure['action']}", f"  Error: {failure['error']}"]
        if cure := failure["cure"]:
            lines += [f"  Cure: {cure['reason']}".rstrip(), *(f"    {step}" for step in cure["steps"])]
        else:
            lines.append("  No cure was found.")
    if episode["plan"]:
        lines += ["Its last plan:", *(f"  {step}" for step in episode["plan"])]
    return "\n".join(lines)
