"""Who listens to a command's runs: the display, the logs and the tracer, as the flags say."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from goalgraph.cli import streams
from goalgraph.cli.common import say
from goalgraph.cli.progress import PlainProgress, Preparations, Silent, WarningsOnly

if TYPE_CHECKING:
    from goalgraph.runs.listeners import Listener


def logs_json(flags: Mapping[str, Any]) -> bool:
    """Then nothing but JSON lines may reach stderr."""
    return flags.get("log_format") == "json"


def display_for(flags: Mapping[str, Any], *, shows_steps: bool) -> Silent:
    if logs_json(flags):
        return Silent()
    if flags.get("quiet"):
        return WarningsOnly()
    if not shows_steps or flags.get("verbose") or flags.get("log_format"):
        return Preparations()
    if streams.messages().isatty() and os.environ.get("TERM") != "dumb":
        from goalgraph.cli.live import LiveProgress

        return LiveProgress()
    return PlainProgress()


@contextmanager
def observers(flags: Mapping[str, Any]) -> Iterator[list[Listener]]:
    """The engine's listeners for `options.log_options`."""
    listeners: list[Listener] = []
    with ExitStack() as exits:
        if flags.get("verbose") or flags.get("log_format"):
            from goalgraph.logs import EventLog

            log = EventLog(say, as_json=logs_json(flags), with_data=flags["verbose"] > 1)
            listeners.append(log)
            if logs_json(flags):
                exits.enter_context(streams.printed_lines_to(partial(log.remark, "printed")))
        if flags.get("otel"):
            from goalgraph.views.otel import otlp_tracing

            listeners.append(exits.enter_context(otlp_tracing()))
        yield listeners
