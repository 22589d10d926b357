"""Tells a follow-up goal about the run before it."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from msgspec.structs import replace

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
from goalgraph.record.labels import Label, Labels, through
from goalgraph.record.scope import Scope
from goalgraph.record.types import RunRecord
from goalgraph.tools.define.context import Context
from goalgraph.tools.define.tool import Tool, ToolError
from goalgraph.tools.execute.context import in_run
from goalgraph.wording import clipped

_THREAD_KEPT = 5
_ANSWER = "answer"
_WITHHELD = "(untrusted, so it is not shown; a step can get it with the tool earlier_output)"


class FollowUp:
    """The adviser whose brief holds the earlier run's goal, answer and outputs."""

    answer_rules = ""
    _has_labels = False
    _unnamed: Collection[str] = ()

    def __init__(self, earlier: RunRecord) -> None:
        self._earlier = earlier
        self._brief = Brief(FOLLOW_UP_TOPIC, self._compose)
        self._withheld: dict[str, Label] = {}  # the untrusted outputs, by their names in the brief

    def use_labels(self, labels: Labels) -> None:
        """Keep the earlier run's untrusted outputs out of the brief. A step can fetch them with a tool."""
        earlier, found = self._earlier, {}
        for step in earlier.plan_steps():
            found[f"step {step.id}"] = labels.output(step.id)
            found[f"step {step.id} (failed)"] = labels.error(step.id)
        found = {name: found[name] for name in outputs_of(earlier)}
        found[_ANSWER] = labels.answer()
        place = f"run {earlier.run_id}"
        self._withheld = {name: through(label, place) for name, label in found.items() if label}
        # A model that had read untrusted text chose these ids.
        self._unnamed = {f"step {name}" for name in earlier.steps if labels.author(name)}
        self._has_labels = True

    def tools(self) -> list[Tool]:
        async def earlier_output(context: Context, step: str | None = None) -> Any:
            """Get a step's output from the run that this goal follows up. Without `step`, its answer."""
            found = self._earlier.steps.get(step or "")
            if step is not None and (found is None or f"step {step}" not in outputs_of(self._earlier)):
                raise ToolError(f"the earlier run has no finished step {step!r}")
            in_run(context).reads(label=self._withheld.get(f"step {step}" if found else _ANSWER))
            return found.output if found else self._earlier.answer

        return [Tool(earlier_output, idempotent=True)]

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
        if self._has_labels and not earlier.goal.get("untrusted"):
            thread = []  # those runs kept no labels
        if _ANSWER in self._withheld:
            earlier = replace(earlier, answer=_WITHHELD)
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
        outputs = {
            name: _WITHHELD if name in self._withheld else text
            for name, text in outputs_of(self._earlier).items()
            if name.removesuffix(" (failed)") not in self._unnamed
        }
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
