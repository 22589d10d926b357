"""The process's streams. Results alone reach stdout, whatever tools and their child processes print."""

from __future__ import annotations

import gc
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import dataclass
from typing import NoReturn, TextIO

_EXIT_GRACE = 0.5


@dataclass
class _Streams:
    owns_process: bool = False  # false when the commands are called from another program
    results: TextIO | None = None
    messages: TextIO | None = None


_streams = _Streams()


def results() -> TextIO:
    """The real stdout."""
    return _streams.results or sys.stdout


def messages() -> TextIO:
    """The real stderr."""
    return _streams.messages or sys.stderr


def owns_process() -> bool:
    return _streams.owns_process


def take_over_process() -> None:
    _streams.owns_process = True
    for descriptor, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:  # closed by the caller; the next file opened would take its number
            os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
            setattr(sys, name, open(descriptor, "w" if descriptor else "r", closefd=False))  # noqa: SIM115
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    # Outside a run, SIGTERM unwinds as Ctrl-C does, so that servers that were started are closed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)


def leave_process(status: int) -> NoReturn:
    """Exit, even if a tool has left a thread or an exit handler that never ends."""
    for stream in (results(), sys.stdout):
        write(stream, "")
    last_resort = threading.Timer(_EXIT_GRACE, os._exit, [status])
    last_resort.daemon = True
    last_resort.start()
    gc.freeze()  # spares the collector a walk over everything that is about to go anyway
    sys.exit(status)


def write(stream: TextIO, text: str) -> None:
    """A reader that has gone, such as `head`, is no reason to stop a run or to change its exit status."""
    try:
        stream.write(text)
        stream.flush()
    except BrokenPipeError:
        discard(stream)
    except OSError:
        discard(stream)
        if stream is results():
            raise


def discard(stream: TextIO) -> None:
    with suppress(OSError, ValueError), open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


@contextmanager
def stdout_reserved() -> Iterator[None]:
    """Send what other code prints to stderr. In our own process this lasts, since threads outlive runs."""
    if _streams.results is not None:
        yield
    elif _streams.owns_process:
        sys.stdout.flush()
        _streams.results = _duplicate(sys.stdout)
        os.dup2(2, 1)
        sys.stdout = sys.stderr
        yield
    else:
        _streams.results = sys.stdout
        try:
            with redirect_stdout(sys.stderr):
                yield
        finally:
            _streams.results = None


@contextmanager
def stderr_diverted(descriptor: int) -> Iterator[None]:
    """Send what other code prints to a file descriptor, while `messages()` still reaches stderr."""
    with _duplicate(sys.stderr) as real:
        _streams.messages = real
        for printed in (1, 2):
            os.dup2(descriptor, printed)
        try:
            yield
        finally:
            for printed in (1, 2):
                os.dup2(real.fileno(), printed)
            _streams.messages = None


def _duplicate(stream: TextIO) -> TextIO:
    return open(os.dup(stream.fileno()), "w", encoding=stream.encoding, errors="backslashreplace")
