"""Finds the processes that a call has started, and ends them with their descendants."""

from __future__ import annotations

import os
import signal
import sys
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from subprocess import Popen

    import psutil

_SPAWNS = frozenset({"subprocess.Popen", "os.system", "os.fork", "os.posix_spawn"})
_GRACE_SECONDS = 0.2


class ChildProcesses:
    """The processes that one call has started."""

    __slots__ = ("_forking_threads", "_found", "_popens", "_starter")

    def __init__(self) -> None:
        _install_audit_hook()
        self._popens: list[Popen[Any]] = []
        self._forking_threads: dict[int, set[int]] = {}  # thread -> the children that it had before
        self._starter: tuple[int, set[int]] | None = None  # the same, for the latest Popen
        self._found: list[psutil.Process] = []

    def __bool__(self) -> bool:
        return bool(self._popens or self._forking_threads)

    def find(self) -> None:
        """Note the processes now. An interrupted `subprocess.run` kills its child, and so hides the rest."""
        pids = {popen.pid for popen in self._popens if popen.pid and popen.returncode is None}
        threads = list(self._forking_threads.items())
        if self._starter and not self._popens[-1].pid:  # its process may run before it learns the id
            threads.append(self._starter)
        for thread, before in threads:
            pids |= _children_of_thread(thread) - before
        self._found += (process for pid in pids for process in process_tree(pid))

    def end(self) -> None:
        self.find()
        _end(dict.fromkeys(self._found))


current_children: ContextVar[ChildProcesses | None] = ContextVar("current_children", default=None)


@cache
def _install_audit_hook() -> None:
    """Only an audit hook can tell which call started a process. It can't be removed, so it does little."""
    sys.addaudithook(_on_audit)


def _on_audit(event: str, _details: tuple[Any, ...]) -> None:
    if event not in _SPAWNS or (children := current_children.get()) is None:
        return
    if event == "subprocess.Popen":  # asyncio's subprocesses too; the event comes from a method of the Popen
        popen = sys._getframe(1).f_locals.get("self")
        if hasattr(popen, "returncode"):
            children._popens = [*(p for p in children._popens if p.returncode is None), popen]  # type: ignore[list-item]
            thread, is_own = threading.get_native_id(), threading.current_thread().daemon
            children._starter = (thread, _children_of_thread(thread)) if is_own else None
    elif threading.current_thread().daemon:  # a tool's own thread; the loop's is shared with other calls
        thread = threading.get_native_id()
        children._forking_threads.setdefault(thread, _children_of_thread(thread))


def _children_of_thread(thread: int) -> set[int]:
    """The processes that a thread has started. Only Linux reports them; elsewhere the set is empty."""
    try:
        return set(map(int, Path(f"/proc/self/task/{thread}/children").read_text().split()))
    except OSError:
        return set()


def end_tree(pid: int) -> None:
    """End a process and its descendants. It blocks for a moment, and leaves the reaping to the parent."""
    _end(process_tree(pid))


def end_descendants() -> None:
    """End all that this process has started. It is for a program that is about to exit."""
    _end(process_tree(os.getpid())[1:])


def process_tree(pid: int) -> list[psutil.Process]:
    """The process and its descendants, or nothing if it has gone."""
    import psutil

    try:
        root = psutil.Process(pid)
        return [root, *root.children(recursive=True)]
    except psutil.Error:
        return []


def is_alive(process: psutil.Process) -> bool:
    import psutil

    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def signal_group(leader: int, *, force: bool = True) -> None:
    """End a process group, where the system has them. That reaches children whose parents have gone."""
    if sys.platform != "win32":
        with suppress(OSError):
            os.killpg(leader, signal.SIGKILL if force else signal.SIGTERM)


def _end(processes: Iterable[psutil.Process]) -> None:
    import psutil

    alive = list(processes)
    for stop in (psutil.Process.terminate, psutil.Process.kill):
        for process in alive:
            with suppress(psutil.Error):
                stop(process)
        deadline = time.monotonic() + _GRACE_SECONDS
        while (alive := list(filter(is_alive, alive))) and time.monotonic() < deadline:
            time.sleep(0.005)
        # A survivor may have started more processes meanwhile.
        alive = [member for process in alive for member in process_tree(process.pid)]
