"""Asks a server what the price list can't know: a model's real window, and whether it can see.

The answers have the names that the list uses. A server that doesn't answer gives no facts.
"""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable
from typing import Any

from goalgraph.models.clients.api import Body, with_path
from goalgraph.models.protocol import ModelError

# Takes a URL, a payload to post or None, and a timeout. Returns the reply's JSON.
Fetch = Callable[[str, Body | None, float], Awaitable[Any]]

_QUICK = 5.0
_LOADING = 600.0


async def server_facts(provider: str, base: str, model: str, fetch: Fetch) -> Body:
    try:
        facts = await ASKERS[provider](base, model, fetch)
    except (ModelError, ValueError, LookupError, TypeError, AttributeError):
        return {}
    for name in ("max_input_tokens", "max_output_tokens"):
        if not (isinstance(facts.get(name), int) and facts[name] > 0):
            facts.pop(name, None)
    return {name: value for name, value in facts.items() if value is not None}


async def _ollama(base: str, model: str, fetch: Fetch) -> Body:
    """Ollama picks the window by its settings and the video memory. Only a loaded model shows it."""

    async def ask(path: str, payload: Body | None = None, timeout: float = _QUICK) -> Any:
        return await fetch(with_path(base, f"/api/{path}", "/v1"), payload, timeout)

    async def loaded_window() -> int | None:
        names = (model.lower(), f"{model.lower()}:latest")
        running = (await ask("ps"))["models"] or ()
        return next((m.get("context_length") for m in running if m["name"].lower() in names), None)

    try:
        window = await loaded_window()
    except ModelError:
        if "ollama.com" not in base:  # its cloud has no loaded models to list
            raise
        window = None
    shown = await ask("show", {"model": model})
    if shown.get("remote_host") or model.endswith("cloud") or "ollama.com" in base:
        info = shown.get("model_info") or {}
        window = next((size for name, size in info.items() if name.endswith(".context_length")), None)
    elif window is None:
        await ask("generate", {"model": model, "stream": False}, _LOADING)  # without a prompt, it only loads
        own = re.search(r"^num_ctx\s+(\d+)", shown.get("parameters") or "", re.MULTILINE)
        window = await loaded_window() or (int(own[1]) if own else None)
    able = shown.get("capabilities")
    return {
        "max_input_tokens": window,
        "supports_vision": "vision" in able if able else None,
        "supports_function_calling": "tools" in able if able else None,
    }


async def _entry(url: str, names: tuple[str, ...], fetch: Fetch) -> Body:
    listed = {entry["id"]: entry for entry in (await fetch(url, None, _QUICK))["data"]}
    return next((listed[name] for name in names if name in listed), {})


async def _openrouter(base: str, model: str, fetch: Fetch) -> Body:
    names = (model, model.partition(":")[0], f"openrouter/{model}")  # `:nitro` and the like are not listed
    if not (entry := await _entry(with_path(base, "/models"), names, fetch)):
        return {}
    takes, parameters = (
        (entry.get("architecture") or {}).get("input_modalities"),
        entry.get("supported_parameters"),
    )
    return {
        "max_input_tokens": entry.get("context_length"),
        "max_output_tokens": (entry.get("top_provider") or {}).get("max_completion_tokens"),
        "supports_vision": "image" in takes if takes else None,
        "supports_function_calling": "tools" in parameters if parameters else None,
    }


async def _vllm(base: str, model: str, fetch: Fetch) -> Body:
    entry = await _entry(with_path(base, "/models"), (model,), fetch)
    return {"max_input_tokens": entry.get("max_model_len")}


async def _lm_studio(base: str, model: str, fetch: Fetch) -> Body:
    entry = await _entry(with_path(base, "/api/v0/models", "/v1"), (model,), fetch)
    return {
        "max_input_tokens": entry.get("loaded_context_length"),
        "supports_vision": entry["type"] == "vlm" if "type" in entry else None,
    }


ASKERS = {"ollama": _ollama, "openrouter": _openrouter, "hosted_vllm": _vllm, "lm_studio": _lm_studio}
