"""From a failure, new information or a wanting answer to a valid patch."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

from goalgraph import events as ev
from goalgraph.agent.briefing import advice
from goalgraph.agent.conversation import REPAIRS, Conversation, json_in
from goalgraph.agent.prompting import bullets, section
from goalgraph.errors import InputError, WorkError
from goalgraph.plan.lint import work_of
from goalgraph.plan.patching import compile_patch
from goalgraph.plan.steps import Patch
from goalgraph.plan.validation import Change
from goalgraph.planner.reading import holds_steps, without_blanks
from goalgraph.planner.review import Draft, reviewed
from goalgraph.replanner.request import PatchRequest, patch_request, small_patch_request
from goalgraph.replanner.situation import earlier_tries, failures_section, plan_state

if TYPE_CHECKING:
    from goalgraph.agent.kit import Kit
    from goalgraph.models.protocol import Reply
    from goalgraph.record.log import Scope
    from goalgraph.record.shapes import Replan

_NO_CHANGE = Change([], [], None, [])


async def make_patch(scope: Scope, kit: Kit, replan: Replan) -> ev.PlanPatched | ev.ReplanAbandoned:
    """Raises Suspended while the patch is under review."""
    record, number = scope.log.record, replan.started.number
    patcher = _Patcher(scope, kit, f"replan{number}", replan.statuses, replan.errors, number)
    conversation = patcher.conversation
    try:
        if conversation.traits.small and not replan.started.information:
            request = small_patch_request(kit, record, replan.errors)
        else:
            request = patch_request(
                conversation,
                kit,
                "replanner",
                await advice(scope, kit),
                plan_state(conversation, record, replan.statuses, replan.errors),
                earlier_tries(record, replan),
                section("Change the plan to take account of this", bullets(replan.started.information)),
                failures_section(conversation.shelf, record, replan.errors),
            )
        draft = await patcher.review(await patcher.write(request))
    except WorkError as error:
        return ev.ReplanAbandoned(reason=str(error))
    if draft.change is _NO_CHANGE:
        return ev.ReplanAbandoned(reason=draft.reason or "it sent an empty patch")
    return _patched("replan", draft)


async def check_answer(scope: Scope, kit: Kit, key: str, answer: Any) -> ev.PlanPatched | None:
    """Steps that get what the answer lacks, or None. A check that goes wrong holds nothing up."""
    record = scope.log.record
    statuses = {step.id: step.status for step in record.plan_steps()}
    patcher = _Patcher(scope, kit, key, statuses, (), 0)
    conversation = patcher.conversation
    errors = {step.id: step.error or "" for step in record.plan_steps() if step.status == "failed"}
    try:
        request = patch_request(
            conversation,
            kit,
            "last_check",
            await advice(scope, kit),
            plan_state(conversation, record, statuses, errors),
            failures_section(conversation.shelf, record, errors),
            section("The answer", conversation.shelf.show("answer", answer)),
        )
        draft = await patcher.write(request)
        tried = {work_of(step.node) for step in record.steps.values() if step.attempts}
        if not tried.issuperset(map(work_of, draft.change.nodes)):
            draft = await patcher.review(draft)
            if draft.change is not _NO_CHANGE:
                return _patched("check", draft)
    except WorkError as error:
        scope.note(f"the check of the answer added nothing: {error}", "warning", "check")
    else:
        scope.note(
            f"the check of the answer found nothing new to do: {draft.reason}".rstrip(": "), topic="check"
        )
    return None


class _Patcher:
    """Writes one patch against a snapshot of the statuses, so that re-entry finds the same faults."""

    def __init__(
        self,
        scope: Scope,
        kit: Kit,
        key: str,
        statuses: Mapping[str, str],
        failures: Collection[str],
        number: int,
    ) -> None:
        self._scope, self._kit, self._key, self._number = scope, kit, key, number
        self._statuses, self._failures = statuses, failures
        self._schema: dict[str, Any] = {}
        self.conversation = Conversation(scope, kit, "replanner", key)

    async def write(self, request: PatchRequest) -> Draft:
        opening, self._schema = request
        self.conversation.open(*opening)
        try:
            return await self._next_draft()
        except InputError as error:
            raise WorkError(
                f"the replanner wrote no valid patch in {REPAIRS + 1} tries: {'; '.join(error.faults)}"
            ) from None

    async def review(self, draft: Draft) -> Draft:
        if not self._kit.goal.review or draft.change is _NO_CHANGE:
            return draft
        return await reviewed(self._scope, self._key, "patch", draft, self._edited, self._revise)

    async def _next_draft(self) -> Draft:
        draft: Draft = await self.conversation.valid_reply(
            self._read, schema=self._schema, on_refusal=self._refused
        )
        return draft

    async def _revise(self, wishes: str) -> Draft:
        self.conversation.ask_for_changes(wishes)
        return await self._next_draft()

    def _refused(self, faults: list[str], text: str) -> None:
        self._scope.emit(ev.PlanRefused(faults=faults, reply=text, replan=self._number))

    def _read(self, reply: Reply) -> Draft:
        data = without_blanks(json_in(reply, _is_patch, 'JSON object with "steps"'))
        return self._draft(Patch.read(data, lenient=True), model_written=True)

    def _edited(self, data: Any) -> Draft:
        patch = Patch.read(data)
        patch.reason = f"{patch.reason} (edited in review)".strip()
        return self._draft(patch, model_written=False)

    def _draft(self, patch: Patch, *, model_written: bool) -> Draft:
        if patch.gives_up:
            return Draft({}, _NO_CHANGE, patch.reason)
        record = self._scope.log.record
        nodes = {step_id: record.steps[step_id].node for step_id in self._statuses}
        rules = self._kit.rules(model_written=model_written)
        change = compile_patch(patch, rules, nodes, self._statuses, self._failures, record.answer_template)
        if not (change.nodes or change.drop or change.answer is not None):  # it only restates the plan
            return Draft({}, _NO_CHANGE, patch.reason)
        data = patch.to_dict()
        if patch.replaces_unstarted:  # spelled out, so that a reviewer sees what goes
            data["drop"] = [step_id for step_id in change.drop if nodes[step_id].parent is None]
        return Draft(data, change, patch.reason)


def _is_patch(value: Any) -> bool:
    if isinstance(value, dict) and value.keys() <= {"reason", "drop", "answer"}:
        return True
    return value == [] or holds_steps(value)


def _patched(cause: ev.PatchCause, draft: Draft) -> ev.PlanPatched:
    nodes, drop, answer, answer_needs = draft.change
    return ev.PlanPatched(
        cause=cause, nodes=nodes, drop=drop, answer=answer, answer_needs=answer_needs, reason=draft.reason
    )
