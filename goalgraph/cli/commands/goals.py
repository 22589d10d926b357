"""The commands that look at a goal without running it: `plan`, `validate` and `tools`."""

from __future__ import annotations

import os
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from goalgraph.cli import options
from goalgraph.cli.display.output import echo, echo_err, echo_json, json_text, write_output
from goalgraph.cli.options import examples, json_option, output_option
from goalgraph.errors import InputError

if TYPE_CHECKING:
    from goalgraph.engine import Engine
    from goalgraph.record import RunRecord
    from goalgraph.tools.define.tool import Tool

_MAX_STEPS_DRAWN = 60


@click.command(
    "plan",
    epilog=examples(
        'goalgraph plan "Compare the two newest reports" -o planned.json', "goalgraph plan goal.json --json"
    ),
)
@click.argument("goal", type=options.FILE_OR_TEXT)
@output_option
@options.context_option
@options.reuse_plan_option
@options.model_option
@options.tools_option
@options.allow_option
@options.role_option
@options.schedule_option
@options.recording_options
@options.limit_options
@json_option
@options.quiet_option
def plan(goal: str, output: str | None, **flags: Any) -> None:
    """Have the model plan a goal, and print a goal file with that plan, to edit and run.

    No step runs and nothing is stored. The graph, and remarks on a plan that is slower or dearer than it need
    be, go to stderr.
    """
    from goalgraph.cli.inputs import goal_from, with_context
    from goalgraph.cli.runner import with_engine

    given, keys = with_context(goal_from(goal), flags["context"]), options.goal_keys(flags)
    folder = None if output in (None, "-") else Path(os.path.abspath(output)).parent
    if folder and not folder.is_dir():  # check before paying for the plan
        raise InputError(f"{output} can't be written: there is no folder {folder}")
    records: dict[int, RunRecord] = {}

    async def work(engine: Engine) -> dict[str, Any]:
        engine.listeners.append(lambda record, _: records.update({0: record}))
        return await engine.plan(given, role=flags["role"], **keys)

    planned = with_engine(flags, work, given.workspace)
    planned = {"goal": planned["goal"], **planned}
    if not flags["quiet"]:
        _describe_plan(records[0])
    write_output(json_text(planned), output)
    if folder and flags["as_json"]:
        echo_json(planned)
    if folder and folder.resolve() != given.workspace.resolve():
        echo_err(f"Warning: its paths will start at {folder}, and no longer at {given.workspace}")
    if folder and not flags["quiet"]:
        import shlex

        echo_err(f"Wrote {output}. Next: goalgraph run {shlex.quote(output or '')}")


def _describe_plan(record: RunRecord) -> None:
    from goalgraph.views.render import render_graph

    if len(record.steps) <= _MAX_STEPS_DRAWN:
        echo_err(render_graph(record, "text", color=True), styled=True)
    for remark in _notes(record)["lint"]:
        echo_err(f"Lint: {remark}")
    for text in record.warnings():
        echo_err(f"Warning: {text}")
    _describe_approvals(_approvals(record))


def _approvals(record: RunRecord) -> list[dict[str, Any]]:
    """The calls that will, or may, need approval because of untrusted text."""
    return [{**note.data, "text": note.text} for note in record.notes if note.topic == "approval"]


def _describe_approvals(approvals: list[dict[str, Any]]) -> None:
    for approval in approvals:
        echo_err(f"Approval: {approval['text']}")


def _notes(record: RunRecord) -> dict[str, list[str]]:
    return {
        "lint": [note.text for note in record.notes if note.topic == "lint"],
        "warnings": record.warnings(),
    }


@click.command(
    "validate", epilog=examples("goalgraph validate goal.json", "goalgraph validate - < goal.yaml")
)
@click.argument("file", type=options.FILE_OR_TEXT)
@options.context_option
@options.model_option
@options.tools_option
@options.role_option
@json_option
def validate(file: str, as_json: bool, **flags: Any) -> None:
    """Check a goal file, a plan or a batch, and report all its faults.

    Its tools are loaded and its MCP servers started, to check the plan's calls. No model is loaded, and no
    step runs.
    """
    from goalgraph.cli.inputs import goal_in_file, is_batch, with_context
    from goalgraph.cli.runner import with_engine
    from goalgraph.wording import count

    keys = options.goal_keys(flags) | {"role": flags["role"]}
    verdict: dict[str, Any]
    if is_batch(file):
        path = Path(file).expanduser().absolute()
        check = partial(_validate_batch, path=path, fields=flags["context"], keys=keys)
        goals = with_engine({"quiet": True}, check, path.parent)
        verdict, holds = {"goals": goals, "lint": [], "warnings": [], "approvals": []}, count(goals, "goal")
    else:
        goal = with_context(goal_in_file(file), flags["context"])
        record = with_engine({"quiet": True}, lambda engine: engine.validate(goal, **keys), goal.workspace)
        verdict = {"steps": len(record.steps) if record.revisions else None, **_notes(record)}
        verdict["approvals"] = _approvals(record)
        holds = (
            f"a plan of {count(len(record.steps), 'step')}" if record.revisions else "a goal for the planner"
        )
    if as_json:
        echo_json({"valid": True, **verdict})
        return
    echo(f"{'The input' if file == '-' else file} is valid: {holds}")
    for label, key in (("Warning", "warnings"), ("Lint", "lint")):
        for text in verdict[key]:
            echo_err(f"{label}: {text}")
    _describe_approvals(verdict["approvals"])


async def _validate_batch(engine: Engine, path: Path, fields: dict[str, Any], keys: dict[str, Any]) -> int:
    from goalgraph.cli.inputs import with_context
    from goalgraph.plan.loading import load_batch

    faults: list[str] = []
    lines = list(load_batch(path))
    for line, goal in lines:
        try:
            if isinstance(goal, InputError):
                raise goal
            await engine.validate(with_context(goal, fields), **keys)
        except InputError as error:
            place = f"line {line}"
            faults += [f if f.startswith(place) else f"{place}: {f}" for f in error.faults or [error.message]]
    if faults:
        raise InputError(f"{path.name} is not valid", faults)
    return len(lines)


@click.command("tools", epilog=examples("goalgraph tools", "goalgraph tools goal.json --json"))
@click.argument("file", required=False, type=options.FILE_OR_TEXT)
@options.tools_option
@options.role_option
@json_option
def tools(file: str | None, as_json: bool, **flags: Any) -> None:
    """List the tools of a goal file or a tools file, or else the default ones."""
    from goalgraph.cli.inputs import goal_in_file
    from goalgraph.cli.runner import with_engine
    from goalgraph.tools.builtin import BUILTINS

    if file and file.lower().endswith(".py"):
        flags["tools"] = [os.path.abspath(file), *(flags["tools"] or ())]
        file = None
    goal, keys = goal_in_file(file) if file else None, options.goal_keys(flags)
    found = with_engine(
        {"quiet": True},
        lambda engine: engine.list_tools(goal, role=flags["role"], **keys),
        goal.workspace if goal else None,
    )
    if as_json:
        echo_json([_tool_json(tool) for tool in found])
        return
    if found:
        echo("\n".join(map(_tool_text, found)), styled=True)
    if others := [name for name in BUILTINS if name not in {tool.name for tool in found}]:
        echo_err(f'\nMore built-in tools, for a goal\'s "tools" or --tools: {", ".join(others)}')


def _tool_json(tool: Tool) -> dict[str, Any]:
    return {
        "name": tool.name,
        "description": tool.description,
        "parameters": tool.parameters,
        "permission": tool.permission,
        "idempotent": tool.idempotent,
        "sends_data": tool.sends_data,
        "untrusted_args": sorted(tool.untrusted_args),
        "tags": sorted(tool.tags),
        "version": tool.version or None,
        "deprecated": tool.deprecated or None,
    }


def _tool_text(tool: Tool) -> str:
    from goalgraph.views.formatting import one_line
    from goalgraph.views.terminal import paint

    traits = [
        tool.permission,
        *["idempotent"] * tool.idempotent,
        *["sends data"] * tool.sends_data,
        *(f"tag:{tag}" for tag in sorted(tool.tags)),
    ]
    style = "dim" if tool.permission == "safe" else "waiting"
    lines = [f"{paint(one_line(tool.signature, 300), 'bold')}  {paint(one_line(', '.join(traits)), style)}"]
    if tool.description:
        lines.append("    " + one_line(tool.description.split("\n\n")[0], 300))
    if tool.deprecated:
        lines.append(f"    Deprecated: {one_line(tool.deprecated)}")
    return "\n".join(lines)
