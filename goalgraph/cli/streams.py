"""The process's streams. Results alone reach stdout, whatever tools and their child processes print."""

from __future__ import annotations

import codecs
import gc
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from functools import partial
from typing import NoReturn, TextIO

from goalgraph.host import claim_process, owns_process

STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
_DRAIN_SECONDS = 0.1


class _Process:
    results: TextIO | None = None
    messages: TextIO | None = None
    relay: threading.Thread | None = None
    show_printed: Callable[[str], None] | None = None
    exit_grace = 2.0


_process = _Process()


def results() -> TextIO:
    """The real stdout."""
    return _process.results or sys.stdout


def messages() -> TextIO:
    """The real stderr."""
    return _process.messages or sys.stderr


def take_over_process() -> None:
    claim_process()
    for descriptor, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:  # closed by the caller; the next file opened would take its number
            os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
            setattr(sys, name, open(descriptor, "w" if descriptor else "r", closefd=False))  # noqa: SIM115
    sys.stdout.reconfigure(errors=_spelling_errors())  # type: ignore[union-attr]
    sys.stderr.reconfigure(errors=_spelling_errors())  # type: ignore[union-attr]
    # Outside a run, SIGTERM unwinds as Ctrl-C does, so that servers that were started are closed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # A script's `goalgraph run … &` starts with SIGINT ignored, and its `kill -INT` would go unheard.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=partial(signal.pthread_sigmask, signal.SIG_BLOCK, STOP_SIGNALS),
            after_in_parent=partial(signal.pthread_sigmask, signal.SIG_UNBLOCK, STOP_SIGNALS),
            after_in_child=_forget_signals,
        )


def _forget_signals() -> None:
    """A tool's forked worker must die of its own SIGTERM, and not pass it on as if it were ours."""
    signal.set_wakeup_fd(-1)
    for number in STOP_SIGNALS:
        if callable(signal.getsignal(number)):
            signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)


def hurry_exit() -> None:
    """Wait only a moment for leftover threads and exit handlers."""
    _process.exit_grace = 0.2


def leave_process(status: int) -> NoReturn:
    """Exit, even if a tool has left a thread or an exit handler that never ends."""
    write(sys.stdout, "")
    if _process.relay:
        for descriptor in (1, 2):
            os.dup2(messages().fileno(), descriptor)
        _process.relay.join(_DRAIN_SECONDS)
    last_resort = threading.Timer(_process.exit_grace, os._exit, [status])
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
    except (OSError, ValueError):
        discard(stream)
        if stream is results():
            raise


def discard(stream: TextIO) -> None:
    with suppress(OSError, ValueError), open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


@contextmanager
def stdout_reserved(*, relay: bool = False) -> Iterator[None]:
    """Send what other code prints to stderr. In our own process this lasts, since threads outlive runs.

    In a terminal, or with `relay`, it goes there by way of `printed_lines_to`, with no escape codes.
    """
    if _process.results is not None:
        yield
    elif owns_process():
        sys.stdout.flush()
        _process.results, _process.messages = _duplicate(sys.stdout), _duplicate(sys.stderr)
        if relay or sys.stderr.isatty():
            _start_relay()
        os.dup2(2, 1)
        sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
        yield
    else:
        _process.results = sys.stdout
        try:
            with redirect_stdout(sys.stderr):
                yield
        finally:
            _process.results = None


@contextmanager
def printed_lines_to(show: Callable[[str], None]) -> Iterator[None]:
    """`show` is called in another thread."""
    _process.show_printed = show
    try:
        yield
    finally:
        _process.show_printed = None


def _start_relay() -> None:
    from goalgraph.views.phrases import safe

    reading, writing = os.pipe()
    os.dup2(writing, 2)
    os.close(writing)

    def relay() -> None:
        decoder = codecs.getincrementaldecoder(messages().encoding)("replace")
        while data := os.read(reading, 2**16):
            text = decoder.decode(data)
            if show := _process.show_printed:
                for line in filter(None, text.splitlines()):
                    show(safe(line))
            else:
                write(messages(), safe(text))

    _process.relay = threading.Thread(target=relay, name="goalgraph-relay", daemon=True)
    _process.relay.start()


def _duplicate(stream: TextIO) -> TextIO:
    return open(os.dup(stream.fileno()), "w", encoding=stream.encoding, errors=stream.errors)


def _spelling_errors() -> str:
    """An error handler for terminals that are not UTF-8: our marks get plain twins, the rest escapes."""
    twins = dict(zip("✓✗▶○↷■…→←·─│├└┌┐┘┤┬┴┼╭╮╯╰█", "+x>o-#.><--|+++++++++++++#", strict=True))

    def spell(error: UnicodeError) -> tuple[str, int]:
        assert isinstance(error, UnicodeEncodeError)
        letters = error.object[error.start : error.end]
        return "".join(twins.get(letter) or ascii(letter)[1:-1] for letter in letters), error.end

    codecs.register_error("goalgraph.spell", spell)
    return "goalgraph.spell"
