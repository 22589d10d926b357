"""The `shell` and `python` tools.

Their permission is `sensitive` in a sandbox without the network, and `dangerous` otherwise.
"""

from __future__ import annotations

import json
import shutil
import sys
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.resources import files
from typing import TYPE_CHECKING, Any

from goalgraph.errors import InputError
from goalgraph.plan.builtin_settings import SandboxSettings
from goalgraph.plan.mcp_settings import Permission
from goalgraph.threads import in_thread
from goalgraph.tools.builtin.commands import sandbox
from goalgraph.tools.builtin.commands.process import run_capped
from goalgraph.tools.builtin.commands.python_quoting import join_code
from goalgraph.tools.builtin.commands.shell_quoting import join_command
from goalgraph.tools.builtin.protected import Watch
from goalgraph.tools.builtin.workspace import Workspace
from goalgraph.tools.define.context import Context
from goalgraph.tools.define.tool import Tool, ToolError

if TYPE_CHECKING:
    from goalgraph.plan.goal import Goal

_MAX_SHOWN = 4000  # characters of a failed command's output


class _Runner:
    def __init__(self, settings: SandboxSettings) -> None:
        self.settings = settings
        self.sandboxed = sandbox.is_used(settings)
        self.permission: Permission = "sensitive" if self.sandboxed and not settings.network else "dangerous"

    async def run(self, context: Context, program: list[str], text: str) -> str:
        """Run a program and return its output. `text` goes to its stdin, as arguments are limited in size."""
        settings = self.settings
        if sys.platform == "linux":
            # Limit the data segment: Node and Go don't start under a limit on the address space.
            limits = f"ulimit -d {settings.memory >> 10} 2>/dev/null; ulimit -c 0"
            program = ["/bin/sh", "-c", f'{limits}; exec "$@"', "sh", *program]
        async with self._confined(context) as prefix:
            result = await run_capped(
                [*prefix, *program],
                text.encode(errors="replace"),
                folder=context.workspace,
                env=sandbox.environment(settings, self.sandboxed),
                memory=settings.memory,
                max_output=settings.max_output,
                scratch=sandbox.unbounded_scratch() if self.sandboxed else (),
            )
        if result.status:
            outputs = [_tail(output) for output in (result.stdout, result.stderr) if output.strip()]
            raise ToolError("\n".join([f"exit status {result.status}", *outputs]))
        if result.stderr.strip():
            context.progress(f"stderr: {_tail(result.stderr)}")
        return result.stdout

    @asynccontextmanager
    async def _confined(self, context: Context) -> AsyncIterator[list[str]]:
        """The sandbox's command line, if any. Raises ToolError if the command went for protected files."""
        if not self.sandboxed:
            yield []
            return
        workspace = Workspace.of(context)
        watch = await in_thread(lambda: Watch(workspace.protected()))
        try:
            yield await in_thread(sandbox.prefix, workspace, self.settings, watch.read_only)
        finally:
            set_aside = watch.end()  # not in a thread, since it must also finish when the call is cancelled
        if set_aside:
            raise ToolError(
                f"the command ran, but {', '.join(set_aside[:10])} would be loaded in place of this run's "
                "goal or code, so it was renamed to end in .blocked. Choose another name"
            )


def _tail(output: str) -> str:
    output = output.rstrip()
    return output if len(output) <= _MAX_SHOWN else "…" + output[-_MAX_SHOWN:]


def make_shell(goal: Goal) -> Tool:
    runner = _Runner(goal.builtins.sandbox)
    search_path = "/usr/bin:/bin" if runner.sandboxed else None
    program = shutil.which("bash", path=search_path) or shutil.which("sh", path=search_path)
    if program is None:
        raise InputError("the tool 'shell' needs bash or sh, and neither was found")

    async def shell(context: Context, command: str) -> str:
        """Run a bash command in the workspace and give what it prints. It fails if the exit status isn't 0.

        Args:
            command: The command. Each call starts afresh.
        """
        printed = await runner.run(context, [program, "-c", 'eval "$(cat)"', "shell"], command)
        return printed.rstrip("\r\n")

    return Tool(shell, name="shell", permission=runner.permission, joiners={"command": join_command})


def make_python(goal: Goal) -> Tool:
    runner = _Runner(goal.builtins.sandbox)
    source = (
        files("goalgraph.tools.builtin.commands").joinpath("python_runner.py").read_text(encoding="utf-8")
    )

    async def python(context: Context, code: str) -> Any:
        """Run Python code in the workspace and give the value of its last expression, or what it prints.

        Args:
            code: The program. Each call starts afresh.
        """
        marker = uuid.uuid4().hex
        output = await runner.run(context, [sys.executable, "-IBX", "utf8", "-c", source, marker], code)
        if marker not in output:
            return output.rstrip("\r\n")
        try:
            before, written, after = output.split(marker)
            value = json.loads(written)
        except ValueError:
            raise ToolError(
                "the value is larger than builtins.sandbox.max_output; write it to a file"
            ) from None
        printed = (before + after).rstrip("\r\n")
        return {"value": value, "printed": printed} if printed else value

    return Tool(python, name="python", permission=runner.permission, joiners={"code": join_code})
