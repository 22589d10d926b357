"""Runs one try of a call under its timeout: on the event loop, in a thread, or in a process.

Whatever the tool does, `run_once` returns soon after the timeout or the caller's cancellation.
"""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import AsyncIterator, Awaitable
from typing import Any

from goalgraph.plan.bounds import MAX_OUTPUT_BYTES
from goalgraph.threads import Job, in_thread, wake
from goalgraph.tools.define.arguments import FunctionArguments
from goalgraph.tools.define.tool import Tool
from goalgraph.tools.define.values import json_form, too_large
from goalgraph.tools.execute.blocking import MonitoredCoroutine, ToolInterrupted, never_awaits
from goalgraph.tools.execute.context import CallContext
from goalgraph.tools.execute.processes import ChildProcesses, current_children
from goalgraph.tools.execute.results import TryResult, classify_error
from goalgraph.tools.execute.timeouts import interrupted, shielded_cleanup, wait_until_done

_GRACE_SECONDS = 0.25  # how long the caller waits for a cancelled tool to end
_CLEANUP_SECONDS = 5  # how long the tool may then go on in the background, before it is closed
_tasks: set[asyncio.Task[None]] = set()  # the loop holds tasks only weakly


async def run_once(
    tool: Tool, values: dict[str, Any], args: dict[str, Any], context: CallContext, timeout: float | None
) -> TryResult:
    try:
        if tool.isolate:
            from goalgraph.tools.execute.isolation import run_isolated

            return await run_isolated(tool, args, context, timeout)
        if not tool.is_async:
            return await _run_in_thread(tool, values, context, timeout)
        try:
            work = _awaitable(tool.arguments.invoke(tool.function, values, context))
            if never_awaits(tool.function):
                return TryResult("ok", json_form(await MonitoredCoroutine(work, tool.name, context.scope)))
        except BaseException as error:
            return await _failed(error, tool)
        return await _run_in_task(tool, work, context, timeout)
    finally:
        context.ended = True


async def _failed(error: BaseException, tool: Tool) -> TryResult:
    if not isinstance(error, ToolInterrupted):
        return classify_error(error, tool.function)
    try:
        await asyncio.sleep(1)  # let the cancellation arrive that the blocked loop held up
    except asyncio.CancelledError as cancel:
        return interrupted(None, cancel)
    return TryResult("timeout", error="stopped because it blocked the event loop", outcome_unknown=True)


def _awaitable(work: Any) -> Awaitable[Any]:
    return work if inspect.isawaitable(work) else _collected(work)


def _is_async(value: Any) -> bool:
    return inspect.isawaitable(value) or isinstance(value, AsyncIterator)


async def _collected(work: AsyncIterator[Any]) -> list[Any]:
    items, size = [], 0
    async for item in work:
        items.append(json_form(item))
        size += len(str(items[-1])) + 1
        if size > MAX_OUTPUT_BYTES:
            raise too_large()
        await asyncio.sleep(0)  # an endless generator that never waits must still meet its timeout
    return items


def _mark_stuck(tool: Tool) -> None:
    for limiter in tool.concurrency_limiters:
        limiter.mark_stuck()


def _release_stuck(tool: Tool) -> None:
    for limiter in tool.concurrency_limiters:
        limiter.release(was_stuck=True)


async def _run_in_thread(
    tool: Tool, values: dict[str, Any], context: CallContext, timeout: float | None
) -> TryResult:
    children = ChildProcesses()

    def work() -> Any:
        current_children.set(children)
        value = tool.arguments.invoke(tool.function, values, context)
        return value if _is_async(value) else json_form(value)

    try:
        job = Job(work)
    except RuntimeError as error:
        return TryResult("error", error=f"no thread could be started for the call: {error}", wants_retry=True)
    cancel = await wait_until_done(job.done, timeout)
    if children and not job.finished:
        children.find()
    if not job.finished and job.abandon(lambda: _release_stuck(tool)):
        _mark_stuck(tool)
        context.cancelled = True
        result = interrupted(timeout, cancel)
        result.abandoned = True
        if children:
            await shielded_cleanup(result, in_thread(children.end))
        return result
    if _is_async(job.value):  # a sync wrapper or a lambda around an async function
        if not cancel:
            return await _run_in_task(tool, _awaitable(job.value), context, timeout)
        if inspect.iscoroutine(job.value):
            job.value.close()
        return interrupted(timeout, cancel)
    result = TryResult("ok", job.value) if job.error is None else classify_error(job.error, tool.function)
    result.cancel = cancel
    return result


async def _run_in_task(
    tool: Tool, work: Awaitable[Any], context: CallContext, timeout: float | None
) -> TryResult:
    """Run the tool in its own task, which keeps its timeouts and task groups apart from the caller's."""
    loop = asyncio.get_running_loop()
    done: asyncio.Future[None] = loop.create_future()
    monitored = MonitoredCoroutine(work, tool.name, context.scope)
    # An MCP call may restart its server, and that process must outlive the call.
    children = ChildProcesses() if isinstance(tool.arguments, FunctionArguments) else None
    outcomes: list[Any] = []

    async def run_tool() -> None:
        current_children.set(children)
        try:
            outcomes.append(json_form(await monitored))
        except BaseException as error:  # SystemExit, let out of a task, would stop the loop
            outcomes.append(error)
        wake(done)

    task = loop.create_task(run_tool(), name=f"tool {tool.name}")
    _tasks.add(task)
    task.add_done_callback(_tasks.discard)
    cancel = await wait_until_done(done, timeout)
    if outcomes and not (cancel and isinstance(outcomes[0], asyncio.CancelledError | ToolInterrupted)):
        failed = isinstance(outcomes[0], BaseException)
        result = await _failed(outcomes[0], tool) if failed else TryResult("ok", outcomes[0])
        result.cancel = result.cancel or cancel
        if children and result.outcome in ("cancelled", "timeout"):
            await shielded_cleanup(result, in_thread(children.end))
        return result

    context.cancelled = True
    result = interrupted(timeout, cancel)
    task.cancel()
    await shielded_cleanup(result, asyncio.wait([task], timeout=_GRACE_SECONDS))
    if not task.done():
        result.abandoned = monitored.abandoned = True
        _mark_stuck(tool)
        task.add_done_callback(lambda _: _release_stuck(tool))
        loop.call_later(_CLEANUP_SECONDS, task.cancel)
    if children:
        await shielded_cleanup(result, in_thread(children.end))
    return result
