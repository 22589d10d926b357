"""The MCP server, which offers "run this goal" as a tool, within the operator's policy.

No tool approves a call, because the caller is a model and only a person may approve.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from importlib.metadata import version
from typing import Any

import anyio
from mcp import types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server

from goalgraph import events as ev
from goalgraph.engine import Engine
from goalgraph.errors import GoalgraphError, InputError, did_you_mean
from goalgraph.plan.goal import Goal, Limits
from goalgraph.record import RunRecord, result_json
from goalgraph.runs.goals import json_data
from goalgraph.runs.handle import RunHandle
from goalgraph.runs.policy import Policy, undo_names
from goalgraph.tools.define.tool import Tool
from goalgraph.views.formatting import one_line
from goalgraph.views.terminal import result_text

Follow = Callable[[RunHandle], Awaitable[RunRecord]]

_MAX_TOOLS_DESCRIBED = 40
_SECONDS_BETWEEN_REPORTS = 0.1
_NOT_ERRORS = ("succeeded", "partial", "waiting", "running")


class GoalServer:
    """Serves the tools `run_goal` and `get_run`. `follow` is a function that waits until a run stops."""

    def __init__(
        self, engine: Engine, operator: Goal, tools: Sequence[Tool], *, role: str | None, follow: Follow
    ) -> None:
        self._engine, self._tools, self._role, self._follow = engine, tools, role, follow
        self._policy = Policy(operator, [tool.name for tool in tools], undo_names(tools))
        self._started: set[str] = set()
        self.server: Server[Any] = Server(
            "goalgraph", version=version("goalgraph"), on_list_tools=self._list, on_call_tool=self._call
        )

    async def _list(self, context: ServerRequestContext[Any], params: Any) -> types.ListToolsResult:
        harmless = all(tool.permission == "safe" and tool.idempotent for tool in self._tools)
        run_goal = types.Tool(
            name="run_goal",
            description=self._description(),
            input_schema=_GOAL_SCHEMA,
            annotations=types.ToolAnnotations(idempotent_hint=harmless, destructive_hint=not harmless),
        )
        get_run = types.Tool(
            name="get_run",
            description="The present result of a run that run_goal started, such as one that was waiting.",
            input_schema={
                "type": "object",
                "properties": {"run_id": {"type": "string"}},
                "required": ["run_id"],
            },
            annotations=types.ToolAnnotations(read_only_hint=True),
        )
        return types.ListToolsResult(tools=[run_goal, get_run])

    def _description(self) -> str:
        shown = self._tools[:_MAX_TOOLS_DESCRIBED]
        lines = [
            "Achieve a goal: it is planned as a task graph, the steps run in parallel, and failures are "
            "replanned. Returns the answer and each step's outcome. Its steps can use these tools:",
            *(f"- {tool.signature}: {one_line(tool.description, 150)}" for tool in shown),
        ]
        if len(shown) < len(self._tools):
            lines.append(f"- and {len(self._tools) - len(shown)} more")
        return "\n".join(lines)

    async def _call(
        self, context: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        try:
            arguments = json_data(params.arguments or {})
            if params.name == "run_goal":
                return _result(await self._run(context, arguments))
            if params.name == "get_run":
                return _result(await self._stored(arguments.get("run_id")))
            raise InputError(
                f"unknown tool {params.name!r}{did_you_mean(params.name, ['run_goal', 'get_run'])}"
            )
        except GoalgraphError as error:
            return types.CallToolResult(content=[types.TextContent(text=str(error))], is_error=True)

    async def _run(self, context: ServerRequestContext[Any], arguments: dict[str, Any]) -> RunRecord:
        handle = await self._engine.start(self._policy.confine(Goal.read(arguments)), role=self._role)
        self._started.add(handle.run_id)
        ended = asyncio.ensure_future(self._follow(handle))
        try:
            await _report_progress(context, handle)
            return await asyncio.shield(ended)
        except asyncio.CancelledError:  # the caller has withdrawn the request, or has gone
            handle.interrupt("the MCP client no longer waits for it")
            with anyio.CancelScope(shield=True):
                await asyncio.wait([ended])
            raise

    async def _stored(self, run_id: Any) -> RunRecord:
        """Return the record of a run that this server started. The operator's other runs stay private."""
        if not isinstance(run_id, str) or run_id not in self._started:
            raise InputError(f"run_id: {run_id!r:.60} is not a run that this server has started")
        return (await self._engine.attach(run_id)).record


async def _report_progress(context: ServerRequestContext[Any], handle: RunHandle) -> None:
    ended, reported_at = 0, -_SECONDS_BETWEEN_REPORTS
    async for event in handle.events():
        if isinstance(event, ev.StepDone | ev.StepFailed | ev.StepSkipped | ev.StepCancelled):
            ended += 1
            if event.at - reported_at >= _SECONDS_BETWEEN_REPORTS:
                reported_at = event.at
                message = f"{one_line(event.step)}: {event.type.removeprefix('step_')}"
                await context.session.report_progress(ended, max(len(handle.record.steps), ended), message)


def _result(record: RunRecord) -> types.CallToolResult:
    text = result_text(record)
    if record.status == "waiting":
        text += (
            f"\n\nA person has to decide, with `goalgraph approve {record.run_id}`, `reject` or `answer`. "
            "After that, get_run gives the result."
        )
    return types.CallToolResult(
        content=[types.TextContent(text=text)],
        structured_content=result_json(record),
        is_error=record.status not in _NOT_ERRORS,
    )


_GOAL_SCHEMA = {
    "type": "object",
    "properties": {
        "goal": {
            "type": "string",
            "description": "What to achieve, with all that is needed to understand it.",
        },
        "context": {
            "type": "object",
            "description": "Data for the goal, which the planner and the steps see.",
        },
        "tools": {
            "type": "array",
            "items": {"type": "string"},
            "description": "Use only these of the tools.",
        },
        "output_schema": {"type": "object", "description": "JSON Schema that the answer must fit."},
        "plan": {
            "type": "object",
            "description": 'A ready plan, if you have one: {"steps": [{"id", "tool", "args"} or {"id", '
            '"description", "depends_on"}], "answer": "template"}. "{{id}}" stands for a step\'s output.',
        },
        "limits": {
            "type": "object",
            "description": f"Lower limits than the server's: {', '.join(Limits.model_fields)}.",
        },
    },
    "required": ["goal"],
}
