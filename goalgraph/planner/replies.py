"""The form of a planner's reply: the JSON Schemas that it is asked for in, and how a reply is tidied."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from goalgraph.agent.prompting import output_fields, to_json
from goalgraph.agent.schemas import SMALL_TEXT, arguments_schema, bounded, closed_object
from goalgraph.models.protocol import ToolSpec

_TEXT: dict[str, Any] = {"type": "string"}
_NAMES = {"type": "array", "items": _TEXT}


def steps_schema(agents: Sequence[str], skills: Sequence[str] = (), *, nested: bool = True) -> dict[str, Any]:
    fields: dict[str, Any] = {
        "id": _TEXT,
        "description": _TEXT,
        "expected_output": _TEXT,
        "tools": _NAMES,
        "tool": _TEXT,
        "args": {"type": "object", "additionalProperties": True},
        "code": _TEXT,
        "expect": _TEXT,
        "ask": _TEXT,
        "subgoal": _TEXT,
        **({"agent": {"type": "string", "enum": list(agents)}} if agents else {}),
        **({"skills": {"type": "array", "items": {**_TEXT, "enum": list(skills)}}} if skills else {}),
        "depends_on": _NAMES,
        "for_each": {"anyOf": [_TEXT, {"type": "array", "items": {}}]},
        **({"steps": steps_schema(agents, skills, nested=False)} if nested else {}),
        "max_failures": {"type": "integer"},
        "when": {"anyOf": [_TEXT, closed_object({"code": _TEXT})]},
        "optional": {"type": "boolean"},
        "join": {"type": "string", "enum": ["all", "any"]},
        "locks": _NAMES,
        "output_schema": {"type": "object", "additionalProperties": True},
    }
    return {"type": "array", "items": closed_object(fields, optional=tuple(fields)[1:])}


def plan_schema(agents: Sequence[str], skills: Sequence[str] = ()) -> dict[str, Any]:
    fields = {
        "steps": steps_schema(agents, skills),
        "answer": _TEXT,
        "more": {"type": "boolean"},
        "unmet": _TEXT,
    }
    return closed_object(fields, optional=tuple(fields)[1:])


_IDS = "abcdefgh"
_PLAIN_CHARACTER = r'[^"\\{}\x00-\x1f]'
_REMARK_LENGTH = 120


class SmallSchemas:
    """Builds schemas for a small model, in which its usual faults can't be written.

    Ids are given, each tool has its own arguments, a step can refer only to steps before it, the answer must
    use the last step, and no text can go on for ever. A local model's grammar follows the properties' order.
    """

    def __init__(self, tools: Sequence[ToolSpec], agents: Sequence[str] = ()) -> None:
        self._tools, self._agents = tools, agents
        self._fields = sorted({field for tool in tools for field in output_fields(tool)})
        self._definitions: dict[str, Any] = {}

    def plan(self, most_steps: int | None, *, template: bool) -> dict[str, Any]:
        """One alternative for each length of plan, because only a tuple can fix each step's id."""
        ids = _IDS[:most_steps]
        steps = [self._step(step_id, ids[:index], agent=True) for index, step_id in enumerate(ids)]
        lengths = []
        for count, last in enumerate(ids, 1):
            around = self._text(ids[:count], _REMARK_LENGTH)
            answer = {"answer": _matching(around + self._reference([last]) + around)} if template else {}
            lengths.append(closed_object({"steps": _tuple(steps[:count]), **answer}))
        return {"anyOf": lengths, "$defs": self._definitions}

    def replacements(self, inputs: dict[str, list[str]]) -> dict[str, Any]:
        """A patch with one call for each of these steps, which may refer to its inputs."""
        steps = [self._step(step_id, names, agent=False) for step_id, names in inputs.items()]
        reason = _matching(self._text((), _REMARK_LENGTH))
        fields = {"reason": reason, "steps": _tuple(steps)}
        return {**closed_object(fields), "$defs": self._definitions}

    def _step(self, step_id: str, earlier: Sequence[str], *, agent: bool) -> dict[str, Any]:
        earlier = [name for name in earlier if re.fullmatch(r"\w+", name, re.ASCII)]
        text = self._defined(_matching(self._text(earlier, SMALL_TEXT)))
        forms: list[dict[str, Any]] = []
        for index, tool in enumerate(self._tools):
            args = arguments_schema(tool.parameters, f"tool{index}", self._definitions)
            args["properties"] = {
                name: self._argument(schema, text, earlier) for name, schema in args["properties"].items()
            }
            forms.append({"tool": {"const": tool.name}, "args": args})
        if agent:
            forms.append({"agent": {"enum": list(self._agents)}} if self._agents else {})
        # Saying what a step is for improves the choice of its tool. The id comes last: otherwise the
        # model decides amid the closing braces of `args` whether the plan goes on, and often stops short.
        first = {"description": self._defined(_matching(self._text(earlier, _REMARK_LENGTH)))}
        last = {"id": {"const": step_id}}
        return self._defined({"anyOf": [closed_object(first | form | last) for form in forms]})

    def _argument(self, schema: Any, text: dict[str, Any], earlier: Sequence[str]) -> Any:
        """The argument's own schema, or a reference to an earlier step."""
        if isinstance(schema, dict) and schema.get("type") == "string" and "enum" not in schema:
            return text
        schema = bounded(schema)
        return {"anyOf": [schema, _matching(self._reference(earlier))]} if earlier else schema

    def _defined(self, schema: dict[str, Any]) -> dict[str, Any]:
        name = f"part{len(self._definitions)}"
        self._definitions[name] = schema
        return {"$ref": f"#/$defs/{name}"}

    def _reference(self, ids: Sequence[str]) -> str:
        field = rf"(\.({'|'.join(self._fields)}))?" if self._fields else ""
        return rf"\{{\{{({'|'.join(ids)}){field}\}}\}}"

    def _text(self, ids: Sequence[str], most: int) -> str:
        piece = f"({_PLAIN_CHARACTER}|{self._reference(ids)})" if ids else _PLAIN_CHARACTER
        return f"{piece}{{0,{most}}}"


def _matching(pattern: str) -> dict[str, Any]:
    return {"type": "string", "pattern": f"^{pattern}$"}


def _tuple(items: list[dict[str, Any]]) -> dict[str, Any]:
    return {"type": "array", "prefixItems": items, "minItems": len(items), "maxItems": len(items)}


_BLANKS: tuple[Any, ...] = ("", [], {})


def holds_steps(value: Any) -> bool:
    if isinstance(value, dict):
        return any(key.lower() in ("steps", "tasks") for key in value)
    return isinstance(value, list) and bool(value) and all(isinstance(s, dict) and "id" in s for s in value)


def is_plan(value: Any) -> bool:
    """A reply that only answers, or only says no, may leave its empty list of steps out."""
    is_only_a_reply = isinstance(value, dict) and bool(value) and value.keys() <= {"answer", "unmet", "more"}
    return is_only_a_reply or holds_steps(value)


def without_blanks(written: Any) -> Any:
    """A plan, patch or step without the fields that a model filled in only because the schema has them."""
    if isinstance(written, list):
        return [without_blanks(step) for step in written]
    if not isinstance(written, dict):
        return written
    # An empty list does mean something as a plan's steps, as a step's tools, in a step that really loops,
    # and as the whole answer of a planner that needs no step.
    meant = ["steps", "tasks"] + ["answer"] * (written.get("steps") == [] and "reason" not in written)
    if "id" in written:
        loops = "{{item" in to_json(written) or re.search(r"\bitem\b", str(written.get("code", "")))
        meant = ["tools", "for_each"] if loops else ["tools"]
        if written.get("tools") == [] and written.get("tool"):  # no tool apart from the one that it calls
            written = {**written, "tools": [written["tool"]]}
    return {
        key: without_blanks(value) if key in ("steps", "tasks") else value
        for key, value in written.items()
        if value not in _BLANKS or (value == [] and key in meant)
    }
