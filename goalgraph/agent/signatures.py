"""Tools as short signatures, for the planner and the replanner.

A signature has all that a correct call needs, in a fraction of the tokens of a JSON Schema. A sentence of a
description is left out only if every word of it is already in the names.
"""

from __future__ import annotations

import inspect
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from goalgraph.agent.prompting import bullets, to_json
from goalgraph.tools.define.arguments import innermost
from goalgraph.tools.define.tool import Tool

Schema = Mapping[str, Any]

_LEGEND = (
    "An argument is a string unless it has a type, and optional if it has ? or a default. "
    "-> gives the result's shape. [effect] marks a call that may change something."
)
_SEEN_LEGEND = "`seen` shapes come from earlier calls, so a result may have another."
_MOST_DEPTH = 8
_MOST_RESULT_DEPTH = 4
_BOUNDS = {
    "minimum": ">= {}",
    "exclusiveMinimum": "> {}",
    "maximum": "<= {}",
    "exclusiveMaximum": "< {}",
    "multipleOf": "a multiple of {}",
    "minLength": "length >= {}",
    "maxLength": "length <= {}",
    "minItems": "length >= {}",
    "maxItems": "length <= {}",
    "pattern": "matches {}",
    "format": "{}",
}
# Rules that have no short form are shown as JSON Schema.
_RARE = ("not", "if", "then", "else", "dependentRequired", "patternProperties", "propertyNames", "contains")
_DOCUMENTED_TYPES = {"str": "string", "int": "integer", "float": "number", "bool": "boolean"}
_SECTION = re.compile(r"^\s*(Parameters\n\s*-{3}|Args:$|Arguments:$|:param )", re.MULTILINE)
_SENTENCE_END = re.compile(r"(?<=[^.]{3}[.!])(?<!etc\.)\s+(?=[A-Z])")
_QUOTED = r'"[^"]*"'
_CHOICES = re.compile(
    rf"(?:(?:Available|Allowed|Valid|Possible) \w+(?: are)?|One of|Can be|Must be one of):? "
    rf"({_QUOTED}(?:(?:,? or |, ){_QUOTED})+)\.?"
)
_FORMAT = re.compile(r'(?:\w+ format is|Format:) "?([^"]+?)"?\.?')
_TRAILING_PHRASE = re.compile(r" (?:of|for) the ")
# Words that tell a caller nothing. Negations, quantities and words of order or time are not among them.
_FILLER_WORDS = """a an the of for to by in on its their this that is are be was been being whether with from
    about and given specified specific unique new newly get returns retrieves information details data value
    record parameters criteria based matching indicating current use belongs person content"""
_RESULT_WORDS = "message confirmation status successful successfully list sent"


def signatures(tools: Iterable[Tool], shapes: Mapping[str, str], allowed: Collection[str] = ()) -> str:
    """A legend, and a line for each tool.

    `shapes` are the learnt shapes of results, by tool. The tools in `allowed` need no approval.
    """
    lines = [signature(tool, shapes.get(tool.name, ""), allowed) for tool in tools]
    if not lines:
        return ""
    seen = f" {_SEEN_LEGEND}" if any(" -> seen " in line for line in lines) else ""
    return f"{_LEGEND}{seen}\n{bullets(lines)}"


def signature(tool: Tool, learnt: str = "", allowed: Collection[str] = ()) -> str:
    """Such as `book(day (YYYY-MM-DD), seats: integer=1) -> {id: string} [effect]: Reserve a table.`"""
    description, schema = _documentation(tool)
    summary, _, returns = description.partition("\nReturns: ")
    named, arguments = _stems(f"{_FILLER_WORDS} {tool.name}"), _stems(" ".join(schema["properties"]))
    summary = " ".join(summary.split())
    summary = "" if _restates(summary, named | arguments) else summary
    returns = _news(returns, named | arguments | _stems(f"{summary} {_RESULT_WORDS}"))
    result = f"seen {learnt}" if learnt else _declared_result(tool)
    marks = [] if tool.idempotent and tool.permission == "safe" else ["effect"]
    if tool.permission != "safe" and not tool.is_among(allowed):
        marks.append("needs approval")
    if returns and not returns.startswith("Returns "):
        returns = f"Returns: {returns}"
    limits = [
        f"{name} must match {' | '.join(map(to_json, values))}."
        for name, values in tool.allow_lists
        if not callable(values)
    ]
    text = " ".join(filter(None, [summary, returns, *limits]))
    return "".join(
        [
            f"{tool.name}({_Writer(schema, named).arguments()})",
            f" -> {result}" if result else "",
            f" [{', '.join(marks)}]" if marks else "",
            f": {text}" if text else "",
        ]
    )


def learns_result(tool: Tool) -> bool:
    """Whether earlier results can add to what the tool declares, as they do to `list[dict]`.

    What a built-in tool leaves open, such as a query's columns, depends on the call.
    """
    if is_builtin(tool):
        return False
    result = _declared_result(tool)
    return not result or bool(re.search(r"\b(any|object|array)\b(?!\??:)", result))


def is_builtin(tool: Tool) -> bool:
    return str(getattr(tool.function, "__module__", "")).startswith("goalgraph.tools.builtin.")


def _declared_result(tool: Tool) -> str:
    schema = tool.arguments.returns
    return _Writer(schema, None).type_of(schema) if schema else ""


def _documentation(tool: Tool) -> tuple[str, Schema]:
    """The description and the arguments' schema, with what a docstring says of each argument moved there."""
    description, schema = tool.description, {"properties": {}, **tool.parameters}
    properties = {name: dict(p) if isinstance(p, dict) else {} for name, p in schema["properties"].items()}
    untyped = [name for name, part in properties.items() if part.keys() <= {"default", "description"}]
    has_sections = bool(_SECTION.search(description))
    docstring = description if has_sections else inspect.getdoc(innermost(tool.function)) if untyped else ""
    if not docstring or not _SECTION.search(docstring):
        return description, schema
    from docstring_parser import ParseError, parse

    try:
        parsed = parse(docstring)
    except ParseError:
        return description, schema
    for documented in parsed.params:
        part, text = properties.get(documented.arg_name, {}), " ".join((documented.description or "").split())
        if has_sections and text not in part.get("description", ""):
            part["description"] = f"{part.get('description', '')} {text}".strip()
        if documented.arg_name in untyped and documented.type_name:
            written = documented.type_name.partition(", optional")[0]
            part["type"] = _DOCUMENTED_TYPES.get(written, written)
    if has_sections:
        returned = parsed.returns and parsed.returns.description
        notes = [m.description or "" for m in parsed.meta if m.args[0].startswith(("note", "warn"))]
        description = " ".join([parsed.description or "", *notes]) + f"\nReturns: {returned or ''}"
    return description, {**schema, "properties": properties}


def _stems(text: str) -> set[str]:
    """The words of a text or a name, without their endings."""
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", text).casefold())
    return {re.sub(r"(?<=\w\w)(ies|ied|ing|ion|es|ed|e|(?<!s)s|y)$", "", word) for word in words}


def _restates(text: str, known: set[str]) -> bool:
    """Whether the text has only known words. Quotes and signs may be an example, so they count as news."""
    return not re.search(r"[^\w\s.,]", text.replace("'s ", " ")) and _stems(text.replace("'s ", " ")) <= known


def _news(text: str, known: set[str]) -> str:
    """The sentences of a text that say more than the known words do."""
    sentences = _SENTENCE_END.split(" ".join(text.split()))
    return " ".join(sentence for sentence in sentences if not _restates(sentence, known))


def _argument_notes(name: str, text: str, known: set[str]) -> tuple[str, list[str]]:
    """The choices that an argument's description lists, and the rest of its news in short form."""
    choices, prose, forms = "", [], []
    for sentence in _SENTENCE_END.split(" ".join(text.split())):
        if listed := _CHOICES.fullmatch(sentence):
            choices = "|".join(re.findall(_QUOTED, listed[1]))
        elif form := _FORMAT.fullmatch(sentence):
            forms.append(form[1])
        else:
            prose.append(sentence)
    rest = " ".join(prose)
    known = known | _stems(name) | _stems("address" if "email" in name else "")
    # A text that does not even use the argument's name says what that name stands for.
    if not rest or (_restates(rest, known) and _stems(rest) & _stems(name)):
        return choices, forms
    ends = (match.start() for match in _TRAILING_PHRASE.finditer(rest))
    end = next((end for end in ends if _restates(rest[end:], known)), None)
    if rest[:end].casefold() == "name":  # "Name of the board"
        return choices, forms
    return choices, [rest[:end].removesuffix("."), *forms]


class _Writer:
    """Writes the types of one schema. `known` are the words that need no repeating; None for a result."""

    def __init__(self, root: Schema, known: set[str] | None) -> None:
        self._root, self._known = root, known
        self._open: list[str] = []  # the definitions that are being written, to end a recursion

    def arguments(self) -> str:
        root = self._root
        rules = {key: root[key] for key in (*_RARE, "anyOf", "oneOf", "allOf") if key in root}
        return ", ".join(filter(None, [self._fields(root, 0), f"schema {to_json(rules)}" if rules else ""]))

    def type_of(self, schema: Any, depth: int = 0, *, optional: bool = False) -> str:
        forms = list(dict.fromkeys(self._forms(schema, depth)))
        return "|".join(form for form in forms if not (optional and form == "null" and len(forms) > 1))

    def _forms(self, schema: Any, depth: int) -> list[str]:
        if not isinstance(schema, Mapping):
            return ["any"]
        if isinstance(reference := schema.get("$ref"), str):
            return self._referred(reference, depth)
        if "const" in schema or schema.get("enum"):
            return [to_json(value) for value in schema.get("enum") or [schema["const"]]]
        if "properties" not in schema:
            if branches := schema.get("anyOf") or schema.get("oneOf"):
                shared = {"type": schema["type"]} if "type" in schema else {}
                branches = [shared | each if isinstance(each, dict) else each for each in branches]
                return [form for branch in branches for form in self._forms(branch, depth)]
            if parts := schema.get("allOf"):
                return [" & ".join(self.type_of(part, depth) for part in parts)]
        kinds = schema.get("type", "object" if "properties" in schema else "any")
        return [self._form(schema, kind, depth) for kind in (kinds if isinstance(kinds, list) else [kinds])]

    def _referred(self, reference: str, depth: int) -> list[str]:
        name = reference.rpartition("/")[2]
        if reference in self._open:
            return [f"the same {name}"]
        target: Any = self._root
        for key in reference.split("/")[1:]:
            target = target.get(key) if isinstance(target, Mapping) else None
        self._open.append(reference)
        forms = self._forms(target, depth)
        self._open.pop()
        return forms

    def _form(self, schema: Schema, kind: str, depth: int) -> str:
        text = str(kind)
        if depth < (_MOST_RESULT_DEPTH if self._known is None else _MOST_DEPTH):
            if kind == "object" and schema.get("properties"):
                text = f"{{{self._fields(schema, depth + 1)}}}"
            elif kind == "object" and isinstance(values := schema.get("additionalProperties"), dict):
                text = f"{{string: {self.type_of(values, depth + 1)}}}"
            elif kind == "array" and (places := schema.get("prefixItems")):
                return f"[{', '.join(self.type_of(place, depth + 1) for place in places)}]"
            elif kind == "array" and schema.get("items"):
                text = f"[{self.type_of(schema['items'], depth + 1)}]"
        if kind == "null":
            return text
        if self._known is None:
            return f"{text} ({schema['format']})" if "format" in schema else text
        rules = [form.format(schema[key]) for key, form in _BOUNDS.items() if key in schema]
        rules += ["no duplicates"] if schema.get("uniqueItems") else []
        rules += [f"{key}: {to_json(schema[key])}" for key in _RARE if key in schema]
        return f"{text} ({', '.join(rules)})" if rules else text

    def _fields(self, schema: Schema, depth: int) -> str:
        required, properties = schema.get("required", ()), schema.get("properties", {})
        fields = [self._field(name, part, name not in required, depth) for name, part in properties.items()]
        if more := schema.get("additionalProperties"):
            fields.append(f"…: {self.type_of(more, depth)}")
        return ", ".join(fields)

    def _field(self, name: str, schema: Any, optional: bool, depth: int) -> str:
        label = name if re.fullmatch(r"[\w-]+", name) else to_json(name)
        if self._known is None:
            return f"{label}{'?' * optional}: {self.type_of(schema, depth)}"
        schema = schema if isinstance(schema, Mapping) else {}
        default = schema.get("default")
        kind = self.type_of(schema, depth, optional=optional and default is None)
        choices, notes = _argument_notes(name, str(schema.get("description", "")), self._known)
        if choices and kind in ("string", "any"):
            kind = choices
        elif choices and choices != kind:
            notes.append(choices)
        if isinstance(examples := schema.get("examples"), list) and examples:
            notes.append(f"such as {to_json(examples[0])}")
        has_default = optional and default not in (None, "", [], {})
        return "".join(
            [
                label + "?" * (optional and not has_default),
                "" if kind == "string" and depth == 0 else f": {kind}",
                f"={to_json(default)}" if has_default else "",
                f" ({'; '.join(notes)})" if notes else "",
            ]
        )
