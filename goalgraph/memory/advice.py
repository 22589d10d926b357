"""What the advisers share: a brief that is composed once, its size, and small questions to the model."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from goalgraph.agent.json_text import Unreadable, find_json
from goalgraph.agent.prompting import prompt, system, user
from goalgraph.agent.schemas import closed_object
from goalgraph.errors import WorkError
from goalgraph.models.tokens import BYTES_PER_TOKEN

if TYPE_CHECKING:
    from goalgraph.models.calls import RunModels
    from goalgraph.record.log import Scope
    from goalgraph.record.shapes import RunRecord

FOLLOW_UP_TOPIC = "follow_up"


class Advice:
    """A brief that is kept in the run's record, so that people can see it and a resume gets the same.

    `compose` gives the note's text, and its data with the brief under "brief".
    """

    def __init__(
        self, topic: str, compose: Callable[[Scope, RunModels], Awaitable[tuple[str, dict[str, Any]]]]
    ) -> None:
        self._topic, self._compose = topic, compose
        self._turn = asyncio.Lock()

    async def text(self, scope: Scope, models: RunModels) -> str:
        async with self._turn:
            data = noted(scope.log.record, self._topic)
            if data is None:
                text, data = await self._compose(scope, models)
                scope.note(text, topic=self._topic, data=data)
            return str(data["brief"])


def noted(record: RunRecord, topic: str) -> dict[str, Any] | None:
    return next((note.data for note in record.notes if note.topic == topic and note.data), None)


def budget(models: RunModels, characters: int) -> int:
    """These characters, or a quarter of the smallest context window that a brief goes into."""
    roles = filter(models.has, ("planner", "replanner", "synthesizer"))
    return min([characters, *(room(models, role) // 2 for role in roles)])


def room(models: RunModels, role: str) -> int:
    """The characters that fill about half of the model's context window."""
    return models.traits(role).context_tokens * BYTES_PER_TOKEN // 2


async def ask_for_list(
    scope: Scope, models: RunModels, role: str, key: str, task: str, text: str, field: str, item_type: type
) -> list[Any]:
    """`task` names the prompt. Items of another type are left out. Raises WorkError."""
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
