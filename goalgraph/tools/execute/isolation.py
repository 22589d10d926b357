"""Runs a call in a process of its own, which is killed with its children however the call ends.

The two sides exchange pickled messages over the child's stdin and stdout; see isolated_child.py.
"""

from __future__ import annotations

import os
import pickle
import signal
import subprocess
import sys
from contextlib import suppress
from typing import Any

import cloudpickle

from goalgraph.errors import RunStopped
from goalgraph.threads import Job, in_thread
from goalgraph.tools.define.arguments import innermost
from goalgraph.tools.define.search_path import tool_folders, wanted_modules
from goalgraph.tools.define.tool import Tool
from goalgraph.tools.execute.context import CallContext
from goalgraph.tools.execute.isolated_child import ChildRequest
from goalgraph.tools.execute.processes import end_tree, signal_group
from goalgraph.tools.execute.results import TryResult
from goalgraph.tools.execute.timeouts import interrupted, shielded_cleanup, wait_until_done

_START_SECONDS = 60  # starting Python and importing the tool's file do not count towards the timeout
_PROGRAM = (
    "import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer); "
    "from goalgraph.tools.execute.isolated_child import main; main()"
)


class _StaleWrite(Exception):
    """The state's value has changed since the child read it."""


async def run_isolated(
    tool: Tool, args: dict[str, Any], context: CallContext, timeout: float | None
) -> TryResult:
    try:
        request = _request(tool, args, context, timeout)
        # -P: files in the current folder must not shadow the standard library.
        process = subprocess.Popen(
            [sys.executable, "-P", "-c", _PROGRAM],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
    except Exception as error:
        return TryResult("error", error=f"the tool can't be moved to a process of its own: {error}")
    child = _Child(process, context)
    job = Job(lambda: child.start(request))
    cancel = await wait_until_done(job.done, _START_SECONDS)
    result: TryResult | None = job.value
    if cancel or not job.finished:
        result = interrupted(_START_SECONDS, cancel)
        result.outcome_unknown = False
    elif result is None:
        job = Job(child.run)
        cancel = await wait_until_done(job.done, timeout)
        result = job.value or interrupted(timeout, cancel)
        result.cancel = cancel
    context.ended = True
    await shielded_cleanup(result, in_thread(child.end))
    if isinstance(job.error, RunStopped):
        raise job.error
    return result


def _request(tool: Tool, args: dict[str, Any], context: CallContext, timeout: float | None) -> ChildRequest:
    function = tool.function
    module = sys.modules.get(getattr(innermost(function), "__module__", ""))
    name = getattr(function, "__name__", "")
    found = getattr(module, name, None)
    file = getattr(module, "__file__", None)
    request = ChildRequest(args, timeout, list(tool_folders), set(wanted_modules))
    if module and file and module.__name__ != "__main__" and function is getattr(found, "function", found):
        request.address = (module.__name__, file, name)
    else:
        request.function = cloudpickle.dumps(function)
    if tool.arguments.takes_context:
        request.state = dict(context.state)
        names = ("run_id", "step", "workspace", "idempotency_key")
        request.context = {name: getattr(context, name) for name in names}
        with suppress(Exception):  # if deps can't be pickled, reading them raises in the child
            request.deps = cloudpickle.dumps(context.deps)
    return request


class _Child:
    """The parent's end of the exchange. Its methods block, and run in a thread."""

    def __init__(self, process: subprocess.Popen[bytes], context: CallContext) -> None:
        assert process.stdin and process.stdout
        self._process, self._context = process, context
        self._input, self._output = process.stdin, process.stdout

    def start(self, request: ChildRequest) -> TryResult | None:
        """Send the request. Returns None once the child is ready, or else the failure."""
        try:
            self._send([os.path.abspath(entry) for entry in sys.path if entry not in tool_folders])
            self._send(request)
            failure: TryResult | None = pickle.load(self._output)
        except Exception:
            return TryResult("error", error=f"the tool's process {self._exit_text()} before the call began")
        return failure

    def run(self) -> TryResult:
        try:
            self._send("go")
            while not isinstance(message := pickle.load(self._output), TryResult | RunStopped):
                kind, *details = message
                if kind == "progress":
                    self._context.progress(*details)
                elif kind == "remark":
                    self._context.remark(details[0], warn=details[1])
                else:
                    self._send(self._write_state(*details))
        except Exception:
            return TryResult("error", error=f"the tool's process {self._exit_text()}", outcome_unknown=True)
        if isinstance(message, RunStopped):
            raise message
        return message

    def _write_state(self, key: str, expected: Any, value: Any) -> tuple[bool, Any]:
        def unless_changed(present: Any) -> Any:
            if present != expected:
                raise _StaleWrite(present)
            return value

        try:
            return True, self._context.state.change(key, unless_changed)
        except _StaleWrite as changed:
            return False, changed.args[0]

    def _send(self, message: Any) -> None:
        pickle.dump(message, self._input)
        self._input.flush()

    def _exit_text(self) -> str:
        try:
            code = self._process.wait(1)
        except subprocess.TimeoutExpired:
            return "broke off"
        return f"exited with status {code}" if code >= 0 else f"was killed ({signal.strsignal(-code)})"

    def end(self) -> None:
        if self._process.poll() is None:
            end_tree(self._process.pid)
        signal_group(self._process.pid)
        self._process.wait()
        with suppress(OSError):
            self._input.close()
        self._output.close()
