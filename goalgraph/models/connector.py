"""Turns a model's settings into a route: finds its address, key and prices, and picks its client."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlsplit

from goalgraph.errors import InputError, did_you_mean
from goalgraph.models.clients import litellm_client, openai_chat
from goalgraph.models.clients.anthropic import AnthropicMessages
from goalgraph.models.clients.api import Api, with_path
from goalgraph.models.clients.dialect import Dialect
from goalgraph.models.clients.gemini import GeminiContents
from goalgraph.models.clients.images import images_after_results
from goalgraph.models.clients.openai_responses import CHAT_ONLY, OpenAIResponses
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
from goalgraph.models.server_facts import ASKERS, server_facts
from goalgraph.plan.goal import Goal
from goalgraph.plan.model_settings import ModelSettings, checked_address
from goalgraph.redaction import SHORTEST_SECRET, hints_at_a_secret, names_a_secret
from goalgraph.threads import in_thread

if TYPE_CHECKING:
    from goalgraph.models.clients.http_client import HttpClient
    from goalgraph.models.local.model import LocalModels

_OPENAI_HOST = "api.openai.com"
_REASONS_ONLY_IN_RESPONSES = re.compile(r"gpt-(5\.([4-9]|\d\d)|[6-9])|responses/")
_HOSTED_APIS: dict[str, type[Api]] = {
    "openai": openai_chat.OpenAIChat,
    "anthropic": AnthropicMessages,
    "gemini": GeminiContents,
    "mistral": openai_chat.MistralChat,
    "groq": openai_chat.GroqChat,
    "deepseek": openai_chat.DeepSeekChat,
    "openrouter": openai_chat.OpenRouterChat,
}
# Variables that change where or how litellm connects. Whoever has set one relies on litellm.
_LITELLM_VARIABLES = (
    *("SSL_VERIFY", "SSL_CERTIFICATE", "USE_LITELLM_PROXY"),
    *("MISTRAL_AZURE_API_BASE", "MISTRAL_AZURE_API_KEY", "LITELLM_ANTHROPIC_DISABLE_URL_SUFFIX"),
)
_HEADER_VARIABLES = {
    "openai": {"OpenAI-Organization": "OPENAI_ORGANIZATION"},
    "openrouter": {"HTTP-Referer": "OR_SITE_URL", "X-Title": "OR_APP_NAME"},
}
_NO_TOOLS_ADVICE = 'If it has no tool calling, set "native_tools": false in its settings.'


class Connector:
    """Builds routes, and owns the clients, rate limiters and dialects that they share."""

    def __init__(self, progress: Progress | None) -> None:
        self._progress = progress
        self._chat: HttpClient | None = None
        self._local: LocalModels | None = None
        self._limiters: dict[tuple[Any, ...], RateLimiter] = {}
        self._dialects: dict[tuple[Any, ...], Dialect] = {}
        self._server_facts: dict[tuple[str, str], dict[str, Any]] = {}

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
        known = provider_named(provider)
        if needed and not key and not base and provider in PROVIDERS:
            raise InputError(f"{settings.name} needs a key: set {key_source}")
        facts = listed_facts(provider, model.removeprefix("responses/"))
        api = _light_api(provider, base, settings, facts)
        if provider not in PROVIDERS or (needed and not api):
            await _check_provider(provider, settings.name)
        address = base or known.hosted_base or ""
        headers = {**(api or openai_chat.ChatCompletions()).headers(key, key_source), **settings.headers}
        if known.context_tokens:
            facts.pop("max_input_tokens", None)
        if needed and provider in ASKERS and (known.context_tokens or not settings.context_tokens):
            facts |= await self._ask_server(provider, address, model, headers)
        window, warning = _window(provider, settings, facts)
        price = settings.price
        rates = Rates(price.input / 1e6, price.output / 1e6) if price else listed_rates(facts)
        reports_costs = provider == "openrouter"
        if goal.limits.max_cost is not None and rates is None and not reports_costs:
            raise InputError(
                f"max_cost can't be kept, because the price of {settings.name} is not known. Add "
                '"price": {"input": …, "output": …} (dollars for a million tokens) to its settings, '
                "or use max_tokens"
            )
        vision = bool(facts.get("supports_vision")) if settings.vision is None else settings.vision
        dialect = self._dialects.setdefault(
            (provider, base, model, type(api), vision), _dialect(provider, model, api, facts, vision)
        )
        if api:
            fixed = {**_environment_headers(provider, api), **headers}
            send: Send = partial(self._send_direct, model, settings, address, fixed, api, dialect, bool(base))
        else:
            send = _through_litellm(provider, model, settings, base, key, dialect)
        native_tools = settings.native_tools
        return Route(
            ServedModel(settings.name, settings, send, dialect, rates, _advice(base, key_source)),
            Traits(
                facts.get("supports_function_calling") is not False if native_tools is None else native_tools,
                window,
                vision=vision,
            ),
            self._limiters.setdefault(
                (provider, base, key, settings.max_concurrency), RateLimiter(settings.max_concurrency)
            ),
            rates,
            settings.max_tokens,
            facts.get("max_output_tokens"),
            warning,
            secrets=_secrets(provider, settings, key),
        )

    async def _chat_client(self) -> HttpClient:
        if self._chat is None:
            module = await in_thread(import_module, "goalgraph.models.clients.http_client")
            self._chat = self._chat or module.HttpClient()
        return self._chat

    async def _ask_server(
        self, provider: str, base: str, model: str, headers: Mapping[str, str]
    ) -> dict[str, Any]:
        if not self._server_facts.get((base, model)):
            chat = await self._chat_client()
            self._server_facts[base, model] = await server_facts(
                provider,
                base,
                model,
                lambda url, payload, timeout: chat.fetch(url, headers, payload, timeout),
            )
        return self._server_facts[base, model]

    async def _send_direct(
        self,
        model: str,
        settings: ModelSettings,
        base: str,
        headers: Mapping[str, str],
        api: Api,
        dialect: Dialect,
        names_caller: bool,
        body: dict[str, Any],
        request: Request,
    ) -> dict[str, Any]:
        if dialect.uses_responses:
            api, model = OpenAIResponses(), model.removeprefix("responses/")
        chat = await self._chat_client()
        from goalgraph.models.clients.http_client import Endpoint

        headers = {**(_caller_headers(request) if names_caller else {}), **headers}
        endpoint = Endpoint(base, headers, settings.timeout, settings.stall_timeout, api)
        return await chat.send(endpoint, {"model": model, **body}, request.on_text)


def _light_api(
    provider: str, base: str | None, settings: ModelSettings, facts: Mapping[str, Any]
) -> Api | None:
    """The format in which the light client calls this model. None if it takes litellm."""
    if provider_named(provider).own_base or (
        provider == "openai" and base and not str(urlsplit(base).hostname).endswith(_OPENAI_HOST)
    ):
        return openai_chat.ChatCompletions()
    if provider not in _HOSTED_APIS or any(map(os.environ.get, _LITELLM_VARIABLES)):
        return None
    api = _HOSTED_APIS[provider](facts)
    return api if api.accepts(settings) else None


def _dialect(provider: str, model: str, api: Api | None, facts: Mapping[str, Any], vision: bool) -> Dialect:
    compatible = type(api) is openai_chat.ChatCompletions
    dialect = Dialect(
        open_schemas=compatible or provider in ("openai", "azure"),
        # A server that only imitates Anthropic's may pass over the schema without a word.
        schemas=not isinstance(api, AnthropicMessages | openai_chat.DeepSeekChat)
        or bool(facts.get("supports_native_structured_output")),
        vision=vision,
        cache_marks=provider == "anthropic" or (_is_claude(model) and not provider_named(provider).own_base),
        free_form_values="gemini" not in model.lower() or isinstance(api, GeminiContents),
        has_responses=provider in ("openai", "azure"),
    )
    # A gateway may have no Responses API, so it is asked by chat completions until it says otherwise.
    if isinstance(api, openai_chat.OpenAIChat):
        dialect.uses_responses = facts.get("mode") == "responses" or bool(
            _REASONS_ONLY_IN_RESPONSES.match(model)
        )
    return dialect


def _is_claude(model: str) -> bool:
    return "claude" in model.lower()


def _window(provider: str, settings: ModelSettings, facts: Mapping[str, Any]) -> tuple[int, str | None]:
    """The context window, and a warning if the settings ask for more than a server that cuts prompts has."""
    assumed, real = provider_named(provider).context_tokens, facts.get("max_input_tokens")
    if assumed and real and (settings.context_tokens or 0) > real:
        return real, (
            f"{settings.name} is loaded with a window of {real:,} tokens, so `context_tokens` can't be more. "
            "Raise the server's OLLAMA_CONTEXT_LENGTH"
        )
    return settings.context_tokens or real or assumed or Traits().context_tokens, None


def _environment_headers(provider: str, api: Api) -> dict[str, str]:
    named = _HEADER_VARIABLES.get(provider, {}) if isinstance(api, _HOSTED_APIS.get(provider, ())) else {}
    return {header: os.environ[variable] for header, variable in named.items() if os.environ.get(variable)}


def _through_litellm(
    provider: str, model: str, settings: ModelSettings, base: str | None, key: str | None, dialect: Dialect
) -> Send:
    fixed: dict[str, Any] = {"model": f"{provider}/{model}"}
    # litellm finds a key or address in the environment itself, and knows which header each variable is for.
    own_key = None if key in _environment_keys(provider) else key
    given = {"api_base": base, "api_key": own_key, "api_version": settings.api_version}
    fixed |= {name: value for name, value in given.items() if value}
    takes_images_in_results = provider == "anthropic" or (_is_claude(model) and provider != "openrouter")

    async def send(body: dict[str, Any], request: Request) -> dict[str, Any]:
        headers = {**(_caller_headers(request) if base else {}), **settings.headers}
        arguments = {**fixed, **body, **({"extra_headers": headers} if headers else {})}
        messages = body["messages"] if takes_images_in_results else images_after_results(body["messages"])
        arguments["messages"] = [{k: v for k, v in m.items() if k != "content_blocks"} for m in messages]
        if provider in ("openai", "azure") and "tools" in body:  # litellm may send them to the Responses API
            arguments["tools"] = [_not_strict(tool) for tool in body["tools"]]
        if dialect.uses_responses:
            arguments = {name: value for name, value in arguments.items() if name not in CHAT_ONLY}
            arguments["model"] = f"{provider}/responses/{model.removeprefix('responses/')}"
        return await litellm_client.send(arguments, request.on_text, settings.timeout, settings.stall_timeout)

    return send


def _not_strict(tool: dict[str, Any]) -> dict[str, Any]:
    return {**tool, "function": {"strict": False, **tool["function"]}} if "function" in tool else tool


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
    if provider == "mistral":
        return with_path(base, "/v1", "/v1")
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
