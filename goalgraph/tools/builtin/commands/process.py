"""Run a program with limits on its memory and output, and leave none of its processes behind."""

from __future__ import annotations

import asyncio
import os
import shutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import anyio
import psutil

from goalgraph.plan.bounds import MAX_OUTPUT_BYTES
from goalgraph.plan.text import decode_text
from goalgraph.threads import in_thread
from goalgraph.tools.define.tool import ToolError
from goalgraph.tools.execute.processes import process_tree, signal_group

_MAX_PROCESSES = 256
_WATCH_SECONDS = 0.2
_REAP_SECONDS = 0.5


class ProcessResult(NamedTuple):
    status: int
    stdout: str
    stderr: str
    left_out: int = 0  # bytes of stdout


class _Capture:
    """Keeps the start and the end of a stream. The end matters because an error usually comes last."""

    def __init__(self, limit: int) -> None:
        self.half = (limit + 1) // 2
        self.head, self.tail, self.total = bytearray(), bytearray(), 0

    def add(self, data: bytes) -> None:
        self.total += len(data)
        room = self.half - len(self.head)
        self.head += data[:room]
        self.tail += data[room:]
        del self.tail[: -self.half]

    @property
    def lost(self) -> int:
        return self.total - len(self.head) - len(self.tail)

    def text(self) -> str:
        if not self.lost:
            return decode_text(bytes(self.head + self.tail))
        head, tail = (part.decode(errors="replace") for part in (self.head, self.tail))
        return f"{head}\n[… {self.lost:,} bytes of output left out …]\n{tail}"


class _Child(asyncio.SubprocessProtocol):
    """A running program.

    It is a protocol because asyncio's `Process.wait` also waits for the pipes to close, which a background
    job can delay.
    """

    transport: asyncio.SubprocessTransport

    def __init__(self, max_output: int) -> None:
        self.streams = {1: _Capture(max_output), 2: _Capture(max_output)}
        self.exited, self.closed = asyncio.Event(), asyncio.Event()
        self.stop_reason: str | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = transport  # type: ignore[assignment]

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self.streams[fd].add(data)
        if self.streams[fd].total > MAX_OUTPUT_BYTES:
            self.stop(f"it wrote more than the limit of {MAX_OUTPUT_BYTES >> 20} MiB of output")

    def process_exited(self) -> None:
        signal_group(self.transport.get_pid())
        self.exited.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set()

    def result(self) -> ProcessResult:
        stdout, stderr = self.streams[1], self.streams[2]
        return ProcessResult(self.transport.get_returncode() or 0, stdout.text(), stderr.text(), stdout.lost)

    def tree(self) -> list[psutil.Process]:
        return process_tree(self.transport.get_pid()) if self.transport.get_returncode() is None else []

    def stop(self, reason: str) -> None:
        if self.stop_reason is None and not self.exited.is_set():
            self.stop_reason = reason
            for member in self.tree():
                with suppress(psutil.Error):
                    member.kill()

    def exceeded_limit(self, memory: int, scratch: Sequence[str]) -> str | None:
        """The limit that the process tree has passed, if any. The system limits only single processes."""
        tree, used = self.tree(), 0
        if len(tree) > _MAX_PROCESSES:
            return f"it started more than {_MAX_PROCESSES} processes"
        for member in tree:
            with suppress(psutil.Error):
                used += member.memory_info().rss
        for folder in scratch:
            if _private_bytes(tree, folder) > memory:
                return f"it put more than {memory >> 20:,} MiB into {folder}"
        return f"it used more than its {memory >> 20:,} MiB of memory" if used > memory else None


def _private_bytes(tree: Sequence[psutil.Process], folder: str) -> int:
    """The bytes in the file system that the sandbox of these processes has mounted on a folder."""
    for member in tree:
        with suppress(OSError):
            root = f"/proc/{member.pid}/root"
            # The first process stays outside, and the workspace may be mounted over the folder.
            if not os.path.samefile(root, "/") and not os.path.samefile(root + folder, folder):
                return shutil.disk_usage(root + folder).used
    return 0


async def run_capped(
    command: Sequence[str],
    stdin: bytes,
    *,
    folder: Path,
    env: Mapping[str, str],
    memory: int,
    max_output: int,
    scratch: Sequence[str] = (),
    on_cancel: Callable[[ProcessResult], None] | None = None,
) -> ProcessResult:
    """Run a program to its end. Raises ToolError if it can't start or passes a limit.

    Each of the sandbox's `scratch` folders may hold `memory` bytes.
    """
    child = _Child(max_output)
    try:
        transport, _ = await asyncio.get_running_loop().subprocess_exec(
            lambda: child, *command, cwd=folder, env=env, start_new_session=True
        )
    except OSError as error:
        raise ToolError(f"can't start {command[0]}: {error.strerror or error}") from None
    try:
        pipe: asyncio.WriteTransport = transport.get_pipe_transport(0)  # type: ignore[assignment]
        pipe.write(stdin)
        pipe.close()
        while not await _wait_for(child.exited, _WATCH_SECONDS):
            if reason := await in_thread(child.exceeded_limit, memory, scratch):
                child.stop(reason)
        await _wait_for(child.closed, 5)  # outside the sandbox, a daemon may hold the pipes open for good
    except asyncio.CancelledError:
        if on_cancel:
            on_cancel(child.result())
        raise
    finally:
        child.stop("it was cancelled")
        with anyio.CancelScope(shield=True):
            await _wait_for(child.exited, _REAP_SECONDS)
        transport.close()
    if child.stop_reason:
        raise ToolError(f"the command was stopped: {child.stop_reason}")
    return child.result()


async def _wait_for(event: asyncio.Event, seconds: float) -> bool:
    with anyio.move_on_after(seconds):
        await event.wait()
    return event.is_set()
