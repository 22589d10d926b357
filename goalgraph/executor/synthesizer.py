"""The synthesizer: a model writes the answer from the outputs, and says what is missing."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from goalgraph import events as ev
from goalgraph.agent.briefing import advice, background, information_section, unknown_outcomes_section
from goalgraph.agent.conversation import Conversation, retry_mark
from goalgraph.agent.prompting import bullets, prompt, section, system, to_json, user, worked_examples
from goalgraph.agent.schemas import parse_output, schema_request
from goalgraph.errors import InputError, WorkError
from goalgraph.hashing import digest
from goalgraph.tools.call.hooks import refusal
from goalgraph.wording import clipped

if TYPE_CHECKING:
    from goalgraph.agent.kit import Kit
    from goalgraph.models.protocol import Reply
    from goalgraph.record.scope import Scope
    from goalgraph.record.types import RunRecord, StepRecord

_MOST_STEPS = 200


def state_key(scope: Scope) -> str:
    """Differs whenever there is something new to write an answer from."""
    record = scope.record
    done = to_json([step.id for step in record.plan_steps() if step.status == "done"])
    return f"{len(record.revisions)}-{digest(done, 12)}{retry_mark(scope)}"


async def synthesize(scope: Scope, kit: Kit) -> ev.AnswerWritten:
    record, schema, hook = scope.record, kit.goal.output_schema, kit.toolbox.hooks.on_answer
    conversation = Conversation(scope, kit, "synthesizer", f"answer{state_key(scope)}")
    second_best: Any = None  # an answer that only an adviser objects to is better than none
    void = any(key.startswith("answer") for key in scope.past.model_calls)  # one was streamed before

    def stream(piece: str, restart: bool) -> None:
        nonlocal void
        void = void or restart
        if piece:
            scope.emit(ev.TextStreamed(text=piece, restart=void))
            void = False

    async def read(reply: Reply) -> Any:
        nonlocal second_best
        if not reply.text.strip():
            raise InputError("the reply was empty")
        answer = reply.text.strip() if schema is None else parse_output(reply.text, schema)
        if refused := await refusal(hook, answer):
            raise InputError(f"the answer was refused: {refused}")
        if faults := [fault for adviser in kit.advisers for fault in adviser.answer_faults(record, answer)]:
            second_best = answer
            raise InputError("the answer falls short", faults)
        return answer

    try:
        await _open(conversation, kit)
        # Nobody may see an answer before the hook has.
        answer = await conversation.valid_reply(read, schema=schema, on_text=None if hook else stream)
    except InputError as error:
        faults = "; ".join(error.faults)
        problem = faults if faults == error.message else f"{error.message}: {faults}"
        return ev.AnswerWritten(answer=second_best, error=problem)
    except WorkError as error:
        return ev.AnswerWritten(answer=second_best, error=f"the answer could not be written: {error}")
    return ev.AnswerWritten(answer=answer)


async def _open(conversation: Conversation, kit: Kit) -> None:
    record, excerpts = conversation.scope.record, conversation.excerpts
    steps = _steps_to_show(record)
    outputs = {step.id: step.output for step in steps if step.status == "done"}
    labels = {step.id: _label(step) for step in steps}
    missing = [
        f"{labels[step.id]} ({step.status}): {clipped(step.error or step.skip_reason or 'never run', 500)}"
        for step in steps
        if step.status != "done"
    ]
    small = conversation.traits.small
    instructions = system(
        prompt("executor", "synthesizer_small" if small else "synthesizer"),
        *(adviser.answer_rules for adviser in kit.advisers),
    )
    parts = (
        background(conversation, kit),
        await advice(conversation.scope, kit),
        section("Results of the steps", excerpts.show_all(outputs, conversation.room_for_outputs, labels)),
        section("Steps that are not done", missing and excerpts.show("steps not done", bullets(missing))),
        unknown_outcomes_section(record),
        section("Goal", kit.goal.goal),
        information_section(record),
        schema_request(kit.goal.output_schema, "The answer"),
    )
    if small:
        conversation.open(instructions, *worked_examples("executor"), user("\n".join(filter(None, parts))))
    else:
        conversation.open(instructions, user(*parts))


def _steps_to_show(record: RunRecord) -> list[StepRecord]:
    """Children count only where their parent has no output to stand for them, or they have failed."""
    steps = [
        step
        for step in record.plan_steps()
        if step.node.parent is None
        or step.status == "failed"
        or record.steps[step.node.parent].status != "done"
    ]
    if len(steps) <= _MOST_STEPS:
        return steps
    needed = {need for step in steps for need in step.node.needs}
    steps.sort(key=lambda step: (step.status != "failed", step.id in needed, step.status != "done"))
    return steps[:_MOST_STEPS]


def _label(step: StepRecord) -> str:
    spec = step.node.spec
    call = f"{spec['tool']} {to_json(spec.get('args', {}))}" if "tool" in spec else ""
    asked = next(
        (text for key in ("description", "subgoal", "ask") if isinstance(text := spec.get(key), str)), call
    )
    return f"{step.id}: {clipped(asked, 160)}" if asked else step.id
