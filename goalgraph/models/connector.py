"""Turns a model's settings into a route: finds its address, key and prices, and picks its client."""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlsplit

from goalgraph.errors import InputError, did_you_mean
from goalgraph.models.clients import litellm_client
from goalgraph.models.clients.dialect import Dialect
from goalgraph.models.clients.served_model import Send, ServedModel
from goalgraph.models.protocol import ErrorKind, Progress, Request, Traits
from goalgraph.models.providers import (
    PROVIDERS,
    Rates,
    listed_facts,
    listed_rates,
    provider_named,
    split_name,
)
from goalgraph.models.route import RateLimiter, Route
from goalgraph.plan.goal import Goal
from goalgraph.plan.model_settings import ModelSettings, checked_address
from goalgraph.redaction import SHORTEST_SECRET, hints_at_a_secret, names_a_secret
from goalgraph.threads import in_thread

if TYPE_CHECKING:
    from goalgraph.models.clients.openai_chat import ChatClient
    from goalgraph.models.local.model import LocalModels

_OPENAI_HOST = "api.openai.com"
_NO_TOOLS_ADVICE = 'If it has no tool calling, set "native_tools": false in its settings.'


class Connector:
    """Builds routes, and owns the clients, rate limiters and dialects that they share."""

    def __init__(self, progress: Progress | None) -> None:
        self._progress = progress
        self._chat: ChatClient | None = None
        self._local: LocalModels | None = None
        self._limiters: dict[tuple[Any, ...], RateLimiter] = {}
        self._dialects: dict[tuple[Any, ...], Dialect] = {}

    async def close(self) -> None:
        if self._local:
            await self._local.close()
        if self._chat:
            await self._chat.close()

    async def routes(
        self, settings: ModelSettings, goal: Goal, keys: Mapping[str, str], *, needed: bool
    ) -> list[Route]:
        """Routes for the model and then its fallbacks. `keys` are this run's API keys, by provider."""
        routes = [await self._route(settings, goal, keys, needed)]
        for fallback in settings.fallbacks:
            other = ModelSettings(name=fallback) if isinstance(fallback, str) else fallback
            routes += await self.routes(other, goal, keys, needed=needed)
        return routes

    async def _route(
        self, settings: ModelSettings, goal: Goal, keys: Mapping[str, str], needed: bool
    ) -> Route:
        provider, model = split_name(settings)
        if provider == "local":
            from goalgraph.models.local.model import LocalModels

            chat = await self._chat_client()
            self._local = self._local or LocalModels(chat, self._progress)
            return await self._local.route(model, settings, goal.workspace)

        base, (key, key_source) = _address(provider, settings), _key(provider, settings, keys)
        # OpenAI's own service goes through litellm, which knows the models that need its other API.
        direct = base is not None and (
            provider_named(provider).own_base is not None
            or (provider == "openai" and not str(urlsplit(base).hostname).endswith(_OPENAI_HOST))
        )
        if needed and not key and not base and provider in PROVIDERS:
            raise InputError(f"{settings.name} needs a key: set {key_source}")
        if provider not in PROVIDERS or (needed and not direct):
            await _check_provider(provider, settings.name)

        facts = listed_facts(provider, model)
        price = settings.price
        rates = Rates(price.input / 1e6, price.output / 1e6) if price else listed_rates(facts)
        reports_costs = provider == "openrouter"
        if goal.limits.max_cost is not None and rates is None and not reports_costs:
            raise InputError(
                f"max_cost can't be kept, because the price of {settings.name} is not known. Add "
                '"price": {"input": …, "output": …} (dollars for a million tokens) to its settings, '
                "or use max_tokens"
            )
        if direct and base:
            send: Send = partial(self._send_direct, model, settings, base, key)
        else:
            send = _through_litellm(provider, model, settings, base, key)
        dialect = self._dialects.setdefault(
            (provider, base, model), Dialect(open_schemas=direct or provider in ("openai", "azure"))
        )
        native_tools = settings.native_tools
        window = provider_named(provider).context_tokens or facts.get("max_input_tokens")
        return Route(
            ServedModel(settings.name, settings, send, dialect, rates, _advice(base, key_source)),
            Traits(
                facts.get("supports_function_calling") is not False if native_tools is None else native_tools,
                settings.context_tokens or window or Traits().context_tokens,
            ),
            self._limiters.setdefault(
                (provider, base, key, settings.max_concurrency), RateLimiter(settings.max_concurrency)
            ),
            rates,
            settings.max_tokens,
            facts.get("max_output_tokens"),
            secrets=_secrets(provider, settings, key),
        )

    async def _chat_client(self) -> ChatClient:
        if self._chat is None:
            module = await in_thread(import_module, "goalgraph.models.clients.openai_chat")
            self._chat = self._chat or module.ChatClient()
        return self._chat

    async def _send_direct(
        self,
        model: str,
        settings: ModelSettings,
        base: str,
        key: str | None,
        body: dict[str, Any],
        request: Request,
    ) -> dict[str, Any]:
        chat = await self._chat_client()
        from goalgraph.models.clients.openai_chat import Endpoint

        headers = {
            **({"Authorization": f"Bearer {key}"} if key else {}),
            **_caller_headers(request),
            **settings.headers,
        }
        endpoint = Endpoint(base, headers, settings.timeout, settings.stall_timeout)
        return await chat.send(endpoint, {"model": model, **body}, request.on_text)


def _through_litellm(
    provider: str, model: str, settings: ModelSettings, base: str | None, key: str | None
) -> Send:
    fixed: dict[str, Any] = {"model": f"{provider}/{model}"}
    # litellm finds a key or address in the environment itself, and knows which header each variable is for.
    own_key = None if key in _environment_keys(provider) else key
    given = {"api_base": base, "api_key": own_key, "api_version": settings.api_version}
    fixed |= {name: value for name, value in given.items() if value}
    if provider == "anthropic":  # other providers cache a repeated prefix by default
        fixed["cache_control_injection_points"] = [{"location": "message", "role": "system"}]

    async def send(body: dict[str, Any], request: Request) -> dict[str, Any]:
        headers = {**(_caller_headers(request) if base else {}), **settings.headers}
        arguments = {**fixed, **body, **({"extra_headers": headers} if headers else {})}
        return await litellm_client.send(arguments, request.on_text, settings.timeout, settings.stall_timeout)

    return send


def _caller_headers(request: Request) -> dict[str, str]:
    """Headers that tell a gateway's log, or a test's server, which role and step is calling."""
    step = {} if request.step is None else {"X-Goalgraph-Step": quote(request.step[:200], errors="replace")}
    return {"X-Goalgraph-Role": request.role, **step}


async def _check_provider(provider: str, name: str) -> None:
    litellm = await litellm_client.load_litellm()
    known = [getattr(entry, "value", entry) for entry in litellm.provider_list]
    if provider not in known:
        hint = did_you_mean(provider.lower(), [*known, "local"])
        raise InputError(
            f"unknown provider {provider!r} in the model {name!r}{hint}. "
            f"For an OpenAI-compatible server, name it openai/{name} and give its `api_base`"
        )


def _address(provider: str, settings: ModelSettings) -> str | None:
    known = provider_named(provider)
    base = settings.api_base or known.base_in_environment() or known.own_base
    if base is None:
        return None
    try:
        checked_address(base)
    except ValueError as error:
        raise InputError(f"{' or '.join(known.base_variables)} is not valid: {error}") from None
    return f"{base.rstrip('/')}/v1" if known.own_base and not urlsplit(base).path.strip("/") else base


def _key(provider: str, settings: ModelSettings, keys: Mapping[str, str]) -> tuple[str | None, str]:
    """The API key, and the name of the place where it is set or should be set."""
    known = provider_named(provider)
    if provider in keys:
        key, source = keys[provider], "`model_key` in deps"
    elif settings.api_key:
        key, source = settings.api_key, "`api_key` in the model's settings"
    else:
        source = settings.api_key_env or known.key_in_environment() or known.key_variables[0]
        key = os.environ.get(source, "")
        if settings.api_key_env and not key.strip():
            raise InputError(f"{settings.name} takes its key from {source}, which is not set")
    key = key.strip()
    if not (key.isascii() and key.isprintable()) or (provider in keys and not key):
        raise InputError(f"{source} is empty, or holds characters that no key has")
    return key or None, source


def _environment_keys(provider: str) -> list[str]:
    return [os.environ.get(variable, "") for variable in provider_named(provider).key_variables]


def _secrets(provider: str, settings: ModelSettings, key: str | None) -> tuple[str, ...]:
    found = [key or "", *_environment_keys(provider)]
    found += [
        value for name, value in settings.params.items() if names_a_secret(name) and isinstance(value, str)
    ]
    for name, value in settings.headers.items():
        if hints_at_a_secret(name):
            found.append(value.rpartition(" ")[2])
    return tuple(secret.strip() for secret in found if len(secret.strip()) >= SHORTEST_SECRET)


def _advice(base: str | None, key_source: str) -> dict[ErrorKind, str]:
    """What the user can do about each kind of error."""
    address = base and base.partition("?")[0]
    return {
        "auth": f"Set {key_source} to a key that may use this model.",
        "quota": "Add credit to the account, or choose another model.",
        "not_found": "Check the name given in `model`, --model or GOALGRAPH_MODEL"
        + (f", and that {address} is the server's address." if address else "."),
        "unsupported": _NO_TOOLS_ADVICE,
        "connection": f"Is a server listening at {address}?" if address else "",
    }
