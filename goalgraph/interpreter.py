"""Runs a plan's code in Monty, a Python interpreter that has no files, network or environment.

The code gives the same result every time: its clock stands still, chance is seeded, and the results of its
calls are handed over in the order in which it made them, whichever ends first. So it can be run again from
the top after a wait or a crash, and will ask for the same calls.
"""

from __future__ import annotations

import asyncio
import atexit
import sys
import time
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, cast

from goalgraph.errors import WorkError
from goalgraph.plan.bounds import MAX_CODE_BYTES
from goalgraph.threads import in_thread
from goalgraph.wording import clipped

if TYPE_CHECKING:
    import pydantic_monty as monty

    from goalgraph.plan.code import Code

_Paused = TypeVar("_Paused", "monty.AsyncFunctionSnapshot", "monty.AsyncFutureSnapshot")

_MOST_PROCESSES = 32
_SHORT_WAIT = 0.02  # seconds; code that waits longer is saved, and its process goes to other code
_SCRIPT = "<python-input-1>"  # Monty's name for what is run after the prelude

# `call` returns a coroutine, so a call that is never awaited is never made, and stays in `_unawaited`.
# Monty would turn a value that it can't export into its repr, which `_output` prevents.
_PRELUDE = """
_unawaited = []
def call(*args, **kwargs):
    if [type(arg) for arg in args] not in ([str], [str, dict]):
        raise TypeError('write call("tool_name", argument=value)')
    _unawaited.append(args[0])
    return _awaited(args[0], _output({**args[1], **kwargs} if args[1:] else kwargs))
async def _awaited(tool, args):
    _unawaited.remove(tool)
    return await _call_tool(tool, args)
def _first(items, *default):
    return next(iter(items), *default)
def _output(value):
    if value is None or isinstance(value, (str, int, float, bytes)):
        return value
    if isinstance(value, dict):
        return {key: _output(item) for key, item in value.items()}
    kind = type(value).__name__
    if kind in ("date", "datetime", "time", "timedelta", "Decimal"):
        return value
    if kind == "coroutine":
        raise TypeError("a call is not awaited: write `await call(...)`")
    try:
        items = list(value)
    except TypeError:
        raise TypeError(f"a value of the type {kind} is not data, so it can't leave the code")
    return [_output(item) for item in items]
"""

# In a replacement, Monty drops `\1` together with the letters after it, and leaves `\n` as it is written.
# Its `%Y` takes a year of two digits, so "03/04/24" would be in the year 24.
_CORRECTIONS = r"""
import re as _re
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "f": "\f", "v": "\v", "a": "\a", "b": "\b", "\\": "\\"}
def _replacement_parts(template):
    parts = []
    for part in _re.findall(r"(?s)\\g<\w+>|\\0[0-7]{0,2}|\\[0-7]{3}|\\[0-9]{1,2}|\\.?|[^\\]+", template):
        name = part[1:]
        if part[0] != "\\":
            parts.append(part)
        elif name.startswith("g<"):
            parts.append([int(name[2:-1]) if name[2:-1].isdigit() else name[2:-1]])
        elif name.isdigit():
            parts.append(chr(int(name, 8)) if name[0] == "0" or len(name) == 3 else [int(name)])
        elif name not in _ESCAPES and (not name or (name.isascii() and name.isalpha())):
            raise ValueError(f"bad escape {part} in the replacement")
        else:
            parts.append(_ESCAPES.get(name, part))
    return parts
class _Pattern:
    def __init__(self, pattern):
        self.pattern = pattern
    def subn(self, repl, string, count=0):
        parts = _replacement_parts(repl) if isinstance(repl, str) else None
        pieces, position, made = [], 0, 0
        for match in self.pattern.finditer(string):
            if count and made >= count:
                break
            pieces.append(string[position:match.start()])
            if parts is None:
                pieces.append(repl(match) or "")
            else:
                pieces += [part if isinstance(part, str) else match.group(part[0]) or "" for part in parts]
            position, made = match.end(), made + 1
        return "".join(pieces) + string[position:], made
    def sub(self, repl, string, count=0):
        if isinstance(repl, str) and "\\" not in repl:
            return self.pattern.sub(repl, string, count)
        return self.subn(repl, string, count)[0]
class _Re:
    def subn(self, pattern, repl, string, count=0, flags=0):
        return _Pattern(_re.compile(pattern, flags)).subn(repl, string, count)
    def sub(self, pattern, repl, string, count=0, flags=0):
        return _Pattern(_re.compile(pattern, flags)).sub(repl, string, count)
class _Dates:
    def __init__(self, kind):
        self.kind = kind
    def strptime(self, text, format):
        value = self.kind.strptime(text, format)
        if "%Y" in format and f"{value.year:04d}" not in text:
            raise ValueError(f"time data {text!r} does not match format {format!r}")
        return value
def _corrected(value):
    kind = type(value).__name__.split(".")[-1]
    if kind == "module":
        return _Re() if hasattr(value, "sub") else value
    if kind == "Pattern":
        return _Pattern(value)
    return _Dates(value) if kind == "type" and value.__name__.endswith("datetime") else value
"""


class CallFailed(Exception):
    """A tool's failure, which the code gets as an exception that it may catch."""


class Host(Protocol):
    """What the code can ask for. Any exception but CallFailed ends the code, and can't be caught in it."""

    def call(self, tool: str, args: dict[str, Any]) -> Awaitable[Any]: ...

    def sleep(self, seconds: float) -> Awaitable[None]: ...


@dataclass(frozen=True)
class Conditions:
    """All that the code's result may depend on, apart from its values and its calls."""

    now: datetime
    seed: str
    seconds: float | None  # for computing; waits don't count


class Interpreter:
    """A pool of Monty processes. Nothing is imported or started until the first code runs."""

    def __init__(self) -> None:
        self._pool: monty.AsyncMonty | None = None
        self._opening = asyncio.Lock()

    async def close(self) -> None:
        pool, self._pool = self._pool, None
        if pool is not None:
            await pool.__aexit__(None, None, None)

    async def run(
        self,
        code: Code,
        values: dict[str, Any],
        conditions: Conditions,
        host: Host,
        on_print: Callable[[str], None] = lambda _: None,
    ) -> Any:
        """The value of the code's last expression. Raises WorkError, with the line, if the code raises."""
        pool = self._pool or await self._open()
        import pydantic_monty as monty

        try:
            return await _Execution(pool, conditions, host, on_print).run(code, values)
        except (monty.MontyRuntimeError, monty.MontySyntaxError) as error:
            raise WorkError(_described(error, code, conditions)) from None
        except monty.MontyCrashedError as error:
            raise WorkError(
                _too_slow(conditions) if error.timed_out else f"the code crashed: {error}"
            ) from None

    async def _open(self) -> monty.AsyncMonty:
        async with self._opening:
            if self._pool is None:
                try:
                    module = await in_thread(import_module, "pydantic_monty")
                except ImportError:
                    raise WorkError("code needs pydantic-monty, which is not installed here") from None
                _guard_exit()
                pool = module.AsyncMonty(min_processes=0, max_processes=_MOST_PROCESSES)
                self._pool = await pool.__aenter__()
            return self._pool


@cache
def _guard_exit() -> None:
    atexit.register(_wait_for_callbacks)


def _wait_for_callbacks() -> None:
    """Let Monty's threads leave Python before it shuts down, or the process aborts.

    Such a thread hands each result to the event loop, and may still be in that call when the program ends.
    """
    for _ in range(1000):
        for frame in sys._current_frames().values():
            while frame.f_back:
                frame = frame.f_back
            if frame.f_code.co_name == "call_soon_threadsafe":
                break
        else:
            return
        time.sleep(0.001)


class _Execution:
    """One run of one piece of code."""

    def __init__(
        self, pool: monty.AsyncMonty, conditions: Conditions, host: Host, on_print: Callable[[str], None]
    ) -> None:
        self._pool, self._conditions, self._host = pool, conditions, host
        self._print = lambda _, text: on_print(text)
        self._process = AsyncExitStack()
        self._pending: deque[tuple[int, str, asyncio.Future[Any]]] = deque()  # in the order of asking

    async def run(self, code: Code, values: dict[str, Any]) -> Any:
        import pydantic_monty as monty

        from goalgraph.plan.code import PROVIDED

        source, variables = code.runnable(values)
        async with self._process:
            await self._take_process()
            prelude = _PRELUDE + _CORRECTIONS if code.needs_corrections else _PRELUDE
            await self._session.feed_run(prelude + "\n".join(PROVIDED[name] for name in code.provided))
            inputs = {"steps": values, **{name: values[name] for name in variables}}
            state = await self._session.feed_start(source, inputs=inputs, print_callback=self._print)
            while not isinstance(state, monty.MontyComplete):
                if isinstance(state, monty.AsyncFutureSnapshot):
                    state = await self._hand_over_oldest(state)
                elif isinstance(state, monty.AsyncFunctionSnapshot):
                    state = await self._serve(state)
                else:
                    state = await state.resume()  # an unknown name, which raises NameError
            unawaited = await self._session.feed_run("_unawaited") if code.calls_tools else []
        if forgotten := [*unawaited, *(tool for _, tool, _ in self._pending if tool)]:
            raise WorkError(f"the code ended without awaiting its call of {forgotten[0]}")
        return state.output

    async def _take_process(self) -> None:
        conditions = self._conditions
        self._session = await self._process.enter_async_context(
            self._pool.checkout(
                limits={
                    "max_memory": MAX_CODE_BYTES,
                    "max_feed_duration_secs": conditions.seconds,
                    "max_suspensions": 10**6,  # the host limits the calls, with a clearer message
                },
                os_policy={
                    "datetime": conditions.now,
                    "random_start": {"seed": conditions.seed},
                    "sleep": "call_host",
                },
            )
        )

    async def _serve(self, asked: monty.AsyncFunctionSnapshot) -> monty.AsyncSnapshot:
        name = str(asked.function_name)
        if name == "time.sleep":
            asked = await self._after(asyncio.ensure_future(self._host.sleep(*asked.args)), asked)
            return await asked.resume({"return_value": None})
        if name == "asyncio.sleep":
            tool, work = "", self._host.sleep(asked.args[0])
        elif name == "_call_tool":
            tool, work = asked.args[0], self._host.call(*asked.args)
        elif asked.is_os_function:
            return await asked.resume_not_handled()
        else:
            return await asked.resume({"exception": NameError(f"name {name!r} is not defined")})
        self._pending.append((asked.call_id, tool, asyncio.ensure_future(work)))
        return await asked.resume({"future": ...})

    async def _hand_over_oldest(self, state: monty.AsyncFutureSnapshot) -> monty.AsyncSnapshot:
        call_id, _, future = self._pending.popleft()
        state = await self._after(future, state)
        if isinstance(error := future.exception(), CallFailed):
            return await state.resume({call_id: {"exception": RuntimeError(str(error))}})
        return await state.resume({call_id: {"return_value": future.result()}})

    async def _after(self, future: asyncio.Future[Any], state: _Paused) -> _Paused:
        """The paused code, once the future is done. Code that waits long holds no process meanwhile."""
        if future.done() or (await asyncio.wait([future], timeout=_SHORT_WAIT))[0]:
            return state
        saved = state.dump()
        await self._process.aclose()
        await asyncio.wait([future])
        await self._take_process()
        return cast(_Paused, await self._session.load_snapshot(saved, print_callback=self._print))


def _described(error: Any, code: Code, conditions: Conditions) -> str:
    text = error.display("type-msg")
    if text.startswith("TimeoutError: feed time limit"):
        return _too_slow(conditions)
    if text.startswith("MemoryError: memory limit"):
        text = f"MemoryError: it is over the limit of {MAX_CODE_BYTES >> 20} MiB"
    frames = [frame for frame in error.traceback() if frame.filename == _SCRIPT]
    if not frames:
        return f"the code raised {clipped(text, 2000)}"
    line = code.source.split("\n")[frames[-1].line - 1].strip()
    return f"the code raised {clipped(text, 2000)}, in line {frames[-1].line}: {clipped(line, 200)}"


def _too_slow(conditions: Conditions) -> str:
    return f"the code timed out: it computed for longer than the tool_timeout of {conditions.seconds:g} s"
