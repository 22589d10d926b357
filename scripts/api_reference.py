"""The generated parts of docs/api.md and docs/events.md, from signatures, docstrings and comments.

What the manual names is kept for good. So an argument or an attribute appears only if its docstring describes
it, and a method or a property only if `MEMBERS` lists it.
"""

import ast
import inspect
import re
import textwrap
import typing
from functools import cached_property
from importlib import import_module

import docstring_parser
import msgspec

from goalgraph import events

MODULES = ("goalgraph", "goalgraph.patterns", "goalgraph.evals", "goalgraph.testing")
FIRST = "run arun tool Engine RunHandle Result Context Tool Pattern Agent evaluate aevaluate ScriptedModel"
MEMBERS = {
    "Engine": "start attach resume approve reject answer inform cancel undo rerun preview_rerun plan validate"
    " list_tools",
    "RunHandle": "events result cancel interrupt",
    "Result": "ok output steps history waiting usage warnings effects files reused_plan to_dict",
    "Context": "deps state progress remark",
    "Tool": "from_schema",
    "Model": "complete",
    "Request": "text",
    "Reply": "of",
    "Pattern": "run arun goal draw as_tool",
    "Report": "ok total passed pass_rate regressed usage to_dict",
    "ScriptedModel": "asked",
}
# Their fields are the keys of a goal file, which have a reference of their own.
KEYS_AT = {"Goal": "keys", "Plan": "plan", "Step": "step"}
BASE_EVENTS = (events.Event, events.WorkEvent, events.StepEvent)
JSON_TYPES = {
    str: "text",
    int: "whole number",
    float: "number",
    bool: "true or false",
    dict: "object",
    type(None): "null",
    typing.Any: "any JSON",
    events.Node: "[Node](#node)",
}


def table(titles, rows):
    def line(cells):
        return "| " + " | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in cells) + " |"

    return "\n".join([line(titles), "|" + "---|" * len(titles), *map(line, rows)])


def public_objects():
    """(module, name, object) for each public name, once."""
    seen, first = set(), FIRST.split()
    for module in map(import_module, MODULES):
        for name in sorted(
            module.__all__, key=lambda name: first.index(name) if name in first else len(first)
        ):
            if (value := getattr(module, name)) not in seen:
                seen.add(value)
                yield module.__name__, name, value


def members(name, value):
    return [(f"{name}.{each}", inspect.getattr_static(value, each)) for each in MEMBERS.get(name, "").split()]


def function_of(value):
    """The function behind a property or a class method."""
    return getattr(value, "fget", None) or getattr(value, "func", None) or getattr(value, "__func__", value)


def docstring(value):
    text = inspect.cleandoc(function_of(value).__doc__ or "")
    return docstring_parser.parse(text, docstring_parser.DocstringStyle.GOOGLE)


def described(value, section):
    """The entries of the docstring's `param` or `attribute` section, by name."""
    return {each.arg_name: each.description for each in docstring(value).params if each.args[0] == section}


def parameters(value):
    """By name as a docstring writes it, such as `**options`."""
    stars = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}
    found = inspect.signature(function_of(value)).parameters.values()
    return {stars.get(each.kind, "") + each.name: each for each in found if each.name not in ("self", "cls")}


class Shown(str):
    """Text that a signature shows as it is."""

    __repr__ = str.__str__


def signature(name, value, arguments):
    def plain(parameter):
        default = parameter.default
        if default is not parameter.empty:
            is_literal = isinstance(default, str | int | float | tuple | None)
            default = Shown(repr(default).replace("'", '"') if is_literal else "...")
        return parameter.replace(annotation=parameter.empty, default=default)

    shown = [plain(each) for key, each in parameters(value).items() if key in arguments or key[:2] == "**"]
    function = function_of(value)
    returns = None if inspect.isclass(value) else function.__annotations__.get("return")
    text = f"{'await ' * inspect.iscoroutinefunction(function)}{name}{inspect.Signature(shown)}"
    text += "" if returns in (None, "None", "Any") or returns.startswith("_") else f" -> {returns}"
    return textwrap.fill(text.replace("ev.", ""), 76, subsequent_indent="    ", break_on_hyphens=False)


def prose(value):
    parsed = docstring(value)
    between = "\n\n" if parsed.blank_after_short_description else "\n"
    return between.join(filter(None, [parsed.short_description, parsed.long_description]))


def is_property(value):
    return isinstance(value, property | cached_property)


def entry(level, name, value):
    arguments, own = described(value, "param"), members(name, value)
    parts = [f"{'#' * level} `{name}`"]
    if arguments or not inspect.isclass(value):
        parts.append(f"```text\n{signature(name, value, arguments)}\n```")
    parts.append(prose(value))
    if name in KEYS_AT:
        parts.append(f"Its fields are [those in a goal file](goal-file.md#{KEYS_AT[name]}).")
    if arguments:
        parts.append(table(("argument", "meaning"), [(f"`{key}`", text) for key, text in arguments.items()]))
    parts += [f"Raises `{each.type_name}`: {each.description}" for each in docstring(value).raises]
    attributes = described(value, "attribute")
    attributes |= {key.partition(".")[2]: prose(member) for key, member in own if is_property(member)}
    if attributes:
        parts.append(table(("attribute", "holds"), [(f"`{key}`", text) for key, text in attributes.items()]))
    for key, member in own:
        parts += [] if is_property(member) else entry(level + 1, key, member)
    return parts


def api_reference():
    parts = []
    for module in MODULES:
        objects = [(name, value) for home, name, value in public_objects() if home == module]
        parts += [
            f"## {module}",
            ", ".join(f"[`{name}`](#{name.lower()}{suffix(module, name)})" for name, _ in objects),
        ]
        parts += [part for name, value in objects for part in entry(3, name, value)]
    return parts


def suffix(module, name):
    """What sets the anchor of `Tool` apart from that of `tool`, which comes first."""
    same = [(home, other) for home, other, _ in public_objects() if other.lower() == name.lower()]
    return f"-{number}" if (number := same.index((module, name))) else ""


def json_type(hint):
    origin, inner = typing.get_origin(hint), typing.get_args(hint)
    if origin is typing.Literal:
        return ", ".join(f"`{value}`" for value in inner)
    if origin is list:
        return f"list of {json_type(inner[0])}"
    return JSON_TYPES.get(origin or hint) or " or ".join(map(json_type, inner))


def fields_table(struct):
    """The fields that the class itself declares, each with the comment at the end of its line."""
    source = inspect.getsource(struct)
    fields, rows = {field.name: field for field in msgspec.structs.fields(struct)}, []
    for node in ast.parse(source).body[0].body:
        if isinstance(node, ast.AnnAssign):
            field = fields[node.target.id]
            comment = source.splitlines()[node.end_lineno - 1].partition("  # ")[2].replace("None", "null")
            default = field.default if field.default_factory is msgspec.NODEFAULT else field.default_factory()
            shown = "" if field.required else f"`{msgspec.json.encode(default).decode()}`"
            rows.append((f"`{field.name}`", json_type(field.type), shown, comment))
    return [table(("field", "value", "default", "meaning"), rows)] if rows else []


def event_reference():
    parts = ["## Common fields"]
    for base in BASE_EVENTS:
        parts += [f"### {base.__name__}", prose(base), *fields_table(base)]
    # A comment of its own line, after two empty ones, heads each group of events in the source.
    for group, name in re.findall(r"(?<=\n\n\n)(?:# (.+)|class (\w+))", inspect.getsource(events)):
        if group:
            parts.append(f"## {group}")
        elif (event := getattr(events, name)) not in BASE_EVENTS:
            base = event.__base__.__name__
            kind = f"Type `{event.__struct_config__.tag}`, with the fields of [{base}](#{base.lower()})."
            parts += [f"### {name}", prose(event), kind, *fields_table(event)]
    return [*parts, "## Node", prose(events.Node), *fields_table(events.Node)]
