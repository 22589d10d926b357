"""Chooses the engine's listeners from a command's flags: the display, the logger and the tracer."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from goalgraph.cli.display.output import echo_err
from goalgraph.cli.display.progress import BriefDisplay, Display, PlainDisplay, QuietDisplay
from goalgraph.cli.process import streams

if TYPE_CHECKING:
    from goalgraph.runs.handle import Listener


def logs_json(flags: Mapping[str, Any]) -> bool:
    """Whether logs are JSON, in which case nothing but JSON lines may reach stderr."""
    return flags.get("log_format") == "json"


def is_live(flags: Mapping[str, Any]) -> bool:
    """Whether progress may be drawn in place."""
    is_terminal = streams.real_stderr().isatty() and os.environ.get("TERM") != "dumb"
    return is_terminal and not (flags.get("verbose") or flags.get("log_format"))


def display_for(flags: Mapping[str, Any], *, show_steps: bool) -> Display:
    if logs_json(flags):
        return Display()
    if flags.get("quiet"):
        return QuietDisplay()
    if not show_steps or flags.get("verbose") or flags.get("log_format"):
        return BriefDisplay()
    if is_live(flags):
        from goalgraph.cli.display.live import LiveDisplay

        return LiveDisplay()
    return PlainDisplay()


@contextmanager
def log_listeners(flags: Mapping[str, Any]) -> Iterator[list[Listener]]:
    """Open the listeners that `options.log_options` ask for."""
    listeners: list[Listener] = []
    with ExitStack() as exits:
        if flags.get("verbose") or flags.get("log_format"):
            from goalgraph.logs import EventLogger

            log = EventLogger(echo_err, as_json=logs_json(flags), with_data=flags["verbose"] > 1)
            listeners.append(log)
            if logs_json(flags):
                exits.enter_context(streams.relay_lines_to(partial(log.info, "printed")))
        if flags.get("otel"):
            from goalgraph.views.otel import otlp_tracing

            listeners.append(exits.enter_context(otlp_tracing()))
        yield listeners
