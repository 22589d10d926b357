"""Tells a follow-up goal about the run before it."""

from __future__ import annotations

from typing import Any

from goalgraph.agent.excerpts import excerpt
from goalgraph.agent.prompting import as_data, paragraphs, prompt, section, system, user
from goalgraph.errors import WorkError
from goalgraph.memory.briefs import (
    FOLLOW_UP_TOPIC,
    Brief,
    brief_size,
    fits,
    goal_and_answer,
    half_context,
    note_data,
    outputs_of,
    trim_to_fit,
)
from goalgraph.models.calls import RunModels
from goalgraph.models.protocol import BYTES_PER_TOKEN
from goalgraph.plan.memory_settings import FOLLOW_UP_TOKENS
from goalgraph.record.scope import Scope
from goalgraph.record.types import RunRecord
from goalgraph.wording import clipped

_THREAD_KEPT = 5


class FollowUp:
    """The adviser whose brief holds the earlier run's goal, answer and outputs."""

    answer_rules = ""

    def __init__(self, earlier: RunRecord) -> None:
        self._earlier = earlier
        self._brief = Brief(FOLLOW_UP_TOPIC, self._compose)

    async def brief(self, scope: Scope, models: RunModels) -> str:
        return await self._brief.text(scope, models)

    def answer_faults(self, record: RunRecord, answer: Any) -> list[str]:
        return []

    async def _compose(self, scope: Scope, models: RunModels) -> tuple[str, dict[str, Any]]:
        earlier = self._earlier
        tokens = scope.record.goal.get("follow_up_tokens", FOLLOW_UP_TOKENS)
        most = brief_size(models, tokens * BYTES_PER_TOKEN)
        # Each run passes on a short summary of the runs before it, so a conversation keeps its history.
        thread: list[str] = (note_data(earlier, FOLLOW_UP_TOPIC) or {}).get("thread", [])
        opening = paragraphs(
            section("Runs before the last one, oldest first", excerpt("\n".join(thread), most // 5)),
            "This goal follows up an earlier run. Its steps can't be referred to: copy what you need.",
            goal_and_answer(earlier, most // 3),
        )
        outputs = await self._outputs(scope, models, most - len(opening))
        return f"Follows up run {earlier.run_id}", {
            "brief": paragraphs(opening, outputs),
            "thread": [*thread, goal_and_answer(earlier, 450).replace("\n\n", "\n")][-_THREAD_KEPT:],
        }

    async def _outputs(self, scope: Scope, models: RunModels, most: int) -> str:
        outputs = outputs_of(self._earlier)
        if not fits(outputs, most) and models.has("synthesizer"):
            request = user(
                section("The follow-up goal", clipped(scope.record.goal.get("goal", ""), 1000)),
                trim_to_fit(outputs, min(half_context(models, "synthesizer"), 20 * most)),
                f"Use {max(most // 8, 20)} words at most.",
            )
            try:
                messages = [system(prompt("memory", "summarise")), request]
                reply = await models.call(scope, "synthesizer", "follow_up:summary", messages)
            except WorkError as error:
                scope.note(
                    f"The earlier outputs were cut, not summarised: {error}", "warning", FOLLOW_UP_TOPIC
                )
            else:
                if summary := reply.text.strip():
                    return as_data("a summary of its outputs", excerpt(summary, max(most - 150, 40)))
        return trim_to_fit(outputs, most)
