"""LangChain's tools and toolkits as ours."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from goalgraph.errors import InputError
from goalgraph.tools.adapters.base import AdaptedCall
from goalgraph.tools.define.arguments import SchemaArguments
from goalgraph.tools.define.context import Context
from goalgraph.tools.define.tool import Tool, ToolError

_WITH_ARTIFACT = {"type": "object", "properties": {"content": {}, "artifact": {}}}


def tools_of(item: Any) -> list[Tool]:
    return [_tool(each) for each in (item.get_tools() if hasattr(item, "get_tools") else [item])]


def parts_of(item: Any) -> list[Any]:
    return [part for name in ("func", "coroutine") if (part := getattr(item, name, None))]


def _tool(source: Any) -> Tool:
    from langchain_core.tools import BaseTool
    from langchain_core.utils.function_calling import convert_to_openai_tool

    try:
        parameters = convert_to_openai_tool(source)["function"].get("parameters", {})
    except Exception as error:
        raise InputError(f"the LangChain tool {source.name!r} has no usable schema: {error}") from None
    if hasattr(source, "coroutine"):
        is_async, written = source.coroutine is not None, source.coroutine or source.func
    else:
        is_async = type(source)._arun is not BaseTool._arun
        written = source._arun if is_async else source._run
    if "__arg1" in parameters.get("properties", ()):  # LangChain's name for the one input of a plain `Tool`
        parameters = {"properties": {"input": {"type": "string"}}, "required": ["input"]}
    call = (_AsyncCall if is_async else _SyncCall)(source, written)
    return Tool(
        call,
        SchemaArguments(parameters, _WITH_ARTIFACT if call.has_artifact else call.returns),
        name=source.name,
        description=source.description,
        tags=source.tags or (),
        permission="dangerous" if (source.metadata or {}).get("destructiveHint") else "safe",
    )


class _Call(AdaptedCall):
    def __init__(self, source: Any, written: Any) -> None:
        from langchain_core.tools import InjectedToolCallId
        from langchain_core.tools.base import get_all_basemodel_annotations

        super().__init__(source, written)
        # LangChain would return a handled error as if it were the tool's value.
        self.raising = source.model_copy(
            update={"handle_tool_error": False, "handle_validation_error": False}
        )
        self.has_artifact = source.response_format == "content_and_artifact"
        self.injected: dict[
            str, bool
        ] = {}  # the arguments that no model writes, and whether each is required
        takes_call_id = False
        if isinstance(schema := source.args_schema, type):
            fields = getattr(schema, "model_fields", {})
            for name, annotation in get_all_basemodel_annotations(schema).items():
                marks = getattr(annotation, "__metadata__", ())
                if any(mark is InjectedToolCallId or isinstance(mark, InjectedToolCallId) for mark in marks):
                    takes_call_id = True
                elif name in fields and name not in source.args:
                    self.injected[name] = fields[name].is_required()
        # A whole tool call makes LangChain turn the value into text, so it is sent only where it is needed.
        self.as_tool_call = self.has_artifact or takes_call_id

    def request(self, args: dict[str, Any], context: Context) -> tuple[Any, dict[str, Any]]:
        """The input and the config of `invoke`."""
        deps = context.deps
        given = dict(deps) if isinstance(deps, Mapping) else {}
        args = {name: value for name, value in args.items() if name not in self.injected}
        for name, is_required in self.injected.items():
            if name in given or (not given and hasattr(deps, name)):
                args[name] = given[name] if given else getattr(deps, name)
            elif is_required:
                raise ToolError(
                    f"the injected argument {name!r} must be a key or attribute of the run's `deps`"
                )
        if self.as_tool_call:
            args = {
                "type": "tool_call",
                "id": context.idempotency_key,
                "name": self.source.name,
                "args": args,
            }
        return args, {"configurable": given}

    def value(self, result: Any) -> Any:
        from langchain_core.messages import ToolMessage

        if not isinstance(result, ToolMessage):
            return result
        if result.status == "error":
            raise ToolError(str(result.text) or "the tool reported an error and gave no reason")
        return (
            {"content": result.content, "artifact": result.artifact} if self.has_artifact else result.content
        )

    def failure(self, error: Exception) -> ToolError:
        """A `ToolException`, in the words that the tool's author chose for it."""
        handler = self.source.handle_tool_error
        said = handler(error) if callable(handler) else handler if isinstance(handler, str) else error
        return ToolError(str(said) or "the tool reported an error and gave no reason")


class _SyncCall(_Call):
    def __call__(self, args: dict[str, Any], context: Context) -> Any:
        from langchain_core.tools import ToolException

        try:
            return self.value(self.raising.invoke(*self.request(args, context)))
        except ToolException as error:
            raise self.failure(error) from error


class _AsyncCall(_Call):
    async def __call__(self, args: dict[str, Any], context: Context) -> Any:
        from langchain_core.tools import ToolException

        try:
            return self.value(await self.raising.ainvoke(*self.request(args, context)))
        except ToolException as error:
            raise self.failure(error) from error
