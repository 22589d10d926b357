"""The model `local`: chooses its weights, and starts and stops the llama.cpp process that serves them."""

from __future__ import annotations

import asyncio
import json
import os
import re
import secrets
import subprocess
import sys
import tempfile
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from goalgraph.errors import InputError, missing_extra
from goalgraph.models.clients.dialect import Dialect
from goalgraph.models.clients.http_client import Endpoint, HttpClient
from goalgraph.models.clients.served_model import ServedModel
from goalgraph.models.local.weights import find_weights
from goalgraph.models.protocol import ModelError, Progress, Request, Traits
from goalgraph.models.providers import Rates
from goalgraph.models.route import RateLimiter, Route
from goalgraph.plan.model_settings import ModelSettings
from goalgraph.threads import in_thread, post

DEFAULT = "unsloth/Qwen3-4B-Instruct-2507-GGUF"
FALLBACK = "HuggingFaceTB/SmolLM2-360M-Instruct"

_DEFAULT_MEMORY = 5.5e9  # 2.5 GB of weights, 2.4 GB of cache for the context, and working room
_CONTEXT_TOKENS = 16_384
_COMPACT, _SMALL, _TOY = 7e9, 2e9, 1e9  # parameters
_FREE = Rates(0.0, 0.0)

SLOTS = 4  # requests that are decoded together
_ERROR_LINE = re.compile(r"[\d.]+ E +(.+)")


class _Loaded(NamedTuple):
    source: str
    process: LlamaProcess
    dialect: Dialect
    fallback_note: str  # why this is not the default model


class LocalModels:
    """The local models that are loaded. Each is loaded once, and shared by all roles and runs."""

    def __init__(self, chat: HttpClient, progress: Progress | None) -> None:
        self._chat, self._progress = chat, progress
        self._loaded: dict[tuple[str, Path | None, int], _Loaded] = {}
        self._processes: dict[tuple[Path, int], LlamaProcess] = {}
        self._limiters: dict[tuple[LlamaProcess, int], RateLimiter] = {}
        self._lock = asyncio.Lock()

    async def close(self) -> None:
        for process in self._processes.values():
            await process.stop()

    async def route(self, source: str, settings: ModelSettings, workspace: Path) -> Route:
        if not all(map(find_spec, ("xllamacpp", "gguf", "huggingface_hub"))):
            missing = missing_extra("the model `local`", "local")
            other = "To use another model, set a key such as OPENAI_API_KEY, or name one with --model."
            raise InputError(f"{missing}\n{other}")
        context = settings.context_tokens or _CONTEXT_TOKENS
        key = source, workspace if source else None, context
        async with self._lock:
            if key not in self._loaded:
                self._loaded[key] = await self._load_named_or_default(source, workspace, context)
        loaded = self._loaded[key]
        served = await loaded.process.served()
        name, small = f"local/{loaded.source}", served.parameters < _SMALL
        compact = _SMALL <= served.parameters < _COMPACT
        warning = None
        if served.parameters < _TOY:
            warning = (
                f"{name} is a very small model, only fit for a demonstration: expect wrong plans and answers."
                f"{loaded.fallback_note} For real work, choose another with --model."
            )
        elif served.parameters < _COMPACT:
            warning = f"{name} is a small model, whose answers can be wrong without any error: check them."
        max_output = 1024 if small else 4096  # a small model that has begun to repeat itself never stops
        # A slow processor is silent for minutes while it reads a long prompt, so the defaults don't apply.
        given = settings.model_dump(include={"timeout", "stall_timeout"}, exclude_unset=True)
        timeouts = given.get("timeout"), given.get("stall_timeout")
        # A model that can think does so for minutes on a processor, so it does only if it is asked to.
        thinking = {"enable_thinking": settings.reasoning_effort not in (None, "none")}
        defaults = {"temperature": 0, "max_tokens": max_output, "chat_template_kwargs": thinking}
        concurrency = min(settings.max_concurrency or SLOTS, SLOTS)

        async def send(body: dict[str, Any], request: Request) -> dict[str, Any]:
            try:
                base = (await loaded.process.served()).base
            except InputError as error:
                raise ModelError("server", str(error)) from None
            endpoint = Endpoint(base, {"Authorization": f"Bearer {loaded.process.key}"}, *timeouts)
            return await self._chat.send(endpoint, {**defaults, **body}, request.on_text)

        native_tools = (
            served.native_tools and not small if settings.native_tools is None else settings.native_tools
        )
        return Route(
            ServedModel(name, settings, send, loaded.dialect, _FREE, {}),
            Traits(native_tools, served.context_tokens, small, local=True, compact=compact),
            self._limiters.setdefault((loaded.process, concurrency), RateLimiter(concurrency)),
            _FREE,
            settings.max_tokens,
            max_output,
            warning,
            (loaded.process.key,),
        )

    async def _load_named_or_default(self, source: str, workspace: Path, context: int) -> _Loaded:
        if source:
            return await self._load(source, workspace, context)
        if (free := _free_memory()) < _DEFAULT_MEMORY:
            why = f"needs {_DEFAULT_MEMORY / 1e9:g} GB of memory and {free / 1e9:.1f} GB is free"
        else:
            try:
                return await self._load(DEFAULT, workspace, context)
            except InputError as error:
                why = f"could not be {'loaded' if error.message.startswith('llama.cpp') else 'downloaded'}"
        loaded = await self._load(FALLBACK, workspace, context)
        return loaded._replace(fallback_note=f" It stands in for {DEFAULT}, which {why}.")

    async def _load(self, source: str, workspace: Path, context: int) -> _Loaded:
        loop = asyncio.get_running_loop()

        def report(text: str, fraction: float | None) -> None:
            if self._progress:
                post(loop, self._progress, text, fraction)

        path = await in_thread(find_weights, source, workspace, report)
        process = self._processes.setdefault((path, context), LlamaProcess(path, context))
        report(f"Loading {source}", None)
        try:
            await process.served()
        finally:
            if self._progress:
                self._progress(f"Loading {source}", 1.0)
        return _Loaded(source, process, Dialect(open_schemas=True), "")


def _free_memory() -> float:
    free = float(psutil.virtual_memory().available)
    with suppress(OSError, ValueError):  # a Linux container's limit
        free = min(free, float(Path("/sys/fs/cgroup/memory.max").read_text()))
    return free


class ServerInfo(NamedTuple):
    """What a llama.cpp server reports once it has loaded its model."""

    base: str
    parameters: int
    context_tokens: int
    native_tools: bool


class LlamaProcess:
    """The child process that serves one model file."""

    def __init__(self, path: Path, context_tokens: int) -> None:
        self.key = secrets.token_urlsafe(24)
        self._path, self._context_tokens = path, context_tokens
        self._lock = asyncio.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._served: ServerInfo | None = None

    async def served(self) -> ServerInfo:
        """Starts the process if it is not running. Raises InputError if the model can't be loaded."""
        async with self._lock:
            if self._served is None or self._process is None or self._process.poll() is not None:
                await self.stop()
                self._served = await self._start()
            return self._served

    async def _start(self) -> ServerInfo:
        settings = {
            "path": str(self._path),
            "key": self.key,
            "slots": SLOTS,
            "context_tokens": self._context_tokens,
            "threads": _cores(),
        }
        with tempfile.TemporaryFile() as log:
            self._process = process = subprocess.Popen(
                [sys.executable, "-P", str(Path(__file__).with_name("server.py"))],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                bufsize=0,
                # Threads that spin while they wait make it many times slower on a busy machine.
                env={"OMP_WAIT_POLICY": "PASSIVE", **os.environ},
                start_new_session=True,  # Ctrl-C is for the run, which then stops the server itself
            )
            assert process.stdin and process.stdout
            process.stdin.write(json.dumps(settings).encode() + b"\n")
            answer = await in_thread(process.stdout.readline)
            if not answer:
                await in_thread(process.wait)  # its log is written by a thread that may lag
                log.seek(0)
                output = log.read().decode(errors="replace").strip()
                await self.stop()
                reasons = _ERROR_LINE.findall(output)[:3] or output.splitlines()[-1:]
                raise InputError(f"llama.cpp can't load {self._path}", reasons)
        return ServerInfo(**json.loads(answer))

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
