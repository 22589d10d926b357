"""The result of one try of a call, and the classification of exceptions for retries."""

from __future__ import annotations

import math
import traceback
from asyncio import CancelledError
from collections.abc import Callable
from os.path import basename
from typing import Any

import msgspec

from goalgraph.errors import GoalgraphError, RunStopped, StoreError, Suspended
from goalgraph.events import ToolOutcome
from goalgraph.retrying import is_transient, retry_after
from goalgraph.tools.define.arguments import innermost
from goalgraph.tools.define.tool import ConnectionLost, Retry
from goalgraph.tools.define.values import clean_text

# HTTP clients are known by their classes' names, so that none has to be imported.
_NEVER_CONNECTED = frozenset(
    {"ConnectionRefusedError", "ConnectError", "ConnectTimeout", "PoolTimeout", "gaierror"}
    | {"NewConnectionError", "ClientConnectorError"}
)
_LOST = frozenset(
    {"ConnectionError", "TimeoutError", "IncompleteRead", "ChunkedEncodingError", "Timeout"}
    | {"NetworkError", "TimeoutException", "RemoteProtocolError", "APIConnectionError"}
    | {"ClientConnectionError", "ClientPayloadError", "IncompleteReadError"}
)
# The messages of these errors say little without a file and a line.
_PROGRAMMING_ERRORS = (
    LookupError,
    AttributeError,
    TypeError,
    NameError,
    ArithmeticError,
    AssertionError,
    RecursionError,
)
# Errors that come from where a tool runs, by a part of their message.
_OTHER_LOOP = (
    "An async client is tied to the event loop that first used it. Make it inside the tool, or make all runs "
    "on one loop: with `run()` from one thread at a time, or with `arun()`"
)
_REMEDIES = {
    "SQLite objects created in a thread": (
        "Sync tools run in threads of their own. Connect inside the tool, or connect with "
        "check_same_thread=False and hold one threading.Lock around each use"
    ),
    "Event loop is closed": _OTHER_LOOP,
    "bound to a different event loop": _OTHER_LOOP,
    "attached to a different loop": _OTHER_LOOP,
}


class TryResult(msgspec.Struct):
    """How one try of a call ended. Only a call's last try is recorded, as a ToolReturned."""

    outcome: ToolOutcome = "ok"
    value: Any = None
    error: str = ""
    outcome_unknown: bool = False  # the work may have taken effect
    transient: bool = False  # the failure may pass, so an idempotent tool is retried
    wants_retry: bool = False  # the try had no effect, so any tool is retried
    after: float | None = None  # seconds to wait before a retry
    abandoned: bool = False  # the work could not be stopped and may still be running
    cached: bool = False
    redacted: bool = False  # the value has lost a secret on its way into the cache
    remarks: tuple[tuple[str, bool], ...] = ()  # each with whether it is a warning
    cancel: Any = None  # the caller's own cancellation, to be raised again once this is recorded


def classify_error(error: BaseException, function: Callable[..., Any]) -> TryResult:
    """The result of a try that raised `error`. Errors that suspend or stop the run are raised again."""
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    if isinstance(error, Suspended | RunStopped | StoreError):
        raise error
    result = TryResult("error", error=clean_text(_message(error, function)))
    if isinstance(error, Retry):
        result.wants_retry, result.after = True, _seconds(error.after)
    elif isinstance(error, ConnectionLost):
        result.transient = result.outcome_unknown = True
    elif isinstance(error, KeyboardInterrupt):
        result.outcome_unknown = True
    elif status := _status(error):
        result.transient, result.after = is_transient(status), _retry_after(error)
        result.outcome_unknown = status in (502, 504)  # the server behind the gateway may have done the work
    else:
        kinds = {kind.__name__ for cause in _causes(error) for kind in type(cause).__mro__}
        unsent = not kinds.isdisjoint(_NEVER_CONNECTED)
        result.outcome_unknown = not unsent and not kinds.isdisjoint(_LOST)
        result.transient = unsent or result.outcome_unknown
    return result


def _message(error: BaseException, function: Callable[..., Any]) -> str:
    if isinstance(error, SystemExit):
        return f"the tool called sys.exit({error.code!r})"
    if isinstance(error, CancelledError):
        return "the tool raised CancelledError, though its call was not cancelled"
    if isinstance(error, BaseExceptionGroup):
        return "; ".join(_message(member, function) for member in error.exceptions[:5])
    try:
        text = str(error)
    except Exception:
        text = ""
    if isinstance(error, GoalgraphError) and text:
        return text
    text = f"{type(error).__name__}: {text}" if text else type(error).__name__
    if remedy := next((remedy for sign, remedy in _REMEDIES.items() if sign in text), None):
        return f"{text.rstrip('.')}. {remedy}"
    code = getattr(innermost(function), "__code__", None)
    if code and isinstance(error, _PROGRAMMING_ERRORS):
        frames = traceback.walk_tb(error.__traceback__)
        if lines := [line for frame, line in frames if frame.f_code.co_filename == code.co_filename]:
            return f"{text} ({basename(code.co_filename)}, line {lines[-1]})"
    return text


def _causes(error: BaseException) -> list[BaseException]:
    """The error and those that it wraps. `__context__` is left out, since it need not be a cause."""
    chain = [error]
    for link in chain:
        wrapped = (link.__cause__, getattr(link, "reason", None), *link.args[:2])
        wrapped += link.exceptions if isinstance(link, BaseExceptionGroup) else ()
        chain += [e for e in wrapped if isinstance(e, BaseException) and e not in chain]
    return chain


def _status(error: BaseException) -> int | None:
    holders = (error, getattr(error, "response", None))
    found = (getattr(holder, name, None) for holder in holders for name in ("status_code", "status"))
    return next((status for status in found if isinstance(status, int) and 400 <= status < 600), None)


def _retry_after(error: BaseException) -> float | None:
    headers = getattr(getattr(error, "response", error), "headers", None)
    return retry_after(headers) if headers is not None and hasattr(headers, "items") else None


def _seconds(value: Any) -> float | None:
    try:
        amount = float(value)
    except (TypeError, ValueError):
        return None
    return amount if 0 <= amount < math.inf else None
