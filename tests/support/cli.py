"""Run the real command line: in this process where that will do, else as a child process."""

import io
import json
import os
import subprocess
import sys
from contextlib import chdir, nullcontext, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from unittest import mock

from goalgraph.cli.main import dispatch

COMMAND = [sys.executable, "-m", "goalgraph"]


@dataclass
class Outcome:
    code: int
    stdout: str
    stderr: str

    def __post_init__(self):
        assert "this is a fault in goalgraph" not in self.stderr, self.stderr

    @property
    def json(self):
        return json.loads(self.stdout)

    @property
    def steps(self):
        """The steps of a --json result, by id."""
        return {step["id"]: step for step in self.json["steps"]}


def goalgraph(*arguments, stdin="", cwd=None, env=None):
    """A command in this process. Call it from a synchronous test."""
    given = io.TextIOWrapper(io.BytesIO(stdin.encode() if isinstance(stdin, str) else stdin), "utf-8")
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", "backslashreplace", write_through=True) for _ in "12")
    with (
        mock.patch.object(sys, "stdin", given),
        mock.patch.dict(os.environ, env or {}),
        chdir(cwd) if cwd else nullcontext(),
        redirect_stdout(out),
        redirect_stderr(err),
    ):
        code = dispatch([str(argument) for argument in arguments])
    return Outcome(code, out.buffer.getvalue().decode(), err.buffer.getvalue().decode())


def spawn(*arguments, cwd=None, env=None, **options):
    """A command as a child process that is still running. End it with `finish`."""
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(
        [*COMMAND, *map(str, arguments)],
        cwd=cwd,
        env={**os.environ, **(env or {})},
        encoding="utf-8",
        errors="replace",
        **{**pipes, **options},
    )


def finish(process, timeout=90):
    try:
        stdout, stderr = process.communicate(timeout=timeout)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
        raise
    return Outcome(process.returncode, stdout or "", stderr or "")


def goalgraph_process(*arguments, **options):
    """A command as a child process, run to its end."""
    return finish(spawn(*arguments, **options))


def write_goal(folder, *steps, source=None, name="goal.json", **keys):
    """A goal file. With `steps` it has a given plan and no model; `source` is the text of its tools file."""
    goal = {"goal": "A test"}
    if steps:
        goal |= {"model": "none", "plan": {"steps": list(steps)}}
    if source is not None:
        (folder / "tools.py").write_text(source, encoding="utf-8")
        goal["tools"] = ["calculator", "./tools.py"]
    path = folder / name
    path.write_text(json.dumps(goal | keys), encoding="utf-8")
    return path
