"""The form of plans and repairs for a compact model: a local one of a few billion parameters.

llama.cpp makes a grammar of a schema, so whatever these schemas leave out can't be written: a step of no kind
or of two, or a tool or an argument that does not exist. A grammar also fixes the order of keys.

Such a model writes a call whatever the step is for. So it is offered a sub-agent as one more tool, and its
reply is then put into the usual form.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from goalgraph.agent.schemas import ANY_VALUE, closed_object
from goalgraph.errors import InputError

if TYPE_CHECKING:
    from goalgraph.agent.kit import Kit
    from goalgraph.events import Node
    from goalgraph.models.protocol import ToolSpec
    from goalgraph.plan.steps import Plan

_TEXT = {"type": "string"}
_KEYS = {"id", "description", "tool", "args", "code", "depends_on", "tools", "agent", "skills", "on_error"}
_KEYS_OF_CALL = ("tool", "args", "reads")
_SENTENCE = {**_TEXT, "maxLength": 300}
_NO_ITEMS = {"type": "array", "items": _TEXT, "maxItems": 0}


def assistant_signature(kit: Kit) -> str:
    """The sub-agent's entry in the list of tools."""
    summary = "Reads the outputs of steps, and finds, picks, judges or writes what the description asks for."
    return f"- {_assistant(kit)}(reads, tools?): {summary}" if kit.models.has("executor") else ""


def in_usual_form(reply: Any, kit: Kit) -> Any:
    """A plan or a repair, with sub-agents in place of the calls of the assistant."""
    if not (isinstance(reply, dict) and isinstance(steps := reply.get("steps"), list)):
        return reply
    if not all(isinstance(step, dict) for step in steps):
        return reply
    read_by_code = {name for step in steps for name in re.findall(r"\w+", str(step.get("code", "")))}
    assistant = _assistant(kit)
    usual: list[dict[str, Any]] = []
    sources: dict[str, list[str]] = {}  # step -> the earlier steps that its output comes from
    for step in steps:
        step_id, inputs = str(step.get("id")), _inputs(step)
        behind = {each for name in inputs for each in sources.get(name, ())}
        sources[step_id] = [name for name in sources if name in inputs or name in behind]
        if step.get("tool") == assistant and isinstance(step.get("args"), dict):
            # Such a model passes on too little, and the next sub-agent would make up the rest.
            reads = list(dict.fromkeys([*sources[step_id], *inputs]))
            step = _sub_agent(step, reads, is_read_by_code=step_id in read_by_code)
        usual.append(step)
    return {**reply, "steps": usual}


def _inputs(step: dict[str, Any]) -> list[str]:
    """Roughly the names that a step reads, from a reply that is yet to be validated."""
    if "code" in step:
        return re.findall(r"\w+", str(step["code"]))
    args = step.get("args")
    reads = args.get("reads") if isinstance(args, dict) else None
    return list(map(str, reads)) if isinstance(reads, list) else re.findall(r"\{\{\s*(\w+)", str(args))


def _sub_agent(call: dict[str, Any], reads: list[str], *, is_read_by_code: bool) -> dict[str, Any]:
    step = {key: value for key, value in {**call, **call["args"]}.items() if key not in _KEYS_OF_CALL}
    step["depends_on"] = reads
    if "agent" not in step:
        step.setdefault("tools", [])
    if is_read_by_code:  # which expects a number or a list, not the text of one
        step["output_schema"] = ANY_VALUE
    return step


def refuse_made_up_code(nodes: Sequence[Node], failed: Mapping[str, Node]) -> None:
    """Such a model ends an error by writing a value of its own in place of the input. Raises InputError."""
    for node in nodes:
        before = failed.get(node.id)
        if before and before.needs and "code" in before.spec and "code" in node.spec and not node.needs:
            raise InputError(f"step {node.id!r} must compute its result from {', '.join(before.needs)}")


def has_made_up_answer(plan: Plan) -> bool:
    """Whether the answer uses no output, though the steps are yet to run."""
    return bool(plan.steps) and isinstance(plan.answer, str) and "{{" not in plan.answer


def _assistant(kit: Kit) -> str:
    name = "assistant"
    while name in kit.toolbox.tools:
        name += "_"
    return name


def compact_plan_schema(kit: Kit, tools: Sequence[ToolSpec], *, template: bool) -> dict[str, Any]:
    """Without `template` the plan has no answer, which leaves it to the writer."""
    steps = _steps(kit, tools, _TEXT, kit.goal.limits.max_steps)
    forms = [closed_object({"steps": steps, **({"answer": _TEXT} if template else {})})]
    if template:
        forms.append(closed_object({"steps": _NO_ITEMS, "answer": _TEXT}))
    return {"anyOf": [*forms, closed_object({"steps": _NO_ITEMS, "unmet": _SENTENCE})]}


def is_compact(step: Node) -> bool:
    """Whether these schemas can write the step again, without the loss of a check, a condition or a loop."""
    return all(
        key in _KEYS or (key, value) == ("output_schema", ANY_VALUE) for key, value in step.spec.items()
    )


def compact_repair_schema(kit: Kit, tools: Sequence[ToolSpec], failed: Sequence[str]) -> dict[str, Any]:
    """Failed steps can only be replaced. Given the choice, such a model drops them and claims success."""
    steps = _steps(kit, tools, {"enum": list(failed)}, len(failed))
    giving_up = closed_object({"reason": _SENTENCE, "steps": _NO_ITEMS, "unmet": _SENTENCE})
    repair = closed_object({"reason": _SENTENCE, "steps": steps})
    return {"anyOf": [repair, giving_up]}


def compact_code_schema(failed: Sequence[str]) -> dict[str, Any]:
    step = closed_object({"id": {"enum": list(failed)}, "code": _TEXT})
    steps = {"type": "array", "items": step, "minItems": len(failed), "maxItems": len(failed)}
    return closed_object({"reason": _SENTENCE, "steps": steps})


def _steps(kit: Kit, tools: Sequence[ToolSpec], step_id: dict[str, Any], most: int | None) -> dict[str, Any]:
    kinds: list[dict[str, Any]] = [{"code": _TEXT}]
    kinds += [{"tool": {"const": tool.name}, "args": _arguments(tool)} for tool in tools]
    if kit.models.has("executor"):
        # Unless it must name a sub-agent's inputs, the model takes it that a sub-agent sees everything.
        task = {"reads": {"type": "array", "items": _TEXT}, "tools": _list_of([tool.name for tool in tools])}
        task |= {"agent": {"enum": list(kit.goal.open_agents)}} if kit.goal.open_agents else {}
        task |= {"skills": _list_of(list(kit.skills))} if kit.skills else {}
        args = closed_object(task, ("tools", "agent", "skills"))
        kinds.append({"tool": {"const": _assistant(kit)}, "args": args})
    # Saying what a step is for improves the choice of its kind.
    first = {"id": step_id, "description": _TEXT}
    forms = [closed_object(first | kind) for kind in kinds]
    return {"type": "array", "items": {"anyOf": forms}, "minItems": 1, **({"maxItems": most} if most else {})}


def _arguments(tool: ToolSpec) -> dict[str, Any]:
    """Only their names are fixed, since a reference can stand for a value of any type, at any depth."""
    parameters = tool.parameters
    if "properties" not in parameters or parameters.get("additionalProperties"):
        return {"type": "object", "additionalProperties": True}
    optional = tuple(name for name in parameters["properties"] if name not in parameters.get("required", ()))
    return closed_object(dict.fromkeys(parameters["properties"], ANY_VALUE), optional)


def _list_of(names: list[str]) -> dict[str, Any]:
    return {"type": "array", "items": {"enum": names}, "maxItems": len(names)} if names else _NO_ITEMS
