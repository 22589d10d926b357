"""`web_search`, through Brave, Tavily or a SearXNG instance."""

from __future__ import annotations

import html
import json
import os
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import httpx2
from pydantic import Field

from goalgraph.errors import InputError
from goalgraph.plan.builtin_settings import WebSearchSettings
from goalgraph.redaction import REDACTED
from goalgraph.threads import in_thread
from goalgraph.tools.builtin.web import http
from goalgraph.tools.define.tool import Tool, ToolError

if TYPE_CHECKING:
    from goalgraph.plan.goal import Goal

_MAX_REPLY = 8 * 2**20


class _Provider(NamedTuple):
    variable: str  # holds the key or, where there is no `url`, the address
    url: str | None
    request: Callable[[str, str, int], dict[str, Any]]  # from the key, the query and the count
    results: Callable[[Any], Any]
    snippet: str


_PROVIDERS = {
    "brave": _Provider(
        "BRAVE_API_KEY",
        "https://api.search.brave.com/res/v1/web/search",
        lambda key, query, count: {
            "method": "GET",
            "headers": {"X-Subscription-Token": key},
            "params": {"q": query, "count": count, "text_decorations": "false"},
        },
        lambda reply: reply.get("web", {}).get("results", []),
        "description",
    ),
    "tavily": _Provider(
        "TAVILY_API_KEY",
        "https://api.tavily.com/search",
        lambda key, query, count: {
            "method": "POST",
            "headers": {"Authorization": f"Bearer {key}"},
            "json": {"query": query, "max_results": count},
        },
        lambda reply: reply["results"],
        "content",
    ),
    "searxng": _Provider(
        "SEARXNG_URL",
        None,
        lambda key, query, count: {
            "method": "GET",
            "headers": {"Authorization": f"Bearer {key}"} if key else {},
            "params": {"q": query, "format": "json"},
        },
        lambda reply: reply["results"],
        "content",
    ),
}


def _choose_provider(settings: WebSearchSettings) -> tuple[str, str, str]:
    """The provider's name, its address and the key."""
    in_environment = (name for name, provider in _PROVIDERS.items() if os.environ.get(provider.variable))
    name: str | None = settings.provider
    name = name or next(in_environment, None)
    if name is None:
        variables = ", ".join(provider.variable for provider in _PROVIDERS.values())
        raise InputError(f"the tool 'web_search' needs a provider: set one of {variables}")
    provider = _PROVIDERS[name]
    key_variable = settings.key_env or (provider.variable if provider.url else "")
    key = os.environ.get(key_variable, "").strip()
    if key_variable and not (key and key.isascii() and key.isprintable()):
        raise InputError(f"the tool 'web_search' needs a key for {name}: set {key_variable}")
    url = settings.url or provider.url or os.environ.get(provider.variable, "")
    if not url.startswith(("http://", "https://")):
        raise InputError(
            f"the tool 'web_search' needs the http(s) address of {name}: set builtins.web_search.url"
        )
    if provider.url is None:
        url = url.rstrip("/").removesuffix("/search") + "/search"
    return name, url, key


def _plain(text: Any) -> str:
    return html.unescape(re.sub(r"</?(?:strong|b|em|span)>", "", str(text or ""))).strip()


def make_web_search(goal: Goal) -> Tool:
    name, url, key = _choose_provider(goal.builtins.web_search)
    provider = _PROVIDERS[name]

    async def web_search(
        query: Annotated[str, Field(min_length=1)], max_results: Annotated[int, Field(ge=1, le=20)] = 5
    ) -> list[dict[str, str]]:
        """Search the web. Gives a list of results, each with title, url and snippet.

        Args:
            query: What to search for.
            max_results: How many results to give.
        """
        headers = {**http.HEADERS, "Accept": "application/json"}
        try:
            async with (
                httpx2.AsyncClient(
                    verify=await in_thread(http.ssl_context), headers=headers, timeout=None
                ) as client,
                client.stream(url=url, **provider.request(key, query, max_results)) as response,
            ):
                body, _ = await http.read_body(response, _MAX_REPLY)
        except httpx2.HTTPError as error:
            raise http.network_error(error, name) from None
        if not response.is_success:
            detail = body[:1000].decode(errors="replace")
            raise http.status_error(response, name, detail.replace(key, REDACTED) if key else detail)
        try:
            return [
                {
                    "title": _plain(hit.get("title")),
                    "url": hit["url"],
                    "snippet": _plain(hit.get(provider.snippet)),
                }
                for hit in provider.results(json.loads(body))[:max_results]
            ]
        except (ValueError, LookupError, TypeError, AttributeError):
            raise ToolError(f"the reply from {name} is not a list of search results") from None

    return Tool(web_search, name="web_search", idempotent=True, sends_data=True)
