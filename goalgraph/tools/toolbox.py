"""A run's tools, and the only way to call them."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Collection, Coroutine, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from goalgraph import events as ev
from goalgraph.errors import InputError
from goalgraph.record.log import RunLog, Scope
from goalgraph.redaction import Redactor, environment_secrets, secrets_in
from goalgraph.tools.caching import Cache
from goalgraph.tools.catalog import Catalog, goal_tools
from goalgraph.tools.consent import CallKey, Meanings
from goalgraph.tools.definition import Tool
from goalgraph.tools.guard import GuardedCall
from goalgraph.tools.hooks import Hooks
from goalgraph.tools.registry import Registry
from goalgraph.tools.selection import names_found, ranked, search_tools

if TYPE_CHECKING:
    from goalgraph.plan.goal import Goal


class Toolbox:
    # Given a step, a tool that is not idempotent and its arguments, it may return why to ask a person first.
    confirm: Callable[[str | None, str, dict[str, Any]], str | None] | None = None
    # Given a tool's task queue, it raises Suspended unless this process works for that queue.
    require_queue: Callable[[str], None] | None = None

    def __init__(
        self,
        goal: Goal,
        registry: Registry,
        own: list[Tool],
        *,
        deps: Any,
        role: str | None,
        hooks: Hooks,
        hidden: Iterable[Path],
    ) -> None:
        self.goal, self.workspace = goal, goal.workspace
        self.deps, self.role, self.hooks = deps, role, hooks
        self.hidden = tuple(hidden)  # paths that the file tools must not see
        self.tools = Catalog(goal, registry, own, role)
        servers = (secret for server in goal.mcp_servers.values() for secret in server.secrets)
        self._redactor = Redactor([*environment_secrets(), *secrets_in(deps), *servers])
        self.redact, self.redact_message = self._redactor.redact, self._redactor.redact_message
        self._caches = {"run": Cache(), "engine": registry._cache}
        self._in_flight: WeakKeyDictionary[RunLog, set[CallKey]] = WeakKeyDictionary()
        self.meanings: Meanings = {}  # of the calls whose outcome is unknown

    @property
    def secrets(self) -> frozenset[str]:
        return self._redactor.secrets

    def add_secrets(self, secrets: Iterable[str]) -> None:
        self._redactor.add(secrets)

    def call(
        self,
        scope: Scope,
        call_id: str,
        name: str,
        args: dict[str, Any],
        *,
        retries: int | None = None,
        only: Collection[str] | None = None,
    ) -> Coroutine[Any, Any, ev.ToolReturned]:
        """Make a call, unless the record has its result. A failure is data; a wait for a person raises."""
        tool = self.tools.get(name) or self.tools.find(name)
        if tool is None and name == search_tools.name:
            tool = search_tools
        return GuardedCall(self, scope, call_id, args, retries, only).run(name, tool)

    def matching(self, only: Collection[str] | None) -> list[Tool]:
        """The tools that these names, `*` patterns and `tag:` entries pick; all of them for None."""
        tools = self.tools
        listed = [tool for tool in tools.values() if only is None or tool.is_among(only)]
        return listed + [tools[name] for name in only or () if name in tools.private and name in tools]

    def select(
        self, task: str, only: Collection[str] | None = None, scope: Scope | None = None
    ) -> list[Tool]:
        """The tools to show a model. Of too many: those that fit, a search, and what `scope` has found."""
        tools = [tool for tool in self.matching(only) if not tool.deprecated or tool.name in (only or ())]
        most = self.goal.max_tools
        if len(tools) <= most:
            return tools
        chosen = set(list(dict.fromkeys([*ranked(tools, task), *tools]))[: most - 1])
        by_name = {tool.name: tool for tool in tools}
        found = [by_name[name] for name in names_found(scope) if name in by_name] if scope else []
        # In a steady order, with finds at the end, so that the prompt's prefix stays the same.
        search = self.tools.get(search_tools.name, search_tools)
        return list(dict.fromkeys([*(tool for tool in tools if tool in chosen), search, *found]))

    def cache_for(self, tool: Tool) -> Cache:
        return self._caches[tool.cache_scope]

    def in_flight(self, log: RunLog) -> set[CallKey]:
        """Which of the record's unsettled calls are simply running now."""
        calls = self._in_flight.get(log)
        return self._in_flight.setdefault(log, set()) if calls is None else calls


@asynccontextmanager
async def open_toolbox(
    goal: Goal,
    registry: Registry,
    *,
    deps: Any = None,
    role: str | None = None,
    hooks: Hooks | None = None,
    hidden: Iterable[Path] = (),
    extra: Iterable[Tool] = (),
    load_code: bool = True,
) -> AsyncIterator[Toolbox]:
    """Load the goal's tools and start its MCP servers. Raises InputError.

    Without `load_code` the goal is not trusted to name files, modules or programs.
    """
    programs = [name for name, server in goal.mcp_servers.items() if server.command and not server.disabled]
    if programs and not load_code:
        raise InputError(f"mcpServers.{programs[0]}: a goal may not start programs here")
    own = [*await goal_tools(goal, registry, load_code), *extra]
    async with AsyncExitStack() as stack:
        if goal.mcp_servers:
            from goalgraph.tools.mcp.client import open_servers

            own += await stack.enter_async_context(open_servers(goal.mcp_servers, goal.workspace))
        yield Toolbox(goal, registry, own, deps=deps, role=role, hooks=hooks or Hooks(), hidden=hidden)
