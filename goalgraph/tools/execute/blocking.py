"""Detects async tools that block the event loop, and closes those that ignore cancellation."""

from __future__ import annotations

import dis
from asyncio import CancelledError
from collections.abc import Awaitable, Callable, Generator
from functools import lru_cache
from inspect import CO_COROUTINE
from time import perf_counter
from types import CodeType, FrameType
from typing import Any

from goalgraph.record.scope import Scope
from goalgraph.tools.execute.context import warn_once

_BLOCKING_SECONDS = 0.25
_YIELD = dis.opmap["YIELD_VALUE"]


class ToolInterrupted(BaseException):
    """A signal handler raises this to break out of an async tool that holds the loop."""


def blocking_tool(frame: FrameType | None) -> str | None:
    """The async tool whose code is running on this stack, if any."""
    while frame is not None and frame.f_back is not None:
        if frame.f_back.f_code is MonitoredCoroutine.__await__.__code__ and frame.f_globals is not globals():
            return str(frame.f_back.f_locals["self"].name)
        frame = frame.f_back
    return None


def never_awaits(function: Callable[..., Any]) -> bool:
    """Whether the function is an `async def` without an `await`, so that it needs no task and no timer.

    Only the bytecode tells this before the function runs. Reading it is worth it: a step with such a tool
    takes about 100 µs of CPU time, against 160 µs with a task (a chain of 1,000 steps, CPython 3.11).
    """
    code = getattr(function, "__code__", None)
    return isinstance(code, CodeType) and _never_awaits(code)


@lru_cache(maxsize=4096)
def _never_awaits(code: CodeType) -> bool:
    return bool(code.co_flags & CO_COROUTINE) and _YIELD not in code.co_code[::2]


class MonitoredCoroutine:
    """Awaits a tool's coroutine, and warns if it runs too long between two awaits.

    Once `abandoned` is set, the next cancellation closes the coroutine instead of being thrown into it.
    """

    __slots__ = ("_scope", "_work", "abandoned", "name")

    def __init__(self, work: Awaitable[Any], name: str, scope: Scope) -> None:
        self._work, self.name, self._scope = work, name, scope
        self.abandoned = False

    def __await__(self) -> Generator[Any, None, Any]:
        steps = self._work.__await__()
        thrown: BaseException | None = None
        while True:
            began = perf_counter()
            try:
                awaited = steps.send(None) if thrown is None else steps.throw(thrown)
            except StopIteration as stop:
                return stop.value
            finally:
                if perf_counter() - began > _BLOCKING_SECONDS and not self.abandoned:
                    self._warn(perf_counter() - began)
            try:
                thrown = yield awaited
            except BaseException as error:
                if isinstance(error, GeneratorExit) or (self.abandoned and isinstance(error, CancelledError)):
                    _force_close(steps)
                    raise
                thrown = error

    def _warn(self, seconds: float) -> None:
        text = (
            f"the async tool {self.name} blocked the event loop for {seconds:.1f} s, which holds up every "
            "step and timeout; make it a plain `def`, or await what it waits for"
        )
        warn_once(self._scope, "blocking", self.name, text)


def _force_close(steps: Generator[Any, Any, Any]) -> None:
    try:
        steps.close()
    except BaseException:
        import ctypes

        # The coroutine swallows even GeneratorExit, as a retry loop with a bare `except:` does. Finalizing
        # it would resume that loop with no event loop, and the process would spin instead of exiting.
        # Only a leaked reference prevents that: with the coroutine kept in a global list instead, a
        # program that had timed such a tool out still hung at exit (CPython 3.11).
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(steps))
