"""The child process of an isolated call.

It reads a ChildRequest, sends None when it is ready (or a failed TryResult), and waits for "go".
It then sends progress reports, remarks and state writes, and last a TryResult.
"""

from __future__ import annotations

import asyncio
import inspect
import math
import os
import pickle
import signal
import sys
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from goalgraph.errors import RunStopped
from goalgraph.tools.define.context import Context
from goalgraph.tools.define.importing import import_as
from goalgraph.tools.define.search_path import put_on_path, wanted_modules
from goalgraph.tools.define.tool import Tool, ToolError, as_tool
from goalgraph.tools.define.values import json_form
from goalgraph.tools.execute.results import TryResult, classify_error


@dataclass
class ChildRequest:
    """What the parent sends: the tool to load, and the call to make."""

    args: dict[str, Any]
    timeout: float | None
    tool_folders: list[str]
    wanted_modules: set[str]
    address: tuple[str, str, str] | None = None  # the tool's module, its file, and its name there
    function: bytes = b""  # pickled, where it has no address
    context: dict[str, Any] = field(default_factory=dict)
    state: dict[str, Any] = field(default_factory=dict)
    deps: bytes | None = None


class _Parent:
    """The child's end of the exchange."""

    def __init__(self) -> None:
        # The tool gets stderr for its stdout, and nothing for its stdin.
        self._output = os.fdopen(os.dup(1), "wb")
        os.dup2(2, 1)
        self._input, sys.stdin = sys.stdin, open(os.devnull)  # noqa: SIM115
        self.request: ChildRequest = pickle.load(self._input.buffer)
        self._channel = os.fdopen(os.dup(0), "rb")
        os.dup2(sys.stdin.fileno(), 0)
        self.replies: SimpleQueue[Any] = SimpleQueue()
        self.lock = threading.RLock()
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        with suppress(Exception):
            while True:
                self.replies.put(pickle.load(self._channel))
        if hasattr(os, "killpg"):  # the parent has died
            os.killpg(0, signal.SIGKILL)
        os._exit(1)

    def send(self, message: Any) -> None:
        with self.lock:
            pickle.dump(message, self._output)
            self._output.flush()


class _RemoteContext(Context):
    def __init__(self, parent: _Parent) -> None:
        super().__init__()
        vars(self).update(parent.request.context)
        self._parent, self._values = parent, parent.request.state

    @property
    def deps(self) -> Any:
        if self._parent.request.deps is None:
            raise ToolError("this run's deps can't be pickled, so an isolated tool can't have them")
        if self._deps is None:
            self._deps = pickle.loads(self._parent.request.deps)
        return self._deps

    def progress(self, text: str = "", fraction: float | None = None) -> None:
        self._parent.send(("progress", str(text), None if fraction is None else float(fraction)))

    def remark(self, text: str, *, warn: bool = False) -> None:
        self._parent.send(("remark", str(text), bool(warn)))

    def _change_state(self, key: str, change: Callable[[], Any]) -> Any:
        with self._parent.lock:
            while True:
                self._parent.send(("state", key, self._values.get(key), json_form(change())))
                written, self._values[key] = self._parent.replies.get()
                if written:
                    return self._values[key]


def _find_tool(request: ChildRequest) -> Tool:
    wanted_modules.update(request.wanted_modules)
    for folder in request.tool_folders:
        put_on_path(Path(folder))
    if request.address is None:
        return as_tool(pickle.loads(request.function))
    module, file, name = request.address
    return as_tool(getattr(import_as(module, Path(file)), name))


async def _finished(work: Any) -> Any:
    return [item async for item in work] if isinstance(work, AsyncIterator) else await work


def _call(tool: Tool, parent: _Parent) -> TryResult | RunStopped:
    try:
        values = tool.arguments.bind(parent.request.args)
        value = tool.arguments.invoke(tool.function, values, _RemoteContext(parent))
        if inspect.isawaitable(value) or isinstance(value, AsyncIterator):
            value = asyncio.run(_finished(value))
        return TryResult("ok", json_form(value))
    except RunStopped as stop:
        return stop
    except BaseException as error:
        return classify_error(error, tool.function)


def main() -> None:
    parent = _Parent()
    try:
        tool = _find_tool(parent.request)
    except BaseException as error:
        parent.send(TryResult("error", error=f"the tool could not be loaded in its process: {error}"))
    else:
        parent.send(None)
        parent.replies.get()
        if parent.request.timeout and hasattr(signal, "alarm"):
            # The alarm ends this process if the parent dies while C code blocks the listener thread.
            signal.alarm(min(math.ceil(parent.request.timeout * 2) + 10, 2**30))
        result = _call(tool, parent)
        with suppress(Exception):
            sys.stdout.flush()
        parent.send(result)
    threading.Event().wait()  # stay alive, so that the parent can find and end the whole process tree
