"""Prints results to stdout and messages to stderr, as text that is safe for a terminal or as JSON.

`--help` imports this module, so everything heavier than click is imported where it is used.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import click

from goalgraph.cli.process import streams

# Characters that `json.dumps` leaves as they are, though they control a terminal, split a line or can't be
# encoded.
_UNESCAPED_BY_JSON = "[\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
_redact: Callable[[str], str] = str


def redact_messages(redact: Callable[[str], str] = str) -> None:
    """Pass all later text for stderr through `redact`, since it often ends up in a log."""
    global _redact
    _redact = redact


def echo(text: str = "", *, styled: bool = False) -> None:
    """Print a result. Escape codes are shown as text, unless the caller has `styled` it and made it safe."""
    stream = streams.real_stdout()
    streams.write(stream, _printable(text, styled, wants_colour(stream)))


def echo_err(text: str = "", *, styled: bool = False) -> None:
    """Print progress, a hint or an error, to stderr."""
    stream = streams.real_stderr()
    streams.write(stream, _printable(_redact(text), styled, wants_colour(stream)))


def echo_json(data: Any, *, one_line: bool = False) -> None:
    """Print one JSON document: indented in a terminal, else on one line."""
    stream = streams.real_stdout()
    is_utf8 = (stream.encoding or "").lower().replace("-", "") == "utf8"
    streams.write(stream, json_text(data, indent=stream.isatty() and not one_line, ascii_only=not is_utf8))


def report_error(message: str, as_json: bool, status: int, faults: Sequence[str] = ()) -> int:
    """Print why a command failed, and return `status`."""
    if as_json:
        echo_json({"error": message, "faults": list(faults)})
    echo_err("\n  - ".join([f"error: {message}", *faults]))
    return status


def json_text(data: Any, *, indent: bool = True, ascii_only: bool = False) -> str:
    import json

    text = json.dumps(data, indent=2 if indent else None, ensure_ascii=ascii_only)
    return re.sub(_UNESCAPED_BY_JSON, lambda found: f"\\u{ord(found[0]):04x}", text) + "\n"


def write_output(text: str, path: str | os.PathLike[str] | None) -> None:
    """Write a document as UTF-8, to the file that `-o` names or else to stdout."""
    data = text.encode("utf-8", "backslashreplace")
    if path is not None and path != "-":
        with open(path, "wb") as file:
            file.write(data)
    elif streams.real_stdout().isatty():
        echo(text)
    else:
        echo_bytes([data])


def echo_bytes(chunks: Iterable[bytes]) -> None:
    stream = streams.real_stdout()
    try:
        stream.buffer.writelines(chunks)
        stream.buffer.flush()
    except BrokenPipeError:
        streams.discard(stream)


def wants_colour(stream: Any) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def _printable(text: str, styled: bool, colour: bool) -> str:
    if styled:
        text = text if colour else click.unstyle(text)
    elif not text.replace("\n", "").isprintable():
        from goalgraph.views.formatting import printable

        text = printable(text)
    return text if text.endswith("\n") else text + "\n"
