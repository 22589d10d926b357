"""Runs an async tool's code on the loop, one stretch at a time, to name it if it blocks and to drop it."""

from __future__ import annotations

import dis
from asyncio import CancelledError
from collections.abc import Awaitable, Callable, Generator
from functools import lru_cache
from inspect import CO_COROUTINE
from time import perf_counter
from types import CodeType, FrameType
from typing import Any

from goalgraph.record.log import Scope
from goalgraph.tools.context import warn_once

_TOO_LONG = 0.25
_YIELD = dis.opmap["YIELD_VALUE"]


class Unblocked(BaseException):
    """A signal handler raises this to break out of an async tool that holds the loop."""


def blocking_tool(frame: FrameType | None) -> str | None:
    """The async tool whose code is running on this stack, if any."""
    while frame is not None and frame.f_back is not None:
        if frame.f_back.f_code is Watched.__await__.__code__ and frame.f_globals is not globals():
            return str(frame.f_back.f_locals["self"].name)
        frame = frame.f_back
    return None


def never_waits(function: Callable[..., Any]) -> bool:
    """Whether it is an `async def` without an `await`, which no timeout or cancellation could reach."""
    code = getattr(function, "__code__", None)
    return isinstance(code, CodeType) and _never_waits(code)


@lru_cache(maxsize=4096)
def _never_waits(code: CodeType) -> bool:
    return bool(code.co_flags & CO_COROUTINE) and _YIELD not in code.co_code[::2]


class Watched:
    """Awaits a tool's work. Once `hopeless` is set, the next cancellation ends it, willing or not."""

    __slots__ = ("_scope", "_work", "hopeless", "name")

    def __init__(self, work: Awaitable[Any], name: str, scope: Scope) -> None:
        self._work, self.name, self._scope = work, name, scope
        self.hopeless = False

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
                if perf_counter() - began > _TOO_LONG and not self.hopeless:
                    self._warn(perf_counter() - began)
            try:
                thrown = yield awaited
            except BaseException as error:
                if isinstance(error, GeneratorExit) or (self.hopeless and isinstance(error, CancelledError)):
                    _drop(steps)
                    raise
                thrown = error

    def _warn(self, seconds: float) -> None:
        text = (
            f"the async tool {self.name} blocked the event loop for {seconds:.1f} s, which holds up every "
            "step and timeout; make it a plain `def`, or await what it waits for"
        )
        warn_once(self._scope, "blocking", self.name, text)


def _drop(steps: Generator[Any, Any, Any]) -> None:
    try:
        steps.close()
    except BaseException:
        import ctypes

        # It swallows even GeneratorExit. Collecting it would run it once more, without a loop, for ever.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(steps))
