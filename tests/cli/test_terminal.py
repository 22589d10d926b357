"""The command in a pseudo-terminal: live progress and prompts."""

import os
import signal
import sys
import threading
from contextlib import suppress

import pytest

from tests.support.cli import finish, goalgraph, spawn, write_goal
from tests.support.model_server import ModelServer, delta, events

pty = pytest.importorskip("pty", reason="there are no pseudo-terminals here")

TOOLS = """
import os, time
from goalgraph import Context, tool

@tool(permission="dangerous")
def send(to: str) -> str:
    return f"sent to {to}"

@tool
def slow(context: Context) -> str:
    print("\\x1b]0;printed\\x07")
    context.progress("half way \\x1b]0;progress\\x07", 0.5)
    while not os.path.exists("go"):
        time.sleep(0.01)
    return "\\x1b]0;returned\\x07"
"""


class Terminal:
    def __init__(self, *arguments, env=None):
        self._end, other = pty.openpty()
        self.seen, self._read_to = "", 0
        env = {"TERM": "xterm", "EDITOR": "", "VISUAL": "", "PYTHONUTF8": "1", **(env or {})}
        self.process = spawn(*arguments, env=env, stdin=other, stderr=other)
        os.close(other)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self._end)

    def expect(self, text, then_type=None):
        while text not in self.seen[self._read_to :]:
            data = b""
            with suppress(OSError):  # Linux's way to say that the other end has closed
                data = os.read(self._end, 4096)
            assert data, self.seen
            self.seen += data.decode(errors="replace")
        self._read_to = self.seen.index(text, self._read_to) + len(text)
        if then_type is not None:
            os.write(self._end, then_type.encode() + b"\n")


@pytest.mark.slow
def test_progress_is_live_the_answer_streams_and_no_escape_code_gets_through(tmp_path):
    seen_so_far = threading.Event()

    def answer():
        yield delta(role="assistant", content="The first half \x1b]0;model\x07")
        seen_so_far.wait(100)
        yield from (delta(content=" and the rest."), delta("stop"), "[DONE]")

    path = write_goal(tmp_path, source=TOOLS, plan=[{"id": "a", "tool": "slow"}])
    with (
        ModelServer(synthesizer=events(answer())) as server,
        Terminal("run", path, env=server.env) as terminal,
    ):
        terminal.expect("50%")
        (tmp_path / "go").touch()
        terminal.expect("The first half")
        seen_so_far.set()
        terminal.expect("Next:")
        assert finish(terminal.process).stdout == "The first half \\x1b]0;model\\x07 and the rest.\n"
    assert "\x1b]" not in terminal.seen and "\\x1b]0;printed" in terminal.seen
    assert terminal.seen.rindex("\x1b[?25h") > terminal.seen.rindex("\x1b[?25l")  # the cursor is back


def test_a_person_is_asked_at_once(tmp_path):
    editor = tmp_path / "editor.py"
    editor.write_text('import sys, pathlib\npathlib.Path(sys.argv[1]).write_text(\'{"to": "bea"}\')')
    steps = [
        {"id": "who", "ask": "Who gets it?"},
        {"id": "yes", "tool": "send", "args": {"to": "{{who}}"}},
        {"id": "edit", "tool": "send", "args": {"to": "bob"}, "depends_on": "yes"},
        {"id": "no", "tool": "send", "args": {"to": "cy"}, "depends_on": "edit", "optional": True},
        {"id": "later", "tool": "send", "args": {"to": "di"}, "depends_on": "no"},
    ]
    path = write_goal(tmp_path, *steps, source=TOOLS)
    with Terminal("run", path, "--json", env={"EDITOR": f"'{sys.executable}' '{editor}'"}) as terminal:
        terminal.expect("Who gets it?", "ann")
        terminal.expect('to: "ann"', "")  # Enter alone approves nothing
        terminal.expect("[l]ater: ")
        terminal.expect("[l]ater: ", "y")
        terminal.expect('to: "bob"', "e")
        terminal.expect('to: "cy"', "no")
        terminal.expect("Why not?", "she is away")
        terminal.expect('to: "di"', "l")
        terminal.expect("goalgraph approve")
        ran = finish(terminal.process)
    assert ran.code == 3
    assert [step["output"] for step in ran.json["steps"]] == ["ann", "sent to ann", "sent to bea", None, None]
    assert "she is away" in ran.steps["no"]["error"]


@pytest.mark.slow
def test_ctrl_c_at_a_prompt_leaves_the_question_open(tmp_path):
    path = write_goal(tmp_path, {"id": "a", "tool": "send", "args": {"to": "ann"}}, source=TOOLS)
    with Terminal("run", path) as terminal:
        terminal.expect("[l]ater: ")
        terminal.process.send_signal(signal.SIGINT)
        terminal.expect("goalgraph approve")
        assert finish(terminal.process).code == 130
    assert goalgraph("approve", "last").stdout == "sent to ann\n"
