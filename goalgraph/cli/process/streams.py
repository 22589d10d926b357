"""The standard streams. Only results reach stdout, whatever tools and their child processes print."""

from __future__ import annotations

import codecs
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from typing import TextIO

from goalgraph.host import owns_process

_DRAIN_SECONDS = 0.1


class _Streams:
    stdout: TextIO | None = None
    stderr: TextIO | None = None
    relay: threading.Thread | None = None
    show_printed: Callable[[str], None] | None = None


_streams = _Streams()


def real_stdout() -> TextIO:
    return _streams.stdout or sys.stdout


def real_stderr() -> TextIO:
    return _streams.stderr or sys.stderr


def set_up() -> None:
    """Make the standard streams safe to use, even if they are closed or not UTF-8."""
    for descriptor, name in enumerate(("stdin", "stdout", "stderr")):
        # If the caller closed a stream, the next file to be opened would get its descriptor.
        if getattr(sys, name) is None:
            os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
            setattr(sys, name, open(descriptor, "w" if descriptor else "r", closefd=False))  # noqa: SIM115
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors=_ascii_fallback())  # type: ignore[union-attr]


def drain() -> None:
    """Flush stdout, and give the relay thread a moment to pass on what it still holds."""
    write(sys.stdout, "")
    if _streams.relay:
        for descriptor in (1, 2):
            os.dup2(real_stderr().fileno(), descriptor)
        _streams.relay.join(_DRAIN_SECONDS)


def write(stream: TextIO, text: str) -> None:
    """Write and flush. A closed pipe, as after `| head`, neither stops a run nor changes its exit status."""
    try:
        stream.write(text)
        stream.flush()
    except BrokenPipeError:
        discard(stream)
    except (OSError, ValueError):
        discard(stream)
        if stream is real_stdout():
            raise


def discard(stream: TextIO) -> None:
    """Send all further output on this stream to the null device."""
    with suppress(OSError, ValueError), open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


@contextmanager
def reserve_stdout(*, relay: bool = False) -> Iterator[None]:
    """Keep stdout for results, and redirect what other code prints to stderr.

    In our own process this is never undone, since a tool's threads can outlive its run. In a terminal,
    or with `relay`, the text passes a relay thread, which disarms escape codes. See `relay_lines_to`.
    """
    if _streams.stdout is not None:
        yield
    elif owns_process():
        sys.stdout.flush()
        _streams.stdout, _streams.stderr = _duplicate(sys.stdout), _duplicate(sys.stderr)
        if relay or sys.stderr.isatty():
            _start_relay()
        os.dup2(2, 1)
        sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
        yield
    else:
        _streams.stdout = sys.stdout
        try:
            with redirect_stdout(sys.stderr):
                yield
        finally:
            _streams.stdout = None


@contextmanager
def relay_lines_to(show: Callable[[str], None]) -> Iterator[None]:
    """Have the relay thread pass each printed line to `show`, instead of writing it to stderr."""
    _streams.show_printed = show
    try:
        yield
    finally:
        _streams.show_printed = None


def _start_relay() -> None:
    from goalgraph.views.formatting import printable

    reading, writing = os.pipe()
    os.dup2(writing, 2)
    os.close(writing)

    def relay() -> None:
        decoder = codecs.getincrementaldecoder(real_stderr().encoding)("replace")
        while data := os.read(reading, 2**16):
            text = decoder.decode(data)
            if show := _streams.show_printed:
                for line in filter(None, text.splitlines()):
                    show(printable(line))
            else:
                write(real_stderr(), printable(text))

    _streams.relay = threading.Thread(target=relay, name="goalgraph-relay", daemon=True)
    _streams.relay.start()


def _duplicate(stream: TextIO) -> TextIO:
    return open(os.dup(stream.fileno()), "w", encoding=stream.encoding, errors=stream.errors)


def _ascii_fallback() -> str:
    """Register a codec error handler that turns our symbols into ASCII, and escapes other characters."""
    plain = dict(zip("✓✗▶○↷■…→←·─│├└┌┐┘┤┬┴┼╭╮╯╰█", "+x>o-#.><--|+++++++++++++#", strict=True))

    def replace(error: UnicodeError) -> tuple[str, int]:
        assert isinstance(error, UnicodeEncodeError)
        letters = error.object[error.start : error.end]
        return "".join(plain.get(letter) or ascii(letter)[1:-1] for letter in letters), error.end

    codecs.register_error("goalgraph.ascii", replace)
    return "goalgraph.ascii"
