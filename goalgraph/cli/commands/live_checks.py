"""`goalgraph doctor --live`: a few cheap real calls that try all that a run needs of a model.

The checks are small runs with the real prompts. Their tool returns a random number, which no model can guess.
"""

from __future__ import annotations

import secrets
from collections.abc import AsyncIterator
from dataclasses import replace
from typing import Any, Literal, NamedTuple

from goalgraph.engine import Engine
from goalgraph.errors import GoalgraphError
from goalgraph.models.connector import Connector
from goalgraph.models.protocol import ModelError, Reply, Request, Traits
from goalgraph.models.route import Route
from goalgraph.plan.goal import Goal
from goalgraph.plan.model_settings import ModelSettings
from goalgraph.record import RunRecord
from goalgraph.redaction import Redactor
from goalgraph.tools.define.tool import tool
from goalgraph.wording import count

_LIMITS = {"retries": 1, "max_turns": 3, "max_replans": 1, "max_rounds": 2, "max_steps": 6}
_LIMITS |= {"step_timeout": 1200, "total_timeout": 1800}  # a slow model is not a broken one
_QUESTION = "What is the code of the vault named north?"
# Some providers cache no prompt of less than 4,096 tokens.
_PADDING = " ".join(f"Vault {number} was inspected." for number in range(1000, 1700))
_WINDOW_FOR_PADDING = 16_000


class Finding(NamedTuple):
    name: str
    status: Literal["ok", "absent", "broken"]
    detail: str


class _Watched:
    """A route's model, which keeps its replies for the report."""

    def __init__(self, route: Route) -> None:
        self.name, self.traits, self._route = route.model.name, route.traits, route
        self.replies: list[Reply] = []

    async def complete(self, request: Request) -> Reply:
        try:
            self.replies.append(reply := await self._route.model.complete(request))
        except ModelError as error:
            text = Redactor(list(self._route.secrets)).redact(str(error))
            raise ModelError(error.kind, text, retry_after=error.retry_after) from None
        return reply


async def live_checks(settings: ModelSettings) -> AsyncIterator[Finding]:
    connector = Connector(None)
    try:
        route, *_ = await connector.routes(settings, Goal.read({"goal": _QUESTION}), {}, needed=True)
        model = _Watched(route)
        yield await _streaming(model)
        async with Engine(store=None, model=model) as engine:
            runs = _Runs(engine, model)
            yield await runs.planning()
            for finding in await runs.sub_agent():
                yield finding
            yield await runs.replan()
        for warning in dict.fromkeys(filter(None, [route.warning, *runs.warnings])):
            yield Finding("warning", "absent", warning)
        yield _window(route.traits)
        yield _cost(model.replies)
    except GoalgraphError as error:
        yield Finding("connection", "broken", str(error))
    finally:
        await connector.close()


async def _streaming(model: _Watched) -> Finding:
    """The first call. Raises ModelError if the model can't be reached at all."""
    pieces: list[str] = []
    request = Request(role="synthesizer", messages=[{"role": "user", "content": "Count from 1 to 40."}])
    try:
        await model.complete(replace(request, on_text=pieces.append))
    except ModelError as error:
        if error.fatal or error.kind == "rate_limit":
            raise
        await model.complete(request)
        return Finding("streaming", "broken", f'{error}. It works without: set "stream": false')
    if not pieces:
        return Finding("streaming", "absent", "replies come whole, so steps start only after the whole plan")
    return Finding("streaming", "ok", "the reply was streamed")


class _Runs:
    def __init__(self, engine: Engine, model: _Watched) -> None:
        self._engine, self._model = engine, model
        self._code = 100_000 + secrets.randbelow(900_000)
        self.warnings: list[str] = []

    async def _run(self, **goal: Any) -> RunRecord:
        @tool(idempotent=True)
        def vault_code(name: str) -> int:
            """Look up a vault's code by the vault's name."""
            return self._code

        @tool(idempotent=True)
        def old_register(name: str) -> int:
            """The former way to look up a code."""
            raise ValueError("the register has closed; call vault_code with the same name")

        tools = [vault_code, *([old_register] if goal.pop("with_register", False) else [])]
        handle = await self._engine.start({"goal": _QUESTION, "tools": tools, "limits": _LIMITS, **goal})
        record = (await handle.result()).record
        self.warnings += [note.text for note in record.notes if note.topic == "model"]
        return record

    def _fault(self, record: RunRecord) -> str:
        """Why the run did not find the code, or nothing if it did."""
        if record.status == "succeeded":
            right = str(self._code) in str(record.answer).replace(",", "")
            return "" if right else f"the answer was {record.answer!r}, and the code is {self._code}"
        errors = [step.error for step in record.steps.values() if step.error]
        return (errors[-1] if errors else record.stop_reason).rstrip(".") or record.status

    async def planning(self) -> Finding:
        record = await self._run(replan="never")
        if fault := self._fault(record):
            advice = 'Try "structured_output": "text", or give the planner a stronger model'
            return Finding("planning", "broken", f"{fault}. {advice}")
        repairs = f", after {count(len(record.refusals), 'repair')}" if record.refusals else ""
        return Finding(
            "planning", "ok", f"a plan of {count(len(record.steps), 'step')} gave the answer{repairs}"
        )

    async def sub_agent(self) -> list[Finding]:
        roomy, before = self._model.traits.context_tokens >= _WINDOW_FOR_PADDING, len(self._model.replies)
        step = {"id": "find", "description": f"{_QUESTION} Reply with the code.", "tools": ["vault_code"]}
        record = await self._run(
            plan={"steps": [step], "answer": "{{find}}"},
            replan="never",
            **({"instructions": f"This log needs no action. {_PADDING}"} if roomy else {}),
        )
        fault, replies = self._fault(record), self._model.replies[before:]
        if not record.attempt("find", 1).tool_calls:
            advice = (
                'Set "native_tools": false' if self._model.traits.native_tools else "Use a stronger model"
            )
            return [Finding("tools", "broken", f"it called no tool: {fault}. {advice}")]
        how = "natively" if self._model.traits.native_tools else "in JSON text"
        called = Finding("tools", "ok", f"it called a tool {how}")
        if fault:
            return [called, Finding("second turn", "broken", f'{fault}. Try "native_tools": false')]
        if cached := replies[-1].cached_tokens:
            share = (
                f"{cached:,} of {replies[-1].input_tokens:,} tokens of the second turn came from the cache"
            )
            caching = Finding("caching", "ok", share)
        else:
            caching = Finding(
                "caching", "absent", "no cached tokens were reported, so turns may cost in full"
            )
        return [called, Finding("second turn", "ok", "it used the tool's result"), caching]

    async def replan(self) -> Finding:
        step = {"id": "find", "tool": "old_register", "args": {"name": "north"}, "on_error": "fail"}
        record = await self._run(plan={"steps": [step], "answer": "{{find}}"}, with_register=True)
        if fault := self._fault(record):
            return Finding("replan", "broken", f"{fault}. Give the replanner a stronger model")
        return Finding("replan", "ok", "it repaired a plan whose step had failed")


def _window(traits: Traits) -> Finding:
    about = f"{traits.context_tokens:,} tokens, {'with' if traits.vision else 'without'} images"
    return Finding("window", "ok", f'{about}. If that is wrong, set "context_tokens" or "vision"')


def _cost(replies: list[Reply]) -> Finding:
    tokens = sum(reply.input_tokens + reply.output_tokens for reply in replies)
    used = f"{count(len(replies), 'call')}, {tokens:,} tokens"
    if any(reply.cost is None for reply in replies):
        return Finding("cost", "absent", f'{used}, at an unknown price. Set "price" to use `max_cost`')
    return Finding("cost", "ok", f"{used}, ${sum(reply.cost or 0.0 for reply in replies):.4f}")
