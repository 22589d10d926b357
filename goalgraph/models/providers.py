"""Providers' names, keys and addresses. litellm knows many more; these are the ones found without it."""

from __future__ import annotations

import os
from typing import NamedTuple

from goalgraph.errors import InputError, did_you_mean
from goalgraph.models.prices import listed_facts
from goalgraph.plan.model_settings import ModelSettings


class Provider(NamedTuple):
    key_variables: tuple[str, ...] = ()
    base_variables: tuple[str, ...] = ()
    default_model: str | None = None  # used when no model is named and its key is in the environment
    own_base: str | None = None  # where it listens by default, if it is a server that users run themselves
    context_tokens: int | None = None  # if it is the server's setting, and not the model's limit, that counts

    def key_in_environment(self) -> str | None:
        """The name of the variable that holds its key."""
        return _first_set(self.key_variables)

    def base_in_environment(self) -> str | None:
        variable = _first_set(self.base_variables)
        return os.environ[variable].strip() if variable else None


def _first_set(variables: tuple[str, ...]) -> str | None:
    return next((name for name in variables if os.environ.get(name, "").strip()), None)


PROVIDERS = {
    "openai": Provider(("OPENAI_API_KEY",), ("OPENAI_BASE_URL", "OPENAI_API_BASE"), "gpt-5.6-terra"),
    "anthropic": Provider(
        ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
        ("ANTHROPIC_API_BASE", "ANTHROPIC_BASE_URL"),
        "claude-sonnet-5-5",
    ),
    "gemini": Provider(("GEMINI_API_KEY", "GOOGLE_API_KEY"), ("GEMINI_API_BASE",), "gemini-flash-latest"),
    "mistral": Provider(("MISTRAL_API_KEY",), ("MISTRAL_API_BASE",), "mistral-medium-latest"),
    "groq": Provider(("GROQ_API_KEY",), ("GROQ_API_BASE",), "openai/gpt-oss-120b"),
    "deepseek": Provider(("DEEPSEEK_API_KEY",), ("DEEPSEEK_API_BASE",), "deepseek-flash"),
    "openrouter": Provider(("OPENROUTER_API_KEY", "OR_API_KEY"), ("OPENROUTER_API_BASE",), "openrouter/auto"),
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
