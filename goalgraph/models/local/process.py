"""Starts and stops the process that serves one model file."""

from __future__ import annotations

import asyncio
import json
import os
import re
import secrets
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import psutil

from goalgraph.errors import InputError
from goalgraph.threads import in_thread

SLOTS = 4  # requests that are decoded together
_ERROR_LINE = re.compile(r"[\d.]+ E +(.+)")


class Served(NamedTuple):
    base: str
    parameters: int
    context_tokens: int
    native_tools: bool


class LlamaProcess:
    def __init__(self, path: Path, context_tokens: int) -> None:
        self.key = secrets.token_urlsafe(24)
        self._path, self._context_tokens = path, context_tokens
        self._lock = asyncio.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._served: Served | None = None

    async def served(self) -> Served:
        """Starts the process if it is not running. Raises InputError if the model can't be loaded."""
        async with self._lock:
            if self._served is None or self._process is None or self._process.poll() is not None:
                await self.stop()
                self._served = await self._start()
            return self._served

    async def _start(self) -> Served:
        settings = {
            "path": str(self._path),
            "key": self.key,
            "slots": SLOTS,
            "context_tokens": self._context_tokens,
            "threads": _cores(),
        }
        with tempfile.TemporaryFile() as log:
            self._process = process = subprocess.Popen(
                [sys.executable, "-P", str(Path(__file__).with_name("child.py"))],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                bufsize=0,
                # Threads that spin while they wait make it many times slower on a busy machine.
                env={"OMP_WAIT_POLICY": "PASSIVE", **os.environ},
                start_new_session=True,  # Ctrl-C is for the run, which then stops this in good order
            )
            assert process.stdin and process.stdout
            process.stdin.write(json.dumps(settings).encode() + b"\n")
            answer = await in_thread(process.stdout.readline)
            if not answer:
                await in_thread(process.wait)  # its log is written by a thread that may lag
                log.seek(0)
                said = log.read().decode(errors="replace").strip()
                await self.stop()
                reasons = _ERROR_LINE.findall(said)[:3] or said.splitlines()[-1:]
                raise InputError(f"llama.cpp can't load {self._path}", reasons)
        return Served(**json.loads(answer))

    async def stop(self) -> None:
        process, self._process, self._served = self._process, None, None
        if process:
            process.kill()
            await in_thread(process.communicate)


def _cores() -> int:
    physical = psutil.cpu_count(logical=False) or os.cpu_count() or 1
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else physical
    # A virtual machine's two processors are often one core's two threads, and both are worth using.
    return min(max(physical, 2), allowed)
