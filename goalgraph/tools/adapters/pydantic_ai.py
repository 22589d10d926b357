"""pydantic-ai's functions, tools and toolsets as ours. Their `RunContext` carries the run's `deps`."""

from __future__ import annotations

import inspect
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from types import CodeType
from typing import Any

from goalgraph.errors import InputError
from goalgraph.tools.adapters.base import AdaptedCall, Toolset
from goalgraph.tools.define.arguments import SchemaArguments
from goalgraph.tools.define.context import Context
from goalgraph.tools.define.tool import Tool, ToolError


def takes_run_context(function: Callable[..., Any]) -> bool:
    try:
        first = next(iter(inspect.signature(function).parameters.values()))
    except (StopIteration, ValueError, TypeError):
        return False
    return "RunContext" in str(first.annotation)


def tools_of(item: Any) -> list[Tool]:
    import pydantic_ai
    from pydantic_ai.toolsets import AbstractToolset, FunctionToolset

    if _is_agent(item):
        return [tool for toolset in item.toolsets for tool in tools_of(toolset)]
    toolset = item
    if not isinstance(item, AbstractToolset):
        try:
            toolset = FunctionToolset([item])
        except pydantic_ai.UserError as error:
            raise InputError(f"the pydantic-ai tool {item!r:.80} is not valid: {error}") from None
    is_fixed = isinstance(toolset, FunctionToolset) and type(toolset).get_tools is FunctionToolset.get_tools
    if not is_fixed or any(each.prepare for each in toolset.tools.values()):
        return [Toolset(item, partial(_opened, toolset))]
    return [
        _tool(
            _Call(each if toolset is item else item, each.function, toolset, name), each.tool_def, [toolset]
        )
        for name, each in toolset.tools.items()
    ]


def parts_of(item: Any) -> list[Any]:
    parts = [part for name in ("function", "wrapped") if (part := getattr(item, name, None)) is not None]
    tools = getattr(item, "tools", None)
    return [*parts, *getattr(item, "toolsets", ()), *(tools.values() if isinstance(tools, dict) else ())]


def _is_agent(item: Any) -> bool:
    return any(kind.__name__ == "AbstractAgent" for kind in type(item).__mro__)


def _run_context(deps: Any, **fields: Any) -> Any:
    from pydantic_ai import RunContext, RunUsage
    from pydantic_ai.models.function import FunctionModel

    def refuse(*_: Any) -> Any:
        raise ToolError("`ctx.model` can't be used here: give the tool a model of its own")

    return RunContext(deps=deps, model=FunctionModel(refuse), usage=RunUsage(), **fields)


@asynccontextmanager
async def _opened(toolset: Any, deps: Any) -> AsyncIterator[list[Tool]]:
    async with AsyncExitStack() as stack:
        context = _run_context(deps)
        try:
            toolset = await stack.enter_async_context(await toolset.for_run(context))
            toolset = await toolset.for_run_step(context)
            listed = await toolset.get_tools(context)
        except Exception as error:
            reason = f"{type(error).__name__}: {error}"
            raise InputError(f"the tools of {toolset.label} can't be listed: {reason}") from None
        tools = []
        for name, entry in listed.items():
            path = list(_path(toolset, entry))
            own = getattr(path[-1], "tools", None)
            source = own.get(_source_name(entry)) if isinstance(own, dict) else None
            call = _Call(entry, getattr(source, "function", None), toolset, name)
            tools.append(_tool(call, entry.tool_def, path))
        yield tools


def _path(toolset: Any, entry: Any) -> Iterator[Any]:
    """The toolsets through which a call of this tool goes, from the outermost one."""
    while toolset is not None:
        yield toolset
        if hasattr(toolset, "toolsets") and hasattr(entry, "source_toolset"):
            toolset, entry = entry.source_toolset, entry.source_tool
        else:
            toolset = getattr(toolset, "wrapped", None)


def _source_name(entry: Any) -> str | None:
    while hasattr(entry, "source_tool"):
        entry = entry.source_tool
    return getattr(entry, "original_name", None)


def _tool(call: _Call, definition: Any, path: list[Any]) -> Tool:
    from pydantic_ai.toolsets import ApprovalRequiredToolset

    if definition.kind == "external":
        raise InputError(f"the pydantic-ai tool {definition.name!r} is external, so nothing here can run it")
    # An approval is asked for before a call starts. So a tool that may demand one needs it for every call.
    needs_approval = (
        definition.kind == "unapproved"
        or any(isinstance(toolset, ApprovalRequiredToolset) for toolset in path)
        or _names(getattr(call.written, "__code__", None), "ApprovalRequired")
    )
    return Tool(
        call,
        SchemaArguments(definition.parameters_json_schema, call.returns),
        name=definition.name,
        description=definition.description or "",
        permission="dangerous" if needs_approval else "safe",
        timeout=getattr(definition, "timeout", None),
        concurrency=1 if getattr(definition, "sequential", False) else None,
    )


def _names(code: Any, name: str) -> bool:
    if not isinstance(code, CodeType):
        return False
    return name in (*code.co_names, *code.co_freevars) or any(_names(part, name) for part in code.co_consts)


class _Call(AdaptedCall):
    def __init__(self, source: Any, written: Any, toolset: Any, name: str) -> None:
        super().__init__(source, written)
        self._toolset, self._name = toolset, name

    @property
    def returns(self) -> dict[str, Any]:
        annotation = getattr(self.written, "__annotations__", {}).get("return")
        return {} if "ToolReturn" in str(annotation) else super().returns

    async def __call__(self, args: dict[str, Any], context: Context) -> Any:
        from pydantic_ai import ApprovalRequired, CallDeferred, ModelRetry, ToolReturn

        run = _run_context(
            context.deps,
            run_id=context.run_id,
            tool_name=self._name,
            tool_call_id=context.idempotency_key,
            tool_call_approved=self._is_approved(context),
        )
        entry = (await self._toolset.get_tools(run)).get(self._name)
        if entry is None:
            raise ToolError("its toolset no longer offers this tool")
        try:
            values = entry.args_validator.validate_python(args)
            check = getattr(entry, "args_validator_func", None)
            if check and inspect.isawaitable(checked := check(run, **values)):
                await checked
            result = await self._toolset.call_tool(self._name, values, run, entry)
        except ModelRetry as error:  # it asks for other arguments, not for the same call again
            raise ToolError(error.message) from error
        except ApprovalRequired:
            raise ToolError(
                'this call needs approval. Give the tool "permission": "dangerous" in `tool_settings`'
            ) from None
        except CallDeferred:
            raise ToolError("the tool deferred its call, and nothing here can deliver the result") from None
        if not isinstance(result, ToolReturn):
            return result
        if result.content is None:
            return result.return_value
        return {"return_value": result.return_value, "content": result.content}

    def _is_approved(self, context: Context) -> bool:
        """A call of a tool that needs approval gets this far only if a person or `allow` has let it."""
        toolbox = getattr(context, "toolbox", None)
        own = [tool for tool in toolbox.matching(None) if tool.function == self] if toolbox else []
        return bool(own) and all(tool.permission != "safe" for tool in own)
