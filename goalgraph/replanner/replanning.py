"""The replanner: turns a failure, new information or an incomplete answer into a valid patch."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from goalgraph import events as ev
from goalgraph.agent.briefing import advice
from goalgraph.agent.conversation import REPAIRS, Conversation, json_in
from goalgraph.agent.prompting import bullets, section
from goalgraph.errors import InputError, WorkError
from goalgraph.plan.lint import work_of
from goalgraph.plan.patching import compile_answer, compile_patch
from goalgraph.plan.references import as_text, fill
from goalgraph.plan.steps import Patch
from goalgraph.plan.validation import Change
from goalgraph.planner.compact import in_usual_form, is_compact, refuse_made_up_code
from goalgraph.planner.loose_references import refuse_loose_references
from goalgraph.planner.replies import holds_steps, without_blanks
from goalgraph.planner.review import Proposal, reviewed
from goalgraph.replanner.request import (
    PatchRequest,
    compact_patch_request,
    earlier_tries,
    failures_section,
    patch_request,
    plan_state,
    small_patch_request,
)

if TYPE_CHECKING:
    from goalgraph.agent.kit import Kit
    from goalgraph.models.protocol import Reply
    from goalgraph.record.scope import Scope
    from goalgraph.record.types import Replan, RunRecord


async def make_patch(scope: Scope, kit: Kit, replan: Replan) -> ev.PlanPatched | ev.ReplanAbandoned:
    """Ask the replanner for a patch. Raises Suspended while the patch is under review."""
    record, number = scope.record, replan.started.number
    patcher = Patcher(scope, kit, f"replan{number}", replan.statuses, replan.errors, number)
    conversation = patcher.conversation
    try:
        if conversation.traits.small and not replan.started.information:
            request = small_patch_request(kit, record, replan.errors)
        elif conversation.traits.compact and _only_compact_steps_failed(record, replan):
            request = await compact_patch_request(conversation, kit, replan)
        else:
            request = await patch_request(
                conversation,
                kit,
                "replanner",
                await advice(scope, kit),
                plan_state(conversation, record, replan.statuses, replan.errors),
                earlier_tries(record, replan),
                section("Change the plan to take account of this", bullets(replan.started.information)),
                failures_section(conversation.excerpts, record, replan.errors),
            )
        proposal = await patcher.review(await patcher.write(request))
    except WorkError as error:
        return ev.ReplanAbandoned(reason=str(error))
    if not proposal.data:
        unmet = proposal.change.unmet
        return ev.ReplanAbandoned(reason=proposal.reason or unmet or "it sent an empty patch", unmet=unmet)
    return patched("replan", proposal)


def _only_compact_steps_failed(record: RunRecord, replan: Replan) -> bool:
    failed = [record.steps[step_id].node for step_id in replan.errors]
    return bool(failed) and not replan.started.information and all(map(is_compact, failed))


async def check_answer(scope: Scope, kit: Kit, key: str, answer: Any) -> ev.PlanPatched | str:
    """A patch that mends the answer, or else why the goal is unmet, which is empty if it is met.

    A check that goes wrong, or whose objection can't be acted on, leaves a warning and holds nothing up.
    """
    record = scope.record
    statuses = {step.id: step.status for step in record.plan_steps()}
    patcher = Patcher(scope, kit, key, statuses, (), 0)
    conversation = patcher.conversation
    errors = {step.id: step.error or "" for step in record.plan_steps() if step.status == "failed"}
    try:
        request = await patch_request(
            conversation,
            kit,
            "last_check",
            await advice(scope, kit),
            plan_state(conversation, record, statuses, errors),
            failures_section(conversation.excerpts, record, errors),
            section("The answer", conversation.excerpts.show("answer", answer)),
        )
        proposal = await patcher.write(request)
        change = proposal.change
        tried = {work_of(step.node) for step in record.steps.values() if step.attempts}
        has_new_work = not tried.issuperset(map(work_of, change.nodes))
        if has_new_work or (not change.nodes and _gives_another(change.answer, answer, scope, kit)):
            proposal = await patcher.review(proposal)
            if proposal.data:
                return patched("check", proposal)
        elif change.unmet:
            return change.unmet
        elif change.nodes:
            objection = proposal.reason or "it gave no reason"
            scope.note(
                f"the check of the answer objects, and asks only for steps that have run: {objection}",
                "warning",
                "check",
            )
            return ""
    except WorkError as error:
        scope.note(f"the check of the answer added nothing: {error}", "warning", "check")
    else:
        scope.note(
            f"the check of the answer found nothing new to do: {proposal.reason}".rstrip(": "), topic="check"
        )
    return ""


def _gives_another(template: Any, answer: Any, scope: Scope, kit: Kit) -> bool:
    """Whether the template gives another answer than this one. Raises WorkError if it can't be filled in."""
    if template is None:
        return False
    steps = scope.record.steps

    def lookup(name: str) -> Any:
        return steps[name].output if name in steps else kit.goal.context

    return as_text(fill(template, lookup)).strip() != as_text(answer).strip()


class Patcher:
    """Writes one patch against a snapshot of the statuses, so that re-entry finds the same faults."""

    def __init__(
        self,
        scope: Scope,
        kit: Kit,
        key: str,
        statuses: Mapping[str, str],
        failures: Collection[str],
        number: int,
        *,
        role: str = "replanner",
    ) -> None:
        self._scope, self._kit, self._key, self._number = scope, kit, key, number
        self._statuses, self._failures = statuses, failures
        self._role = role
        self._schema: dict[str, Any] = {}
        self.conversation = Conversation(scope, kit, role, key)

    async def write(self, request: PatchRequest) -> Proposal:
        opening, self._schema = request
        self.conversation.open(*opening)
        try:
            return await self._next_proposal()
        except InputError as error:
            raise WorkError(
                f"the {self._role} wrote no valid patch in {REPAIRS + 1} tries: {'; '.join(error.faults)}"
            ) from None

    async def review(self, proposal: Proposal) -> Proposal:
        if not self._kit.goal.review or not proposal.data:
            return proposal
        return await reviewed(self._scope, self._key, "patch", proposal, self._edited, self._revise)

    async def _next_proposal(self) -> Proposal:
        proposal: Proposal = await self.conversation.valid_reply(
            self._read, schema=self._schema, on_refusal=self._refused
        )
        return proposal

    async def _revise(self, wishes: str) -> Proposal:
        self.conversation.ask_for_changes(wishes)
        return await self._next_proposal()

    def _refused(self, faults: list[str], text: str) -> None:
        self._scope.emit(ev.PlanRefused(faults=faults, reply=text, replan=self._number))

    def _read(self, reply: Reply) -> Proposal:
        data = without_blanks(json_in(reply, _is_patch, 'JSON object with "steps"'))
        data = in_usual_form(data, self._kit) if self.conversation.traits.compact else data
        patch = Patch.read(data, lenient=True)
        refuse_loose_references(patch.steps, patch.answer, self._statuses, self._kit.goal)
        proposal = self._proposal(patch, model_written=True)
        if self.conversation.traits.compact:
            steps = self._scope.record.steps
            refuse_made_up_code(proposal.change.nodes, {each: steps[each].node for each in self._failures})
        return proposal

    def _edited(self, data: Any) -> Proposal:
        patch = Patch.read(data)
        patch.reason = f"{patch.reason} (edited in review)".strip()
        return self._proposal(patch, model_written=False)

    def _proposal(self, patch: Patch, *, model_written: bool) -> Proposal:
        """Its `data` is empty if the patch changes nothing."""
        record = self._scope.record
        nothing = Proposal({}, Change([], [], None, [], unmet=patch.unmet), patch.reason)
        if self._role == "planner" and not patch.steps:  # its last word leaves each failure standing
            return replace(nothing, change=compile_answer(patch, self._kit.rules(), self._statuses))
        if patch.gives_up:
            return nothing
        nodes = {step_id: record.steps[step_id].node for step_id in self._statuses}
        rules = self._kit.rules(model_written=model_written)
        template = None if self._role == "planner" else record.answer_template  # each round gives its own
        change = compile_patch(patch, rules, nodes, self._statuses, self._failures, template)
        if self._role == "planner" and not change.nodes:
            raise InputError("these steps have been done already: write new ones, or finish with the answer")
        if not (change.nodes or change.drop or change.answer is not None):  # it only restates the plan
            return nothing
        data = patch.to_dict()
        if patch.replaces_unstarted:  # spelled out, so that a reviewer sees what goes
            data["drop"] = [step_id for step_id in change.drop if nodes[step_id].parent is None]
        return Proposal(data, change, patch.reason)


def _is_patch(value: Any) -> bool:
    if isinstance(value, dict) and value.keys() <= {"reason", "drop", "answer", "more", "unmet"}:
        return True
    return value == [] or holds_steps(value)


def patched(cause: ev.PatchCause, proposal: Proposal) -> ev.PlanPatched:
    return ev.PlanPatched(cause=cause, reason=proposal.reason, **proposal.change._asdict())
