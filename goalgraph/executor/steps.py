"""Doing one step: a direct call, code, a sub-agent, a question, or steps of its own."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from goalgraph.agent.kit import Kit
from goalgraph.agent.task import Task
from goalgraph.errors import Suspended, WorkError
from goalgraph.events import Node, StepDone, StepSkipped
from goalgraph.executor import children
from goalgraph.executor.inputs import bindings_of, inputs_of, lineage, lookup_for
from goalgraph.plan.bounds import MAX_OUTPUT_BYTES, MAX_SUBGOAL_DEPTH
from goalgraph.plan.references import Lookup, as_text, fill, fill_arguments
from goalgraph.plan.scoping import is_code_condition, is_per_item
from goalgraph.plan.steps import Step
from goalgraph.record.scope import Scope
from goalgraph.wording import clipped

if TYPE_CHECKING:
    from goalgraph.record.types import ToolCall

DIRECT_CALL = "call"


async def run_step(scope: Scope, kit: Kit, node: Node) -> StepDone | StepSkipped:
    """Run one step. Raises WorkError if it fails, and Suspended if it has to wait."""
    spec = node.spec
    lookup = lookup_for(scope.record, kit.goal.context, node)
    is_tested = "when" in spec and not ("for_each" in spec and is_per_item(spec["when"]))
    if is_tested and (reason := await _why_ruled_out(scope, kit, spec["when"], lookup)):
        return StepSkipped(step=node.id, attempt=scope.attempt, reason=reason)

    output: Any
    if "for_each" in spec:
        output = children.fan_out(scope, node, lookup)
    elif "tool" in spec:
        output = await _call(scope, kit, node, lookup)
    elif "code" in spec:
        output = await _checked(scope, kit, node, lookup, await _run_code(scope, kit, spec, lookup))
    elif "steps" in spec:
        output = await _checked(scope, kit, node, lookup, children.run_group(scope, kit, node))
    elif "subgoal" in spec:
        output = await _checked(scope, kit, node, lookup, await _subgoal(scope, kit, node, lookup))
    elif "ask" in spec:
        output = await _checked(scope, kit, node, lookup, _ask(scope, node, lookup))
    else:
        output = await _delegate(scope, kit, _task(scope, node, lookup))
    if "expect" in spec and "for_each" not in spec:  # a fan-out's items each check their own output
        await _check_expectation(scope, kit, spec["expect"], lookup, output)
    return StepDone(step=node.id, attempt=scope.attempt, output=output)


async def _why_ruled_out(scope: Scope, kit: Kit, when: Any, lookup: Lookup) -> str | None:
    from goalgraph.executor.conditions import is_true, why_false

    if not is_code_condition(when):
        return why_false(when, lookup, scope.record)
    from goalgraph.executor.code import run_code

    try:
        value = await run_code(scope, kit, when["code"], lookup)
    except WorkError as error:
        raise WorkError(f"its `when` could not be checked: {error}") from None
    # In Python the text "No" is true, so it is read like a plain reference.
    return None if is_true(value) else f"its `when` is false: {clipped(when['code'].strip(), 200)}"


async def _run_code(scope: Scope, kit: Kit, spec: dict[str, Any], lookup: Lookup) -> Any:
    from goalgraph.executor.code import run_code

    tools = kit.permitted_tools(spec.get("tools", []), spec.get("agent")) or ()
    return await run_code(scope, kit, spec["code"], lookup, tools=tools, retries=spec.get("retries"))


async def _check_expectation(scope: Scope, kit: Kit, expect: str, lookup: Lookup, output: Any) -> None:
    from goalgraph.executor.code import unmet_expectation

    if fault := await unmet_expectation(scope, kit, expect, lookup, output):
        _await_accepted_plan(scope)
        raise WorkError(fault)


async def _call(scope: Scope, kit: Kit, node: Node, lookup: Lookup) -> Any:
    spec = node.spec
    tool = kit.toolbox.tools.get(spec["tool"])
    joiners = tool.joiners if tool else {}
    args = fill_arguments(spec.get("args", {}), lookup, joiners)
    only = kit.permitted_tools(spec.get("tools"), spec.get("agent"))
    returned = await kit.toolbox.call(
        scope, DIRECT_CALL, spec["tool"], args, retries=spec.get("retries"), only=only
    )
    if returned.outcome == "ok":
        if "output_schema" in spec or "expected_output" in spec:
            return await _checked(scope, kit, node, lookup, returned.value)
        return returned.value
    _await_accepted_plan(scope)
    if spec.get("on_error") == "fail" or not kit.models.has("executor"):
        raise WorkError(returned.error or returned.outcome)
    return await _delegate(scope, kit, _task(scope, node, lookup, scope.past.tool_calls.get(DIRECT_CALL)))


def _await_accepted_plan(scope: Scope) -> None:
    """Suspend a step that started before its plan was accepted, so that no model is paid for it yet."""
    if not scope.record.revisions:
        raise Suspended


def _task(scope: Scope, node: Node, lookup: Lookup, failed_call: ToolCall | None = None) -> Task:
    record = scope.record
    return Task(
        step=Step.model_validate(node.spec),
        description=as_text(fill(node.spec.get("description", ""), lookup)),
        inputs=inputs_of(record, node, lookup),
        bindings=bindings_of(record, node),
        failed_call=failed_call,
    )


async def _checked(scope: Scope, kit: Kit, node: Node, lookup: Lookup, output: Any) -> Any:
    if "output_schema" in node.spec or (kit.goal.reflect.steps and "expected_output" in node.spec):
        from goalgraph.agent.checks import check_output

        _await_accepted_plan(scope)
        if fault := await check_output(scope, kit, _task(scope, node, lookup), output, "check"):
            raise WorkError(fault)
    return output


async def _delegate(scope: Scope, kit: Kit, task: Task) -> Any:
    """Run the sub-agent, again with the verifier's lesson for as long as that brings something new."""
    from goalgraph.agent.checks import check_output
    from goalgraph.agent.loop import run_agent

    faults: list[str] = []
    while True:
        output = await run_agent(scope, kit, task)
        fault = await check_output(scope, kit, task, output, f"check {len(faults) + 1}")
        if fault is None:
            return output
        if fault in faults or len(faults) + 1 >= kit.goal.reflect.rounds or not kit.goal.reflect.steps:
            raise WorkError(fault)
        faults.append(fault)
        task = replace(task, lesson=fault)


async def _subgoal(scope: Scope, kit: Kit, node: Node, lookup: Lookup) -> Any:
    from goalgraph.agent.briefing import quoting
    from goalgraph.agent.excerpts import Excerpts
    from goalgraph.planner.planning import plan_subgoal

    record = scope.record
    if children.has_batch(scope, "subgoal"):
        return children.collect(scope, kit, "subgoal")
    above = (step.node.spec for step in lineage(record, node.id))
    if sum("subgoal" in spec and "for_each" not in spec for spec in above) > MAX_SUBGOAL_DEPTH:
        raise WorkError(f"subgoals are nested more than the limit of {MAX_SUBGOAL_DEPTH} deep")
    inputs = {**inputs_of(record, node, lookup), **(bindings_of(record, node) or {})}
    template = node.spec["description" if node.spec["subgoal"] is True else "subgoal"]
    known, whole = {"context": kit.goal.context, **inputs}, Excerpts(MAX_OUTPUT_BYTES, readable=False)
    plan = await plan_subgoal(scope, kit, quoting(scope, kit, whole, template, known), inputs)
    return children.run_plan(scope, kit, "subgoal", plan, inputs)


def _ask(scope: Scope, node: Node, lookup: Lookup) -> Any:
    answered = scope.ask("ask", "ask", _text(node, "ask", lookup))
    if answered.decision == "reject":
        raise WorkError(f"the person declined to answer: {answered.reason or 'no reason was given'}")
    return True if answered.decision == "approve" and answered.value is None else answered.value


def _text(node: Node, key: str, lookup: Lookup) -> str:
    return as_text(fill(node.spec["description"] if node.spec[key] is True else node.spec[key], lookup))
