"""One try of a call, under its timeout: on the loop, in a thread, or in a process.

Whatever the tool does, these return an Ending soon after the timeout or the caller's cancellation.
"""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import anyio

from goalgraph.plan.bounds import MAX_OUTPUT_BYTES
from goalgraph.threads import Job, in_thread, wake
from goalgraph.tools.blocking import Unblocked, Watched, never_waits
from goalgraph.tools.context import CallContext
from goalgraph.tools.definition import Tool
from goalgraph.tools.endings import Ending, ending_of
from goalgraph.tools.processes import Offspring, offspring_of_call
from goalgraph.tools.signatures import FunctionArguments
from goalgraph.tools.values import json_form, too_large

_GRACE_SECONDS = 0.25  # for a cancelled tool to end, before its caller moves on
_CLEANUP_SECONDS = 5  # for it to finish in the background, before it is dropped
_LATE_SECONDS = 0.1
_tasks: set[asyncio.Task[None]] = set()  # the loop holds tasks only weakly


async def run_once(
    tool: Tool, values: dict[str, Any], args: dict[str, Any], context: CallContext, timeout: float | None
) -> Ending:
    try:
        if tool.isolate:
            from goalgraph.tools.isolation import run_isolated

            return await run_isolated(tool, args, context, timeout)
        if not tool.is_async:
            return await _run_in_thread(tool, values, context, timeout)
        try:
            work = _awaitable(tool.arguments.invoke(tool.function, values, context))
            if never_waits(tool.function):
                return Ending("ok", json_form(await Watched(work, tool.name, context.scope)))
        except BaseException as error:
            return await _failed(error, tool)
        return await _run_in_task(tool, work, context, timeout)
    finally:
        context.ended = True


async def _failed(error: BaseException, tool: Tool) -> Ending:
    if not isinstance(error, Unblocked):
        return ending_of(error, tool.function)
    try:
        await asyncio.sleep(1)  # for the stop that could not get through
    except asyncio.CancelledError as cancel:
        return cut_short(None, cancel)
    return Ending("timeout", error="stopped because it blocked the event loop", doubtful=True)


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


async def wait_for_wake(done: asyncio.Future[None], timeout: float | None) -> asyncio.CancelledError | None:
    """Wait until `done` is woken or the time is up. Returns the caller's cancellation, if that came first."""
    loop = done.get_loop()
    timer: asyncio.TimerHandle | None = None

    def expire(due: float, may_extend: bool) -> None:
        nonlocal timer
        late = loop.time() - due
        if may_extend and late > _LATE_SECONDS:  # the loop was blocked, which is not this call's fault
            timer = loop.call_later(min(late, timeout or 0), expire, 0.0, False)
        else:
            wake(done)

    if timeout is not None:
        timer = loop.call_later(timeout, expire, loop.time() + timeout, True)
    try:
        await done
    except asyncio.CancelledError as cancel:
        return cancel
    finally:
        if timer:
            timer.cancel()
    return None


def cut_short(timeout: float | None, cancel: asyncio.CancelledError | None) -> Ending:
    if cancel:
        return Ending("cancelled", error="cancelled", doubtful=True, cancel=cancel)
    return Ending("timeout", error=f"timed out after {timeout:g} s", doubtful=True, passing=True)


async def tidy_up(ending: Ending, work: Awaitable[Any]) -> None:
    """Await a short clean-up. A cancellation that arrives meanwhile is kept for later."""
    with anyio.CancelScope(shield=True):
        try:
            await work
        except asyncio.CancelledError as cancel:
            ending.cancel = cancel


def _hold_slots(tool: Tool) -> None:
    for slots in tool.slots:
        slots.mark_stuck()


def _late_release(tool: Tool) -> Callable[[], None]:
    def release() -> None:
        for slots in tool.slots:
            slots.give_back(was_stuck=True)

    return release


async def _run_in_thread(
    tool: Tool, values: dict[str, Any], context: CallContext, timeout: float | None
) -> Ending:
    offspring = Offspring()

    def work() -> Any:
        offspring_of_call.set(offspring)
        value = tool.arguments.invoke(tool.function, values, context)
        return value if _is_async(value) else json_form(value)

    try:
        job = Job(work)
    except RuntimeError as error:
        return Ending("error", error=f"no thread could be started for the call: {error}", wants_retry=True)
    cancel = await wait_for_wake(job.done, timeout)
    if not job.finished and job.abandon(_late_release(tool)):
        _hold_slots(tool)
        context.cancelled = True
        ending = cut_short(timeout, cancel)
        ending.abandoned = True
        if offspring:
            await tidy_up(ending, in_thread(offspring.end))
        return ending
    if _is_async(job.value):  # a sync wrapper or a lambda round an async function
        if not cancel:
            return await _run_in_task(tool, _awaitable(job.value), context, timeout)
        if inspect.iscoroutine(job.value):
            job.value.close()
        return cut_short(timeout, cancel)
    ending = Ending("ok", job.value) if job.error is None else ending_of(job.error, tool.function)
    ending.cancel = cancel
    return ending


async def _run_in_task(
    tool: Tool, work: Awaitable[Any], context: CallContext, timeout: float | None
) -> Ending:
    """In a task of its own, the tool's timeouts and task groups can't be confused with the caller's."""
    loop = asyncio.get_running_loop()
    done: asyncio.Future[None] = loop.create_future()
    watched = Watched(work, tool.name, context.scope)
    # A server that an MCP call restarts is not that call's to end.
    offspring = Offspring() if isinstance(tool.arguments, FunctionArguments) else None
    result: list[Any] = []

    async def contain() -> None:
        offspring_of_call.set(offspring)
        try:
            result.append(json_form(await watched))
        except BaseException as error:  # SystemExit, let out of a task, would stop the loop
            result.append(error)
        wake(done)

    task = loop.create_task(contain(), name=f"tool {tool.name}")
    _tasks.add(task)
    task.add_done_callback(_tasks.discard)
    cancel = await wait_for_wake(done, timeout)
    if result and not (cancel and isinstance(result[0], asyncio.CancelledError | Unblocked)):
        failed = isinstance(result[0], BaseException)
        ending = await _failed(result[0], tool) if failed else Ending("ok", result[0])
        ending.cancel = ending.cancel or cancel
        if offspring and ending.outcome in ("cancelled", "timeout"):
            await tidy_up(ending, in_thread(offspring.end))
        return ending

    context.cancelled = True
    ending = cut_short(timeout, cancel)
    task.cancel()
    await tidy_up(ending, asyncio.wait([task], timeout=_GRACE_SECONDS))
    if not task.done():
        ending.abandoned = watched.hopeless = True
        _hold_slots(tool)
        task.add_done_callback(lambda _: _late_release(tool)())
        loop.call_later(_CLEANUP_SECONDS, task.cancel)
    if offspring:
        await tidy_up(ending, in_thread(offspring.end))
    return ending
