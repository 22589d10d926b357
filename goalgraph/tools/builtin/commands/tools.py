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
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from goalgraph.errors import InputError
from goalgraph.plan.builtin_settings import SandboxSettings
from goalgraph.plan.mcp_settings import Permission
from goalgraph.threads import in_thread
from goalgraph.tools.builtin.changes import watching
from goalgraph.tools.builtin.commands import sandbox
from goalgraph.tools.builtin.commands.output import failure_text, shortened_output
from goalgraph.tools.builtin.commands.process import ProcessResult, run_capped
from goalgraph.tools.builtin.commands.python_packages import all_packages, usual_packages
from goalgraph.tools.builtin.commands.python_quoting import join_code
from goalgraph.tools.builtin.commands.shell_quoting import join_command
from goalgraph.tools.builtin.protected import Watch
from goalgraph.tools.builtin.workspace import Workspace
from goalgraph.tools.define.context import Context
from goalgraph.tools.define.tool import Tool, ToolError
from goalgraph.tools.execute.context import in_run

if TYPE_CHECKING:
    from goalgraph.plan.goal import Goal

Seconds = Annotated[float, Field(gt=0, le=86_400)]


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

        def note_output(cut: ProcessResult) -> None:
            in_run(context).output_so_far = shortened_output(cut.stdout, cut.stderr)

        async with watching(context), self._confined(context) as prefix:
            result = await run_capped(
                [*prefix, *program],
                text.encode(errors="replace"),
                folder=context.workspace,
                env=sandbox.environment(settings, self.sandboxed),
                memory=settings.memory,
                max_output=settings.max_output,
                scratch=sandbox.unbounded_scratch() if self.sandboxed else (),
                on_cancel=note_output,
            )
        if result.status:
            raise ToolError(failure_text(result.status, result.stdout, result.stderr))
        if result.stderr.strip():
            context.remark(f"the command printed to stderr:\n{shortened_output('', result.stderr, 1900)}")
        if result.left_out:
            text = f"{result.left_out:,} bytes in the middle of a command's output were left out"
            context.remark(f"{text}, by builtins.sandbox.max_output", warn=True)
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


def make_shell(goal: Goal) -> Tool:
    runner = _Runner(goal.builtins.sandbox)
    search_path = "/usr/bin:/bin" if runner.sandboxed else None
    program = shutil.which("bash", path=search_path) or shutil.which("sh", path=search_path)
    if program is None:
        raise InputError("the tool 'shell' needs bash or sh, and neither was found")

    async def shell(context: Context, command: str, timeout: Seconds | None = None) -> str:
        """Run a bash command in the workspace and give what it prints. It fails if the exit status isn't 0.

        Args:
            command: The command. Each call starts afresh.
            timeout: Seconds to allow it, in place of the usual time for a call.
        """
        printed = await runner.run(context, [program, "-c", 'eval "$(cat)"', "shell"], command)
        return printed.rstrip("\r\n")

    made = Tool(shell, name="shell", permission=runner.permission, joiners={"command": join_command})
    made.timeout_argument, made.later_arguments = "timeout", ("timeout",)
    return made


def make_python(goal: Goal) -> Tool:
    runner = _Runner(goal.builtins.sandbox)
    # The program can't import goalgraph, so it is given the conversion of frames as text too.
    source, frames = (
        files("goalgraph.tools").joinpath(name).read_text(encoding="utf-8")
        for name in ("builtin/commands/python_runner.py", "define/pandas_data.py")
    )
    program = [sys.executable, "-IBX", "utf8", "-c", source, frames]

    async def python(context: Context, code: str) -> Any:
        """Run Python code in the workspace and give the value of its last expression, or what it prints.

        Args:
            code: The program. Each call starts afresh.
        """
        marker = uuid.uuid4().hex
        try:
            output = await runner.run(context, [*program, marker], code)
        except ToolError as error:
            if "\nModuleNotFoundError: " in str(error):
                raise ToolError(f"{error}\n{await in_thread(all_packages)}") from None
            raise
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

    made = Tool(python, name="python", permission=runner.permission, joiners={"code": join_code})
    return made.with_options(description=f"{made.description} {usual_packages()}")
