"""The synthesizer: a model writes the answer from the outputs, and says what is missing."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from goalgraph import events as ev
from goalgraph.agent.audience import sole_source
from goalgraph.agent.briefing import advice, background, information_section, unknown_outcomes_section
from goalgraph.agent.conversation import Conversation, retry_mark
from goalgraph.agent.prompting import prompt, section, system, to_json, user, worked_examples
from goalgraph.agent.schemas import schema_request
from goalgraph.agent.streaming import AnswerStream
from goalgraph.errors import InputError, WorkError
from goalgraph.executor.recap import recap
from goalgraph.executor.unmet import read_answer, reply_schema, unmet_request, without_first_line
from goalgraph.hashing import digest
from goalgraph.plan.references import as_text
from goalgraph.tools.call.hooks import refusal

if TYPE_CHECKING:
    from goalgraph.agent.kit import Kit
    from goalgraph.models.protocol import Reply
    from goalgraph.record.scope import Scope


def state_key(scope: Scope) -> str:
    """Differs whenever there is something new to write an answer from."""
    record = scope.record
    done = to_json([step.id for step in record.plan_steps() if step.status == "done"])
    return f"{len(record.revisions)}-{digest(done, 12)}{retry_mark(scope)}"


async def synthesize(scope: Scope, kit: Kit) -> ev.AnswerWritten:
    record, schema, hook = scope.record, kit.goal.output_schema, kit.toolbox.hooks.on_answer
    conversation = Conversation(scope, kit, "synthesizer", f"answer{state_key(scope)}")
    traits, form = conversation.traits, schema
    if schema is not None and not traits.small:
        form = reply_schema(schema, by_grammar=not traits.native_tools)
    second_best: Any = None  # an answer that only an adviser objects to is better than none
    # An earlier try, or a sub-agent whose output was to be the answer, may have streamed one.
    is_repeat = any(key.startswith("answer") for key in scope.past.model_calls)
    stream = AnswerStream(scope, follows_another=is_repeat or sole_source(record.answer_template) is not None)

    async def read(reply: Reply) -> ev.AnswerWritten:
        nonlocal second_best
        if not reply.text.strip():
            raise InputError("the reply was empty")
        answer, unmet = read_answer(reply.text, schema, in_envelope=form is not schema)
        refused = None if unmet and answer is None else await refusal(hook, answer)
        if unmet and not refused and kit.goal.output_schema is None:  # the user reads it as `stop_reason`
            refused = await refusal(hook, unmet)
        if refused:
            raise InputError(f"the answer was refused: {refused}")
        if faults := [fault for adviser in kit.advisers for fault in adviser.answer_faults(record, answer)]:
            second_best = answer
            raise InputError("the answer falls short", faults)
        if not hook:
            stream.settle("" if answer is None else as_text(answer))
        return ev.AnswerWritten(answer=answer, error=unmet or None, unmet=bool(unmet))

    try:
        await _open(conversation, kit, form)
        # Nobody may see an answer before the hook has.
        on_text = None if hook else without_first_line(stream)
        written: ev.AnswerWritten = await conversation.valid_reply(read, schema=form, on_text=on_text)
    except InputError as error:
        faults = "; ".join(error.faults)
        problem = faults if faults == error.message else f"{error.message}: {faults}"
        return ev.AnswerWritten(answer=second_best, error=problem)
    except WorkError as error:
        return ev.AnswerWritten(answer=second_best, error=f"the answer could not be written: {error}")
    return written


async def _open(conversation: Conversation, kit: Kit, schema: dict[str, Any] | None) -> None:
    record, small = conversation.scope.record, conversation.traits.small
    instructions = system(
        prompt("executor", "synthesizer_small" if small else "synthesizer"),
        "" if small else unmet_request(schema),
        *(adviser.answer_rules for adviser in kit.advisers),
    )
    parts = (
        background(conversation, kit),
        await advice(conversation.scope, kit),
        *recap(conversation),
        unknown_outcomes_section(record),
        section("Goal", kit.goal.goal),
        information_section(record),
        schema_request(schema, "The answer"),
    )
    if small:
        conversation.open(instructions, *worked_examples("executor"), user("\n".join(filter(None, parts))))
    else:
        conversation.open(instructions, user(*parts))
