"""Helpers for briefs, the texts that documents, memory and follow-ups add to a run's prompts."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from goalgraph.agent.excerpts import excerpt
from goalgraph.agent.json_text import Unreadable, find_json
from goalgraph.agent.prompting import as_data, paragraphs, prompt, system, user
from goalgraph.agent.schemas import closed_object
from goalgraph.errors import WorkError
from goalgraph.models.calls import RunModels
from goalgraph.models.protocol import BYTES_PER_TOKEN
from goalgraph.plan.images import with_images_as
from goalgraph.plan.references import as_text
from goalgraph.record.scope import Scope
from goalgraph.record.types import RunRecord
from goalgraph.wording import clipped

FOLLOW_UP_TOPIC = "follow_up"

_MIN_SHARE = 200
_FRAME = 110  # the tags round an output, and the mark where it was cut


class Brief:
    """A brief that is composed once and kept as a note, so that people can see it and a resume reuses it.

    `compose` returns the note's text and its data. The data holds the brief under "brief".
    """

    def __init__(
        self, topic: str, compose: Callable[[Scope, RunModels], Awaitable[tuple[str, dict[str, Any]]]]
    ) -> None:
        self._topic, self._compose = topic, compose
        self._turn = asyncio.Lock()

    async def text(self, scope: Scope, models: RunModels) -> str:
        async with self._turn:
            data = note_data(scope.record, self._topic)
            if data is None:
                text, data = await self._compose(scope, models)
                scope.note(text, topic=self._topic, data=data)
            return str(data["brief"])


def note_data(record: RunRecord, topic: str) -> dict[str, Any] | None:
    """The data of the run's first note on this topic."""
    return next((note.data for note in record.notes if note.topic == topic and note.data), None)


def brief_size(models: RunModels, characters: int) -> int:
    """`characters`, or a quarter of the smallest context window that gets the brief if that is less."""
    roles = filter(models.has, ("planner", "replanner", "synthesizer"))
    return min([characters, *(half_context(models, role) // 2 for role in roles)])


def half_context(models: RunModels, role: str) -> int:
    """The number of characters that fill about half of the context window of the role's model."""
    return models.traits(role).context_tokens * BYTES_PER_TOKEN // 2


async def ask_for_list(
    scope: Scope, models: RunModels, role: str, key: str, task: str, text: str, field: str, item_type: type
) -> list[Any]:
    """Asks a model for a JSON list, with the prompt named `task`. Drops mistyped items. Raises WorkError."""
    items = {"type": "array", "items": {"type": "integer" if item_type is int else "string"}}
    schema = closed_object({field: items})
    reply = await models.call(scope, role, key, [system(prompt("memory", task)), user(text)], schema=schema)

    def holds_list(value: Any) -> bool:
        return isinstance(value.get(field) if isinstance(value, dict) else value, list)

    try:
        found = find_json(reply.text, holds_list, f"list of {field}")
    except Unreadable as error:
        raise WorkError(str(error)) from None
    return [item for item in (found[field] if isinstance(found, dict) else found) if type(item) is item_type]


def _left_out(uri: str) -> str:
    return "[an image of that run, which is not shown]"


def outputs_of(record: RunRecord) -> dict[str, str]:
    """Each step's output or error. A finished parent's output replaces those of its children."""
    outputs = {}
    for step in record.plan_steps():
        if step.node.parent is None or record.steps[step.node.parent].status != "done":
            if step.status == "done":
                outputs[f"step {step.id}"] = as_text(with_images_as(step.output, _left_out))
            elif step.status == "failed":
                outputs[f"step {step.id} (failed)"] = step.error or ""
    return outputs


def goal_and_answer(record: RunRecord, most: int) -> str:
    """The goal and the answer, in about this many characters."""
    goal = excerpt(record.goal.get("goal", ""), most // 3)
    answer = (
        "(none)"
        if record.answer is None
        else excerpt(as_text(with_images_as(record.answer, _left_out)), most - len(goal))
    )
    return paragraphs(f"Its goal: {goal}", f"It ended: {record.status}", as_data("its answer", answer))


def fits(texts: Mapping[str, str], most: int) -> bool:
    return sum(len(name) + len(text) + _FRAME for name, text in texts.items()) <= most


def trim_to_fit(texts: Mapping[str, str], most: int) -> str:
    """Fits texts into `most` characters. Long ones are cut to an equal share; of too many, the last stay."""
    names = list(texts)
    if not fits(texts, most):
        names = names[-max(most // (_MIN_SHARE + _FRAME), 1) :]
    left_out = f"({len(texts) - len(names)} earlier outputs are left out.)" * (len(names) < len(texts))
    most -= len(left_out) + 4
    shown = {}
    for left, name in zip(range(len(names), 0, -1), sorted(names, key=lambda n: len(texts[n])), strict=True):
        label = clipped(name, 60)
        shown[name] = as_data(label, excerpt(texts[name], max(most // left - _FRAME - len(label), 40)))
        most -= len(shown[name]) + 2
    return paragraphs(left_out, *(shown[name] for name in names))
