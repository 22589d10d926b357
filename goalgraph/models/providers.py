"""Providers and their models: names, keys, addresses, prices and capabilities.

Prices and capabilities come from the list that litellm ships, which is read without importing litellm.
"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from goalgraph.errors import InputError, did_you_mean
from goalgraph.plan.model_settings import ModelSettings

_LIST_FILE = "model_prices_and_context_window_backup.json"
_LONG_CONTEXT_RATE = re.compile(r"input_cost_per_token(_above_(\d+)k_tokens)")


class Provider(NamedTuple):
    key_variables: tuple[str, ...] = ()
    base_variables: tuple[str, ...] = ()
    default_model: str | None = None  # used when no model is named and its key is in the environment
    own_base: str | None = None  # the default address of a server that users run themselves
    context_tokens: int | None = None  # the window to assume if the server does not tell its own
    hosted_base: str | None = None  # the address of the provider's own service

    def key_in_environment(self) -> str | None:
        """The name of the variable that holds its key."""
        return _first_set(self.key_variables)

    def base_in_environment(self) -> str | None:
        variable = _first_set(self.base_variables)
        return os.environ[variable].strip() if variable else None


def _first_set(variables: tuple[str, ...]) -> str | None:
    return next((name for name in variables if os.environ.get(name, "").strip()), None)


# litellm knows many more providers. These are the ones that are found without it.
PROVIDERS = {
    "openai": Provider(
        ("OPENAI_API_KEY",),
        ("OPENAI_BASE_URL", "OPENAI_API_BASE"),
        "gpt-6.1-terra",
        hosted_base="https://api.openai.com/v1",
    ),
    "anthropic": Provider(
        ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
        ("ANTHROPIC_API_BASE", "ANTHROPIC_BASE_URL"),
        "claude-sonnet-5-5",
        hosted_base="https://api.anthropic.com",
    ),
    "gemini": Provider(
        ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        ("GEMINI_API_BASE",),
        "gemini-flash-latest",
        hosted_base="https://generativelanguage.googleapis.com/v1beta",
    ),
    "mistral": Provider(
        ("MISTRAL_API_KEY",),
        ("MISTRAL_API_BASE",),
        "mistral-large-latest",
        hosted_base="https://api.mistral.ai/v1",
    ),
    "groq": Provider(
        ("GROQ_API_KEY",),
        ("GROQ_API_BASE",),
        "openai/gpt-oss-120b",
        hosted_base="https://api.groq.com/openai/v1",
    ),
    "deepseek": Provider(
        ("DEEPSEEK_API_KEY",),
        ("DEEPSEEK_API_BASE",),
        "deepseek-flash",
        hosted_base="https://api.deepseek.com",
    ),
    "openrouter": Provider(
        ("OPENROUTER_API_KEY", "OR_API_KEY"),
        ("OPENROUTER_API_BASE",),
        "openrouter/auto",
        hosted_base="https://openrouter.ai/api/v1",
    ),
    # Ollama cuts a longer prompt without saying so.
    "ollama": Provider(("OLLAMA_API_KEY",), ("OLLAMA_API_BASE",), None, "http://localhost:11434/v1", 4096),
    "lm_studio": Provider(("LM_STUDIO_API_KEY",), ("LM_STUDIO_API_BASE",), None, "http://localhost:1234/v1"),
    "hosted_vllm": Provider(
        ("HOSTED_VLLM_API_KEY",), ("HOSTED_VLLM_API_BASE",), None, "http://localhost:8000/v1"
    ),
}


def provider_named(name: str) -> Provider:
    return PROVIDERS.get(name) or Provider((f"{name.upper()}_API_KEY",), (f"{name.upper()}_API_BASE",))


def split_name(settings: ModelSettings) -> tuple[str, str]:
    """The provider, and its own name for the model. Raises InputError."""
    provider, slash, model = settings.name.partition("/")
    if provider.lower() == "local":
        return "local", model
    if slash:
        if not model:
            raise InputError(f"the model {settings.name!r} names a provider but no model")
        return provider, model
    listed = listed_facts(None, settings.name).get("litellm_provider")
    if not settings.api_base and listed and listed != "openai":
        return "gemini" if settings.name.startswith("gemini") else listed.partition("-")[0], settings.name
    if settings.api_base or listed or PROVIDERS["openai"].base_in_environment():
        return "openai", settings.name
    raise InputError(
        f"unknown model {settings.name!r}{did_you_mean(settings.name, ['local', 'none'])}: name it with its "
        "provider, as in openai/gpt-5.4-mini or ollama/qwen3, or give the `api_base` of its server"
    )


class Rates(NamedTuple):
    """A model's prices, in US dollars per token."""

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None
    long: tuple[tuple[int, Rates], ...] = ()  # long-context rates by input threshold, the highest first

    def at(self, input_tokens: int) -> Rates:
        return next((rates for threshold, rates in self.long if input_tokens > threshold), self)

    def cost(self, input_tokens: int, output_tokens: int, read: int = 0, written: int = 0) -> float:
        """A call's cost. `read` and `written` count the input tokens that came from or went to the cache."""
        rates = self.at(input_tokens)
        return (
            max(input_tokens - read - written, 0) * rates.input
            + read * (rates.input if rates.cache_read is None else rates.cache_read)
            + written * (rates.cache_write or rates.input)
            + output_tokens * rates.output
        )


@cache
def _listing() -> dict[str, msgspec.Raw]:
    spec = find_spec("litellm")
    path = Path(spec.origin).with_name(_LIST_FILE) if spec and spec.origin else None
    return (
        msgspec.json.decode(path.read_bytes(), type=dict[str, msgspec.Raw]) if path and path.is_file() else {}
    )


def listed_facts(provider: str | None, model: str) -> dict[str, Any]:
    """The model's entry in the list, or an empty one. Another provider's model of that name is ignored."""
    if provider and (entry := _listing().get(f"{provider}/{model}")):
        return dict(msgspec.json.decode(entry))
    facts = dict(msgspec.json.decode(_listing().get(model, b"{}")))
    return facts if str(facts.get("litellm_provider")).startswith(provider or "") else {}


def listed_rates(facts: Mapping[str, Any], tier: str = "") -> Rates | None:
    def rate(name: str) -> Any:
        return facts.get(name + tier, facts.get(name))

    if rate("input_cost_per_token") is None or rate("output_cost_per_token") is None:
        return None
    tiers = [] if tier else filter(None, map(_LONG_CONTEXT_RATE.fullmatch, facts))
    long = [(int(match[2]) * 1000, rates) for match in tiers if (rates := listed_rates(facts, match[1]))]
    return Rates(
        rate("input_cost_per_token"),
        rate("output_cost_per_token"),
        rate("cache_read_input_token_cost"),
        rate("cache_creation_input_token_cost"),
        tuple(sorted(long, key=lambda pair: -pair[0])),
    )
