"""A model that says what a test tells it to, for trying goals and tools offline.

    model = ScriptedModel(
        planner={"steps": [{"id": "count", "description": "Count the people in Paris"}]},
        steps={"count": [call("population", city="Paris"), "About two million."]},
        synthesizer="Paris has about two million people.",
    )

A script is one reply, given every time; a list of replies, given in turn; or a function, sync or async, from
the `Request` to a reply. A reply is text, a dict (sent as JSON), a `call(...)`, a `reply(...)`, or an
exception to raise.
"""

from __future__ import annotations

import asyncio
import inspect
import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from goalgraph.errors import RunStopped
from goalgraph.models.protocol import ModelError, Reply, Request, Traits, count_tokens, request_tokens

__all__ = ["ModelError", "Request", "ScriptedModel", "call", "reply"]

_PIECE_LENGTH = 16


class _Call(NamedTuple):
    name: str
    args: dict[str, Any]


@dataclass(frozen=True)
class _Scripted:
    reply: Reply
    delay: float = 0.0
    duration: float = 0.0

    def pieces(self) -> list[str]:
        text = self.reply.message["content"]
        return [text[start : start + _PIECE_LENGTH] for start in range(0, len(text), _PIECE_LENGTH)]


def call(tool: str, /, **args: Any) -> _Call:
    """A call of a tool. For several in one turn, write `reply(call(...), call(...))`.

    Args:
        tool: The tool's name.
        **args: Its arguments.
    """
    return _Call(tool, args)


def reply(
    *parts: Any,
    delay: float = 0.0,
    duration: float = 0.0,
    cut_off: bool = False,
    input_tokens: int = 0,
    output_tokens: int = 0,
    cost: float | None = None,
) -> _Scripted:
    """A scripted reply that has several parts, takes time, or has a given usage.

    Args:
        *parts: Text, JSON data and calls.
        delay: Seconds before it begins.
        duration: Seconds over which its text is streamed.
        cut_off: It hit the token limit.
        input_tokens: Estimated unless given.
        output_tokens: Estimated unless given.
        cost: In US dollars.
    """
    calls = [part for part in parts if isinstance(part, _Call)]
    said = [part for part in parts if not isinstance(part, _Call)]
    text = "".join(part if isinstance(part, str) else json.dumps(part, ensure_ascii=False) for part in said)
    whole = Reply.of(text, calls, input_tokens=input_tokens, output_tokens=output_tokens, cost=cost)
    return _Scripted(replace(whole, finish_reason="length") if cut_off else whole, delay, duration)


class ScriptedModel:
    """A model that says what a test tells it to. It stands in for every model that a goal names.

    It replies by step, else by role, else from `default`. A script is one reply, a list of replies, or a
    function of the `Request`. Each step goes through a list on its own, so parallel steps can't take each
    other's replies.

    Args:
        default: The script for any request that has no other.
        planner: The script for plans.
        executor: The script for sub-agents.
        replanner: The script for patches.
        synthesizer: The script for the answer.
        steps: Scripts by step id.

    Attributes:
        requests: All that it was asked.
    """

    stands_in_for_all = True

    def __init__(
        self,
        default: Any = None,
        *,
        planner: Any = None,
        executor: Any = None,
        replanner: Any = None,
        synthesizer: Any = None,
        steps: Mapping[str, Any] | None = None,
        name: str = "scripted",
        native_tools: bool = True,
        context_tokens: int = 128_000,
        small: bool = False,
        vision: bool = False,
    ) -> None:
        self.name = name
        self.traits = Traits(native_tools, context_tokens, small, vision)
        self.requests: list[Request] = []
        self._default = default
        self._roles = {
            "planner": planner,
            "executor": executor,
            "replanner": replanner,
            "synthesizer": synthesizer,
        }
        self._steps = dict(steps or {})
        self._given: Counter[tuple[str, str | None]] = Counter()

    def asked(self, role: str | None = None, *, step: str | None = None) -> list[Request]:
        """The requests of a role, of a step, or of both.

        Args:
            role: Only the requests of this role.
            step: Only the requests of this step.
        """
        return [r for r in self.requests if role in (None, r.role) and step in (None, r.step)]

    async def complete(self, request: Request) -> Reply:
        try:
            said = self._next(request)
            if inspect.isawaitable(said):
                said = await said
        except AssertionError as error:  # as a mere failed step, it could be replanned and go unnoticed
            raise RunStopped(f"the script failed: AssertionError: {error}") from error
        scripted = _as_scripted(said, request)
        await asyncio.sleep(scripted.delay)
        pieces = scripted.pieces() or [""]
        for piece in pieces:
            if scripted.duration:
                await asyncio.sleep(scripted.duration / len(pieces))
            if request.on_text:
                request.on_text(piece)
        return scripted.reply

    def _next(self, request: Request) -> Any:
        self.requests.append(request)
        own = self._steps.get(request.step) if request.step and request.role == "executor" else None
        script = next((s for s in (own, self._roles.get(request.role), self._default) if s is not None), None)
        who = f"the {request.role}" + (f" in step {request.step!r}" if request.step else "")
        if script is None:
            raise RunStopped(f"the scripted model has no reply for {who}")
        if isinstance(script, list):
            turn = self._given[request.role, request.step]
            self._given[request.role, request.step] += 1
            if turn >= len(script):
                raise RunStopped(
                    f"the scripted model has {len(script)} replies for {who}, and was asked again"
                )
            script = script[turn]
        return script(request) if callable(script) else script


def _as_scripted(said: Any, request: Request) -> _Scripted:
    if isinstance(said, BaseException):
        raise said
    scripted = (
        _Scripted(said) if isinstance(said, Reply) else said if isinstance(said, _Scripted) else reply(said)
    )
    counted = replace(
        scripted.reply,
        input_tokens=scripted.reply.input_tokens or request_tokens(request),
        output_tokens=scripted.reply.output_tokens or count_tokens(scripted.reply.message),
    )
    return replace(scripted, reply=counted)
