"""Prompts the user at the terminal for a decision, while the run's other branches go on."""

from __future__ import annotations

import asyncio
import os
import shlex
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from typing import Any

from goalgraph import events as ev
from goalgraph.cli.display.output import echo_err, json_text
from goalgraph.cli.display.progress import Display
from goalgraph.cli.process import streams
from goalgraph.errors import InputError
from goalgraph.plan.loading import parse_data
from goalgraph.plan.text import decode_text
from goalgraph.views.formatting import one_line, printable
from goalgraph.views.terminal import indented, paint, proposal_lines

_CHOICES = {
    "approval": ("Allow it?", ["yes", "no", "edit", "later"]),
    "review": ("Go on with it?", ["yes", "no", "edit", "comment", "later"]),
    "unknown_outcome": ("What now?", ["retry", "skip", "later"]),
}


class TerminalPrompter:
    def __init__(self, display: Display) -> None:
        self._display = display
        self._lock = asyncio.Lock()  # the runs of a batch share one terminal

    async def ask(self, asked: ev.Asked) -> ev.Answered | None:
        """The engine's `on_question`. None leaves the question open, for a later `approve` or `answer`."""
        async with self._lock:
            return await self._ask(asked)

    async def _ask(self, asked: ev.Asked) -> ev.Answered | None:
        with self._display.paused():
            echo_err(_question_text(asked), styled=True)
            try:
                decision = await _decision(asked)
            except EOFError:
                echo_err()
                return None
            except asyncio.CancelledError:
                echo_err()
                raise
        if decision is None:
            return None
        return ev.Answered(question=asked.question, **decision)


def _question_text(asked: ev.Asked) -> str:
    """Format a question in full, since an approval must cover exactly what was shown."""
    who = "The run" if asked.step is None else f"Step {one_line(asked.step)}"
    lines = ["", f"{paint(who + ' asks:', 'waiting')} {printable(asked.text)}"]
    if asked.tool:
        lines.append(f"  {paint(printable(asked.tool), 'bold')}")
        lines += [
            indented(f"{one_line(name)}: {_shown(value)}", "    ")
            for name, value in (asked.args or {}).items()
        ]
    if asked.proposal is not None:
        lines += proposal_lines(asked.proposal)
    return "\n".join(lines)


def _shown(value: Any) -> str:
    return printable(json_text(value, indent=False).rstrip())


async def _decision(asked: ev.Asked) -> dict[str, Any] | None:
    if asked.kind == "ask":
        reply = await _read_line("Your answer (or Enter to answer later): ")
        return {"decision": "answer", "value": reply} if reply else None
    question, words = _CHOICES[asked.kind]
    prompt = f"{question} {', '.join(f'[{word[0]}]{word[1:]}' for word in words)}: "
    while True:
        typed = (await _read_line(prompt)).lower()
        match next((word for word in words if typed in (word, word[0])), None):
            case "comment" if comment := await _read_line("What should the model change? "):
                return {"decision": "answer", "value": comment}
            case "yes" | "retry":
                return {"decision": "approve"}
            case "no":
                return {"decision": "reject", "reason": await _read_line("Why not? (the model is told): ")}
            case "skip":
                return {"decision": "skip"}
            case "later":
                return None
            case "edit":
                edited = await _edited(asked.args if asked.tool else asked.proposal)
                if edited is not None:
                    return {"decision": "approve", "value": edited}


async def _edited(original: Any) -> Any:
    """Let the user edit a value. Return None if it is unchanged or invalid."""
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR")
    is_prose = isinstance(original, str)
    try:
        if editor:
            text = decode_text(await _from_editor(editor, original if is_prose else json_text(original)))
        else:
            form = "text" if is_prose else "value, as JSON"
            text = await _read_line(f"The new {form}, on one line (set EDITOR to use an editor): ")
        edited = text if is_prose else parse_data(text, name="the edit")
        if isinstance(original, dict) and not isinstance(edited, dict):
            raise InputError("the edit should be a JSON object")
    except (InputError, OSError, ValueError, subprocess.CalledProcessError) as error:
        echo_err(str(error))
        return None
    if edited in (original, ""):
        echo_err("Nothing was changed.")
        return None
    return edited


async def _from_editor(editor: str, text: str) -> bytes:
    with tempfile.TemporaryDirectory(prefix="goalgraph-") as folder:
        path = Path(folder, "edit.json")
        path.write_text(text, encoding="utf-8")
        terminal = streams.real_stderr()
        command = [*shlex.split(editor, posix=os.name == "posix"), str(path)]
        await asyncio.to_thread(subprocess.run, command, stdout=terminal, stderr=terminal, check=True)
        return path.read_bytes()


async def _read_line(prompt: str) -> str:
    """Read a line, or raise EOFError. A cancelled prompt leaves no reader that would take the next reply."""
    streams.write(streams.real_stderr(), prompt)
    loop = asyncio.get_running_loop()
    ready = asyncio.Event()
    if sys.platform == "win32":
        typed: list[str] = []

        def read() -> None:
            typed.append(sys.stdin.readline())
            loop.call_soon_threadsafe(ready.set)

        threading.Thread(target=read, daemon=True).start()
        await ready.wait()
        line = typed[0]
    else:
        loop.add_reader(sys.stdin.fileno(), ready.set)
        try:
            await ready.wait()
        finally:
            loop.remove_reader(sys.stdin.fileno())
        line = os.read(sys.stdin.fileno(), 2**16).decode(sys.stdin.encoding, "replace")
    if not line:
        raise EOFError
    return line.strip()
