"""Code within a run: a `code` step with its tool calls, and the `expect` and `when` expressions."""

from __future__ import annotations

import asyncio
import json
from collections import Counter
from collections.abc import Awaitable, Collection
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

from goalgraph.errors import Suspended, WorkError
from goalgraph.hashing import digest
from goalgraph.interpreter import CallFailed, Conditions
from goalgraph.plan.bounds import MAX_CODE_CALLS
from goalgraph.plan.code import read_code
from goalgraph.plan.references import ABSENT, BadReference, Lookup, as_text
from goalgraph.tools.define.values import BadValue, json_form
from goalgraph.wording import clipped

if TYPE_CHECKING:
    from goalgraph.agent.kit import Kit
    from goalgraph.record.scope import Scope

_MOST_PRINTED = 2000  # characters
_OUTPUT_SHOWN = 300


async def run_code(
    scope: Scope,
    kit: Kit,
    source: str,
    lookup: Lookup,
    *,
    tools: Collection[str] = (),
    retries: int | None = None,
    given: dict[str, Any] | None = None,
) -> Any:
    """The code's value as JSON data. Raises WorkError, or Suspended while a call waits for a person.

    `given` holds variables that are no step's output.
    """
    code, values = read_code(source), dict(given or {})
    for name in dict.fromkeys(read.name for read in code.reads):
        if name not in values and (name != scope.step or name in ("context", "item", "index")):
            try:
                values[name] = None if (value := lookup(name)) is ABSENT else value
            except BadReference:
                continue  # a built-in, or one of the code's own variables
    conditions = Conditions(
        now=kit.goal.clock(scope.record.started),
        seed=digest(f"{scope.step}\n{source}"),
        seconds=kit.goal.limits.tool_timeout,
    )
    calls, printed = _Calls(scope, kit, tools, retries), ""

    def on_print(text: str) -> None:
        nonlocal printed
        printed += text[: _MOST_PRINTED + 1 - len(printed)]

    try:
        output = _as_json(await kit.interpreter.run(code, values, conditions, calls, on_print))
    except Suspended:
        raise Suspended(await calls.settle()) from None
    except WorkError:
        calls.has_failed = True
        await calls.settle()
        raise
    finally:
        await calls.cancel()
        if printed.strip():
            text = kit.toolbox.redact(clipped(printed.strip(), _MOST_PRINTED))
            scope.note(f"the code printed: {text}", topic="code")
    if calls.failures:
        more = f" (and {len(calls.failures) - 1} more)" if calls.failures[1:] else ""
        text = (
            f"{scope.step}: the code went on after a failed call: {clipped(min(calls.failures), 300)}{more}"
        )
        scope.note(text, "warning", "code")
    return output


async def unmet_expectation(
    scope: Scope, kit: Kit, expect: str, lookup: Lookup, output: Any, what: str = "output"
) -> str | None:
    """Why `expect` does not hold for the output, or None if it does."""
    given = {"output": output} if scope.step is None else {scope.step: output, "output": output}
    try:
        if await run_code(scope, kit, expect, lookup, given=given):
            return None
        verdict = "is false"
    except WorkError as error:
        verdict = f"could not be checked ({error})"
    shown = clipped(as_text(output), _OUTPUT_SHOWN)
    return f"expect `{clipped(expect.strip(), 200)}` {verdict}; the {what} was: {shown}"


def _as_json(value: Any) -> Any:
    try:
        return json_form(value)
    except BadValue as error:
        raise WorkError(str(error)) from None


class _Calls:
    """Makes the code's calls, each keyed by its tool, its arguments and how often it has come before."""

    def __init__(self, scope: Scope, kit: Kit, tools: Collection[str], retries: int | None) -> None:
        self._scope, self._toolbox, self._tools, self._retries = scope, kit.toolbox, tools, retries
        most = 1 if kit.goal.schedule == "sequential" else kit.goal.limits.max_parallel
        self._slots = asyncio.Semaphore(most) if most else nullcontext()
        self._seen: Counter[str] = Counter()
        self._recorded = len(scope.past.tool_calls) if tools else 0
        self._tasks: list[asyncio.Task[Any]] = []
        self._sleeps: list[asyncio.Task[None]] = []
        self._waits: list[str] = []  # the questions that calls wait for
        self.has_failed = False  # then a call that is still queued for a slot is not made
        self.failures: list[str] = []

    def call(self, tool: str, args: dict[str, Any]) -> Awaitable[Any]:
        if not self._tools:
            raise WorkError(f"the code called {tool}, but only a step with `tools` can call any")
        if len(self._tasks) >= MAX_CODE_CALLS:
            raise WorkError(f"the code is over the limit of {MAX_CODE_CALLS:,} calls: use for_each for more")
        args = _as_json(args)
        same = digest(json.dumps([tool, args], sort_keys=True), 12)
        self._seen[same] += 1
        self._tasks.append(asyncio.create_task(self._make(f"code-{same}-{self._seen[same]}", tool, args)))
        return self._tasks[-1]

    def sleep(self, seconds: float) -> Awaitable[None]:
        is_catching_up = len(self._tasks) < self._recorded  # it has slept here before
        self._sleeps.append(asyncio.create_task(asyncio.sleep(0 if is_catching_up else seconds)))
        return self._sleeps[-1]

    async def _make(self, key: str, tool: str, args: dict[str, Any]) -> Any:
        try:
            async with self._slots:
                if self.has_failed:
                    return None
                returned = await self._toolbox.call(
                    self._scope, key, tool, args, retries=self._retries, only=self._tools
                )
        except Suspended as suspended:
            self._waits += suspended.questions
            raise
        if returned.outcome == "ok":
            return returned.value
        error = f"{tool}: {returned.error or returned.outcome}"
        if returned.unknown:
            raise WorkError(error)
        self.failures.append(error)
        raise CallFailed(error)

    async def settle(self) -> list[str]:
        """Let the calls in flight end, so that none has an unknown outcome. Returns the open questions."""
        if self._tasks:
            await asyncio.wait(self._tasks)
        return list(dict.fromkeys(self._waits))

    async def cancel(self) -> None:
        if tasks := [*self._tasks, *self._sleeps]:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
