"""Further rounds of planning. A plan with `more` has ended, and its planner is shown what came of it.

The planner goes on in the conversation in which it wrote the plan, which is read back from the record.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

from goalgraph import events as ev
from goalgraph.agent.briefing import information_section, unknown_outcomes_section
from goalgraph.agent.conversation import Conversation
from goalgraph.agent.prompting import assistant, bullets, paragraphs, prompt, section, to_json, user
from goalgraph.agent.remarks import remarks_section
from goalgraph.errors import WorkError
from goalgraph.plan.scoping import names_read
from goalgraph.plan.validation import Change
from goalgraph.planner.replies import plan_schema
from goalgraph.planner.request import full_plan_request, run_objective
from goalgraph.record.labels import TOPIC as UNTRUSTED_TOPIC
from goalgraph.record.labels import joined, through
from goalgraph.record.remarks import REMARK_TOPIC
from goalgraph.replanner.replanning import Patcher, patched
from goalgraph.replanner.request import failures_section, written_step
from goalgraph.wording import some_of

if TYPE_CHECKING:
    from goalgraph.agent.kit import Kit
    from goalgraph.models.protocol import Message
    from goalgraph.record.scope import Scope
    from goalgraph.record.types import ModelCall, RunRecord, StepRecord

_PLANNING_KEY = re.compile(r"(plan|round)(?!.*-critic)")
_MOST_NAMED = 40


async def next_round(scope: Scope, kit: Kit, key: str) -> ev.PlanPatched | Change:
    """The planner's further steps, or its last word: a change that has only an answer, or `unmet`.

    Raises Suspended while the steps are under review.
    """
    record, most = scope.record, kit.goal.limits.max_rounds
    left = None if most is None else most - sum(each.patch.cause == "round" for each in record.revisions)
    statuses = {step.id: step.status for step in record.plan_steps()}
    failures = [step.id for step in _top_level(record) if step.falls_short and step.status != "cancelled"]
    patcher = Patcher(scope, kit, key, statuses, failures, 0, role="planner")
    conversation, previous = patcher.conversation, _previous_call(record, key)
    earlier = await _messages_so_far(conversation, kit, previous)
    results = user(_results(conversation, kit, previous), prompt("replanner", "round"), _rounds_left(left))
    schema = plan_schema(list(kit.goal.open_agents), list(kit.skills))
    try:
        proposal = await patcher.write(([*earlier, results], schema))
        change = proposal.change
        if not change.nodes:
            return change
        if left is not None and left <= 0:
            return Change([], [], None, [], unmet=f"the planner needed more than max_rounds ({most}) rounds")
        proposal = await patcher.review(proposal)
    except WorkError as error:
        return Change([], [], None, [], unmet=f"the planning could not go on: {error}")
    if not proposal.change.nodes:
        return proposal.change
    for step_id in proposal.change.drop:
        if (step := record.steps[step_id]).status == "failed" and step.node.parent is None:
            scope.note(f"the planner went on without step {step_id!r}, which failed: {step.error}", "warning")
    patch = patched("round", proposal)
    patch.reason = patch.reason or "written by the planner, after it saw the results"
    return patch


def _top_level(record: RunRecord) -> list[StepRecord]:
    return [step for step in record.plan_steps() if step.node.parent is None]


def _previous_call(record: RunRecord, key: str) -> ModelCall | None:
    """The planner's last reply before this round. A plan that was given or is shared has none."""
    calls = (call for name, call in reversed(record.own.model_calls.items()) if _PLANNING_KEY.match(name))
    return next((call for call in calls if call.replied and not call.called.key.startswith(f"{key}:")), None)


async def _messages_so_far(conversation: Conversation, kit: Kit, previous: ModelCall | None) -> list[Message]:
    scope = conversation.scope
    if previous and previous.replied:
        if previous.called.tools:  # composed again only so that `read_output` knows the opening's excerpts
            await full_plan_request(conversation, kit, await run_objective(scope, kit))
        conversation.fix_tools(previous.called.tools)
        conversation.excerpts.other_way = "a code step can read all of it"
        return [*scope.past.request(previous.called.key), previous.replied.message]
    opening = await full_plan_request(conversation, kit, await run_objective(scope, kit))
    given = (node.spec for node in scope.record.revisions[0].nodes.values() if node.parent is None)
    return [*opening, assistant(to_json({"steps": list(given), "more": True}))]


def _results(conversation: Conversation, kit: Kit, previous: ModelCall | None) -> str:
    """What has happened since the planner's last reply."""
    record, excerpts = conversation.scope.record, conversation.excerpts
    since = previous.called.at if previous and previous.called.key.startswith("round") else -1.0
    revisions = [revision for revision in record.revisions if revision.patch.at > since]
    written = {step_id for revision in revisions for step_id in (*revision.added, *revision.changed)}
    steps = [step for step in _top_level(record) if step.id in written or (step.finished or -1) > since]
    # A replanner or a reviewer wrote these, so the planner has not seen them.
    foreign = dict.fromkeys(
        step_id
        for revision in revisions
        if revision.patch.cause not in ("plan", "round") or kit.goal.review
        for step_id in (*revision.added, *revision.changed)
    )
    read = {name for step in _top_level(record) if step.status == "done" for name in _data_read_by(step)}
    done = [step for step in steps if step.status == "done"]
    outputs = {step.id: step.output for step in done if step.id not in read or _is_empty(step.output)}
    errors = {step.id: step.error or "" for step in steps if step.status == "failed"}
    not_run = [f"{step.id}: {step.skip_reason}" for step in steps if step.status in ("skipped", "cancelled")]
    warnings = dict.fromkeys(
        note.text
        for note in record.notes
        if note.level == "warning" and note.at > since and note.topic != REMARK_TOPIC
        if note.step is not None or not kit.toolbox.untrusted  # only a step's warning has a label
    )
    _note_untrusted(conversation.scope, kit, outputs)
    return paragraphs(
        section("Steps as others changed them", [written_step(s.node) for s in steps if s.id in foreign]),
        section("Outputs", excerpts.show_all(outputs, conversation.room_for_outputs)),
        remarks_section(excerpts, record, [step.id for step in steps]),
        section("Done too", some_of([step.id for step in done if step.id not in outputs], _MOST_NAMED)),
        failures_section(excerpts, record, errors),
        section("Not run", excerpts.show("not run", bullets(not_run[:_MOST_NAMED])) if not_run else ""),
        section("Warnings", excerpts.show("warnings", bullets(warnings)) if warnings else ""),
        unknown_outcomes_section(record),
        information_section(record),
    )


def _note_untrusted(scope: Scope, kit: Kit, outputs: Iterable[str]) -> None:
    """Put in the journal what untrusted text the planner is about to read, which labels its next steps."""
    if kit.toolbox.untrusted:
        labels = kit.toolbox.untrusted.labels(scope.record)
        authors = map(labels.author, scope.record.steps)
        if label := through(joined(*map(labels.output, outputs), *authors, labels.said), "the planner"):
            text = f"the planner read untrusted text from {', '.join(sorted(label))}"
            scope.note(text, topic=UNTRUSTED_TOPIC, data={"planner": label})


def _data_read_by(step: StepRecord) -> set[str]:
    """The outputs that went into the step's own. A check of an output does not pass it on."""
    return names_read({key: value for key, value in step.node.spec.items() if key not in ("when", "expect")})


def _is_empty(output: object) -> bool:
    return output in (None, "", [], {})


def _rounds_left(left: int | None) -> str:
    if left is not None and left <= 0:
        return 'No more steps can run. Give the answer, with "unmet" if the goal was not reached.'
    return "You can add steps once more." if left == 1 else ""
