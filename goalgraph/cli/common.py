"""What all commands share: exit statuses, output and the RUN argument.

`--help` imports this module, so everything heavier than click is imported where it is used.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import click

from goalgraph.cli import streams

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

    from goalgraph.record.shapes import RunRecord

SUCCEEDED, FAILED, BAD_INPUT, WAITING, INTERRUPTED = 0, 1, 2, 3, 130

# JSON escapes the other controls itself. These would act on a terminal, or split a line, or fail to encode.
_UNESCAPED_BY_JSON = "[\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"


def examples(*lines: str) -> str:
    """A command's `epilog`."""
    return "\n  ".join(["\b\nExamples:" if len(lines) > 1 else "\b\nExample:", *lines])


def echo(text: str = "", *, styled: bool = False) -> None:
    """Print a result. Escape codes are made visible, unless the text is `styled` and so safe already."""
    stream = streams.results()
    streams.write(stream, _printable(text, styled, wants_colour(stream)))


def say(text: str = "", *, styled: bool = False) -> None:
    """Print progress, a hint or an error, to stderr."""
    stream = streams.messages()
    streams.write(stream, _printable(text, styled, wants_colour(stream)))


def echo_json(data: Any, *, one_line: bool = False) -> None:
    """Print one JSON document: indented in a terminal, else on one line."""
    stream = streams.results()
    is_utf8 = (stream.encoding or "").lower().replace("-", "") == "utf8"
    streams.write(stream, json_text(data, indent=stream.isatty() and not one_line, ascii_only=not is_utf8))


def report_error(message: str, as_json: bool, status: int, faults: Sequence[str] = ()) -> int:
    """Print why a command has failed, and hand back its exit status."""
    if as_json:
        echo_json({"error": message, "faults": list(faults)})
    say("\n  - ".join([f"error: {message}", *faults]))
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
    elif streams.results().isatty():
        echo(text)
    else:
        echo_bytes([data])


def echo_bytes(chunks: Iterable[bytes]) -> None:
    stream = streams.results()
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
        from goalgraph.views.phrases import safe

        text = safe(text)
    return text if text.endswith("\n") else text + "\n"


def load_record(run: str) -> RunRecord:
    """The record of RUN, from the user's store."""
    from goalgraph.journal.store import Store

    with Store() as store:
        return store.record(run)


def complete_run(ctx: click.Context, param: click.Parameter, incomplete: str) -> list[CompletionItem]:
    from click.shell_completion import CompletionItem

    from goalgraph.errors import GoalgraphError
    from goalgraph.journal.store import Store

    try:
        with Store() as store:
            known = {"last": "the newest run", **{run.run_id: run.status for run in store.runs(limit=20)}}
    except GoalgraphError:
        return []
    return [CompletionItem(name, help=about) for name, about in known.items() if name.startswith(incomplete)]


run_argument = click.argument("run", shell_complete=complete_run)
json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print one JSON document and nothing else."
)
output_option = click.option(
    "-o",
    "--output",
    metavar="FILE",
    type=click.Path(dir_okay=False),
    help="Write to this file, not to stdout.",
)
