"""The client for the providers and settings that the light client does not know, through litellm.

litellm is slow to import and spends much CPU time on each chunk, so it runs on a thread of its own.
"""

from __future__ import annotations

import asyncio
import gc
import os
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from copy import deepcopy
from functools import cache
from typing import Any

from goalgraph.host import owns_process
from goalgraph.models.clients.errors import response_error
from goalgraph.models.clients.network_thread import OnPiece, on_network_thread
from goalgraph.models.protocol import ModelError, text_of
from goalgraph.threads import in_thread

_PREFIXES = re.compile(r"^(litellm\.\w+: |\w+Error: |\w+Exception\w* ?[-:] )+")


@cache
def import_litellm() -> Any:
    """Imports and configures litellm. This takes seconds, so call it in a thread."""
    if "litellm" not in sys.modules:  # a program that imported it first has its own settings
        os.environ.setdefault("LITELLM_OFFLINE_MODE", "true")  # or it downloads price lists and tokenizers
        os.environ.setdefault("LITELLM_MODE", "PRODUCTION")  # or the import loads a .env file
    warnings.filterwarnings("ignore", "Items? .* `ReadOnly` qualifier")  # pydantic, on litellm's own types
    with _frozen_for_gc() if owns_process() else nullcontext():
        import litellm

    litellm.suppress_debug_info = True  # or every error prints to stdout
    return litellm


@contextmanager
def _frozen_for_gc() -> Iterator[None]:
    """Keeps the objects that the block creates out of later garbage collections.

    A full collection stops every thread, and litellm's long-lived objects would add 0.2 s to each.
    `gc.freeze` covers all existing objects, so inside another program it would leak that program's garbage.
    """
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
        gc.freeze()
    finally:
        if collecting:
            gc.enable()


async def load_litellm() -> Any:
    return import_litellm() if import_litellm.cache_info().currsize else await in_thread(import_litellm)


async def send(
    arguments: dict[str, Any], on_text: OnPiece | None, timeout: float, stall_timeout: float
) -> dict[str, Any]:
    """Returns the whole completion, whether or not it was streamed. Raises ModelError."""
    litellm = await load_litellm()

    async def exchange(report: OnPiece) -> dict[str, Any]:
        try:
            async with asyncio.timeout(timeout):
                # litellm edits the messages and schemas that it is given, and they belong to the journal.
                response = await litellm.acompletion(**deepcopy(arguments), max_retries=0, timeout=timeout)
            if arguments.get("stream"):
                response = await _read_stream(litellm, response, report, timeout, stall_timeout)
            return dict(response.model_dump(exclude_none=True, warnings=False))
        except ModelError:
            raise
        except TimeoutError:
            raise ModelError("timeout", f"no reply within {timeout:g} s") from None
        except Exception as error:
            raise _model_error(litellm, error) from None

    return await on_network_thread("litellm", exchange, on_text)


async def _read_stream(
    litellm: Any, stream: Any, report: OnPiece, timeout: float, stall_timeout: float
) -> Any:
    chunks = []
    patience = timeout  # litellm drops the pings that a model sends while it thinks
    try:
        while True:
            async with asyncio.timeout(patience):
                chunk = await anext(stream, None)
            if chunk is None:
                break
            chunks.append(chunk)
            if chunk.choices and (text := text_of(chunk.choices[0].delta.content)):
                patience = stall_timeout
                report(text)
            await asyncio.sleep(0)
        # Where the provider gave no finish reason, litellm makes up "stop".
        if stream.received_finish_reason or stream.intermittent_finish_reason:
            return litellm.stream_chunk_builder(chunks)
        failure = ModelError("connection", "the reply broke off before its end")
    except TimeoutError:
        failure = ModelError("timeout", f"the reply stalled for {patience:g} s")
    except Exception as error:
        failure = _model_error(litellm, error)
    finally:
        with suppress(Exception):
            await stream.aclose()
    failure.abandoned = bool(chunks)
    raise failure


def _model_error(litellm: Any, error: Exception) -> ModelError:
    error = getattr(error, "original_exception", None) or error  # a fault in mid-stream comes wrapped
    message = _PREFIXES.sub("", str(getattr(error, "message", error)).partition("\nTraceback")[0])
    if isinstance(error, litellm.Timeout):
        return ModelError("timeout", message)
    if isinstance(error, litellm.ContextWindowExceededError):
        return ModelError("context_length", message)
    if isinstance(error, litellm.APIConnectionError) or re.match("Connection error|Cannot connect", message):
        return ModelError("connection", message)
    if "insufficient_quota" in str(getattr(error, "body", "")):  # the message alone reads like a rate limit
        return ModelError("quota", message)
    status = getattr(error, "status_code", None)
    headers = getattr(error, "litellm_response_headers", None) or getattr(
        getattr(error, "response", None), "headers", None
    )
    return response_error(status if isinstance(status, int) else 400, message, headers)
